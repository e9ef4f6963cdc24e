// SPDX-License-Identifier: GPL-2.0

//! Works out which WRs of an RC requester have finished.
//!
//! The requester's CQEs identify no WQE, and one CQE can finish many WRs. For the SQ they carry a
//! PSN. For the memory-management queue (MMQ) they carry an FSN, which counts the WRs of the MMQ.
//!
//! That number is searched for among the pending shadow WQEs. The result is kept as a position in
//! the shadow queue, where the oldest pending WR has position 0.
//!
//! The device reports an ACK only on request. Arming a PSN asks for one CQE, which comes when the
//! peer acknowledges that packet.

use super::completer::CqeResult;
use crate::{
    hw::{
        cqe::{RequesterCqe, CQE_TYPE_ARMED_CMPL, CQE_TYPE_ERROR, CQE_TYPE_LWR},
        doorbell::{self, DoorbellOffset},
        rc_wqe::psn_distance,
        status::VENDOR_ERR_RX_NOT_EMPTY_ON_DISABLE,
        QueueId, RcQueue, MASK_24_BITS,
    },
    platform::{Doorbell, Platform},
    post::{shadow::Cursor, ShadowWqe, WrSeq},
    wc::WcOpcode,
};

/// What the CQEs so far have shown about a pending WR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WrStatus {
    Unknown,
    Succeeded,
    /// It failed with this vendor error.
    Failed(u32),
}

/// The acknowledgements and errors that an RC requester has received, and its armed PSN.
pub struct RcAckState<P: Platform> {
    doorbell: P::Doorbell,
    /// PSNs are armed through the doorbell of this queue.
    requester_rq: QueueId,
    /// The first PSN of the oldest pending WR on the SQ or, if there is none, of the next one.
    base_psn: u32,
    /// The PSN that is armed. While `must_rearm` is set, the first one that is not acknowledged.
    armed_psn: u32,
    /// The CQE for the armed PSN has come, so no further ACK is reported until a PSN is armed.
    must_rearm: bool,
    /// All WRs before this position have succeeded.
    succeeded_before: u32,
    /// The WRs on the MMQ before this position have succeeded.
    mmq_succeeded_before: u32,
    /// The position and the vendor error of the WR that failed.
    failed_wr: Option<(u32, u32)>,
    qp_failed: bool,
}

impl<P: Platform> RcAckState<P> {
    /// The state for the QP that has the queue `requester_rq`.
    pub fn new(requester_rq: QueueId, doorbell: P::Doorbell) -> Self {
        Self {
            doorbell,
            requester_rq,
            base_psn: 0,
            armed_psn: 0,
            must_rearm: false,
            succeeded_before: 0,
            mmq_succeeded_before: 0,
            failed_wr: None,
            qp_failed: false,
        }
    }

    pub(super) fn reset(&mut self) {
        (
            self.succeeded_before,
            self.mmq_succeeded_before,
            self.failed_wr,
        ) = (0, 0, None);
        (self.must_rearm, self.qp_failed) = (false, false);
    }

    /// Starts a connection, and arms its first PSN, because posting never arms.
    pub(super) fn start(&mut self, sq_psn: u32) {
        (self.base_psn, self.armed_psn) = (sq_psn, sq_psn);
        self.ring_doorbell();
    }

    /// Records what a CQE for `rc_queue` says about the `pending` WRs. Only the QP's first error
    /// CQE gives [`CqeResult::Failed`].
    #[inline]
    pub(super) fn record_cqe(
        &mut self,
        cqe: &RequesterCqe,
        rc_queue: RcQueue,
        pending: Cursor<'_, P>,
    ) -> CqeResult {
        match (cqe.header.cqe_type(), rc_queue) {
            (CQE_TYPE_ARMED_CMPL, RcQueue::REQUESTER_RQ) => self.record_ack(cqe, pending),
            (CQE_TYPE_LWR, RcQueue::MMQ) => self.record_mm_op(cqe.psn_or_fsn, pending),
            (CQE_TYPE_ERROR, _) => self.record_error(cqe, rc_queue, pending),
            _ => CqeResult::Unmatched,
        }
    }

