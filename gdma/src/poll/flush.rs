// SPDX-License-Identifier: GPL-2.0

//! The work queues of a CQ that have requests to flush, in the order of their turns.

use crate::{wire::QueueKey, OutOfMemory, Platform};

/// A first-in, first-out ring of keys. It is as large as its CQ's table, so it never overflows.
pub(crate) struct FlushList<P: Platform> {
    /// None, or a power of two in number.
    keys: P::Array<QueueKey>,
    first: usize,
    len: usize,
}

impl<P: Platform> FlushList<P> {
    pub(crate) fn new(capacity: usize) -> Result<Self, OutOfMemory> {
        Ok(Self {
            keys: P::array(capacity, QueueKey::default)?,
            first: 0,
            len: 0,
        })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn push(&mut self, key: QueueKey) {
        if let Some(slot) = self.slot(self.first.wrapping_add(self.len)) {
            *slot = key;
            self.len = self.len.wrapping_add(1);
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<QueueKey> {
        self.len = self.len.checked_sub(1)?;
        let key = *self.slot(self.first)?;
        self.first = self.first.wrapping_add(1);
        Some(key)
    }

    /// Takes `key` out, and keeps the others in order.
    pub(crate) fn remove(&mut self, key: QueueKey) {
        for _ in 0..self.len {
            if let Some(other) = self.pop().filter(|&other| other != key) {
                self.push(other);
            }
        }
    }

    /// Takes all keys of `smaller`, in order.
    pub(crate) fn absorb(&mut self, smaller: &mut Self) {
        while let Some(key) = smaller.pop() {
            self.push(key);
        }
    }

    #[inline]
    fn slot(&mut self, index: usize) -> Option<&mut QueueKey> {
        let mask = self.keys.len().wrapping_sub(1);
        self.keys.get_mut(index & mask)
    }
}
