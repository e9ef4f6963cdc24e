// SPDX-License-Identifier: GPL-2.0

//! 24-bit sequence numbers.

use serde::Serialize;

const MASK: u32 = 0xff_ffff;

/// A sequence number that wraps at 24 bits. The RNIC has four kinds:
///
/// - The PSN counts packets.
/// - The SSN (send sequence number) counts the requests on the send queue.
/// - The MSN counts the messages that the responder has completed.
/// - The FSN counts the requests on the MMQ.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct SeqNum(u32);

impl SeqNum {
    pub fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    pub fn value(self) -> u32 {
        self.0
    }

    pub fn plus(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }

    pub fn minus(self, count: u32) -> Self {
        Self::new(self.0.wrapping_sub(count))
    }

    /// Whether `other` is ahead of this number, by at most half of the number space.
    pub fn is_before(self, other: Self) -> bool {
        self.minus(other.0).0 > MASK / 2
    }
}
