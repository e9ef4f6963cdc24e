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
    post::{
        shadow::{Consumer, Cursor},
        ShadowWqe, WrSeq,
    },
    wc::WcOpcode,
};

/// The acknowledgements and errors that an RC requester has received, and its armed PSN.
pub struct RcAckState<P: Platform> {
    doorbell: P::Doorbell,
    /// PSNs are armed through the doorbell of this queue.
    requester_rq: QueueId,
    /// The first PSN of the oldest pending WR on the SQ or, if there is none, of the next one.
    pub(super) base_psn: u32,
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

    /// Records what a CQE for `rc_queue` says about the WRs in `shadow`. Only the QP's first error
    /// CQE gives [`CqeResult::Failed`].
    #[inline(always)]
    pub(super) fn record_cqe(
        &mut self,
        cqe: RequesterCqe,
        rc_queue: RcQueue,
        shadow: &mut Consumer<P>,
    ) -> CqeResult {
        let psn_or_fsn = cqe.psn_or_fsn;
        match (cqe.header.cqe_type(), rc_queue) {
            (CQE_TYPE_ARMED_CMPL, RcQueue::REQUESTER_RQ) => self.record_ack(cqe, shadow.pending()),
            (CQE_TYPE_LWR, RcQueue::MMQ) => self.record_mm_op(psn_or_fsn, shadow.pending()),
            (CQE_TYPE_ERROR, _) => {
                self.record_error(cqe.header.vendor_err(), psn_or_fsn, rc_queue, shadow)
            }
            _ => CqeResult::Unmatched,
        }
    }

    #[inline(always)]
    fn record_ack(&mut self, cqe: RequesterCqe, pending: Cursor<'_, P>) -> CqeResult {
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
        // An ACK is mostly for the newest WR, which saves the search.
        let count = pending.len();
        let newest = pending.newest().filter(|wqe| !wqe.is_flush_only());
        let succeeded = if newest.is_some_and(|wqe| wqe.last_psn() == Some(psn)) {
            count
        } else if let Some((position, wqe)) = self.find_psn(psn, pending) {
            position.wrapping_add((wqe.last_psn() == Some(psn)).into())
        } else {
            return CqeResult::Unmatched;
        };
        // This covers earlier WRs on the MMQ too, because a WR on the SQ waits for them.
        self.mark_succeeded(succeeded);
        self.armed_psn = psn.wrapping_add(1);
        CqeResult::Consumed
    }

    #[inline(always)]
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
    #[inline(never)]
    fn record_error(
        &mut self,
        vendor_err: u32,
        psn_or_fsn: u32,
        rc_queue: RcQueue,
        shadow: &mut Consumer<P>,
    ) -> CqeResult {
        let pending = shadow.pending();
        let position = match rc_queue {
            // It is not known which PSN such a CQE carries. The remaining WRs are flushed anyway.
            _ if vendor_err == VENDOR_ERR_RX_NOT_EMPTY_ON_DISABLE => None,
            RcQueue::REQUESTER_SQ => self.record_sq_error(psn_or_fsn, pending),
            // A read's buffers can fail while earlier WRs are in flight, so those stay unknown.
            RcQueue::REQUESTER_RQ => self
                .find_psn(psn_or_fsn, pending)
                .filter(|(_, wqe)| wqe.opcode() == WcOpcode::RdmaRead)
                .map(|(position, _)| position),
            RcQueue::MMQ => find_fsn(psn_or_fsn, pending)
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
        let (failed, _) = self.find_psn(psn, pending.first(u32::MAX))?;
        // The first signaled MMQ WR without a CQE, among those since the previous SQ WR.
        let mut unconfirmed = None;
        for (position, wqe) in (0..failed).zip(pending) {
            if wqe.last_psn().is_some() {
                unconfirmed = None;
            } else if wqe.is_signaled() && position >= self.mmq_succeeded_before {
                unconfirmed = unconfirmed.or(Some(position));
            }
        }
        self.mark_succeeded(unconfirmed.unwrap_or(failed));
        Some(failed)
    }

    /// The WR on the SQ that includes the packet `psn`, and its position.
    #[inline(always)]
    fn find_psn<'a>(
        &self,
        psn: u32,
        mut pending: Cursor<'a, P>,
    ) -> Option<(u32, ShadowWqe<&'a P::WrIdCell>)> {
        let (wanted, count) = (psn_distance(self.base_psn, psn), pending.len());
        loop {
            let wqe = peek_posted(&pending)?;
            if wqe
                .last_psn()
                .is_some_and(|last| psn_distance(self.base_psn, last) >= wanted)
            {
                return Some((count.wrapping_sub(pending.len()), wqe));
            }
            pending.advance();
        }
    }

