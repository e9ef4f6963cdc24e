// SPDX-License-Identifier: GPL-2.0

//! The record of posted requests: a queue with one producer and one consumer.
//!
//! The poster holds the [`Producer`] and the poller the [`Consumer`], each under its own lock.
//! They share two free-running indices. Each end writes one with release order and reads the
//! other with acquire order, which hands the slots back and forth. No C code sees these atomics,
//! so they are the language's own, and compile to plain loads and stores.

#[cfg(not(loom))]
use core::sync::atomic::{AtomicU32, AtomicU64};
#[cfg(loom)]
use loom::sync::atomic::{AtomicU32, AtomicU64};

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use crate::record::Record;
use crate::{OutOfMemory, Platform};

/// A record's id, then its tag below its length.
pub type Slot = [AtomicU64; 2];

struct Shadow<P: Platform> {
    producer: AtomicU32,
    consumer: AtomicU32,
    /// A power of two in number, so that indices can wrap.
    slots: P::Array<Slot>,
    mask: u32,
}

impl<P: Platform> Shadow<P> {
    /// The two indices, as the consumer sees them.
    #[inline]
    fn indices(&self) -> (u32, u32) {
        (self.producer.load(Acquire), self.consumer.load(Relaxed))
    }

    #[inline]
    fn slot(&self, index: u32) -> Option<&Slot> {
        self.slots.get((index & self.mask) as usize)
    }

    #[inline]
    fn record(&self, index: u32) -> Option<Record> {
        let [id, rest] = self.slot(index)?;
        let (id, rest) = (id.load(Relaxed), rest.load(Relaxed));
        Some(Record {
            id,
            tag: rest as u32,
            length: (rest >> u32::BITS) as u32,
        })
    }
}

/// Makes a queue for `capacity` records, with both indices at `origin`.
pub fn channel<P: Platform>(
    capacity: u32,
    origin: u32,
) -> Result<(Producer<P>, Consumer<P>), OutOfMemory> {
    let slots = capacity.checked_next_power_of_two().ok_or(OutOfMemory)?;
    let shadow = P::share(Shadow {
        producer: AtomicU32::new(origin),
        consumer: AtomicU32::new(origin),
        slots: P::shadow_slots(slots as usize)?,
        mask: slots.wrapping_sub(1),
    })?;
    let producer = Producer {
        shadow: shadow.clone(),
        next: origin,
        limit: origin,
        capacity,
    };
    Ok((producer, Consumer { shadow }))
}

/// The poster's end.
pub struct Producer<P: Platform> {
    shadow: P::Shared<Shadow<P>>,
    /// Runs ahead of the shared index between [`Self::push`] and [`Self::publish`].
    next: u32,
    /// The queue is full at this index, unless the consumer has moved since the last look.
    limit: u32,
    capacity: u32,
}

impl<P: Platform> Producer<P> {
    /// Appends `record`, unless the queue is full. The consumer does not see it yet.
    #[inline]
    #[must_use]
    pub fn push(&mut self, record: Record) -> bool {
        let shadow = &*self.shadow;
        if self.next == self.limit {
            self.limit = shadow.consumer.load(Acquire).wrapping_add(self.capacity);
            if self.next == self.limit {
                return false;
            }
        }
        let Some([id, rest]) = shadow.slot(self.next) else {
            return false;
        };
        self.next = self.next.wrapping_add(1);
        id.store(record.id, Relaxed);
        let packed = u64::from(record.length) << u32::BITS | u64::from(record.tag);
        rest.store(packed, Relaxed);
        true
    }

    /// The records that the consumer has not retired, oldest first. It may do so meanwhile.
    #[inline]
    pub(crate) fn outstanding(&self) -> impl Iterator<Item = Record> + '_ {
        Pending {
            shadow: &*self.shadow,
            next: self.shadow.consumer.load(Acquire),
            end: self.next,
        }
    }

    /// How many records were pushed since [`Self::publish`].
    #[inline]
    pub(crate) fn unpublished(&self) -> u32 {
        self.next.wrapping_sub(self.shadow.producer.load(Relaxed))
    }

    /// Shows the consumer all that was pushed.
    #[inline]
    pub fn publish(&mut self) {
        self.shadow.producer.store(self.next, Release);
    }
}

/// The poller's end.
pub struct Consumer<P: Platform> {
    shadow: P::Shared<Shadow<P>>,
}

impl<P: Platform> Consumer<P> {
    /// The producer's index and the consumer's.
    #[inline]
    pub fn indices(&self) -> (u32, u32) {
        self.shadow.indices()
    }

    /// The published records, oldest first.
    #[inline]
    pub fn pending(&mut self) -> Pending<'_, P> {
        let shadow = &*self.shadow;
        let (end, next) = shadow.indices();
        Pending { shadow, next, end }
    }

    /// Whether no published record is left.
    #[inline]
    pub fn is_empty(&self) -> bool {
        let (producer, consumer) = self.indices();
        producer == consumer
    }

    /// Retires every published record.
    pub fn clear(&mut self) {
        let (producer, _) = self.indices();
        self.shadow.consumer.store(producer, Release);
    }
}

/// A look at the pending records. It changes nothing until [`Self::retire`].
pub struct Pending<'a, P: Platform> {
    shadow: &'a Shadow<P>,
    next: u32,
    end: u32,
}

impl<P: Platform> Pending<'_, P> {
    /// The next record, without seeing it.
    #[inline]
    pub(crate) fn peek(&self) -> Option<Record> {
        if self.next == self.end {
            return None;
        }
        self.shadow.record(self.next)
    }

    /// Gives the slots of all records seen so far back to the producer.
    #[inline]
    pub fn retire(self) {
        self.shadow.consumer.store(self.next, Release);
    }
}

impl<P: Platform> Iterator for Pending<'_, P> {
    type Item = Record;

    #[inline]
    fn next(&mut self) -> Option<Record> {
        let record = self.peek()?;
        self.next = self.next.wrapping_add(1);
        Some(record)
    }
}
