// SPDX-License-Identifier: GPL-2.0

//! The ring of an event queue (EQ), through which the device announces completions and failures.

use crate::{
    wire::{
        cqe::{OWNER_LAPS, OWNER_SHIFT},
        doorbell::{self, Register},
        QueueId, LOW_24_BITS,
    },
    Doorbell, RingWords,
};

/// The size of `struct gdma_eqe`: three words of details, then the type and the owner bits.
const EQE_SIZE: u32 = 16;
const EQE_INFO_OFFSET: u32 = 12;

/// How many EQEs one interrupt handles, as in mana.ko. Arming an EQ that has more interrupts again.
const EQES_PER_INTERRUPT: usize = 5;

/// The values of `enum gdma_eqe_type` that mean something on an EQ of this driver.
mod eqe_type {
    pub(super) const COMPLETION: u8 = 3;
    pub(super) const THROTTLE: u8 = 4;
    pub(super) const TEST_EVENT: u8 = 64;
    pub(super) const HWC_FPGA_RECONFIG: u8 = 132;
    pub(super) const HWC_RESET_REQUEST: u8 = 135;
    pub(super) const RNIC_QP_FATAL: u8 = 176;
}

/// What an EQE says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The entry that this CQ was armed for has been written.
    Completion(QueueId),
    /// Completion events were left out, and the device does not say for which CQs.
    Throttle,
    /// The answer to [`GenerateTestEqe`](crate::command::eq::GenerateTestEqe).
    Test,
    /// The QP with this receive queue has failed.
    QpFatal(QueueId),
    /// The device asks to be reset. The value is the EQE's type, which says how.
    Service(u8),
}

impl Event {
    /// Returns `None` for an unknown type. Bits that the type does not use may hold anything.
    fn decode(info: u32, detail: u32) -> Option<Self> {
        match info as u8 {
            eqe_type::COMPLETION => QueueId::new(detail & LOW_24_BITS).map(Self::Completion),
            eqe_type::THROTTLE => Some(Self::Throttle),
            eqe_type::TEST_EVENT => Some(Self::Test),
            eqe_type::RNIC_QP_FATAL => QueueId::new(detail).map(Self::QpFatal),
            kind @ (eqe_type::HWC_FPGA_RECONFIG | eqe_type::HWC_RESET_REQUEST) => {
                Some(Self::Service(kind))
            }
            _ => None,
        }
    }
}

/// Reads an EQ's entries in order, and arms it again.
pub struct EqRing<R, D> {
    ring: R,
    doorbell: D,
    id: u32,
    entries: u32,
    /// The index of the next entry. It wraps at a multiple of [`OWNER_LAPS`] laps.
    head: u32,
}

impl<R: RingWords, D: Doorbell> EqRing<R, D> {
    /// Takes over the ring of the new EQ `id`, whose size is a power of two.
    ///
    /// The device starts with the EQ armed, and in lap 1, as zeroes read as lap 0.
    pub fn new(id: u32, ring: R, doorbell: D) -> Self {
        let entries = ring.bytes() / EQE_SIZE;
        Self {
            ring,
            doorbell,
            id,
            entries,
            head: entries,
        }
    }

    /// Serves an interrupt. The vector may be shared, so an empty EQ is left alone.
    pub fn poll(&mut self, mut handle: impl FnMut(Event)) {
        let mut read_any = false;
        for _ in 0..EQES_PER_INTERRUPT {
            let offset = (self.head & self.entries.wrapping_sub(1)).wrapping_mul(EQE_SIZE);
            let info = self.ring.read_word(offset | EQE_INFO_OFFSET);
            let lap = self.head.wrapping_shr(self.entries.trailing_zeros());
            let laps_ahead = (info >> OWNER_SHIFT).wrapping_sub(lap) % OWNER_LAPS;
            if laps_ahead == OWNER_LAPS - 1 {
                break;
            }
            if laps_ahead != 0 {
                // The device has overwritten unread entries, which is like leaving them out.
                handle(Event::Throttle);
            }
            if let Some(event) = Event::decode(info, self.ring.read_word(offset)) {
                handle(event);
            }
            let skipped = laps_ahead.wrapping_mul(self.entries);
            self.head = self.head.wrapping_add(skipped).wrapping_add(1);
            read_any = true;
        }

        if read_any {
            let index = self.head & OWNER_LAPS.wrapping_mul(self.entries).wrapping_sub(1);
            let value = doorbell::arm_event_queue(self.id, index);
            self.doorbell.ring(Register::Event, value);
        }
    }
}
