// SPDX-License-Identifier: GPL-2.0

//! Completion queue entries.

use super::{QueueKey, Side, LOW_24_BITS};

/// The size of a CQE in bytes.
pub const CQE_SIZE: u32 = 64;

/// The words at the start of a CQE that carry its result.
pub type CqeBody = [u32; 5];

/// The owner bits count the laps of the ring, modulo this.
pub(crate) const OWNER_LAPS: u32 = 8;

const TYPE_UD: u32 = 1;
const TYPE_UD_WITH_IMMEDIATE: u32 = 2;
const TYPE_ERROR: u32 = 34;

/// The lap in which the device wrote the CQE that ends with `trailer`.
#[inline]
pub(crate) const fn owner_bits(trailer: u32) -> u32 {
    trailer >> 29
}

/// A private copy of a CQE. Nothing in it has been checked.
#[derive(Clone, Copy)]
pub(crate) struct Cqe {
    pub(crate) body: CqeBody,
    pub(crate) trailer: u32,
}

/// What a CQE says. A `start` is the position of a WQE in bytes.
pub(crate) enum Report {
    /// A send ended. Firmware without error CQEs reports a failure in `vendor_code`.
    Sent { start: u32, vendor_code: u32 },
    /// A datagram arrived.
    Received {
        start: u32,
        length: u32,
        source_qp: u32,
        immediate: Option<u32>,
    },
    /// The QP failed. The CQE does not say on which request.
    Error { vendor_code: u32 },
    /// A type that a UD queue does not produce.
    Unknown,
}

impl Cqe {
    /// The work queue that the CQE names.
    #[inline]
    pub(crate) const fn key(&self) -> Option<QueueKey> {
        QueueKey::from_trailer(self.trailer)
    }

    /// Decodes a CQE of a UD queue on `side`.
    #[inline]
    pub(crate) const fn report(&self, side: Side) -> Report {
        let [w0, w1, w2, w3, w4] = self.body;
        match (side, w0 & 0xff) {
            // The start is in units from bit 5 up, which reads as bytes.
            (Side::Send, TYPE_UD) => Report::Sent {
                start: w1,
                vendor_code: w0 >> 8 & 0x1ff,
            },
            (Side::Receive, kind @ (TYPE_UD | TYPE_UD_WITH_IMMEDIATE)) => Report::Received {
                start: w4,
                length: w1,
                source_qp: w2 & LOW_24_BITS,
                immediate: if kind == TYPE_UD { None } else { Some(w3) },
            },
            (_, TYPE_ERROR) => Report::Error {
                vendor_code: w0 >> 8 & 0x3ff,
            },
            _ => Report::Unknown,
        }
    }
}
