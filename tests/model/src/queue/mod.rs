// SPDX-License-Identifier: GPL-2.0

//! The three kinds of ring: work, completion and event queues.

mod completion;
mod event;
mod work;

pub use completion::{CompletionQueue, CqOwner, Cqe, CQE_SIZE};
pub use event::{Event, EventQueue};
pub use work::{Owner, Sge, Side, WorkQueue, Wqe, BASIC_UNIT};

/// Owner bits count laps modulo this. The first lap is number 1.
const OWNER_LAPS: u64 = 8;
const OWNER_SHIFT: u32 = 29;

/// A queue's doorbell: the one page that may ring it, and what that page has written.
pub struct Bell {
    pub page: u32,
    pub count: u64,
    pub last: Option<u64>,
}

impl Bell {
    fn new(page: u32) -> Self {
        Self {
            page,
            count: 0,
            last: None,
        }
    }

    /// Records a write from `page`.
    pub fn ring(&mut self, page: u32, value: u64) -> Result<(), String> {
        if page != self.page {
            return Err(format!("the queue belongs to doorbell page {}", self.page));
        }
        self.count += 1;
        self.last = Some(value);
        Ok(())
    }
}
