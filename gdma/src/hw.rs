// SPDX-License-Identifier: GPL-2.0

//! What the device reads and writes. This file has the ids of its queues.
//!
//! The C names in this module are from Linux's `gdma.h`, `mana.h` and `mana_ib.h`. Those of kernel
//! RC, error CQEs and vendor errors were added to these headers after Linux 7.3.

pub mod av;
pub mod cmd;
pub mod cqe;
pub mod doorbell;
pub mod eqe;
pub mod page;
pub mod page_list;
pub mod rc_wqe;
pub mod status;
pub mod wqe;

/// Queue ids, QP numbers and PSNs are 24 bits wide.
pub(crate) const MASK_24_BITS: u32 = 0x00ff_ffff;

/// The low bits of a work queue's id are its subtype. They tell apart a QP's queues on one side.
const QID_SUBTYPE_BITS: u32 = 2;
const QID_SUBTYPE_MASK: u32 = (1 << QID_SUBTYPE_BITS) - 1;

/// `is_sq` in the `cqe_info` of `struct gdma_cqe`. The queue id is below it.
const CQE_IS_SQ: u32 = 1 << 24;

/// The owner bits are the top three of a `cqe_info` or an `eqe_info`. They count the device's laps
/// around the ring, modulo [`OWNER_LAPS`].
pub(crate) const OWNER_SHIFT: u32 = 29;
pub(crate) const OWNER_LAPS: u32 = 8;

/// The side and the id of the work queue that a CQE is for.
pub(crate) const fn wq_of_cqe(cqe_info: u32) -> (Side, u32) {
    (QueueKey(cqe_info).side(), cqe_info & MASK_24_BITS)
}

/// The side of a QP that a work queue is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// An SQ.
    Send,
    /// An RQ.
    Recv,
}

/// The device's id for a queue. CQs, SQs and RQs are numbered independently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueId(u32);

impl QueueId {
    /// Returns `None` if `id` does not fit in a doorbell.
    pub fn new(id: u32) -> Option<Self> {
        (id <= MASK_24_BITS).then_some(Self(id))
    }

    /// The id as a number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The id of `queue`, given that `self` is on the same side of the same QP.
    pub const fn sibling(self, queue: RcQueue) -> Self {
        Self(self.0 & !QID_SUBTYPE_MASK | queue.0 & QID_SUBTYPE_MASK)
    }
}

/// One of the five queues of an RC QP (`enum mana_rc_queue_type`).
///
/// The value has the `is_sq` bit and the subtype bits that the queue has in a `cqe_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RcQueue(u32);

impl RcQueue {
    /// Takes sends, RDMA writes and RDMA reads.
    pub const REQUESTER_SQ: Self = Self(CQE_IS_SQ);
    /// Only the device posts to this queue.
    pub const RESPONDER_SQ: Self = Self(CQE_IS_SQ + 1);
    /// The memory-management queue. It takes fast registrations and local invalidations.
    pub const MMQ: Self = Self(CQE_IS_SQ + 2);
    /// Takes receives. Its id is the QP number.
    pub const RESPONDER_RQ: Self = Self(0);
    /// Takes the destination buffers of RDMA reads.
    pub const REQUESTER_RQ: Self = Self(1);

    /// Whether this is the requester's RQ or the responder's SQ, which have the same subtype.
    #[inline]
    pub(crate) const fn is_on_other_side(self) -> bool {
        self.0 & QID_SUBTYPE_MASK == Self::REQUESTER_RQ.0
    }

    /// The queue that a CQE is for, assuming that its QP is RC. It may be none of the five.
    #[inline]
    pub(crate) const fn from_cqe_info(cqe_info: u32) -> Self {
        Self(cqe_info & (CQE_IS_SQ | QID_SUBTYPE_MASK))
    }
}

/// The key for looking up a work queue: its side, and its id without the subtype bits.
///
/// All queues on one side of a QP have the same key. The bits are laid out as in `cqe_info`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey(u32);

impl QueueKey {
    const ID_MASK: u32 = MASK_24_BITS & !QID_SUBTYPE_MASK;

    /// The key of queue `id` on `side`.
    pub const fn new(side: Side, id: QueueId) -> Self {
        match side {
            Side::Send => Self(id.0 & Self::ID_MASK | CQE_IS_SQ),
            Side::Recv => Self(id.0 & Self::ID_MASK),
        }
    }

    /// The key of the queue that a CQE is for. Returns `None` for id 0, which is never assigned.
    #[inline]
    pub(crate) fn from_cqe_info(cqe_info: u32) -> Option<Self> {
        (cqe_info & MASK_24_BITS != 0).then_some(Self(cqe_info & (Self::ID_MASK | CQE_IS_SQ)))
    }

    /// The side of the queue.
    #[inline]
    pub const fn side(self) -> Side {
        match self.0 & CQE_IS_SQ {
            0 => Side::Recv,
            _ => Side::Send,
        }
    }

    /// A Fibonacci hash: its high bits spread consecutive ids evenly.
    #[inline]
    pub(crate) const fn hash(self) -> u32 {
        const GOLDEN_RATIO: u32 = 0x9e37_79b9;
        // With this low byte, the keys of an SQ and an RQ with one id differ in the top bit of
        // their hashes, so the two never collide.
        const MULTIPLIER: u32 = GOLDEN_RATIO >> QID_SUBTYPE_BITS & !0xff | 0x80;
        self.0.wrapping_mul(MULTIPLIER)
    }
}
