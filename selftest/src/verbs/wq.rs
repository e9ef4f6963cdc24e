// SPDX-License-Identifier: GPL-2.0

//! The ring of a work queue.

use super::wqe::WQE_BU_SIZE;
use crate::error::Result;
use crate::sys::{Memory, PAGE_SIZE};

/// The rollback trailer has a signature, its own size, the end of the last acknowledged WQE, and
/// the start of the last posted one. Those positions count basic units.
const TRAILER_SIZE: usize = 16;
const TRAILER_SIGNATURE: u32 = u32::from_le_bytes(*b"RLBK");
const TRAILER_LEFT_OFFSET: usize = 8;
const TRAILER_RIGHT_OFFSET: usize = 12;

/// It does not check for room: no step has more than a few requests pending.
pub struct WorkQueue {
    pub id: u32,
    pub memory: Memory,
    /// The position of the next WQE in bytes, not reduced to the ring's size.
    pub producer: u32,
    ring_size: usize,
}

impl WorkQueue {
    /// A ring of at least `min_size` bytes, which the rollback trailer may follow.
    pub fn new(min_size: usize, has_trailer: bool) -> Result<Self> {
        let ring_size = min_size.max(PAGE_SIZE).next_power_of_two();
        let memory = Memory::new(ring_size + if has_trailer { TRAILER_SIZE } else { 0 })?;
        if has_trailer {
            memory.write(ring_size, &[TRAILER_SIGNATURE, TRAILER_SIZE as u32])?;
        }
        Ok(Self {
            id: 0,
            memory,
            producer: 0,
            ring_size,
        })
    }

    /// Appends a WQE, which may wrap at the end of the ring.
    pub fn push(&mut self, wqe: &[u32]) -> Result {
        let start = self.producer;
        for unit in wqe.chunks(WQE_BU_SIZE / 4) {
            self.memory
                .write(self.producer as usize % self.ring_size, unit)?;
            self.producer = self.producer.wrapping_add(WQE_BU_SIZE as u32);
        }
        self.share_position(TRAILER_RIGHT_OFFSET, start)
    }

    /// Notes that every WQE has been acknowledged.
    pub fn retire_all(&self) -> Result {
        self.share_position(TRAILER_LEFT_OFFSET, self.producer)
    }

    pub fn rewind(&mut self) -> Result {
        self.producer = 0;
        self.share_position(TRAILER_RIGHT_OFFSET, 0)?;
        self.retire_all()
    }

    fn share_position(&self, field: usize, position: u32) -> Result {
        if self.memory.len() == self.ring_size {
            return Ok(());
        }
        self.memory
            .write(self.ring_size + field, &[position / WQE_BU_SIZE as u32])
    }
}
