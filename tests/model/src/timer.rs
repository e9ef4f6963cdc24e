// SPDX-License-Identifier: GPL-2.0

//! Time: the work that a NIC puts off, and the lock under which it and all else runs.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use crate::control::Storm;
use crate::fabric::Fabric;
use crate::rdma::Role;

/// Work for later.
pub enum Timer {
    /// Send a delayed firmware reply.
    Reply(Vec<u8>),
    /// Try a QP's waiting request again, so that it can give up.
    Retry(u32),
    /// End the delay of a QP's queue.
    Start(u32, Role),
    /// Send the next round of events.
    Storm(Storm),
}

/// A NIC's timers, earliest first.
#[derive(Default)]
pub struct Timers {
    queue: BTreeMap<(Instant, u64), Timer>,
    serial: u64,
}

impl Timers {
    /// Sets a timer.
    pub fn after(&mut self, delay: Duration, timer: Timer) {
        self.serial += 1;
        self.queue
            .insert((Instant::now() + delay, self.serial), timer);
    }

    /// When the first timer is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.queue.first_key_value().map(|(&(at, _), _)| at)
    }

    /// Takes a timer that is due at `now`.
    pub fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        self.queue
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
            .map(|entry| entry.remove())
    }

    /// Ends all storms.
    pub fn cancel_storms(&mut self) {
        self.queue
            .retain(|_, timer| !matches!(timer, Timer::Storm(_)));
    }
}

/// The fabric as the threads share it.
pub struct Shared {
    fabric: Mutex<Fabric>,
    deadline_moved: Condvar,
}

impl Shared {
    pub fn new(fabric: Fabric) -> Self {
        Self {
            fabric: Mutex::new(fabric),
            deadline_moved: Condvar::new(),
        }
    }

    /// Runs `action`, then moves all the traffic that it caused.
    pub fn with<T>(&self, action: impl FnOnce(&mut Fabric) -> T) -> T {
        let mut fabric = self.fabric.lock().unwrap();
        let deadline = fabric.deadline();
        let result = action(&mut fabric);
        fabric.settle();
        if fabric.deadline() != deadline {
            self.deadline_moved.notify_one();
        }
        result
    }

    /// Fires timers for ever.
    pub fn run_timers(&self) -> ! {
        let mut fabric = self.fabric.lock().unwrap();
        loop {
            fabric.fire_timers(Instant::now());
            fabric = match fabric.deadline() {
                Some(at) => {
                    let wait = at.saturating_duration_since(Instant::now());
                    self.deadline_moved.wait_timeout(fabric, wait).unwrap().0
                }
                None => self.deadline_moved.wait(fabric).unwrap(),
            };
        }
    }
}
