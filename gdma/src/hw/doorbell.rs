// SPDX-License-Identifier: GPL-2.0

//! Doorbells: single 64-bit writes that tell the device how far a queue has come.

use super::{QueueId, Side, LOW_24_BITS};

/// The registers of a doorbell page. Each value is the register's offset in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Register {
    /// Takes the producer position of a send queue.
    Send = 0x000,
    /// Takes the producer position of a receive queue.
    Receive = 0x400,
    /// Takes the PSN whose acknowledgement is to give a CQE.
    Acknowledgement = 0x408,
    /// Takes the consumer index of a CQ, and may arm it.
    Completion = 0x800,
    /// Takes the consumer index of an EQ, and may arm it.
    Event = 0xff8,
}

impl From<Side> for Register {
    #[inline]
    fn from(side: Side) -> Self {
        match side {
            Side::Send => Self::Send,
            Side::Receive => Self::Receive,
        }
    }
}

/// Says that work queue `id` is written up to `position`, in bytes.
#[inline]
pub(crate) const fn work_queue(id: QueueId, position: u32) -> u64 {
    (position as u64) << 32 | id.get() as u64
}

/// Adds to a doorbell that it brings `count` new WQEs.
#[inline]
pub(crate) const fn counting(value: u64, count: u8) -> u64 {
    value | (count as u64) << 24
}

/// Asks the QP whose requester has the receive queue `id` for a CQE once `psn` is acknowledged.
#[inline]
pub(crate) const fn acknowledgement(id: QueueId, psn: u32) -> u64 {
    counting(work_queue(id, psn & LOW_24_BITS), 1)
}

/// Reports `index` for CQ `id`. With `arm`, asks for an event once that entry is written.
#[inline]
pub(crate) const fn completion_queue(id: QueueId, index: u32, arm: bool) -> u64 {
    (arm as u64) << 63 | work_queue(id, index)
}

/// Reports `index` for EQ `id`, and asks for an interrupt once that entry is written.
pub(crate) const fn arm_event_queue(id: u32, index: u32) -> u64 {
    1 << 63 | (index as u64) << 32 | id as u16 as u64
}
