// SPDX-License-Identifier: GPL-2.0

//! The formats of the data path: WQEs, CQEs, doorbells and address vectors.

#[path = "hw/av.rs"]
pub mod address;
#[path = "hw/cqe.rs"]
pub mod cqe;
#[path = "hw/doorbell.rs"]
pub mod doorbell;
#[path = "hw/page_list.rs"]
pub mod page_list;
#[path = "hw/rc_wqe.rs"]
pub mod rc;
#[path = "hw/status.rs"]
pub mod status;
#[path = "hw/wqe.rs"]
pub mod wqe;

/// Queue ids, QP numbers and PSNs are 24 bits wide.
pub(crate) const LOW_24_BITS: u32 = 0x00ff_ffff;

/// The half of a QP that a work queue belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The send side.
    Send,
    /// The receive side.
    Receive,
}

/// The device's name for a queue. CQs, send queues and receive queues are numbered apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueId(u32);

impl QueueId {
    /// Accepts an id that fits the doorbell's field.
    pub const fn new(id: u32) -> Option<Self> {
        if id <= LOW_24_BITS {
            Some(Self(id))
        } else {
            None
        }
    }

    /// The id as a number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The id of the queue of the same QP and side that has the given `subtype`.
    pub const fn sibling(self, subtype: Subtype) -> Self {
        Self(self.0 & QueueKey::ID | subtype.0)
    }
}

/// Which of the queues on one side of an RC QP an id names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subtype(u32);

impl Subtype {
    /// The requester's send queue, or the responder's receive queue.
    pub const MAIN: Self = Self(0);
    /// A queue that works for the other side: the responder's send queue, or the receive queue for
    /// the data of the requester's reads.
    pub const CROSSED: Self = Self(1);
    /// The memory-management queue, which is on the send side.
    pub const KEYS: Self = Self(2);

    /// The subtype that a CQE's trailer names.
    #[inline]
    pub(crate) const fn from_trailer(trailer: u32) -> Self {
        Self(trailer & LOW_24_BITS & !QueueKey::ID)
    }
}

/// Finds a work queue, whatever the type of its QP.
///
/// The low two bits of a queue id tell apart the queues that one side of a QP has. The key leaves
/// them out, so that all of those queues lead to the same place. It is laid out as in a CQE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey(u32);

impl QueueKey {
    const SUBTYPE_BITS: u32 = 2;
    const ID: u32 = LOW_24_BITS >> Self::SUBTYPE_BITS << Self::SUBTYPE_BITS;
    const SEND: u32 = 1 << 24;

    /// The key of queue `id` on `side`.
    pub const fn new(side: Side, id: QueueId) -> Self {
        match side {
            Side::Send => Self(id.0 & Self::ID | Self::SEND),
            Side::Receive => Self(id.0 & Self::ID),
        }
    }

    /// The key that a CQE's trailer names. The device never uses id 0.
    #[inline]
    pub(crate) const fn from_trailer(trailer: u32) -> Option<Self> {
        if trailer & LOW_24_BITS == 0 {
            None
        } else {
            Some(Self(trailer & (Self::ID | Self::SEND)))
        }
    }

    /// The side of the queue.
    #[inline]
    pub const fn side(self) -> Side {
        if self.0 & Self::SEND == 0 {
            Side::Receive
        } else {
            Side::Send
        }
    }

    /// A hash whose high bits spread runs of ids evenly (Fibonacci hashing).
    #[inline]
    pub(crate) const fn hash(self) -> u32 {
        self.0.wrapping_mul(0x9e37_79b9 >> Self::SUBTYPE_BITS)
    }
}
