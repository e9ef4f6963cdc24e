// SPDX-License-Identifier: GPL-2.0

//! The ring of a work queue, and its doorbell.

use crate::{
    hw::{
        doorbell::{self, DoorbellOffset},
        wqe::{BasicUnit, GdmaSge, BU_SIZE},
        QueueId, Side,
    },
    platform::{Doorbell, Platform, Ring},
};

/// Writes WQEs and rings the doorbell. It does not check for space: the shadow queue does that.
pub struct WqRing<P: Platform> {
    memory: P::Ring,
    doorbell: P::Doorbell,
    id: QueueId,
    register: DoorbellOffset,
    /// The offset of the next WQE in bytes. It is not reduced to the size of the ring.
    pub(super) head: u32,
    /// The `head` in the last doorbell.
    announced: u32,
}

impl<P: Platform> WqRing<P> {
    /// The ring of queue `id` on `side`. The first WQE goes to offset `head`.
    pub fn new(side: Side, id: QueueId, memory: P::Ring, doorbell: P::Doorbell, head: u32) -> Self {
        Self {
            memory,
            doorbell,
            id,
            register: match side {
                Side::Send => DoorbellOffset::Sq,
                Side::Recv => DoorbellOffset::Rq,
            },
            head,
            announced: head,
        }
    }

    /// Writes `unit` at `offset`, and returns the offset after it.
    #[inline(always)]
    pub(super) fn write_unit(&self, offset: u32, unit: BasicUnit) -> u32 {
        self.memory.write(offset, unit);
        offset.wrapping_add(BU_SIZE)
    }

    /// As two calls of [`Self::write_unit`], for an `offset` that is a multiple of their size.
    #[inline(always)]
    pub(super) fn write_two_units(&self, offset: u32, units: [BasicUnit; 2]) -> u32 {
        self.memory.write_aligned_pair(offset, units);
        offset.wrapping_add(2 * BU_SIZE)
    }

    /// Writes the remaining `sges` of a WQE at `offset`, pads it, and moves `head` past it.
    #[inline(always)]
    pub(super) fn finish_wqe<S>(&mut self, mut offset: u32, mut sges: impl Iterator<Item = S>)
    where
        S: Into<GdmaSge>,
    {
        while let Some(sge) = sges.next() {
            let [w0, w1] = sge.into().half_unit();
            let [w2, w3] = sges.next().map_or([0; 2], |sge| sge.into().half_unit());
            offset = self.write_unit(offset, [w0, w1, w2, w3]);
        }
        self.head = offset;
    }

    /// Appends the WQEs of `other`, from its offset `start` to its head.
    pub(super) fn copy_wqes(&mut self, other: &Self, start: u32) {
        for offset in (0..other.head.wrapping_sub(start)).step_by(BU_SIZE as usize) {
            self.head = self.write_unit(self.head, other.memory.read(start.wrapping_add(offset)));
        }
    }

    pub(super) fn discard_unannounced(&mut self) {
        self.head = self.announced;
    }

    /// Announces the new WQEs, if there are any. `wqe_cnt` is 0 except on an RC responder's RQ.
    #[inline(always)]
    pub(super) fn ring_doorbell(&mut self, wqe_cnt: u8) {
        if self.announced != self.head {
            self.announced = self.head;
            let value = doorbell::wq(self.id, self.head, wqe_cnt);
            self.doorbell.ring(self.register, value);
        }
    }
}
