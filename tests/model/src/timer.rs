// SPDX-License-Identifier: GPL-2.0

//! A NIC's timers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::control::event_storm::EventStorm;
use crate::rdma::qp::QpQueue;

/// What to do when a timer expires.
pub enum Timer {
    /// Send this delayed firmware reply.
    SendReply(Vec<u8>),
    /// Retry the blocked request of the QP with this QPN, whose retry time has run out.
    RetryRequest(u32),
    /// End the configured delay of a queue of the QP with this QPN.
    EndDelay(u32, QpQueue),
    /// Send the next round of an event storm.
    ContinueStorm(EventStorm),
}

/// A NIC's timers, earliest first.
#[derive(Default)]
pub struct Timers {
    /// By expiry time. The serial number keeps timers with the same expiry apart.
    queue: BTreeMap<(Instant, u64), Timer>,
    serial: u64,
}

impl Timers {
    pub fn after(&mut self, delay: Duration, timer: Timer) {
        self.serial += 1;
        self.queue
            .insert((Instant::now() + delay, self.serial), timer);
    }

    /// The time at which the earliest timer expires.
    pub fn deadline(&self) -> Option<Instant> {
        self.queue.first_key_value().map(|(&(expiry, _), _)| expiry)
    }

    /// Removes and returns the earliest timer, if it has expired at `now`.
    pub fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        self.queue
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
            .map(|entry| entry.remove())
    }

    pub fn cancel_storms(&mut self) {
        self.queue
            .retain(|_, timer| !matches!(timer, Timer::ContinueStorm(_)));
    }
}
