// SPDX-License-Identifier: GPL-2.0

//! Writes the work completions of a poll into the consumer's array of `struct ib_wc`.

use gdma::{
    hw::{rc_wqe::ImmOrInv, status::WcStatus},
    wc::{WcOpcode, WcSink, WorkCompletion},
};
use kernel::prelude::*;

use super::platform::{Kernel, QpRef};
use crate::{
    bindings,
    rdma::{
        wc::{Wc, WcArray, WcEx},
        wr::WrId,
    },
};

impl WcSink<Kernel> for WcArray<'_> {
    #[inline]
    fn has_room(&self) -> bool {
        WcArray::has_room(self)
    }

    #[inline(always)]
    fn push(&mut self, qp: &QpRef, completion: WorkCompletion<WrId>) {
        let wc = Wc {
            wr_id: completion.wr_id,
            status: completion.status as u32,
            opcode: completion.opcode as u32,
            vendor_err: completion.vendor_err,
            byte_len: completion.byte_len,
            qp: qp.qp,
            ex: match completion.ex {
                ImmOrInv::None => WcEx::NONE,
                ImmOrInv::ImmData(imm_data) => WcEx::imm_data(imm_data),
                ImmOrInv::InvalidateRkey(rkey) => WcEx::invalidate_rkey(rkey),
            },
            src_qp: completion.src_qp,
        };
        WcArray::push(self, wc);
    }

    #[inline]
    fn qp_failed(&mut self, qp: &QpRef) {
        qp.error.raise();
    }

    #[inline(always)]
    fn out_of_line(&mut self, slow_path: impl FnOnce(&mut Self)) {
        self.with_copy(slow_path);
    }
}

// A `WcOpcode` goes into `struct ib_wc` as it is.
static_assert!(WcOpcode::Send as u32 == bindings::IB_WC_SEND);
static_assert!(WcOpcode::RdmaWrite as u32 == bindings::IB_WC_RDMA_WRITE);
static_assert!(WcOpcode::RdmaRead as u32 == bindings::IB_WC_RDMA_READ);
static_assert!(WcOpcode::LocalInv as u32 == bindings::IB_WC_LOCAL_INV);
static_assert!(WcOpcode::RegMr as u32 == bindings::IB_WC_REG_MR);
static_assert!(WcOpcode::Recv as u32 == bindings::IB_WC_RECV);
static_assert!(WcOpcode::RecvRdmaWithImm as u32 == bindings::IB_WC_RECV_RDMA_WITH_IMM);

// So does a `WcStatus`.
static_assert!(WcStatus::Success as u32 == bindings::IB_WC_SUCCESS);
static_assert!(WcStatus::LocLenErr as u32 == bindings::IB_WC_LOC_LEN_ERR);
static_assert!(WcStatus::LocQpOpErr as u32 == bindings::IB_WC_LOC_QP_OP_ERR);
static_assert!(WcStatus::LocProtErr as u32 == bindings::IB_WC_LOC_PROT_ERR);
static_assert!(WcStatus::WrFlushErr as u32 == bindings::IB_WC_WR_FLUSH_ERR);
static_assert!(WcStatus::LocAccessErr as u32 == bindings::IB_WC_LOC_ACCESS_ERR);
static_assert!(WcStatus::RemInvReqErr as u32 == bindings::IB_WC_REM_INV_REQ_ERR);
static_assert!(WcStatus::RemAccessErr as u32 == bindings::IB_WC_REM_ACCESS_ERR);
static_assert!(WcStatus::RemOpErr as u32 == bindings::IB_WC_REM_OP_ERR);
static_assert!(WcStatus::RetryExcErr as u32 == bindings::IB_WC_RETRY_EXC_ERR);
static_assert!(WcStatus::RnrRetryExcErr as u32 == bindings::IB_WC_RNR_RETRY_EXC_ERR);
static_assert!(WcStatus::FatalErr as u32 == bindings::IB_WC_FATAL_ERR);
static_assert!(WcStatus::GeneralErr as u32 == bindings::IB_WC_GENERAL_ERR);
