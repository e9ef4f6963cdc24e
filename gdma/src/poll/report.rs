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
    /// Reports the CQE at the head of the ring, whose handler has returned `result`.
    ///
    /// It reads the CQE and looks up its queue again, so that the poll loop need not keep them.
    #[cold]
    #[inline(never)]
    pub(super) fn report_cqe(&mut self, result: CqeResult) {
        let (cq_id, index) = (self.ring.id, self.ring.head);
        let Some((cqe, cqe_info)) = self.ring.peek() else {
            return;
        };
        let words @ [header, ..] = cqe.cqe_data::<5>();
        let (header, rc_queue) = (CqeHeader(header), RcQueue::from_cqe_info(cqe_info));
        let mut queue = QueueKey::from_cqe_info(cqe_info)
            .and_then(|key| self.tables.completer_for_cqe(key, rc_queue));

        self.dropped = self.dropped.wrapping_add(result.is_dropped().into());
        if let Some(queue) = &mut queue {
            queue.dropped = queue.dropped.wrapping_add(result.is_dropped().into());
        }

        let problem = match queue {
            Some(_) => problem(header, result),
            None if index < self.detached_at => Some(CqeProblem::Stale),
            None => Some(CqeProblem::UnknownQueue),
        };
        let Some(problem) = problem else { return };
        let (side, wq_id) = wq_of_cqe(cqe_info);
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
    let vendor_err = (header.cqe_type() == CQE_TYPE_ERROR).then(|| header.vendor_err());
    Some(match (vendor_err, result) {
        // Every QP that stops with pending WRs gets such a CQE, as at each disconnect.
        (Some(VENDOR_ERR_RX_NOT_EMPTY_ON_DISABLE), _) => return None,
        // Even if the QP has failed already, this CQE may be the one that gives the cause.
        (Some(vendor_err), _) => CqeProblem::Failed(vendor_err),
        (None, CqeResult::Failed) => CqeProblem::Failed(header.ud_send_vendor_err()),
        (None, CqeResult::TooLong) => CqeProblem::TooLong,
        (None, CqeResult::Stale) => CqeProblem::Stale,
        (None, _) => CqeProblem::NoMatchingWr,
    })
}
