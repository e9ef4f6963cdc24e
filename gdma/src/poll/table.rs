// SPDX-License-Identifier: GPL-2.0

//! A CQ's tables of its work queues.
//!
//! Each is a hash table with linear probing that is never more than half full, so a CQE finds its
//! queue in about one step however many there are. It never allocates by itself, because it lives
//! under a spinlock.

use crate::{wire::QueueKey, OutOfMemory, Platform};

/// An entry of a [`Table`].
pub(crate) trait Keyed {
    fn key(&self) -> QueueKey;
}

pub(crate) struct Table<P: Platform, T> {
    /// None, or a power of two in number.
    slots: P::Array<Option<T>>,
    len: usize,
}

impl<P: Platform, T: Keyed> Table<P, T> {
    /// A table for `capacity` queues, which is zero or a power of two.
    pub(crate) fn new(capacity: usize) -> Result<Self, OutOfMemory> {
        Ok(Self {
            slots: P::array(capacity.checked_mul(2).ok_or(OutOfMemory)?, || None)?,
            len: 0,
        })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slots.len() / 2
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len == self.capacity()
    }

    #[inline]
    pub(crate) fn get(&mut self, key: QueueKey) -> Option<&mut T> {
        let index = self.probe(key);
        self.slots.get_mut(index)?.as_mut()
    }

    /// Runs `action` on queue `key`. This is [`Self::get`] with a short cut for the home slot.
    #[inline(always)]
    pub(crate) fn with<R>(&mut self, key: QueueKey, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        let home = self.home(key);
        let entry = match self.slots.get_mut(home)? {
            Some(entry) if entry.key() == key => entry,
            _ => self.get(key)?,
        };
        Some(action(entry))
    }

    /// Adds `entry`, or gives it back if its key is taken or the table is full.
    pub(crate) fn insert(&mut self, entry: T) -> Result<(), T> {
        let (index, full) = (self.probe(entry.key()), self.is_full());
        match self.slots.get_mut(index) {
            Some(slot @ None) if !full => {
                *slot = Some(entry);
                self.len = self.len.wrapping_add(1);
                Ok(())
            }
            _ => Err(entry),
        }
    }

    pub(crate) fn remove(&mut self, key: QueueKey) -> Option<T> {
        let mut index = self.probe(key);
        let removed = self.slots.get_mut(index)?.take()?;
        self.len = self.len.wrapping_sub(1);

        // A search stops at the new gap, so the run that follows it has to settle again.
        loop {
            index = self.after(index);
            let Some(entry) = self.slots.get_mut(index).and_then(Option::take) else {
                return Some(removed);
            };
            self.settle(entry);
        }
    }

    /// Takes all queues of `smaller`. This table must be empty.
    pub(crate) fn absorb(&mut self, smaller: &mut Self) {
        for entry in smaller.slots.iter_mut().filter_map(Option::take) {
            self.settle(entry);
        }
        self.len = core::mem::take(&mut smaller.len);
    }

    /// Puts an entry that is already counted where a search will find it.
    fn settle(&mut self, entry: T) {
        let index = self.probe(entry.key());
        if let Some(slot) = self.slots.get_mut(index) {
            *slot = Some(entry);
        }
    }

    /// The slot that holds `key`, or else the free one where it belongs.
    #[inline]
    fn probe(&self, key: QueueKey) -> usize {
        let mut index = self.home(key);
        while matches!(self.slots.get(index), Some(Some(other)) if other.key() != key) {
            index = self.after(index);
        }
        index
    }

    /// The slot where the search for `key` starts.
    #[inline]
    fn home(&self, key: QueueKey) -> usize {
        (u64::from(key.hash()).wrapping_mul(self.slots.len() as u64) >> u32::BITS) as usize
    }

    #[inline]
    fn after(&self, index: usize) -> usize {
        index.wrapping_add(1) & self.slots.len().wrapping_sub(1)
    }
}
