// SPDX-License-Identifier: GPL-2.0

//! The ring of an event queue (EQ), through which the device announces completions and failures.

use crate::{
    hw::{
        doorbell::{self, DoorbellOffset},
        eqe::{Eqe, EQE_INFO_OFFSET, EQE_SIZE},
        OWNER_LAPS, OWNER_SHIFT,
    },
    platform::{Doorbell, RingReader},
};

/// How many EQEs one interrupt handles, as in mana.ko. If more are left, arming interrupts again.
const EQES_PER_INTERRUPT: usize = 5;

/// Reads an EQ's entries in order, and arms it again.
pub struct EqRing<R, D> {
    memory: R,
    doorbell: D,
    id: u32,
    entries: u32,
    /// The index of the next entry. It wraps at a multiple of [`OWNER_LAPS`] laps.
    head: u32,
}

impl<R: RingReader, D: Doorbell> EqRing<R, D> {
    /// The ring of the new EQ `id`. Its size must be a power of two.
    ///
    /// The device starts with the EQ armed, and in lap 1, because zeroed memory looks like lap 0.
    pub fn new(id: u32, memory: R, doorbell: D) -> Self {
        let entries = memory.size_in_bytes() / EQE_SIZE;
        Self {
            memory,
            doorbell,
            id,
            entries,
            head: entries,
        }
    }

    /// Serves an interrupt. The vector may be shared, so the EQ may be empty and still armed.
    pub fn poll(&mut self, mut handle: impl FnMut(Eqe)) {
        let mut read_any = false;
        for _ in 0..EQES_PER_INTERRUPT {
            let offset = (self.head & self.entries.wrapping_sub(1)).wrapping_mul(EQE_SIZE);
            let eqe_info = self.memory.read_word(offset | EQE_INFO_OFFSET);
            let lap = self.head.wrapping_shr(self.entries.trailing_zeros());
            let laps_ahead = (eqe_info >> OWNER_SHIFT).wrapping_sub(lap) % OWNER_LAPS;
            if laps_ahead == OWNER_LAPS - 1 {
                // The entry is still that of the previous lap.
                break;
            }
            if laps_ahead != 0 {
                handle(Eqe::Overrun);
            }
            handle(Eqe::decode(eqe_info, self.memory.read_word(offset)));
            let skipped = laps_ahead.wrapping_mul(self.entries);
            self.head = self.head.wrapping_add(skipped).wrapping_add(1);
            read_any = true;
        }

        if read_any {
            let index = self.head & OWNER_LAPS.wrapping_mul(self.entries).wrapping_sub(1);
            let value = doorbell::arm_eq(self.id, index);
            self.doorbell.ring(DoorbellOffset::Eq, value);
        }
    }
}
