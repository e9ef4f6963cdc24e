// SPDX-License-Identifier: GPL-2.0

//! The ring of a work queue, and its doorbell.

use crate::{
    wire::{
        doorbell,
        wqe::{Sge, Unit, UNIT_SIZE},
        QueueId, Side,
    },
    Doorbell, Platform, Ring,
};

/// Writes WQEs, and tells the device of them. Its owner sees to it that they fit.
pub struct WorkRing<P: Platform> {
    ring: P::Ring,
    doorbell: P::Doorbell,
    id: QueueId,
    side: Side,
    /// Where the next WQE goes.
    pub(crate) position: u32,
    /// The position that the device knows of.
    announced: u32,
}

impl<P: Platform> WorkRing<P> {
    /// The ring of queue `id` on `side`. The first WQE goes to `origin`.
    pub fn new(side: Side, id: QueueId, ring: P::Ring, doorbell: P::Doorbell, origin: u32) -> Self {
        Self {
            ring,
            doorbell,
            id,
            side,
            position: origin,
            announced: origin,
        }
    }

    /// Writes `unit` at `position`, and returns the position after it.
    #[inline(always)]
    pub(crate) fn write(&self, position: u32, unit: Unit) -> u32 {
        self.ring.write(position, unit);
        position.wrapping_add(UNIT_SIZE)
    }

    /// Ends the WQE with `sges`, which go to `position`.
    #[inline(always)]
    pub(crate) fn finish<S: Copy + Into<Sge>>(&mut self, position: u32, sges: &[S]) {
        self.finish_with(position, sges.iter().map(|&sge| sge.into()));
    }

    /// As [`Self::finish`], for SGEs that are in no slice.
    #[inline(always)]
    pub(crate) fn finish_with(&mut self, mut position: u32, mut sges: impl Iterator<Item = Sge>) {
        while let Some(first) = sges.next() {
            position = self.write(
                position,
                first.followed_by(sges.next().unwrap_or(Sge::PADDING)),
            );
        }
        self.position = position;
    }

    /// Appends the WQEs that `other` has from `start` on.
    pub(crate) fn append(&mut self, other: &Self, start: u32) {
        for offset in (0..other.position.wrapping_sub(start)).step_by(UNIT_SIZE as usize) {
            self.position = self.write(self.position, other.ring.read(start.wrapping_add(offset)));
        }
    }

    /// Takes back the WQEs that the device has not been told of.
    pub(crate) fn rewind(&mut self) {
        self.position = self.announced;
    }

    /// Rings for the new WQEs, if there are any. Only some queues want their `count`, and not 0.
    #[inline(always)]
    pub(crate) fn announce(&mut self, count: u8) {
        if self.announced != self.position {
            self.announced = self.position;
            let value = doorbell::counting(doorbell::work_queue(self.id, self.position), count);
            self.doorbell.ring(self.side.into(), value);
        }
    }
}
