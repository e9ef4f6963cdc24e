// SPDX-License-Identifier: GPL-2.0

//! The ring of a CQ: owner bits, arming by index and poll credit.

use crate::{
    wire::{
        cqe::{CQE_SIZE, OWNER_LAPS, OWNER_SHIFT},
        doorbell::{self, Register},
        QueueId,
    },
    CqeSlot, Doorbell, Platform, Ring,
};

/// The index in a doorbell must be less than this many laps ahead of the previous one.
const CREDIT_LAPS: u64 = 4;

/// A lap of the ring, in the bits where a CQE's trailer has it. The bits below mean nothing.
#[derive(Clone, Copy)]
pub(crate) struct Lap(pub(crate) u32);

impl Lap {
    const ONE: u32 = 1 << OWNER_SHIFT;

    #[inline]
    fn previous(self) -> Self {
        Self(self.0.wrapping_sub(Self::ONE))
    }

    /// Whether the entry with `trailer` was written in this lap.
    #[inline]
    pub(crate) fn wrote(self, trailer: u32) -> bool {
        self.0 ^ trailer < Self::ONE
    }
}

/// Reads a CQ's entries in order, and keeps the device informed.
///
/// The device drops a doorbell that repeats the previous one, and compares indices modulo eight
/// laps. So every doorbell here names a new index, and polling reports its progress before the
/// last report is four laps old.
pub struct CqRing<P: Platform> {
    ring: P::Ring,
    doorbell: P::Doorbell,
    id: QueueId,
    entries: u32,
    /// Multiplying an index by this moves its lap to where the owner bits are.
    lap_scale: u32,
    /// The index of the next entry. It is too wide to wrap, so indices compare as numbers.
    head: u64,
    /// The index in the last doorbell.
    reported: u64,
    /// The head at which the next doorbell is due.
    credit_ends: u64,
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
        let (entries, reported) = (ring.size() / CQE_SIZE, head.wrapping_sub(1));
        Self {
            entries,
            lap_scale: Lap::ONE.wrapping_shr(entries.trailing_zeros()),
            credit_ends: credit_ends(reported, entries),
            ring,
            doorbell,
            id,
            head,
            reported,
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
        self.entries.into()
    }

    #[inline]
    pub(crate) fn is_overrun(&self) -> bool {
        self.overrun
    }

    /// Whether [`Self::peek`] would return an entry, or find an overrun.
    #[inline]
    pub(crate) fn has_entry(&self) -> bool {
        !self.overrun && self.is_written(self.head)
    }

    /// The next entry and its trailer, if the device has written it. It stays the next until
    /// [`Self::advance`].
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<(impl CqeSlot + '_, u32)> {
        let (lap, slot) = (self.lap(self.head), slot(&self.ring, self.head));
        let trailer = slot.trailer();
        if lap.wrote(trailer) {
            return Some((slot, trailer));
        }
        if !lap.previous().wrote(trailer) {
            self.overrun = true;
        }
        None
    }

    /// Moves past the entry from [`Self::peek`]. Returns whether there is credit for another.
    #[inline(always)]
    #[must_use = "without credit, `renew_credit` must come next"]
    pub(crate) fn advance(&mut self) -> bool {
        self.head = self.head.wrapping_add(1);
        self.head != self.credit_ends
    }

    /// Tells the device how far polling has come, if the credit is used up.
    #[inline]
    pub(crate) fn renew_credit(&mut self) {
        if self.head == self.credit_ends {
            // Reporting the head itself would make the next arming a repeat.
            self.report(self.head.wrapping_sub(1), false);
        }
    }

    /// Where the next entry will be, and the lap that wrote there before.
    #[inline]
    pub(crate) fn vacancy(&self) -> (u32, Lap) {
        (position(self.head), self.lap(self.head).previous())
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
    fn lap(&self, index: u64) -> Lap {
        Lap((index as u32).wrapping_mul(self.lap_scale))
    }

    /// An entry that was overrun has been written too, and the consumer must come and find out.
    #[inline]
    fn is_written(&self, index: u64) -> bool {
        !self
            .lap(index)
            .previous()
            .wrote(slot(&self.ring, index).trailer())
    }

    fn report(&mut self, index: u64, arm: bool) {
        self.reported = index;
        self.credit_ends = credit_ends(index, self.entries);
        let mask = OWNER_LAPS.wrapping_mul(self.entries).wrapping_sub(1);
        self.doorbell.ring(
            Register::Completion,
            doorbell::completion_queue(self.id, index as u32 & mask, arm),
        );
    }
}

fn credit_ends(reported: u64, entries: u32) -> u64 {
    reported.wrapping_add(CREDIT_LAPS.wrapping_mul(entries.into()))
}

#[inline]
fn position(index: u64) -> u32 {
    (index as u32).wrapping_mul(CQE_SIZE)
}

#[inline]
fn slot(ring: &impl Ring, index: u64) -> impl CqeSlot + '_ {
    ring.cqe(position(index))
}
