// SPDX-License-Identifier: GPL-2.0

//! Recovery from a throttle event, for a CQ that a process arms and polls.
//!
//! A throttle event replaces completion events without naming their CQs, and those CQs are no
//! longer armed. The kernel cannot see at which index a process has armed, or how far it has
//! polled. It can only see how far the device has written.
//!
//! Sending every CQ an event is not safe either. After a spurious event the process arms twice
//! without polling a CQE, so rdma-core arms one entry ahead, and the next CQE raises no event.
//!
//! So after a throttle event a timer checks the ring, and wakes the process for CQEs that no event
//! has announced. The checks go on until the device's own events are seen to work again.

use crate::{
    hw::{cqe::CQE_SIZE, OWNER_SHIFT},
    platform::RingReader,
};

/// The time between two checks in milliseconds. It doubles while there is nothing to do.
const MIN_INTERVAL_MS: u32 = 2;
const MAX_INTERVAL_MS: u32 = 64;

/// After this many checks in a row with nothing to do, the process is taken to be asleep.
const CHECKS_UNTIL_ASLEEP: u8 = 2;

const CQE_INFO_OFFSET: u32 = CQE_SIZE - 4;
const FNV_PRIME: u64 = 0x100_0000_01b3;

/// How far the device has written a ring.
#[derive(Clone, Copy, PartialEq, Eq)]
struct WritePosition {
    /// The number of CQEs written in the current lap.
    entries: u32,
    /// A hash of the newest CQE. It distinguishes equal `entries` in different laps.
    newest_hash: u64,
}

impl WritePosition {
    /// The position in a ring of `size` entries that the device has not written yet.
    fn unwritten(size: u32) -> Self {
        Self {
            entries: size,
            newest_hash: 0,
        }
    }

    /// A binary search for the end of the current lap, which first tries just after `previous`.
    ///
    /// The process can write the ring too, so the result can be wrong, but the search always ends.
    fn find(ring: &impl RingReader, previous: Self) -> Self {
        let word = |entry: u32, offset: u32| ring.read_word(entry.wrapping_mul(CQE_SIZE) | offset);
        let owner_bits = |entry| word(entry, CQE_INFO_OFFSET) >> OWNER_SHIFT;

        let lap = owner_bits(0);
        let (mut low, mut high) = (1, ring.size_in_bytes() / CQE_SIZE);
        let mut guesses = [previous.entries, previous.entries.wrapping_add(1)].into_iter();
        while low < high {
            let guess = guesses.next().filter(|guess| (low..high).contains(guess));
            let entry = guess.unwrap_or(low.wrapping_add(high.wrapping_sub(low) / 2));
            if owner_bits(entry) == lap {
                low = entry.wrapping_add(1);
            } else {
                high = entry;
            }
        }

        let words = (0..CQE_SIZE).step_by(4);
        let newest_hash = words.fold(0, |hash: u64, offset| {
            (hash ^ u64::from(word(low.wrapping_sub(1), offset))).wrapping_mul(FNV_PRIME)
        });
        Self {
            entries: low,
            newest_hash,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The device's events work, and the timer is off.
    Off,
    /// An event may be missing, so the next check wakes the process if there are new entries.
    WakeIfNewCqes,
    /// This many checks in a row have found nothing to do.
    Watching(u8),
}

/// What to do after [`ThrottleRecovery::check`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckResult {
    /// Send the process a completion event.
    pub wake: bool,
    /// Check again after this many milliseconds.
    pub again_in_ms: Option<u32>,
}

/// Decides when a process gets a completion event that the device has not sent.
///
/// Each `has_unread_event` says whether the process has yet to read an event of this CQ.
pub struct ThrottleRecovery<R> {
    ring: R,
    /// The process has had an event for all CQEs before this position.
    announced: WritePosition,
    phase: Phase,
    /// A check has woken the process, which may therefore have armed one entry ahead.
    may_be_armed_ahead: bool,
    interval_ms: u32,
}

impl<R: RingReader> ThrottleRecovery<R> {
    /// For the ring of a new CQ. Returns `None` if it has no room for an entry.
    pub fn new(ring: R) -> Option<Self> {
        let size = ring.size_in_bytes() / CQE_SIZE;
        (size != 0).then_some(Self {
            ring,
            announced: WritePosition::unwritten(size),
            phase: Phase::Off,
            may_be_armed_ahead: false,
            interval_ms: MIN_INTERVAL_MS,
        })
    }

    /// Records a completion event from the device. Call it before passing the event on.
    pub fn on_completion_event(&mut self, has_unread_event: bool) {
        let written = WritePosition::find(&self.ring, self.announced);
        let has_new_entries = core::mem::replace(&mut self.announced, written) != written;
        // If this event wakes a sleeping process for new CQEs, its arming is in step again.
        let ends_sleep = self.phase == Phase::Watching(CHECKS_UNTIL_ASLEEP)
            && has_new_entries
            && !has_unread_event;
        self.may_be_armed_ahead &= !ends_sleep;
        self.phase = if self.may_be_armed_ahead {
            Phase::Watching(0)
        } else {
            Phase::Off
        };
    }

    /// Records a throttle event. Returns the milliseconds after which to call [`Self::check`].
    ///
    /// The delay gives time to the completion events that follow the throttle event in the EQ.
    pub fn on_throttle_event(&mut self) -> u32 {
        self.phase = Phase::WakeIfNewCqes;
        self.interval_ms = MIN_INTERVAL_MS;
        self.interval_ms
    }

    /// Looks for entries that no event has announced.
    pub fn check(&mut self, has_unread_event: bool) -> CheckResult {
        let quiet_checks = match self.phase {
            Phase::Off => {
                return CheckResult {
                    wake: false,
                    again_in_ms: None,
                }
            }
            Phase::WakeIfNewCqes => 0,
            Phase::Watching(checks) => checks,
        };
        let written = WritePosition::find(&self.ring, self.announced);
        let slower = self.interval_ms.saturating_mul(2).min(MAX_INTERVAL_MS);
        let mut wake = false;
        (self.phase, self.interval_ms) = if has_unread_event {
            // The process will poll when it reads that event. If it never reads events, further
            // ones would only pile up.
            self.announced = written;
            (Phase::Watching(0), slower)
        } else if written == self.announced {
            let checks = quiet_checks.saturating_add(1).min(CHECKS_UNTIL_ASLEEP);
            (Phase::Watching(checks), slower)
        } else if self.phase == Phase::WakeIfNewCqes {
            (wake, self.may_be_armed_ahead, self.announced) = (true, true, written);
            (Phase::Watching(0), MIN_INTERVAL_MS)
        } else {
            // The device's own event may be on its way, so wait for one more check.
            (Phase::WakeIfNewCqes, MIN_INTERVAL_MS)
        };
        CheckResult {
            wake,
            again_in_ms: Some(self.interval_ms),
        }
    }
}
