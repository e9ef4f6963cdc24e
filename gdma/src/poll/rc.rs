// SPDX-License-Identifier: GPL-2.0

//! Turns the CQEs of RC QPs into work completions.
//!
//! A CQE on the receive side completes one WR. A CQE on the send side can complete many:
//! `rc_ack.rs` works out which.

use super::completer::{CqeResult, QueueCompleter, IGNORE_ALL_CQES};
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
        // A call for each type, so that each compiles to its own stores.
        let (imm_data, rkey) = (
            ImmOrInv::ImmData(cqe.imm_data),
            ImmOrInv::InvalidateRkey(cqe.imm_data),
        );
        match cqe.header.cqe_type() {
            CQE_TYPE_RC_SEND => self.complete_rc_recv(&cqe, WcOpcode::Recv, ImmOrInv::None, wcs),
            CQE_TYPE_RC_SEND_IMM => self.complete_rc_recv(&cqe, WcOpcode::Recv, imm_data, wcs),
            CQE_TYPE_RC_SEND_INV => self.complete_rc_recv(&cqe, WcOpcode::Recv, rkey, wcs),
            CQE_TYPE_RC_WRITE_IMM => {
                self.complete_rc_recv(&cqe, WcOpcode::RecvRdmaWithImm, imm_data, wcs)
            }
            _ => self.handle_error_cqe(cqe.header, true, wcs),
        }
    }

    #[inline(always)]
    fn complete_rc_recv(
        &mut self,
        cqe: &RecvCqe,
        opcode: WcOpcode,
        ex: ImmOrInv,
        wcs: &mut impl WcSink<P>,
    ) -> CqeResult {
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
                let result = acks.record_cqe(cqe, rc_queue, &mut self.shadow);
                if result == CqeResult::Failed {
                    wcs.qp_failed(&self.qp);
                }
                result
            }
        };

        let pending = self.shadow.pending();
        let mut succeeded = pending.first(acks.count_succeeded(&pending));
        let (count, mut base_psn) = (succeeded.len(), acks.base_psn);
        while let Some(wqe) = succeeded.peek_without_wr_id() {
            if wqe.is_signaled() {
                if !wcs.has_room() {
                    break;
                }
                let wc =
                    WorkCompletion::success(P::load_wr_id(wqe.wr_id), wqe.opcode(), wqe.length);
                wcs.push(&self.qp, wc);
            }
            base_psn = wqe.psn_after(base_psn);
            succeeded.advance();
        }
        let left = succeeded.len();
        acks.note_retired(count.wrapping_sub(left), base_psn);
        succeeded.retire();

        let error = acks.error_of_oldest();
        if left != 0 || error.is_some() && !wcs.has_room() {
            self.cqe_unfinished = true;
            return CqeResult::Unfinished;
        }
        if let Some(vendor_err) = error {
            let mut pending = self.shadow.pending();
            if let Some(wqe) = pending.next() {
                acks.note_retired(1, wqe.psn_after(base_psn));
                wcs.push(
                    &self.qp,
                    WorkCompletion::error(wqe.wr_id, wqe.opcode(), vendor_err),
                );
            }
            pending.retire();
            self.ignore_cqes_before = IGNORE_ALL_CQES;
        }
        if !self.flushing {
            acks.rearm_psn(self.shadow.pending());
        }
        result
    }
}
