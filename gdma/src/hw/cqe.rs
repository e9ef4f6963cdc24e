// SPDX-License-Identifier: GPL-2.0

//! Completion queue entries.

use super::LOW_24_BITS;
use crate::CqeSlot;

/// The size of a CQE in bytes.
pub const CQE_SIZE: u32 = 64;

/// The owner bits count the laps of the ring, modulo this.
pub(crate) const OWNER_LAPS: u32 = 8;

/// Where the owner bits start in the trailer. They are its highest.
pub(crate) const OWNER_SHIFT: u32 = 29;

/// The types of CQE.
pub(crate) mod kind {
    /// A send ended, or a datagram arrived.
    pub(crate) const UD: u8 = 1;
    /// A datagram with immediate data arrived.
    pub(crate) const UD_WITH_IMMEDIATE: u8 = 2;
    /// An RC send arrived.
    pub(crate) const SEND: u8 = 3;
    /// An RC send with immediate data arrived.
    pub(crate) const SEND_WITH_IMMEDIATE: u8 = 4;
    /// An RC send arrived, and has invalidated a key.
    pub(crate) const SEND_WITH_INVALIDATE: u8 = 5;
    /// An RDMA write with immediate data arrived.
    pub(crate) const WRITE_WITH_IMMEDIATE: u8 = 6;
    /// The peer has answered the PSN that was armed, or a later one.
    pub(crate) const ACKNOWLEDGED: u8 = 7;
    /// A key change is done.
    pub(crate) const KEY_CHANGED: u8 = 8;
    /// The QP failed. Only for the requests of an RC requester does the CQE say on which.
    pub(crate) const ERROR: u8 = 34;
}

/// The first word of a CQE.
#[derive(Clone, Copy)]
pub(crate) struct Header(u32);

impl Header {
    /// One of [`kind`], or anything else.
    #[inline]
    pub(crate) const fn kind(self) -> u8 {
        self.0 as u8
    }

    /// The vendor code of a UD send. Firmware without error CQEs reports a failure there.
    #[inline]
    pub(crate) const fn send_code(self) -> u32 {
        self.0 >> 8 & 0x1ff
    }

    /// Whether it is that of a UD send that succeeded.
    #[inline]
    pub(crate) const fn is_ud_success(self) -> bool {
        self.0 & 0x1_ffff == kind::UD as u32
    }

    /// The vendor code of an error CQE.
    #[inline]
    pub(crate) const fn error_code(self) -> u32 {
        self.0 >> 8 & 0x3ff
    }
}

/// A private copy of a CQE of a send queue. Nothing in it has been checked.
pub(crate) struct SendCqe {
    pub(crate) header: Header,
    /// The position of the WQE in bytes, above five bits of something else.
    pub(crate) start: u32,
}

impl SendCqe {
    #[inline]
    pub(crate) fn read(slot: &impl CqeSlot) -> Self {
        let [header, start] = slot.body();
        Self {
            header: Header(header),
            start,
        }
    }
}

/// A private copy of a CQE of a receive queue. Nothing in it has been checked.
pub(crate) struct ReceiveCqe {
    pub(crate) header: Header,
    /// The position of the WQE in bytes.
    pub(crate) start: u32,
    pub(crate) length: u32,
    pub(crate) source_qp: u32,
    /// The immediate data, or the key that was invalidated.
    pub(crate) immediate: u32,
}

impl ReceiveCqe {
    #[inline]
    pub(crate) fn read(slot: &impl CqeSlot) -> Self {
        let [header, length, source_qp, immediate, start] = slot.body();
        Self {
            header: Header(header),
            start,
            length,
            source_qp: source_qp & LOW_24_BITS,
            immediate,
        }
    }
}

/// A private copy of a CQE for the requester of an RC QP. Nothing in it has been checked.
pub(crate) struct RequesterCqe {
    pub(crate) header: Header,
    /// Whether the peer's answer is an ACK, and not a NAK.
    pub(crate) is_ack: bool,
    /// A PSN or, from the MMQ, an FSN.
    pub(crate) number: u32,
}

impl RequesterCqe {
    #[inline]
    pub(crate) fn read(slot: &impl CqeSlot) -> Self {
        let [header, answer, number] = slot.body();
        Self {
            header: Header(header),
            is_ack: answer >> 29 == 0,
            number: number & LOW_24_BITS,
        }
    }
}
