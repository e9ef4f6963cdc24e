// SPDX-License-Identifier: GPL-2.0

//! The three kinds of queue: work queues, CQs and EQs.

pub mod cq;
pub mod eq;
mod notify;
pub mod wq;
pub mod wqe;

use crate::doorbell::DoorbellWrite;

/// The owner bits of a CQE or EQE are the number of the pass through the ring, modulo this. The
/// first pass is number 1.
const OWNER_PASSES: u64 = 8;

/// The owner bits of the entry with this free-running index, in a ring of `entries` entries.
fn owner_bits(index: u64, entries: u64) -> u32 {
    (index / entries % OWNER_PASSES) as u32
}

/// The doorbell page of a queue, and a record of the queue's doorbells for tests to inspect.
pub struct DoorbellState {
    pub page: u32,
    pub count: u64,
    pub last_value: Option<u64>,
}

impl DoorbellState {
    fn new(page: u32) -> Self {
        Self {
            page,
            count: 0,
            last_value: None,
        }
    }

    /// Records a doorbell, unless it comes from the wrong page.
    pub fn record(&mut self, write: DoorbellWrite) -> Result<(), String> {
        if write.page != self.page {
            return Err(format!("the queue belongs to doorbell page {}", self.page));
        }
        self.count += 1;
        self.last_value = Some(write.value);
        Ok(())
    }
}
