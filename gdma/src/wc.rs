// SPDX-License-Identifier: GPL-2.0

//! The results of a poll: work completions, and reports of CQEs for the log.

use crate::{
    hw::{rc_wqe::ImmOrInv, status::WcStatus, QueueId, Side},
    platform::Platform,
};

/// The members of `enum ib_wc_opcode` that occur, with the kernel's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of `ib_verbs.h`")]
pub enum WcOpcode {
    Send = 0,
    RdmaWrite = 1,
    RdmaRead = 2,
    LocalInv = 6,
    RegMr = 10,
    Recv = 128,
    RecvRdmaWithImm = 129,
}

impl From<Side> for WcOpcode {
    /// The opcode of a WR that can only be a plain send or receive.
    #[inline(always)]
    fn from(side: Side) -> Self {
        match side {
            Side::Send => Self::Send,
            Side::Recv => Self::Recv,
        }
    }
}

/// The contents of a `struct ib_wc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of `ib_verbs.h`")]
pub struct WorkCompletion<WrId> {
    pub wr_id: WrId,
    pub status: WcStatus,
    /// Verbs leaves this undefined in a failed completion, but SMC reads it there. So on an RC QP
    /// it is that of the WR, as with other devices.
    pub opcode: WcOpcode,
    pub vendor_err: u32,
    pub byte_len: u32,
    /// Only a UD receive has a source QP. Its `byte_len` then includes the 40-byte GRH.
    pub src_qp: Option<u32>,
    pub ex: ImmOrInv,
}

impl<WrId> WorkCompletion<WrId> {
    /// A successful completion.
    #[inline(always)]
    pub fn success(wr_id: WrId, opcode: WcOpcode, byte_len: u32) -> Self {
        Self {
            wr_id,
            status: WcStatus::Success,
            opcode,
            vendor_err: 0,
            byte_len,
            src_qp: None,
            ex: ImmOrInv::None,
        }
    }

    /// A failed or flushed completion, with the status that `vendor_err` maps to.
    #[inline(always)]
    pub fn error(wr_id: WrId, opcode: WcOpcode, vendor_err: u32) -> Self {
        Self {
            status: WcStatus::from_vendor_err(vendor_err),
            vendor_err,
            ..Self::success(wr_id, opcode, 0)
        }
    }
}

/// Why a CQE is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CqeProblem {
    /// It has this vendor error.
    Failed(u32),
    /// Its length exceeds the buffers of its receive, which fails the QP.
    TooLong,
    /// It is dropped, because the CQ has no work queue with its id.
    UnknownQueue,
    /// It is dropped, because it matches no pending WR.
    NoMatchingWr,
    /// It is dropped as a matter of course: its QP has been destroyed, reset or failed since, or
    /// it tells an RC requester nothing new.
    Stale,
}

/// A CQE that is not a plain success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CqeReport {
    /// What is wrong with it.
    pub problem: CqeProblem,
    /// The CQ that it is in.
    pub cq_id: QueueId,
    /// The side of the work queue that it is for.
    pub side: Side,
    /// The id of that work queue.
    pub wq_id: u32,
    /// The name of its type.
    pub cqe_type: &'static str,
    /// Its first words. No type of CQE has more that the driver reads.
    pub words: [u32; 5],
}

/// Receives the results of a poll. In the kernel it is the `ib_wc` array of `ib_poll_cq`.
pub trait WcSink<P: Platform> {
    /// Whether the poll's budget allows another completion.
    fn has_room(&self) -> bool;

    /// Adds a completion. It is called only when there is room.
    fn push(&mut self, qp: &P::QpRef, wc: WorkCompletion<P::WrId>);

    /// Reports that `qp` has failed.
    ///
    /// The driver must then stop the QP in the device, and call
    /// [`flush_queue`](crate::poll::CompletionQueue::flush_queue) for both of its sides. Until the
    /// QP has stopped, the device may still use the buffers of its WRs.
    fn qp_failed(&mut self, qp: &P::QpRef);

    /// Calls `slow_path`, which is not inlined. An implementation can pass it a copy of the sink,
    /// so that the address of the original is never taken and it can stay in registers.
    #[inline(always)]
    fn out_of_line(&mut self, slow_path: impl FnOnce(&mut Self)) {
        slow_path(self);
    }
}
