// SPDX-License-Identifier: GPL-2.0

//! Polling: CQEs become completions in one pass, and flushing gets what is left of the budget.

use crate::{
    cq::Lap,
    flush_list::FlushList,
    table::{Keyed, Table},
    tracker::Applied,
    wire::{QueueId, QueueKey, Subtype},
    CqRing, OutOfMemory, Platform, QueueStats, Sink, Tracker,
};

/// Whether the CQ's consumer is owed a call of its completion handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the CQ is no longer armed, so the wake-up would be lost"]
pub enum Wake {
    /// Call the handler, with no lock held and outside any verb.
    Yes,
    /// The CQ is not armed, or has nothing new.
    No,
}

/// What was already waiting when a CQ was armed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the device raises no event for flush work"]
pub enum Arming {
    /// Nothing.
    Idle,
    /// Entries in the ring.
    Entries,
    /// Requests to flush. Either report them, or [`disarm`](CompletionQueue::disarm) and wake.
    FlushWork,
}

/// The state of a CQ, for diagnostics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CqStats {
    /// The device's id for the CQ.
    pub id: QueueId,
    /// The index of the next entry. A new CQ starts at its number of entries.
    pub consumer: u64,
    /// The number of work queues that have requests to flush.
    pub flushing: usize,
    /// Whether the device has overrun the ring.
    pub overrun: bool,
    /// The CQEs that completed nothing.
    pub dropped: u64,
}

/// Leads from the key of an RC QP's [crossed](Subtype::CROSSED) queue to the side that it works for.
struct Crossing {
    from: QueueKey,
    to: QueueKey,
}

impl Keyed for Crossing {
    #[inline]
    fn key(&self) -> QueueKey {
        self.from
    }
}

/// Memory for a CQ to track its work queues in. Allocate and free it outside the CQ's lock.
pub struct Room<P: Platform> {
    table: Table<P, Tracker<P>>,
    crossings: Table<P, Crossing>,
    flush_list: FlushList<P>,
}

impl<P: Platform> Room<P> {
    /// Room for at least `queues` work queues.
    pub fn new(queues: usize) -> Result<Self, OutOfMemory> {
        Self::exactly(queues.checked_next_power_of_two().ok_or(OutOfMemory)?)
    }

    fn exactly(queues: usize) -> Result<Self, OutOfMemory> {
        Ok(Self {
            table: Table::new(queues)?,
            crossings: Table::new(queues)?,
            flush_list: FlushList::new(queues)?,
        })
    }

    /// The tracker for the CQEs of the queue that has `key` and `subtype`.
    #[inline]
    fn addressee(&mut self, key: QueueKey, subtype: Subtype) -> Option<&mut Tracker<P>> {
        let crossing = (subtype == Subtype::CROSSED).then(|| self.crossings.get(key));
        self.table
            .get(crossing.flatten().map_or(key, |crossing| crossing.to))
    }
}

/// A CQ and the completing ends of its work queues.
///
/// All of it goes under one lock. Nothing here takes a work queue's lock, and the cost of a poll
/// does not depend on the number of QPs.
pub struct CompletionQueue<P: Platform> {
    ring: CqRing<P>,
    room: Room<P>,
    /// The consumer has asked for a wake-up and has not had it.
    armed: bool,
    dropped: u64,
}

impl<P: Platform> CompletionQueue<P> {
    /// A CQ without work queues.
    pub fn new(ring: CqRing<P>) -> Result<Self, OutOfMemory> {
        Ok(Self {
            ring,
            room: Room::exactly(0)?,
            armed: false,
            dropped: 0,
        })
    }