    #[inline]
    fn record_ack(&mut self, cqe: &RequesterCqe, pending: Cursor<'_, P>) -> CqeResult {
        let psn = cqe.psn_or_fsn;
        if cqe.is_ack && psn_precedes(psn, self.armed_psn) {
            return CqeResult::Stale;
        }
        // A NAK, or an ACK that matches no WR, may also have used up the arming.
        self.must_rearm = true;
        if !cqe.is_ack {
            return CqeResult::Stale;
        }
        if psn_precedes(psn, self.base_psn) {
            // The CQE of a fenced WR on the MMQ has already retired the WR with this PSN.
            self.armed_psn = self.base_psn;
            return CqeResult::Consumed;
        }
        let Some((position, wqe)) = self.find_psn(psn, with_positions(pending)) else {
            return CqeResult::Unmatched;
        };
        let is_last_packet = wqe.seq() == WrSeq::LastPsn(psn);
        // This covers earlier WRs on the MMQ too, because a WR on the SQ waits for them.
        self.mark_succeeded(position.wrapping_add(is_last_packet.into()));
        self.armed_psn = psn.wrapping_add(1);
        CqeResult::Consumed
    }

    #[inline]
    fn record_mm_op(&mut self, fsn: u32, pending: Cursor<'_, P>) -> CqeResult {
        let (position, last_fence) = match find_fsn(fsn, pending) {
            Ok(found) => found,
            Err(result) => return result,
        };
        self.mark_succeeded(last_fence);
        let is_new = self.mmq_succeeded_before <= position;
        self.mmq_succeeded_before = self.mmq_succeeded_before.max(position.wrapping_add(1));
        if is_new {
            CqeResult::Consumed
        } else {
            CqeResult::Stale
        }
    }

    /// Finds the WR that failed, and the WRs that must have succeeded before it.
    #[cold]
    fn record_error(
        &mut self,
        cqe: &RequesterCqe,
        rc_queue: RcQueue,
        pending: Cursor<'_, P>,
    ) -> CqeResult {
        let vendor_err = cqe.header.vendor_err();
        let position = match rc_queue {
            // It is not known which PSN such a CQE carries. The remaining WRs are flushed anyway.
            _ if vendor_err == VENDOR_ERR_RX_NOT_EMPTY_ON_DISABLE => None,
            RcQueue::REQUESTER_SQ => self.record_sq_error(cqe.psn_or_fsn, pending),
            // A read's buffers can fail while earlier WRs are in flight, so those stay unknown.
            RcQueue::REQUESTER_RQ => self
                .find_psn(cqe.psn_or_fsn, with_positions(pending))
                .filter(|(_, wqe)| wqe.opcode() == WcOpcode::RdmaRead)
                .map(|(position, _)| position),
            RcQueue::MMQ => find_fsn(cqe.psn_or_fsn, pending)
                .ok()
                .map(|(position, last_fence)| {
                    self.mark_succeeded(last_fence);
                    self.mmq_succeeded_before = self.mmq_succeeded_before.max(position);
                    position
                }),
            _ => None,
        };
        let failed_wr = position.map(|position| (position, vendor_err));
        self.failed_wr = self.failed_wr.or(failed_wr);
        if core::mem::replace(&mut self.qp_failed, true) {
            CqeResult::Stale
        } else {
            CqeResult::Failed
        }
    }

    /// Returns the position of the WR that failed at `psn`, and marks earlier WRs as succeeded.
    ///
    /// The WR may have failed while it was still waiting for the MMQ WRs just before it. Those
    /// that are signaled therefore need their own CQE to succeed. Otherwise a key that still works
    /// could be reported as invalidated.
    fn record_sq_error(&mut self, psn: u32, pending: Cursor<'_, P>) -> Option<u32> {
        // `unconfirmed` is the first signaled MMQ WR without a CQE since the previous SQ WR. When
        // the search reaches the next SQ WR, it moves to `waited_for`.
        let (mut unconfirmed, mut waited_for) = (None, None);
        let pending = with_positions(pending).inspect(|&(position, wqe)| match wqe.seq() {
            WrSeq::LastPsn(_) => waited_for = unconfirmed.take(),
            WrSeq::Fsn(_) if wqe.is_signaled() && position >= self.mmq_succeeded_before => {
                unconfirmed = unconfirmed.or(Some(position))
            }
            WrSeq::Fsn(_) => {}
        });
        let (position, _) = self.find_psn(psn, pending)?;
        self.mark_succeeded(waited_for.unwrap_or(position));
        Some(position)
    }

