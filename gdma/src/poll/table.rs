// SPDX-License-Identifier: GPL-2.0

//! The hash table in which a CQ looks up its work queues.
//!
//! It uses linear probing and is never more than half full, so a lookup takes about one step. It
//! never grows by itself, because it is used under a spinlock.

use crate::{
    hw::QueueKey,
    platform::{OutOfMemory, Platform},
};

/// An entry of a [`HashTable`]. Entries hold their own keys, which keeps the slots small.
pub(super) trait HasKey {
    fn key(&self) -> QueueKey;
}

pub(super) struct HashTable<P: Platform, T> {
    /// The number of slots is zero or a power of two.
    slots: P::Array<Option<T>>,
    len: usize,
}

impl<P: Platform, T: HasKey> HashTable<P, T> {
    /// `capacity` must be zero or a power of two.
    pub(super) fn new(capacity: usize) -> Result<Self, OutOfMemory> {
        Ok(Self {
            slots: P::array(capacity.checked_mul(2).ok_or(OutOfMemory)?, || None)?,
            len: 0,
        })
    }

    pub(super) fn capacity(&self) -> usize {
        self.slots.len() / 2
    }

    pub(super) fn is_full(&self) -> bool {
        self.len == self.capacity()
    }

    #[inline]
    pub(super) fn get(&mut self, key: QueueKey) -> Option<&mut T> {
        let index = self.probe(key);
        self.slots.get_mut(index)?.as_mut()
    }

    /// Calls `action` on the value for `key`. It is faster than [`Self::get`] without a collision.
    #[inline(always)]
    pub(super) fn with<R>(&mut self, key: QueueKey, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        let index = self.first_slot(key);
        let value = match self.slots.get_mut(index)? {
            Some(value) if value.key() == key => value,
            _ => self.get(key)?,
        };
        Some(action(value))
    }

    /// Gives `value` back if its key is in use or the table is full.
    pub(super) fn insert(&mut self, value: T) -> Result<(), T> {
        if self.is_full() || self.get(value.key()).is_some() {
            return Err(value);
        }
        self.place(value);
        self.len = self.len.wrapping_add(1);
        Ok(())
    }

    pub(super) fn remove(&mut self, key: QueueKey) -> Option<T> {
        let mut index = self.probe(key);
        let removed = self.slots.get_mut(index)?.take()?;
        self.len = self.len.wrapping_sub(1);

        // A lookup would stop at the new gap, so the entries that follow it are placed again.
        loop {
            index = self.next_slot(index);
            let Some(entry) = self.slots.get_mut(index).and_then(Option::take) else {
                return Some(removed);
            };
            self.place(entry);
        }
    }

    /// Moves all entries of `smaller` into this table, which must be empty.
    pub(super) fn take_all(&mut self, smaller: &mut Self) {
        for entry in smaller.slots.iter_mut().filter_map(Option::take) {
            self.place(entry);
        }
        self.len = core::mem::take(&mut smaller.len);
    }

    /// Stores `entry` in its slot, without counting it.
    fn place(&mut self, entry: T) {
        let index = self.probe(entry.key());
        if let Some(slot) = self.slots.get_mut(index) {
            *slot = Some(entry);
        }
    }

    /// The slot that holds `key`, or else the free slot where it belongs.
    #[inline]
    fn probe(&self, key: QueueKey) -> usize {
        let mut index = self.first_slot(key);
        while matches!(self.slots.get(index), Some(Some(other)) if other.key() != key) {
            index = self.next_slot(index);
        }
        index
    }

    #[inline]
    fn first_slot(&self, key: QueueKey) -> usize {
        (u64::from(key.hash()).wrapping_mul(self.slots.len() as u64) >> u32::BITS) as usize
    }

    #[inline]
    fn next_slot(&self, index: usize) -> usize {
        index.wrapping_add(1) & self.slots.len().wrapping_sub(1)
    }
}
