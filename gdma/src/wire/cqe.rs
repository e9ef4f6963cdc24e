// SPDX-License-Identifier: GPL-2.0

//! Completion queue entries.

use super::{QueueKey, LOW_24_BITS};

/// The size of a CQE in bytes.
pub const CQE_SIZE: u32 = 64;

/// The words at the start of a CQE that carry its result.
pub type CqeBody = [u32; 5];

/// The owner bits count the laps of the ring, modulo this.
pub(crate) const OWNER_LAPS: u32 = 8;

/// Where the owner bits start in the trailer. They are its highest.
pub(crate) const OWNER_SHIFT: u32 = 29;

/// The types of CQE that a UD queue produces.
pub(crate) mod kind {
    /// A send ended, or a datagram arrived.
    pub(crate) const UD: u8 = 1;
    /// A datagram with immediate data arrived.
    pub(crate) const UD_WITH_IMMEDIATE: u8 = 2;
    /// The QP failed. The CQE does not say on which request.
    pub(crate) const ERROR: u8 = 34;
}

/// A private copy of a CQE. Nothing in it has been checked.
#[derive(Clone, Copy)]
pub(crate) struct Cqe {
    pub(crate) body: CqeBody,
    pub(crate) trailer: u32,
}

/// What a CQE says of a send.
pub(crate) struct Sent {
    /// The position of the WQE in bytes, above five bits of something else.
    pub(crate) start: u32,
    /// Firmware without error CQEs reports a failure here.
    pub(crate) vendor_code: u32,
}

/// What a CQE says of a receive.
pub(crate) struct Received {
    /// The position of the WQE in bytes.
    pub(crate) start: u32,
    pub(crate) length: u32,
    pub(crate) source_qp: u32,
    pub(crate) immediate: u32,
}

impl Cqe {
    /// The work queue that the CQE names.
    #[inline]
    pub(crate) const fn key(&self) -> Option<QueueKey> {
        QueueKey::from_trailer(self.trailer)
    }

    /// One of [`kind`], or anything else.
    #[inline]
    pub(crate) const fn kind(&self) -> u8 {
        self.body[0] as u8
    }

    #[inline]
    pub(crate) const fn sent(&self) -> Sent {
        let [first, start, ..] = self.body;
        Sent {
            start,
            vendor_code: first >> 8 & 0x1ff,
        }
    }

    #[inline]
    pub(crate) const fn received(&self) -> Received {
        let [_, length, source_qp, immediate, start] = self.body;
        Received {
            start,
            length,
            source_qp: source_qp & LOW_24_BITS,
            immediate,
        }
    }

    /// The vendor code of an error CQE.
    #[inline]
    pub(crate) const fn error_code(&self) -> u32 {
        self.body[0] >> 8 & 0x3ff
    }
}
