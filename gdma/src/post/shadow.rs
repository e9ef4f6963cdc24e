// SPDX-License-Identifier: GPL-2.0

//! The shadow queue: the driver's list of the pending WRs of a work queue, oldest first.
//!
//! Posting holds the [`Producer`] under the work queue's lock, and polling holds the [`Consumer`]
//! under the CQ's lock. They share two free-running indices. Each end stores its own index with
//! release ordering and loads the other with acquire ordering, which passes the slots between them.
//!
//! The atomics are `core`'s, because no C code sees them and the kernel's would be function calls.

#[cfg(not(loom))]
use core::sync::atomic::AtomicU32;
#[cfg(loom)]
use loom::sync::atomic::AtomicU32;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::shadow_wqe::ShadowWqe;
use crate::{
    hw::wqe::join_words,
    platform::{OutOfMemory, Platform},
};

struct ShadowQueue<P: Platform> {
    producer: AtomicU32,
    consumer: AtomicU32,
    /// Each has the `wr_id` of a [`ShadowWqe`], and its `tag` and `length` in one word.
    slots: P::Slots,
}

/// Allocates a shadow queue for `max_wr` WRs. Both of its indices start at `first_index`.
pub fn new<P: Platform>(
    max_wr: u32,
    first_index: u32,
) -> Result<(Producer<P>, Consumer<P>), OutOfMemory> {
    let slots = max_wr.checked_next_power_of_two().ok_or(OutOfMemory)?;
    let queue = P::share(ShadowQueue {
        producer: AtomicU32::new(first_index),
        consumer: AtomicU32::new(first_index),
        slots: P::slots(slots.wrapping_sub(1))?,
    })?;
    let producer = Producer {
        queue: queue.clone(),
        next: first_index,
        full_at: first_index,
        max_wr,
    };
    Ok((producer, Consumer { queue }))
}

/// The posting end of a shadow queue.
pub struct Producer<P: Platform> {
    queue: P::Shared<ShadowQueue<P>>,
    /// The index of the next free slot. [`Self::publish`] copies it to the shared index.
    next: u32,
    /// The queue is full when `next` gets here, unless the consumer has moved on meanwhile.
    full_at: u32,
    max_wr: u32,
}

impl<P: Platform> Producer<P> {
    /// Appends `wqe`, or returns `false` if the queue is full. The consumer does not see it yet.
    #[inline(always)]
    #[must_use]
    pub fn push(&mut self, wqe: ShadowWqe<P::WrId>) -> bool {
        let queue = &*self.queue;
        if self.next == self.full_at {
            self.full_at = queue.consumer.load(Acquire).wrapping_add(self.max_wr);
            if self.next == self.full_at {
                return false;
            }
        }
        let (wr_id, tag_and_length) = P::slot(&queue.slots, self.next);
        self.next = self.next.wrapping_add(1);
        P::store_wr_id(wr_id, wqe.wr_id);
        tag_and_length.store(join_words(wqe.tag, wqe.length), Relaxed);
        true
    }

    /// Makes all pushed entries visible to the consumer.
    #[inline(always)]
    pub fn publish(&mut self) {
        self.queue.producer.store(self.next, Release);
    }

    /// How many entries were pushed since the last [`Self::publish`].
    #[inline(always)]
    pub(super) fn unpublished(&self) -> u32 {
        self.next.wrapping_sub(self.queue.producer.load(Relaxed))
    }

    /// The pending entries, published or not. The consumer may be retiring them concurrently.
    #[inline(always)]
    pub(super) fn pending(&self) -> impl Iterator<Item = ShadowWqe<P::WrId>> + '_ {
        Cursor {
            queue: &*self.queue,
            next: self.queue.consumer.load(Acquire),
            end: self.next,
        }
    }
}

/// The polling end of a shadow queue.
pub struct Consumer<P: Platform> {
    queue: P::Shared<ShadowQueue<P>>,
}

impl<P: Platform> Consumer<P> {
    /// The producer index and the consumer index.
    #[inline(always)]
    pub fn indices(&self) -> (u32, u32) {
        let queue = &*self.queue;
        (queue.producer.load(Acquire), queue.consumer.load(Relaxed))
    }

    /// The published entries, oldest first.
    #[inline(always)]
    pub fn pending(&mut self) -> Cursor<'_, P> {
        let queue = &*self.queue;
        let end = queue.producer.load(Acquire);
        let next = queue.consumer.load(Relaxed);
        Cursor { queue, next, end }
    }

    /// Whether all published entries are retired.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        let (producer, consumer) = self.indices();
        producer == consumer
    }

    /// Retires all published entries.
    pub fn clear(&mut self) {
        let (producer, _) = self.indices();
        self.queue.consumer.store(producer, Release);
    }
}

/// An iterator over pending entries. They stay in the queue until [`Self::retire`] is called.
pub struct Cursor<'a, P: Platform> {
    queue: &'a ShadowQueue<P>,
    next: u32,
    end: u32,
}

impl<'a, P: Platform> Cursor<'a, P> {
    /// The entry that `next` would return. The cursor does not move.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<ShadowWqe<P::WrId>> {
        Some(self.peek_without_wr_id()?.map_wr_id(P::load_wr_id))
    }

    /// As [`Self::peek`], but does not read `wr_id`. Read that before the entry is retired.
    #[inline(always)]
    pub(crate) fn peek_without_wr_id(&self) -> Option<ShadowWqe<&'a P::WrIdCell>> {
        if self.next == self.end {
            return None;
        }
        let (wr_id, tag_and_length) = P::slot(&self.queue.slots, self.next);
        let tag_and_length = tag_and_length.load(Relaxed);
        let (tag, length) = (tag_and_length as u32, (tag_and_length >> u32::BITS) as u32);
        Some(ShadowWqe { wr_id, tag, length })
    }

    /// The number of entries that are left.
    #[inline(always)]
    pub(crate) fn len(&self) -> u32 {
        self.end.wrapping_sub(self.next)
    }

    /// The last entry before the cursor's end.
    #[inline(always)]
    pub(crate) fn newest(&self) -> Option<ShadowWqe<&'a P::WrIdCell>> {
        let next = self.end.wrapping_sub(1);
        Self { next, ..*self }
            .peek_without_wr_id()
            .filter(|_| self.next != self.end)
    }

    /// The entry that comes `position` entries after the cursor.
    #[inline(always)]
    pub(crate) fn get(&self, position: u32) -> Option<ShadowWqe<&'a P::WrIdCell>> {
        let next = self.first(position).end;
        Self { next, ..*self }.peek_without_wr_id()
    }

    /// A second cursor at the same entry, which ends after at most `count` entries.
    #[inline(always)]
    pub(crate) fn first(&self, count: u32) -> Self {
        let end = self.next.wrapping_add(count.min(self.len()));
        Self { end, ..*self }
    }

    /// Moves past the entry that [`Self::peek`] has returned, without reading it again.
    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        self.next = self.next.wrapping_add(1);
    }

    /// Removes the entries before the cursor from the queue, which frees their slots for posting.
    #[inline(always)]
    pub fn retire(self) {
        self.queue.consumer.store(self.next, Release);
    }
}

impl<P: Platform> Iterator for Cursor<'_, P> {
    type Item = ShadowWqe<P::WrId>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let wqe = self.peek()?;
        self.advance();
        Some(wqe)
    }
}
