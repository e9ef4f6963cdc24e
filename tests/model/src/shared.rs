// SPDX-License-Identifier: GPL-2.0

//! The lock under which all threads access the fabric, and the thread that fires timers.

use std::sync::{Condvar, Mutex};
use std::time::Instant;

use crate::fabric::Fabric;

pub struct SharedFabric {
    fabric: Mutex<Fabric>,
    deadline_moved: Condvar,
}

impl SharedFabric {
    pub fn new(fabric: Fabric) -> Self {
        Self {
            fabric: Mutex::new(fabric),
            deadline_moved: Condvar::new(),
        }
    }

    /// Runs `action` under the lock, and then all tasks that it has queued.
    pub fn with<T>(&self, action: impl FnOnce(&mut Fabric) -> T) -> T {
        let mut fabric = self.fabric.lock().unwrap();
        let deadline = fabric.deadline();
        let result = action(&mut fabric);
        fabric.run_until_idle();
        if fabric.deadline() != deadline {
            self.deadline_moved.notify_one();
        }
        result
    }

    /// The body of the timer thread.
    pub fn run_timers(&self) -> ! {
        let mut fabric = self.fabric.lock().unwrap();
        loop {
            fabric.fire_timers(Instant::now());
            fabric = match fabric.deadline() {
                Some(deadline) => {
                    let wait = deadline.saturating_duration_since(Instant::now());
                    self.deadline_moved.wait_timeout(fabric, wait).unwrap().0
                }
                None => self.deadline_moved.wait(fabric).unwrap(),
            };
        }
    }
}