    #[inline]
    fn mark_succeeded(&mut self, before_position: u32) {
        self.succeeded_before = self.succeeded_before.max(before_position);
    }

    /// How many of the oldest `pending` WRs are known to have succeeded.
    #[inline(always)]
    pub(super) fn count_succeeded(&self, pending: &Cursor<'_, P>) -> u32 {
        let mut count = self.succeeded_before;
        while count < self.mmq_succeeded_before
            && pending
                .get(count)
                .is_some_and(|wqe| wqe.last_psn().is_none())
        {
            count = count.wrapping_add(1);
        }
        self.failed_wr
            .map_or(count, |(position, _)| count.min(position))
    }

    /// The vendor error of the oldest pending WR, if that is the one that failed.
    #[inline(always)]
    pub(super) fn error_of_oldest(&self) -> Option<u32> {
        let (position, vendor_err) = self.failed_wr?;
        (position == 0).then_some(vendor_err)
    }

    /// Shifts all positions down, because `count` WRs have left the shadow queue.
    /// `base_psn` is the first PSN after them.
    #[inline(always)]
    pub(super) fn note_retired(&mut self, count: u32, base_psn: u32) {
        self.base_psn = base_psn;
        self.succeeded_before = self.succeeded_before.saturating_sub(count);
        self.mmq_succeeded_before = self.mmq_succeeded_before.saturating_sub(count);
        if let Some((position, vendor_err)) = self.failed_wr {
            self.failed_wr = position
                .checked_sub(count)
                .map(|position| (position, vendor_err));
        }
    }

    /// Arms a PSN, if the last arming is used up. Call it after retiring the finished WRs.
    ///
    /// It arms the last PSN that the next signaled WR depends on. If there is none, it arms the
    /// first unacknowledged PSN, because a signaled WR can be posted at any time.
    #[inline(always)]
    pub(super) fn rearm_psn(&mut self, mut pending: Cursor<'_, P>) {
        if !core::mem::take(&mut self.must_rearm) || self.qp_failed {
            return;
        }
        let mut latest_psn = None;
        while let Some(wqe) = peek_posted(&pending) {
            latest_psn = wqe.last_psn().or(latest_psn);
            if let (Some(psn), true) = (latest_psn, wqe.is_signaled()) {
                self.armed_psn = psn;
                break;
            }
            pending.advance();
        }
        self.ring_doorbell();
    }

    #[inline(always)]
    fn ring_doorbell(&self) {
        let value = doorbell::arm_psn(self.requester_rq, self.armed_psn);
        self.doorbell.ring(DoorbellOffset::ArmPsn, value);
    }
}

/// The WR at the cursor, unless that and all later ones were posted only to be flushed.
#[inline(always)]
fn peek_posted<'a, P: Platform>(pending: &Cursor<'a, P>) -> Option<ShadowWqe<&'a P::WrIdCell>> {
    pending
        .peek_without_wr_id()
        .filter(|wqe| !wqe.is_flush_only())
}

/// Finds the MMQ WR `fsn`. Returns its position, and `last_fence`: the position of the last fenced
/// MMQ WR at or before it, or 0 if there is none.
///
/// The MMQ runs in order, and a fenced WR starts only when all earlier WRs have succeeded. So a CQE
/// for `fsn` shows that all WRs before `last_fence` have succeeded.
///
/// An `fsn` before that of every pending WR is stale: the ACK of a later WR has retired its WR.
#[inline(always)]
fn find_fsn<P: Platform>(fsn: u32, mut pending: Cursor<'_, P>) -> Result<(u32, u32), CqeResult> {
    let (mut last_fence, mut miss) = (0, CqeResult::Stale);
    let count = pending.len();
    while let Some(wqe) = peek_posted(&pending) {
        let position = count.wrapping_sub(pending.len());
        pending.advance();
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
