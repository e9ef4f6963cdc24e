// SPDX-License-Identifier: GPL-2.0

//! The ring of a CQ: owner bits, arming, and the CQ's doorbell.
//!
//! The device has two rules for that doorbell. It ignores one that repeats the previous one, and
//! each index must be less than four laps of the ring ahead of the previous index. So each doorbell
//! here has a new index, and polling rings one before its credit of four laps runs out.

use crate::{
    hw::{
        cqe::{CqeSlot, CQE_SIZE},
        doorbell::{self, DoorbellOffset},
        wqe::join_words,
        QueueId, OWNER_LAPS, OWNER_SHIFT,
    },
    platform::{Doorbell, Platform, Ring},
};

const CREDIT_LAPS: u64 = 4;

/// The owner bits of one lap, in their place in `cqe_info`. The lower bits are ignored.
#[derive(Clone, Copy)]
struct OwnerBits(u32);

impl OwnerBits {
    const ONE_LAP: u32 = 1 << OWNER_SHIFT;

    #[inline]
    fn previous_lap(self) -> Self {
        Self(self.0.wrapping_sub(Self::ONE_LAP))
    }

    #[inline]
    fn matches(self, cqe_info: u32) -> bool {
        self.0 ^ cqe_info < Self::ONE_LAP
    }
}

/// Where the device will write the next CQE, and the owner bits that are there until it does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct NextCqe(pub(super) u64);

impl NextCqe {
    /// The CQ may not be empty. No CQE has this offset.
    pub(super) const UNKNOWN: Self = Self(1);

    #[inline(always)]
    fn at(offset: u32, OwnerBits(owner_bits): OwnerBits) -> Self {
        Self(join_words(offset, owner_bits))
    }

    /// Whether that CQE of the ring `memory` is known not to have been written.
    #[inline(always)]
    pub(super) fn is_unwritten(self, memory: &impl Ring) -> bool {
        let (offset, owner_bits) = (self.0 as u32, OwnerBits((self.0 >> u32::BITS) as u32));
        self != Self::UNKNOWN && owner_bits.matches(memory.cqe(offset).cqe_info())
    }
}

/// Reads the CQEs of a CQ in order, and rings its doorbell.
pub struct CqRing<P: Platform> {
    memory: P::Ring,
    doorbell: P::Doorbell,
    pub(super) id: QueueId,
    pub(super) entries: u32,
    /// Multiplying an index by this gives its owner bits.
    owner_multiplier: u32,
    /// The index of the next CQE. It has 64 bits so that it never wraps.
    pub(super) head: u64,
    /// The index in the last doorbell.
    doorbell_index: u64,
    /// When `head` gets here, a doorbell is due.
    credit_end: u64,
    /// The device has overwritten an unread CQE. The CQ never recovers from that.
    pub(super) overrun: bool,
}

impl<P: Platform> CqRing<P> {
    /// The ring of a new CQ. The device starts in lap 1, because zeroed memory looks like lap 0.
    pub fn new(id: QueueId, memory: P::Ring, doorbell: P::Doorbell) -> Self {
        let head = (memory.size() / CQE_SIZE).into();
        Self::starting_at(id, memory, doorbell, head)
    }

    /// A ring whose next CQE has the index `head`.
    pub fn starting_at(id: QueueId, memory: P::Ring, doorbell: P::Doorbell, head: u64) -> Self {
        let (entries, doorbell_index) = (memory.size() / CQE_SIZE, head.wrapping_sub(1));
        Self {
            memory,
            doorbell,
            id,
            entries,
            owner_multiplier: OwnerBits::ONE_LAP.wrapping_shr(entries.trailing_zeros()),
            head,
            doorbell_index,
            credit_end: credit_end(doorbell_index, entries),
            overrun: false,
        }
    }

    /// Whether [`Self::peek`] would return a CQE, or detect an overrun.
    #[inline]
    pub(super) fn has_cqe(&self) -> bool {
        !self.overrun && self.is_written(self.head)
    }

    /// The CQE at `head` and its `cqe_info`, or else how to tell when the device has written it.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Result<(impl CqeSlot + '_, u32), NextCqe> {
        let (offset, expected) = (cqe_offset(self.head), self.owner_bits(self.head));
        let cqe = self.memory.cqe(offset);
        let cqe_info = cqe.cqe_info();
        if expected.matches(cqe_info) {
            Ok((cqe, cqe_info))
        } else if expected.previous_lap().matches(cqe_info) {
            Err(NextCqe::at(offset, expected.previous_lap()))
        } else {
            self.overrun = true;
            Err(NextCqe::UNKNOWN)
        }
    }

    /// Consumes the CQE at `head`. Returns whether there is credit left.
    #[inline(always)]
    #[must_use = "without credit, `renew_credit` must be called next"]
    pub(super) fn advance(&mut self) -> bool {
        self.head = self.head.wrapping_add(1);
        self.head != self.credit_end
    }

    /// Consumes the CQE at `head`, and renews the credit if that uses it up.
    #[inline(always)]
    pub(super) fn consume(&mut self) {
        if !self.advance() {
            self.renew_credit();
        }
    }

    /// Rings the doorbell without arming, if the credit has run out.
    #[inline]
    pub(super) fn renew_credit(&mut self) {
        if self.head == self.credit_end {
            // Not `head` itself, because a later arming at `head` would then be a repeat.
            self.ring_doorbell(self.head.wrapping_sub(1), false);
        }
    }

    /// The index after the last CQE that the device has written so far.
    pub(super) fn producer_index(&self) -> u64 {
        let limit = self.head.wrapping_add(self.entries.into());
        (self.head..limit)
            .find(|&index| !self.is_written(index))
            .unwrap_or(limit)
    }

    /// Asks for an event at the first unread CQE that has not raised one yet.
    #[inline]
    pub(super) fn arm(&mut self) {
        if self.overrun {
            // The event would come at once, and again after every failed poll.
        } else if self.doorbell_index < self.head {
            self.ring_doorbell(self.head, true);
        } else if self.is_written(self.doorbell_index) {
            // The last arming has raised its event, and its index cannot be used again.
            self.ring_doorbell(self.doorbell_index.wrapping_add(1), true);
        }
    }

    #[inline]
    fn owner_bits(&self, index: u64) -> OwnerBits {
        OwnerBits((index as u32).wrapping_mul(self.owner_multiplier))
    }

    /// An overrun entry counts as written, so that the consumer polls and gets the error.
    #[inline]
    fn is_written(&self, index: u64) -> bool {
        let cqe_info = self.memory.cqe(cqe_offset(index)).cqe_info();
        !self.owner_bits(index).previous_lap().matches(cqe_info)
    }

    fn ring_doorbell(&mut self, index: u64, arm: bool) {
        self.doorbell_index = index;
        self.credit_end = credit_end(index, self.entries);
        let mask = OWNER_LAPS.wrapping_mul(self.entries).wrapping_sub(1);
        let value = doorbell::cq(self.id, index as u32 & mask, arm);
        self.doorbell.ring(DoorbellOffset::Cq, value);
    }
}

fn credit_end(doorbell_index: u64, entries: u32) -> u64 {
    doorbell_index.wrapping_add(CREDIT_LAPS.wrapping_mul(entries.into()))
}

#[inline]
fn cqe_offset(index: u64) -> u32 {
    (index as u32).wrapping_mul(CQE_SIZE)
}
