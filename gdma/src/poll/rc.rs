// SPDX-License-Identifier: GPL-2.0

//! Turns the CQEs of RC QPs into work completions.
//!
//! A CQE on the receive side completes one WR. A CQE on the send side can complete many:
//! `rc_ack.rs` works out which.

use super::{
    completer::{CqeResult, QueueCompleter, IGNORE_ALL_CQES},
    rc_ack::WrStatus,
};
use crate::{
    hw::{
        cqe::{
            CqeSlot, RecvCqe, RequesterCqe, CQE_TYPE_ERROR, CQE_TYPE_RC_SEND, CQE_TYPE_RC_SEND_IMM,
            CQE_TYPE_RC_SEND_INV, CQE_TYPE_RC_WRITE_IMM,
        },
        rc_wqe::ImmOrInv,
        status::WcStatus,
        RcQueue,
    },
    platform::Platform,
    wc::{WcOpcode, WcSink, WorkCompletion},
};

impl<P: Platform> QueueCompleter<P> {
    #[inline(always)]
    pub(super) fn handle_rc_recv_cqe(
        &mut self,
        cqe: RecvCqe,
        rc_queue: RcQueue,
        wcs: &mut impl WcSink<P>,
    ) -> CqeResult {
        if rc_queue != RcQueue::RESPONDER_RQ {
            return self.handle_error_cqe(cqe.header, false, wcs);
        }
        let (opcode, ex) = match cqe.header.cqe_type() {
            CQE_TYPE_RC_SEND => (WcOpcode::Recv, ImmOrInv::None),
            CQE_TYPE_RC_SEND_IMM => (WcOpcode::Recv, ImmOrInv::ImmData(cqe.imm_data)),
            CQE_TYPE_RC_SEND_INV => (WcOpcode::Recv, ImmOrInv::InvalidateRkey(cqe.imm_data)),
            CQE_TYPE_RC_WRITE_IMM => (WcOpcode::RecvRdmaWithImm, ImmOrInv::ImmData(cqe.imm_data)),
            _ => return self.handle_error_cqe(cqe.header, true, wcs),
        };
        let Some(wqe) = self.retire_oldest_if(|wqe| wqe.is_at(cqe.wqe_offset)) else {
            return CqeResult::Unmatched;
        };
        // An RDMA write with immediate data uses up a receive, but not its buffers.
        if opcode == WcOpcode::Recv && cqe.msg_len > wqe.length {
            let mut wc = WorkCompletion::error(wqe.wr_id, opcode, 0);
            wc.status = WcStatus::LocLenErr;
            wcs.push(&self.qp, wc);
            self.fail_queue(wcs);
            CqeResult::TooLong
        } else {
            let wc = WorkCompletion::success(wqe.wr_id, opcode, cqe.msg_len);
            wcs.push(&self.qp, WorkCompletion { ex, ..wc });
            CqeResult::Consumed
        }
    }

    /// Records what the CQE says, and then retires the WRs that are known to have finished.
    #[inline(always)]
    pub(super) fn handle_rc_send_cqe(
        &mut self,
        cqe: &impl CqeSlot,
        rc_queue: RcQueue,
        wcs: &mut impl WcSink<P>,
    ) -> CqeResult {
        let Some(acks) = self.kind.acks() else {
            return CqeResult::Unmatched;
        };
        let cqe = RequesterCqe::read(cqe);
        // An earlier poll has already recorded an unfinished CQE.
        let result = match core::mem::take(&mut self.cqe_unfinished) {
            true if cqe.header.cqe_type() == CQE_TYPE_ERROR => CqeResult::Failed,
            true => CqeResult::Consumed,
            false => {
                let result = acks.record_cqe(&cqe, rc_queue, self.shadow.pending());
                if result == CqeResult::Failed {
                    wcs.qp_failed(&self.qp);
                }
                result
            }
        };

        let mut pending = self.shadow.pending();
        while let Some(wqe) = pending.peek() {
            let status = acks.status_of_oldest(&wqe);
            let needs_wc = wqe.is_signaled() || status != WrStatus::Succeeded;
            if status == WrStatus::Unknown || (needs_wc && !wcs.has_room()) {
                self.cqe_unfinished = status != WrStatus::Unknown;
                break;
            }
            pending.advance();
            acks.note_oldest_retired(&wqe);
            if let WrStatus::Failed(vendor_err) = status {
                self.ignore_cqes_before = IGNORE_ALL_CQES;
                let wc = WorkCompletion::error(wqe.wr_id, wqe.opcode(), vendor_err);
                wcs.push(&self.qp, wc);
                break;
            } else if needs_wc {
                let wc = WorkCompletion::success(wqe.wr_id, wqe.opcode(), wqe.length);
                wcs.push(&self.qp, wc);
            }
        }
        pending.retire();
        if self.cqe_unfinished {
            return CqeResult::Unfinished;
        }
        if !self.flushing {
            acks.rearm_psn(self.shadow.pending());
        }
        result
    }
}
