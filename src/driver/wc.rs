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
        wc::{IbWcOpcode, Wc, WcArray},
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
        let mut wc = Wc::new(qp.qp, completion.wr_id, ib_wc_opcode(completion.opcode))
            .with_status(completion.status as u32, completion.vendor_err)
            .with_byte_len(completion.byte_len);
        if let Some(src_qp) = completion.src_qp {
            wc = wc.with_src_qp(src_qp);
        }
        let wc = match completion.ex {
            ImmOrInv::None => wc,
            ImmOrInv::ImmData(imm_data) => wc.with_imm_data(imm_data),
            ImmOrInv::InvalidateRkey(rkey) => wc.with_invalidate_rkey(rkey),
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

#[inline(always)]
fn ib_wc_opcode(opcode: WcOpcode) -> IbWcOpcode {
    match opcode {
        WcOpcode::Send => IbWcOpcode::Send,
        WcOpcode::RdmaWrite => IbWcOpcode::RdmaWrite,
        WcOpcode::RdmaRead => IbWcOpcode::RdmaRead,
        WcOpcode::RegMr => IbWcOpcode::RegMr,
        WcOpcode::LocalInv => IbWcOpcode::LocalInv,
        WcOpcode::Recv => IbWcOpcode::Recv,
        WcOpcode::RecvRdmaWithImm => IbWcOpcode::RecvRdmaWithImm,
    }
}

// A `WcStatus` goes into `struct ib_wc` as it is.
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
