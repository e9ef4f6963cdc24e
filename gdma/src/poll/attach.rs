// SPDX-License-Identifier: GPL-2.0

//! Attaching work queues to a CQ, resetting them and detaching them.

use super::{
    completer::{QueueCompleter, QueueKind},
    flush::FlushList,
    table::{HasKey, HashTable},
    CompletionQueue,
};
use crate::{
    hw::{QueueKey, RcQueue},
    platform::{OutOfMemory, Platform},
};

/// Most CQs have a few QPs, whose keys then rarely collide.
const MIN_CAPACITY: usize = 8;

/// An RC requester has an RQ, and a responder has an SQ, so CQEs for those two queues carry the key
/// of the QP's other side. An alias maps that key to the key of the right completer.
struct Alias {
    cqe_key: QueueKey,
    completer_key: QueueKey,
}

impl HasKey for Alias {
    #[inline]
    fn key(&self) -> QueueKey {
        self.cqe_key
    }
}

impl<P: Platform> HasKey for QueueCompleter<P> {
    #[inline]
    fn key(&self) -> QueueKey {
        self.key
    }
}

/// The tables of a CQ's work queues. Allocate and free them outside the CQ's lock.
pub struct QueueTables<P: Platform> {
    pub(super) completers: HashTable<P, QueueCompleter<P>>,
    aliases: HashTable<P, Alias>,
    pub(super) flush_list: FlushList<P>,
}

impl<P: Platform> QueueTables<P> {
    /// Empty tables for at least `capacity` work queues.
    pub fn new(capacity: usize) -> Result<Self, OutOfMemory> {
        Self::with_exact_capacity(capacity.checked_next_power_of_two().ok_or(OutOfMemory)?)
    }

    pub(super) fn with_exact_capacity(capacity: usize) -> Result<Self, OutOfMemory> {
        Ok(Self {
            completers: HashTable::new(capacity)?,
            aliases: HashTable::new(capacity)?,
            flush_list: FlushList::new(capacity)?,
        })
    }

    /// The key of the completer for a CQE with `key`.
    #[inline(always)]
    pub(super) fn completer_key(&mut self, key: QueueKey, rc_queue: RcQueue) -> QueueKey {
        if !rc_queue.is_on_other_side() {
            return key;
        }
        (self.aliases.with(key, |alias| alias.completer_key)).unwrap_or(key)
    }
}

impl<P: Platform> CompletionQueue<P> {
    /// The capacity to [`grow`](Self::grow) to, if the tables are too full to attach a queue.
    pub fn capacity_needed(&self) -> Option<usize> {
        let completers = &self.tables.completers;
        let doubled = completers.capacity().saturating_mul(2).max(MIN_CAPACITY);
        completers.is_full().then_some(doubled)
    }

    /// Moves the work queues into `tables`, if those are larger. Returns the tables left unused.
    pub fn grow(&mut self, mut tables: QueueTables<P>) -> QueueTables<P> {
        if tables.completers.capacity() > self.tables.completers.capacity() {
            tables.completers.take_all(&mut self.tables.completers);
            tables.aliases.take_all(&mut self.tables.aliases);
            tables.flush_list.take_all(&mut self.tables.flush_list);
            core::mem::swap(&mut self.tables, &mut tables);
        }
        tables
    }

    /// Adds an empty work queue. Gives it back if the tables are full or its key is in use.
    pub fn attach(&mut self, mut queue: QueueCompleter<P>) -> Result<(), QueueCompleter<P>> {
        // The device reuses ids at once, so CQEs that are already in the ring are for an older QP.
        queue.reset(self.ring.producer_index());
        let (completer_key, alias) = (queue.key, queue.other_side_key());
        if alias.is_some_and(|alias| self.tables.aliases.get(alias).is_some()) {
            return Err(queue);
        }
        self.tables.completers.insert(queue)?;
        // This cannot fail, as there are never more aliases than completers.
        let _ = alias.map(|cqe_key| {
            self.tables.aliases.insert(Alias {
                cqe_key,
                completer_key,
            })
        });
        Ok(())
    }

    /// Removes work queue `key`. Drop the result outside the CQ's lock.
    pub fn detach(&mut self, key: QueueKey) -> Option<QueueCompleter<P>> {
        let queue = self.tables.completers.remove(key)?;
        self.stale_before = self.ring.producer_index();
        if let Some(alias) = queue.other_side_key() {
            self.tables.aliases.remove(alias);
        }
        if queue.on_flush_list {
            self.tables.flush_list.remove(key);
        }
        Some(queue)
    }

    /// Detaches the UD queue `old_key` and attaches `new`. Drop the result outside the CQ's lock.
    ///
    /// If a third queue has the key of `new`, this changes nothing and gives `new` back.
    pub fn replace(
        &mut self,
        old_key: QueueKey,
        new: QueueCompleter<P>,
    ) -> Result<Option<QueueCompleter<P>>, QueueCompleter<P>> {
        if new.key != old_key && self.tables.completers.get(new.key).is_some() {
            return Err(new);
        }
        let old = self.detach(old_key);
        self.attach(new).map(|()| old)
    }

    /// Discards the pending WRs, the unread CQEs and the error state of work queue `key`.
    ///
    /// The device must have stopped the queue, and the caller must keep posts out.
    pub fn reset_queue(&mut self, key: QueueKey) {
        if let Some(queue) = self.tables.completers.get(key) {
            if queue.on_flush_list {
                self.tables.flush_list.remove(key);
            }
            queue.reset(self.ring.producer_index());
        }
    }

    /// Starts the connection of the RC SQ `key`. Call it after giving `sq_psn` to the firmware.
    pub fn start_rc(&mut self, key: QueueKey, sq_psn: u32) {
        let kind = self.tables.completers.get(key).map(|queue| &mut queue.kind);
        if let Some(acks) = kind.and_then(QueueKind::acks) {
            acks.start(sq_psn);
        }
    }
}
