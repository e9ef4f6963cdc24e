// SPDX-License-Identifier: GPL-2.0

//! Turns the CQEs of UD and GSI QPs into work completions.
//!
//! A CQE identifies its WR by the offset of the WQE. The C driver does not read `cqe_type`, so a
//! CQE of an unknown type completes its WR here too.

use super::completer::{CqeResult, QueueCompleter, QueueKind};
use crate::{
    hw::{
        cqe::{
            CqeSlot, RecvCqe, UdSendCqe, CQE_TYPE_ERROR, CQE_TYPE_UD_SEND, CQE_TYPE_UD_SEND_IMM,
        },
        rc_wqe::ImmOrInv,
        status::VENDOR_ERR_RX_NOT_EMPTY_ON_DISABLE,
        Side,
    },
    platform::Platform,
    post::ShadowWqe,
    wc::{WcOpcode, WcSink, WorkCompletion},
};

impl<P: Platform> QueueCompleter<P> {
    /// The fast path: handles a successful send, or a receive that fits and has no immediate data.
    /// For any other CQE it changes nothing, and returns `false`.
    #[inline(always)]
    pub(super) fn handle_ud_success(
        &mut self,
        index: u64,
        cqe: &impl CqeSlot,
        wcs: &mut impl WcSink<P>,
    ) -> bool {
        if index < self.ignore_cqes_before {
            return false;
        }
        match self.key.side() {
            // An RC SQ can get here too. That is harmless: no offset matches an RC WR.
            Side::Send => {
                let UdSendCqe { header, wqe_offset } = UdSendCqe::read(cqe);
                header.cqe_type() == CQE_TYPE_UD_SEND
                    && header.ud_send_vendor_err() == 0
                    && self.complete_ud_send(wqe_offset, wcs)
            }
            Side::Recv => {
                let cqe = RecvCqe::read(cqe);
                let fits =
                    |wqe: &ShadowWqe<_>| wqe.is_at(cqe.wqe_offset) && cqe.msg_len <= wqe.length;
                cqe.header.cqe_type() == CQE_TYPE_UD_SEND
                    && matches!(self.kind, QueueKind::Ud | QueueKind::Gsi)
                    && self
                        .retire_oldest_if(fits)
                        .map(|wqe| wcs.push(&self.qp, recv_wc(wqe.wr_id, &cqe, cqe.msg_len)))
                        .is_some()
            }
        }
    }

    #[inline(always)]
    pub(super) fn handle_ud_send_cqe(
        &mut self,
        cqe: UdSendCqe,
        wcs: &mut impl WcSink<P>,
    ) -> CqeResult {
        match (cqe.header.cqe_type(), cqe.header.ud_send_vendor_err()) {
            (CQE_TYPE_ERROR, _) => {
                // The device also reports `RX_NOT_EMPTY_ON_DISABLE` for a send that was still
                // queued when the QP stopped. A GSI QP posts that send again when it is restarted.
                let will_repost = matches!(self.kind, QueueKind::Gsi)
                    && cqe.header.vendor_err() == VENDOR_ERR_RX_NOT_EMPTY_ON_DISABLE;
                self.handle_error_cqe(cqe.header, !will_repost, wcs)
            }
            (_, 0) if self.complete_ud_send(cqe.wqe_offset, wcs) => CqeResult::Consumed,
            (_, 0) => CqeResult::Unmatched,
            // Only this send fails. If the device has also stopped the QP, it sends a fatal event.
            (_, vendor_err) => self
                .retire_ud_sends(cqe.wqe_offset)
                .map(|wqe| WorkCompletion::error(wqe.wr_id, WcOpcode::Send, vendor_err))
                .map(|wc| wcs.push(&self.qp, wc))
                .map_or(CqeResult::Unmatched, |()| CqeResult::Failed),
        }
    }

    #[inline(always)]
    fn complete_ud_send(&mut self, wqe_offset: u32, wcs: &mut impl WcSink<P>) -> bool {
        let Some(wqe) = self.retire_ud_sends(wqe_offset) else {
            return false;
        };
        if wqe.is_signaled() {
            let wc = WorkCompletion::success(wqe.wr_id, WcOpcode::Send, 0);
            wcs.push(&self.qp, wc);
        }
        true
    }

    /// Retires the send at `wqe_offset` and the unsignaled sends before it, which get no CQE.
    /// Retires nothing if a signaled send comes first.
    #[inline(always)]
    fn retire_ud_sends(&mut self, wqe_offset: u32) -> Option<ShadowWqe<P::WrId>> {
        // Mostly it is the oldest, and trying that first saves setting up the loop.
        if let Some(wqe) = self.retire_oldest_if(|wqe| wqe.is_at(wqe_offset)) {
            return Some(wqe);
        }
        let mut pending = self.shadow.pending();
        loop {
            // Only the last of these sends needs its `wr_id` read.
            let wqe = pending.peek_without_wr_id()?;
            pending.advance();
            if wqe.is_at(wqe_offset) {
                let wqe = wqe.map_wr_id(P::load_wr_id);
                pending.retire();
                return Some(wqe);
            } else if wqe.is_signaled() {
                return None;
            }
        }
    }

    #[inline(always)]
    pub(super) fn handle_ud_recv_cqe(
        &mut self,
        cqe: RecvCqe,
        wcs: &mut impl WcSink<P>,
    ) -> CqeResult {
        let ex = match cqe.header.cqe_type() {
            CQE_TYPE_ERROR => {
                // The MAD layer posts no new receive for one that fails. So on a GSI QP it stays
                // pending, and the driver posts it again when it restarts the QP.
                let will_repost = matches!(self.kind, QueueKind::Gsi);
                return self.handle_error_cqe(cqe.header, !will_repost, wcs);
            }
            CQE_TYPE_UD_SEND_IMM => ImmOrInv::ImmData(cqe.imm_data),
            _ => ImmOrInv::None,
        };
        let Some(wqe) = self.retire_oldest_if(|wqe| wqe.is_at(cqe.wqe_offset)) else {
            return CqeResult::Unmatched;
        };
        // `msg_len` may count padding, or bytes in a GSI QP's overflow buffer. `byte_len` must not
        // exceed the consumer's own buffers.
        let wc = recv_wc(wqe.wr_id, &cqe, cqe.msg_len.min(wqe.length));
        wcs.push(&self.qp, WorkCompletion { ex, ..wc });
        CqeResult::Consumed
    }
}

#[inline(always)]
fn recv_wc<WrId>(wr_id: WrId, cqe: &RecvCqe, byte_len: u32) -> WorkCompletion<WrId> {
    WorkCompletion {
        src_qp: Some(cqe.src_qpn),
        ..WorkCompletion::success(wr_id, WcOpcode::Recv, byte_len)
    }
}
