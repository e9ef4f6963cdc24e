// SPDX-License-Identifier: GPL-2.0

//! Making up for a throttle event on a CQ that a process arms and polls.
//!
//! A throttle event replaces completion events without naming their CQs, and those CQs are no longer
//! armed. The kernel cannot see where a process has armed or how far it has polled. It can only see
//! how far the device has written.
//!
//! An event for nothing does harm too. The process then arms twice without polling an entry, so
//! rdma-core arms one entry ahead, and the device does not announce the next completion.
//!
//! So after a throttle event the ring is checked on a timer, and the process is woken for entries
//! that no event has announced. That goes on until the device's own events are seen to work again.

use crate::{
    wire::cqe::{CQE_SIZE, OWNER_SHIFT},
    RingWords,
};

/// The time between two checks in milliseconds. It doubles while there is nothing to do.
const MIN_INTERVAL_MS: u32 = 2;
const MAX_INTERVAL_MS: u32 = 64;

/// After this many checks in a row with nothing to do, the process is taken to be asleep.
const CHECKS_UNTIL_ASLEEP: u8 = 2;

/// How far the device has written a ring.
#[derive(Clone, Copy, PartialEq, Eq)]
struct WritePosition {
    /// The number of entries in the current lap.
    entries: u32,
    /// A hash of the newest entry. It tells positions apart whose owner bits have come round.
    newest: u64,
}

impl WritePosition {
    /// The position in a ring of `size` entries that the device has not written yet.
    fn unwritten(size: u32) -> Self {
        Self {
            entries: size,
            newest: 0,
        }
    }

    /// Searches `ring` for the end of the current lap, starting just after `previous`.
    ///
    /// The process can write the ring too, so the result may be anything, but the search ends.
    fn find(ring: &impl RingWords, previous: Self) -> Self {
        let word = |entry: u32, offset: u32| ring.read_word(entry.wrapping_mul(CQE_SIZE) | offset);
        let owner_bits = |entry| word(entry, CQE_SIZE - 4) >> OWNER_SHIFT;

        let lap = owner_bits(0);
        let (mut low, mut high) = (1, ring.bytes() / CQE_SIZE);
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
        let newest = words.fold(0, |hash: u64, offset| {
            (hash ^ u64::from(word(low.wrapping_sub(1), offset))).wrapping_mul(0x100_0000_01b3)
        });
        Self {
            entries: low,
            newest,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The device's events suffice.
    Off,
    /// An event may be missing, so the next check wakes the process if there are new entries.
    Due,
    /// This many checks in a row have found nothing to do.
    Watching(u8),
}

/// What to do after [`ThrottleRecovery::check`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check {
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
    /// The process has had an event since the entries before this were written.
    announced: WritePosition,
    phase: Phase,
    /// A check has woken the process, which may therefore have armed ahead.
    may_be_ahead: bool,
    interval_ms: u32,
}

impl<R: RingWords> ThrottleRecovery<R> {
    /// For the ring of a new CQ. Returns `None` if it has no room for an entry.
    pub fn new(ring: R) -> Option<Self> {
        let size = ring.bytes() / CQE_SIZE;
        (size != 0).then_some(Self {
            ring,
            announced: WritePosition::unwritten(size),
            phase: Phase::Off,
            may_be_ahead: false,
            interval_ms: MIN_INTERVAL_MS,
        })
    }

    /// Notes a completion event of the device, before it is passed on to the process.
    pub fn completion(&mut self, has_unread_event: bool) {
        let written = WritePosition::find(&self.ring, self.announced);
        let has_new_entries = core::mem::replace(&mut self.announced, written) != written;
        // An event that ends a sleep leaves the process with one event for one arming.
        let ends_sleep = self.phase == Phase::Watching(CHECKS_UNTIL_ASLEEP)
            && has_new_entries
            && !has_unread_event;
        self.may_be_ahead &= !ends_sleep;
        self.phase = if self.may_be_ahead {
            Phase::Watching(0)
        } else {
            Phase::Off
        };
    }

    /// Notes a throttle event. Returns the milliseconds after which to call [`Self::check`].
    ///
    /// The delay lets completion events arrive that are behind the throttle event in the EQ.
    pub fn throttled(&mut self) -> u32 {
        self.phase = Phase::Due;
        self.interval_ms = MIN_INTERVAL_MS;
        self.interval_ms
    }

    /// Looks for entries that no event has announced.
    pub fn check(&mut self, has_unread_event: bool) -> Check {
        let quiet_checks = match self.phase {
            Phase::Off => {
                return Check {
                    wake: false,
                    again_in_ms: None,
                }
            }
            Phase::Due => 0,
            Phase::Watching(checks) => checks,
        };
        let written = WritePosition::find(&self.ring, self.announced);
        let slower = self.interval_ms.saturating_mul(2).min(MAX_INTERVAL_MS);
        let mut wake = false;
        (self.phase, self.interval_ms) = if has_unread_event {
            // The process will poll when it reads that one. A process that only polls never does,
            // and more events would pile up.
            self.announced = written;
            (Phase::Watching(0), slower)
        } else if written == self.announced {
            let checks = quiet_checks.saturating_add(1).min(CHECKS_UNTIL_ASLEEP);
            (Phase::Watching(checks), slower)
        } else if self.phase == Phase::Due {
            (wake, self.may_be_ahead, self.announced) = (true, true, written);
            (Phase::Watching(0), MIN_INTERVAL_MS)
        } else {
            // The device's own event may be on its way.
            (Phase::Due, MIN_INTERVAL_MS)
        };
        Check {
            wake,
            again_in_ms: Some(self.interval_ms),
        }
    }
}
