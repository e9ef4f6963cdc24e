// SPDX-License-Identifier: GPL-2.0

//! Counts and reports the CQEs that are not plain successes.

use super::{completer::CqeResult, CompletionQueue};
use crate::{
    hw::{
        cqe::{CqeHeader, CqeSlot, CQE_TYPE_ERROR},
        status::VENDOR_ERR_RX_NOT_EMPTY_ON_DISABLE,
        wq_of_cqe, QueueKey, RcQueue,
    },
    platform::Platform,
    wc::{CqeProblem, CqeReport},
};

impl<P: Platform> CompletionQueue<P> {
    /// Until [`Self::end_destroy`], a CQE for an unknown queue counts as stale, because a QP is
    /// detached before the device stops it.
    pub fn begin_destroy(&mut self) {
        self.destroying = self.destroying.wrapping_add(1);
    }

    /// Call this when the device has destroyed the QP.
    pub fn end_destroy(&mut self) {
        self.destroying = self.destroying.wrapping_sub(1);
        self.stale_before = self.ring.producer_index();
    }

    /// Reports the CQE at the head of the ring, whose handler has returned `result`.
    ///
    /// It reads the CQE and looks up its queue again, so that the poll loop need not keep them.
    #[cold]
    #[inline(never)]
    pub(super) fn report_cqe(&mut self, result: CqeResult) {
        let (cq_id, index) = (self.ring.id, self.ring.head);
        let Ok((cqe, cqe_info)) = self.ring.peek() else {
            return;
        };
        let words @ [header, ..] = cqe.cqe_data::<5>();
        let (header, rc_queue) = (CqeHeader(header), RcQueue::from_cqe_info(cqe_info));
        let mut queue = QueueKey::from_cqe_info(cqe_info)
            .map(|key| self.tables.completer_key(key, rc_queue))
            .and_then(|key| self.tables.completers.get(key));

        self.dropped = self.dropped.wrapping_add(result.is_dropped().into());
        if let Some(queue) = &mut queue {
            queue.dropped = queue.dropped.wrapping_add(result.is_dropped().into());
        }

        let (side, wq_id) = wq_of_cqe(cqe_info);
        // Upstream's driver also passes over a CQE for queue 0 in silence.
        let is_expected = wq_id == 0 || self.destroying != 0 || index < self.stale_before;
        let problem = match queue {
            Some(_) => problem(header, result),
            None if is_expected => Some(CqeProblem::Stale),
            None => Some(CqeProblem::UnknownQueue),
        };
        let Some(problem) = problem else { return };
        let report = CqeReport {
            problem,
            cq_id,
            side,
            wq_id,
            cqe_type: header.type_name(),
            words,
        };
        P::report_cqe(&self.log, queue.map(|queue| &queue.qp), report);
    }
}

/// What is wrong with a CQE for a queue that exists.
fn problem(header: CqeHeader, result: CqeResult) -> Option<CqeProblem> {
    let vendor_err = match (header.cqe_type(), result) {
        (CQE_TYPE_ERROR, _) => Some(header.vendor_err()),
        (_, CqeResult::Failed) => Some(header.ud_send_vendor_err()),
        _ => None,
    };
    Some(match (vendor_err, result) {
        // Every QP that stops with pending WRs gets such a CQE, as at each disconnect.
        (Some(VENDOR_ERR_RX_NOT_EMPTY_ON_DISABLE), _) => return None,
        // Even if the QP has failed already, this CQE may be the one that gives the cause.
        (Some(vendor_err), _) => CqeProblem::Failed(vendor_err),

        (None, CqeResult::TooLong) => CqeProblem::TooLong,
        (None, CqeResult::Stale) => CqeProblem::Stale,
        (None, _) => CqeProblem::NoMatchingWr,
    })
}