    /// Fills `sink` with completions.
    ///
    /// Flushing starts only when the ring is empty, so a queue's real completions come first. It
    /// goes on after an overrun, or its QPs could never be drained.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink<P::Owner>) {
        if !self.read_usual(sink) {
            sink.lend(|sink| self.poll_rest(sink));
        }
    }

    /// Applies CQEs for as long as they are the usual ones. Returns whether the poll is over.
    ///
    /// This is a short cut that calls no function, and so keeps all its state in registers.
    #[inline(always)]
    fn read_usual(&mut self, sink: &mut impl Sink<P::Owner>) -> bool {
        if self.ring.is_overrun() {
            return false;
        }
        while sink.has_room() {
            let index = self.ring.head();
            let Some((slot, trailer)) = self.ring.peek() else {
                return self.room.flush_list.is_empty();
            };
            let apply = |tracker: &mut Tracker<P>| tracker.apply_usual(index, &slot, sink);
            let applied =
                QueueKey::from_trailer(trailer).and_then(|key| self.room.table.with(key, apply));
            drop(slot);
            if applied != Some(true) || !self.ring.advance() {
                return false;
            }
        }
        true
    }

    #[inline(never)]
    fn poll_rest(&mut self, sink: &mut impl Sink<P::Owner>) {
        self.ring.renew_credit();
        if self.ring.is_overrun() || self.read_any(sink) {
            self.flush_into(sink);
        }
    }

    /// Applies CQEs while `sink` has room. Returns whether the ring has no more.
    #[inline(always)]
    fn read_any(&mut self, sink: &mut impl Sink<P::Owner>) -> bool {
        let mut dropped = 0u64;
        while sink.has_room() {
            let index = self.ring.head();
            let Some((slot, trailer)) = self.ring.peek() else {
                return true;
            };
            let subtype = Subtype::from_trailer(trailer);
            let applied = QueueKey::from_trailer(trailer).and_then(|key| {
                let tracker = self.room.addressee(key, subtype)?;
                Some(tracker.apply(index, &slot, (key.side(), subtype), sink))
            });
            drop(slot);
            if applied == Some(Applied::Partly) {
                break;
            }
            if !self.ring.advance() {
                self.ring.renew_credit();
            }
            if applied != Some(Applied::Fully) {
                self.dropped = self.dropped.wrapping_add(1);
                dropped = dropped.wrapping_add(1);
                // A device that writes nonsense without end must not hold the CPU.
                if dropped > self.ring.entries() {
                    break;
                }
            }
        }
        false
    }

    /// What the ring looks like for as long as a poll has nothing to do, unless it has now.
    #[inline]
    pub(crate) fn idle_while(&self) -> Option<(u32, Lap)> {
        (!self.ring.is_overrun() && self.room.flush_list.is_empty()).then(|| self.ring.vacancy())
    }

    /// Gives each listed queue a turn. One that the budget cuts short goes to the back.
    #[inline]
    fn flush_into(&mut self, sink: &mut impl Sink<P::Owner>) {
        let Room {
            table, flush_list, ..
        } = &mut self.room;
        while sink.has_room() {
            let Some(tracker) = flush_list.pop().and_then(|key| table.get(key)) else {
                return;
            };
            tracker.flush_into(sink);
            tracker.listed = tracker.has_pending();
            if tracker.listed {
                flush_list.push(tracker.key);
            }
        }
    }

    /// Whether the device has overwritten an unread entry. No CQE is read after that.
    #[inline]
    pub fn is_overrun(&self) -> bool {
        self.ring.is_overrun()
    }

    /// Asks for one wake-up at the next completion.
    #[inline]
    pub fn arm(&mut self) -> Arming {
        self.armed = true;
        self.ring.arm();
        if !self.room.flush_list.is_empty() {
            Arming::FlushWork
        } else if self.ring.has_entry() {
            Arming::Entries
        } else {
            Arming::Idle
        }
    }

    /// Uses up the arming, if there is one. Call this for every event from the device.
    #[inline]
    pub fn disarm(&mut self) -> Wake {
        if core::mem::take(&mut self.armed) {
            Wake::Yes
        } else {
            Wake::No
        }
    }

    /// Makes polls flush the requests of queue `key`, which the device must have let go of.
    ///
    /// Call this again after each later post to the queue.
    pub fn flush(&mut self, key: QueueKey) -> Wake {
        let Some(tracker) = self.room.table.get(key) else {
            return Wake::No;
        };
        tracker.flushing = true;
        if !tracker.has_pending() {
            return Wake::No;
        }
        if !core::mem::replace(&mut tracker.listed, true) {
            self.room.flush_list.push(key);
        }
        self.disarm()
    }

    /// Discards the requests and the unread CQEs of queue `key`, and makes it healthy again.
    ///
    /// The device must have stopped the queue, and nobody may be posting to it.
    pub fn reset(&mut self, key: QueueKey) {
        if let Some(tracker) = self.room.table.get(key) {
            if tracker.listed {
                self.room.flush_list.remove(key);
            }
            tracker.restart(self.ring.end_of_written());
        }
    }

    /// How many queues a new [`Room`] should hold, if [`Self::attach`] would find none.
    pub fn room_needed(&self) -> Option<usize> {
        let table = &self.room.table;
        table
            .is_full()
            .then(|| table.capacity().saturating_mul(2).max(2))
    }

    /// Moves into `room` if it is larger than the present one. Returns the one left over.
    pub fn grow(&mut self, mut room: Room<P>) -> Room<P> {
        if room.table.capacity() > self.room.table.capacity() {
            room.table.absorb(&mut self.room.table);
            room.crossings.absorb(&mut self.room.crossings);
            room.flush_list.absorb(&mut self.room.flush_list);
            core::mem::swap(&mut self.room, &mut room);
        }
        room
    }

    /// Adds a work queue that nothing was posted to yet.
    ///
    /// The device reuses ids at once, so CQEs that are already in the ring are not the queue's.
    /// Gives `tracker` back if there is no room or its key is in use.
    pub fn attach(&mut self, mut tracker: Tracker<P>) -> Result<(), Tracker<P>> {
        tracker.restart(self.ring.end_of_written());
        let Room {
            table, crossings, ..
        } = &mut self.room;
        let (to, from) = (tracker.key, tracker.opposite());
        if from.is_some_and(|from| crossings.get(from).is_some()) {
            return Err(tracker);
        }
        table.insert(tracker)?;
        // There are no more crossings than trackers, so this one fits.
        let _ = from.map(|from| crossings.insert(Crossing { from, to }));
        Ok(())
    }

    /// Starts the connection of the RC requester `key`, once the device knows its first `psn`.
    pub fn start(&mut self, key: QueueKey, psn: u32) {
        if let Some(tracker) = self.room.table.get(key) {
            tracker.start(psn);
        }
    }

    /// Removes queue `key`. Drop the result outside the CQ's lock.
    pub fn detach(&mut self, key: QueueKey) -> Option<Tracker<P>> {
        let tracker = self.room.table.remove(key)?;
        if let Some(from) = tracker.opposite() {
            self.room.crossings.remove(from);
        }
        if tracker.listed {
            self.room.flush_list.remove(key);
        }
        Some(tracker)
    }

    /// Puts `tracker` in the place of the UD queue `key`. Drop the result outside the CQ's lock.
    ///
    /// Gives `tracker` back if its key is another queue's.
    pub fn replace(
        &mut self,
        key: QueueKey,
        tracker: Tracker<P>,
    ) -> Result<Option<Tracker<P>>, Tracker<P>> {
        if tracker.key != key && self.room.table.get(tracker.key).is_some() {
            return Err(tracker);
        }
        let old = self.detach(key);
        self.attach(tracker).map(|()| old)
    }

    /// Whether the device has written a CQE that no poll has read.
    pub fn has_unread(&self) -> bool {
        self.ring.has_entry()
    }

    /// The state of the CQ.
    pub fn stats(&self) -> CqStats {
        CqStats {
            id: self.ring.id(),
            consumer: self.ring.head(),
            flushing: self.room.flush_list.len(),
            overrun: self.ring.is_overrun(),
            dropped: self.dropped,
        }
    }

    /// The state of queue `key`.
    pub fn queue_stats(&mut self, key: QueueKey) -> Option<QueueStats> {
        self.room.table.get(key).map(|tracker| tracker.stats())
    }
}
