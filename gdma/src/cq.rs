// SPDX-License-Identifier: GPL-2.0

//! The ring of a CQ: owner bits, arming by index and poll credit.

use crate::{
    wire::{
        cqe::{self, Cqe, CQE_SIZE, OWNER_LAPS},
        doorbell::{self, Register},
        QueueId,
    },
    CqeSlot, Doorbell, Platform, Ring,
};

/// The index in a doorbell must be less than this many laps ahead of the previous one.
const CREDIT_LAPS: u64 = 4;

/// Reads a CQ's entries in order, and keeps the device informed.
///
/// The device drops a doorbell that repeats the previous one, and compares indices modulo eight
/// laps. So every doorbell here names a new index, and polling reports its progress before the
/// last report is four laps old.
pub struct CqRing<P: Platform> {
    ring: P::Ring,
    doorbell: P::Doorbell,
    id: QueueId,
    log_entries: u32,
    /// The index of the next entry. It is too wide to wrap, so indices compare as numbers.
    head: u64,
    /// The index in the last doorbell.
    reported: u64,
    /// The device overwrote an unread entry. There is no way back from that.
    overrun: bool,
}

impl<P: Platform> CqRing<P> {
    /// Takes over the ring of a new CQ. The device starts in lap 1, as zeroes read as lap 0.
    pub fn new(id: QueueId, ring: P::Ring, doorbell: P::Doorbell) -> Self {
        let head = (ring.size() / CQE_SIZE).into();
        Self::starting_at(id, ring, doorbell, head)
    }

    /// Takes over a ring whose next entry has the index `head`.
    pub fn starting_at(id: QueueId, ring: P::Ring, doorbell: P::Doorbell, head: u64) -> Self {
        Self {
            log_entries: (ring.size() / CQE_SIZE).trailing_zeros(),
            ring,
            doorbell,
            id,
            head,
            reported: head.wrapping_sub(1),
            overrun: false,
        }
    }

    pub(crate) fn id(&self) -> QueueId {
        self.id
    }

    #[inline]
    pub(crate) fn head(&self) -> u64 {
        self.head
    }

    #[inline]
    pub(crate) fn entries(&self) -> u64 {
        1u64.wrapping_shl(self.log_entries)
    }

    #[inline]
    pub(crate) fn is_overrun(&self) -> bool {
        self.overrun
    }

    /// Whether [`Self::pop`] would return an entry, or find an overrun.
    #[inline]
    pub(crate) fn has_entry(&self) -> bool {
        !self.overrun && self.is_written(self.head)
    }

    /// Takes the next entry, if the device has written it.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Cqe> {
        if self.overrun {
            return None;
        }
        let cqe = {
            let slot = self.slot(self.head);
            let trailer = slot.trailer();
            match self.laps_behind(self.head, trailer) {
                0 => Some(Cqe {
                    body: slot.body(),
                    trailer,
                }),
                1 => return None,
                _ => None,
            }
        };
        if cqe.is_none() {
            self.overrun = true;
            return None;
        }

        let taken = self.head;
        self.head = taken.wrapping_add(1);
        let credit = CREDIT_LAPS.wrapping_shl(self.log_entries);
        if self.head == self.reported.wrapping_add(credit) {
            // Reporting the head itself would make the next arming a repeat.
            self.report(taken, false);
        }
        cqe
    }

    /// The index after the last entry that the device has written so far.
    pub(crate) fn end_of_written(&self) -> u64 {
        let limit = self.head.wrapping_add(self.entries());
        (self.head..limit)
            .find(|&index| !self.is_written(index))
            .unwrap_or(limit)
    }

    /// Asks for an event when there is an entry that no event has announced.
    #[inline]
    pub(crate) fn arm(&mut self) {
        if self.overrun {
            // The event would come at once, and again after every failed poll.
        } else if self.reported < self.head {
            self.report(self.head, true);
        } else if self.is_written(self.reported) {
            // That arming has fired, and its index cannot be used again.
            self.report(self.reported.wrapping_add(1), true);
        }
    }

    #[inline]
    fn slot(&self, index: u64) -> impl CqeSlot + '_ {
        self.ring.cqe((index as u32).wrapping_mul(CQE_SIZE))
    }

    /// How many laps before that of `index` the entry with `trailer` was written.
    #[inline]
    fn laps_behind(&self, index: u64, trailer: u32) -> u32 {
        let lap = index.wrapping_shr(self.log_entries) as u32;
        lap.wrapping_sub(cqe::owner_bits(trailer)) % OWNER_LAPS
    }

    /// An entry that was overrun has been written too, and the consumer must come and find out.
    #[inline]
    fn is_written(&self, index: u64) -> bool {
        self.laps_behind(index, self.slot(index).trailer()) != 1
    }

    fn report(&mut self, index: u64, arm: bool) {
        self.reported = index;
        let mask = OWNER_LAPS.wrapping_shl(self.log_entries).wrapping_sub(1);
        self.doorbell.ring(
            Register::Completion,
            doorbell::completion_queue(self.id, index as u32 & mask, arm),
        );
    }
}
