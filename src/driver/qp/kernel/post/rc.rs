// SPDX-License-Identifier: GPL-2.0

//! Checks each send WR of an RC QP, and passes it to `gdma/src/post/rc.rs`, which writes the WQEs.

use gdma::{
    hw::{
        cmd::rnic::Features,
        rc_wqe::{ImmOrInv, MmOp, RdmaTarget, SeqNumbers, SqOp},
        wqe::WqeFlags,
    },
    post::{RcRequester, WorkQueue},
    wc::WcOpcode,
};

use super::refusal::{wqe_flags, WrRefusal};
use crate::{
    driver::{device::Device, platform::Kernel},
    rdma::{
        qp::QpInitAttr,
        qp_attr::QpAttr,
        send_wr::{RcWr, RdmaWr, RegWr, SendWr, SendWrList, TransferWr},
    },
};

/// The state that the SQ of an RC QP adds to each WR.
pub(crate) struct RcSq {
    requester: RcRequester<Kernel>,
    /// The device reads page lists through this key.
    local_dma_lkey: u32,
    /// The flags that every WR gets: `signaled`, if the QP has `IB_SIGNAL_ALL_WR`.
    qp_flags: WqeFlags,
    page_list_is_oob: bool,
}

impl RcSq {
    pub(crate) fn new(
        requester: RcRequester<Kernel>,
        features: Features,
        init: &QpInitAttr<'_, Device>,
    ) -> Self {
        Self {
            requester,
            local_dma_lkey: init.local_dma_lkey,
            qp_flags: WqeFlags::new(false, init.sq_sig_all, false),
            page_list_is_oob: features.has(Features::PAGE_LIST_IS_OOB),
        }
    }

    /// Starts a connection with the `sq_psn` and the `path_mtu` of `attr`.
    pub(super) fn start(&mut self, attr: &QpAttr) {
        let seq = SeqNumbers::starting_at(attr.sq_psn);
        self.requester.start(seq, attr.path_mtu_bytes());
    }

    /// Writes the WQEs for each WR, and then rings the doorbells.
    #[inline(always)]
    pub(super) fn post_send(
        &mut self,
        sq: &mut WorkQueue<Kernel>,
        wrs: &mut SendWrList<'_, Device>,
    ) -> Result<(), WrRefusal> {
        let result = wrs.post_each(
            #[inline(always)]
            |wr| {
                wr.with_rc_wr(
                    #[inline(always)]
                    |rc_wr| self.write_wqes(sq, &wr, rc_wr),
                )
            },
        );
        self.requester.ring_doorbells(sq);
        result
    }

    #[inline(always)]
    fn write_wqes(
        &mut self,
        sq: &mut WorkQueue<Kernel>,
        wr: &SendWr<'_, Device>,
        rc_wr: Option<RcWr<'_, Device>>,
    ) -> Result<(), WrRefusal> {
        let rc_wr = rc_wr.ok_or(WrRefusal::RcOpcode)?;
        let flags = wqe_flags(wr.send_flags())?.union(self.qp_flags);
        let mm_op = match rc_wr {
            RcWr::Transfer(transfer) => {
                let (wr_id, op) = (wr.wr_id(), sq_op(transfer));
                let sg_list = wr.sg_list().ok_or(WrRefusal::MalformedSgList)?;
                return Ok(self.requester.post_send(sq, wr_id, op, flags, sg_list)?);
            }
            RcWr::RegMr(Some(reg_wr)) => self.reg_mr(&reg_wr).ok_or(WrRefusal::InvalidRegMr)?,
            RcWr::RegMr(None) => return Err(WrRefusal::InvalidRegMr),
            RcWr::LocalInv { invalidate_rkey } => MmOp::LocalInv(invalidate_rkey),
        };
        Ok(self.requester.post_mm_op(sq, wr.wr_id(), mm_op, flags)?)
    }

    #[inline(always)]
    fn reg_mr(&self, wr: &RegWr<'_, Device>) -> Option<MmOp> {
        Some(MmOp::RegMr {
            key: wr.key,
            page_list: wr.mr.page_list()?.finish(wr, self.local_dma_lkey)?,
            page_list_is_oob: self.page_list_is_oob,
        })
    }
}

#[inline(always)]
fn sq_op(transfer: TransferWr) -> SqOp {
    use TransferWr::*;
    let target = |RdmaWr { remote_addr, rkey }| RdmaTarget { remote_addr, rkey };
    match transfer {
        Send => SqOp::Send(ImmOrInv::None),
        SendWithImm { imm_data } => SqOp::Send(ImmOrInv::ImmData(imm_data)),
        SendWithInv { invalidate_rkey } => SqOp::Send(ImmOrInv::InvalidateRkey(invalidate_rkey)),
        RdmaWrite(wr) => SqOp::RdmaWrite(target(wr), None),
        RdmaWriteWithImm { wr, imm_data } => SqOp::RdmaWrite(target(wr), Some(imm_data)),
        RdmaRead(wr) => SqOp::RdmaRead(target(wr)),
    }
}

/// The opcode with which `wr` completes. It is `Send` for any WR that is not a valid one of RC.
pub(super) fn wc_opcode(wr: &SendWr<'_, Device>) -> WcOpcode {
    use TransferWr::*;
    match wr.rc_wr() {
        Some(RcWr::RegMr(_)) => WcOpcode::RegMr,
        Some(RcWr::LocalInv { .. }) => WcOpcode::LocalInv,
        Some(RcWr::Transfer(RdmaRead(_))) => WcOpcode::RdmaRead,
        Some(RcWr::Transfer(RdmaWrite(_) | RdmaWriteWithImm { .. })) => WcOpcode::RdmaWrite,
        _ => WcOpcode::Send,
    }
}