    /// The WR on the SQ that includes the packet `psn`, and its position.
    #[inline]
    fn find_psn(
        &self,
        psn: u32,
        mut pending: impl Iterator<Item = (u32, ShadowWqe<P::WrId>)>,
    ) -> Option<(u32, ShadowWqe<P::WrId>)> {
        let wanted = psn_distance(self.base_psn, psn);
        pending.find(|(_, wqe)| {
            matches!(wqe.seq(), WrSeq::LastPsn(last) if psn_distance(self.base_psn, last) >= wanted)
        })
    }

    #[inline]
    fn mark_succeeded(&mut self, before_position: u32) {
        self.succeeded_before = self.succeeded_before.max(before_position);
    }

    #[inline]
    pub(super) fn status_of_oldest(&self, oldest: &ShadowWqe<P::WrId>) -> WrStatus {
        match (self.failed_wr, oldest.seq()) {
            (Some((0, vendor_err)), _) => WrStatus::Failed(vendor_err),
            _ if self.succeeded_before != 0 => WrStatus::Succeeded,
            (_, WrSeq::Fsn(_)) if self.mmq_succeeded_before != 0 => WrStatus::Succeeded,
            _ => WrStatus::Unknown,
        }
    }

    /// Shifts all positions down by one, because `oldest` is leaving the shadow queue.
    #[inline]
    pub(super) fn note_oldest_retired(&mut self, oldest: &ShadowWqe<P::WrId>) {
        if let WrSeq::LastPsn(last_psn) = oldest.seq() {
            self.base_psn = last_psn.wrapping_add(1);
        }
        self.succeeded_before = self.succeeded_before.saturating_sub(1);
        self.mmq_succeeded_before = self.mmq_succeeded_before.saturating_sub(1);
        self.failed_wr = self
            .failed_wr
            .and_then(|(position, vendor_err)| Some((position.checked_sub(1)?, vendor_err)));
    }

    /// Arms a PSN, if the last arming is used up. Call it after retiring the finished WRs.
    ///
    /// It arms the last PSN that the next signaled WR depends on. If there is none, it arms the
    /// first unacknowledged PSN, because a signaled WR can be posted at any time.
    #[inline]
    pub(super) fn rearm_psn(&mut self, pending: Cursor<'_, P>) {
        if !core::mem::take(&mut self.must_rearm) || self.qp_failed {
            return;
        }
        let mut latest_psn = None;
        let needed_psn = with_positions(pending).find_map(|(_, wqe)| {
            if let WrSeq::LastPsn(last_psn) = wqe.seq() {
                latest_psn = Some(last_psn);
            }
            latest_psn.filter(|_| wqe.is_signaled())
        });
        self.armed_psn = needed_psn.unwrap_or(self.armed_psn);
        self.ring_doorbell();
    }

    #[inline]
    fn ring_doorbell(&self) {
        let value = doorbell::arm_psn(self.requester_rq, self.armed_psn);
        self.doorbell.ring(DoorbellOffset::ArmPsn, value);
    }
}

/// The pending WRs that have a WQE, each with its position.
#[inline]
fn with_positions<P: Platform>(
    pending: Cursor<'_, P>,
) -> impl Iterator<Item = (u32, ShadowWqe<P::WrId>)> + '_ {
    (0..u32::MAX).zip(pending.take_while(|wqe| !wqe.is_flush_only()))
}

/// Finds the MMQ WR `fsn`. Returns its position, and `last_fence`: the position of the last fenced
/// MMQ WR at or before it, or 0 if there is none.
///
/// The MMQ runs in order, and a fenced WR starts only when all earlier WRs have succeeded. So a CQE
/// for `fsn` shows that all WRs before `last_fence` have succeeded.
///
/// An `fsn` before that of every pending WR is stale: the ACK of a later WR has retired its WR.
#[inline]
fn find_fsn<P: Platform>(fsn: u32, pending: Cursor<'_, P>) -> Result<(u32, u32), CqeResult> {
    let (mut last_fence, mut miss) = (0, CqeResult::Stale);
    for (position, wqe) in with_positions(pending) {
        let WrSeq::Fsn(wqe_fsn) = wqe.seq() else {
            continue;
        };
        if wqe.is_fenced() {
            last_fence = position;
        }
        if wqe_fsn == fsn {
            return Ok((position, last_fence));
        } else if psn_precedes(wqe_fsn, fsn) {
            miss = CqeResult::Unmatched;
        }
    }
    Err(miss)
}

#[inline]
const fn psn_precedes(psn: u32, other: u32) -> bool {
    psn_distance(other, psn) > MASK_24_BITS / 2
}
