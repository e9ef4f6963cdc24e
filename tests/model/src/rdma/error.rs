// SPDX-License-Identifier: GPL-2.0

//! Moving a QP to ERR, and the error CQEs and QP-fatal events that report it.

use super::cqe::{cqe_type, rdma_cqe};
use super::qp::{Qp, QpQueue, QpState};
use super::qp_type::QpType;
use super::seq_num::SeqNum;
use super::vendor_error;
use super::wqe_format::{read_oob, wqe_type};
use crate::bits::BitField;
use crate::config::FlushPsn;
use crate::nic::Nic;
use crate::queue::eq::Eqe;

/// The fields of an error CQE.
type ErrorCqe = [(BitField, u32); 4];

impl Qp {
    /// Whether the request in progress has consumed a WQE of this queue.
    fn has_wqe_in_progress(&self, queue: QpQueue) -> bool {
        match queue {
            QpQueue::Send => self.requester.current_wqe_type.is_some(),
            QpQueue::Read => {
                self.qp_type == QpType::Rc
                    && self.requester.current_wqe_type == Some(wqe_type::READ)
            }
            QpQueue::Mmq | QpQueue::Recv => false,
        }
    }
}

impl Nic {
    /// Moves a QP to ERR. If a request has failed, `failure` has its queue and its vendor error
    /// code.
    ///
    /// Each other queue with pending requests may get one flush CQE, depending on the
    /// configuration. The driver must complete the remaining requests itself.
    pub fn move_qp_to_err(&mut self, qpn: u32, failure: Option<(QpQueue, u32)>) {
        let ack_first = self.config.ack_before_error;
        let qp = self.qp(qpn);
        if qp.state == QpState::Err {
            return;
        }
        if qp.qp_type == QpType::Rc && ack_first {
            // The driver cannot arm a PSN in ERR, so report what has been acknowledged now.
            qp.requester.acks.armed_psn = Some(qp.requester.next_psn.minus(1));
            self.report_acknowledged(qpn);
        }
        let qp = self.qp(qpn);
        qp.state = QpState::Err;
        qp.requester.blocked_request = None;

        if self
            .objects
            .adapter
            .as_ref()
            .is_some_and(|adapter| adapter.reports_error_cqes)
        {
            for (queue, fields) in self.error_cqes(&self.objects.qps[&qpn], failure) {
                self.post_qp_cqe(qpn, queue, cqe_type::ERROR, &fields);
            }
        } else if failure.is_some() {
            self.send_fatal_event(qpn);
        }
    }

    /// The error CQEs for a QP that has just entered ERR: first those of the failed request, and
    /// then the flush CQEs.
    fn error_cqes(&self, qp: &Qp, failure: Option<(QpQueue, u32)>) -> Vec<(QpQueue, ErrorCqe)> {
        let mut cqes = Vec::new();
        if let Some((queue, vendor_error)) = failure {
            let reporting_queues = match queue {
                QpQueue::Send if qp.has_wqe_in_progress(QpQueue::Read) => {
                    &self.config.read_error_cqes[..]
                }
                _ => &[queue],
            };
            for &queue in reporting_queues {
                let psn = self
                    .oldest_seq_num(qp, queue)
                    .plus(qp.requester.packets_before_failure);
                cqes.extend(
                    self.error_cqe(qp, queue, vendor_error, psn)
                        .map(|cqe| (queue, cqe)),
                );
            }
        }
        if qp.qp_type.is_datagram() && !self.config.ud_flush_cqes {
            return cqes;
        }
        for &queue in &self.config.flush_cqes {
            let has_pending = |wq| !self.objects.wqs[&wq].is_empty();
            let has_work = qp.has_wqe_in_progress(queue) || qp.wq(queue).is_some_and(has_pending);
            if has_work && cqes.iter().all(|(reported, _)| *reported != queue) {
                let psn = match self.config.flush_psn {
                    FlushPsn::Oldest => self.oldest_seq_num(qp, queue),
                    FlushPsn::Newest => self.newest_seq_num(qp, queue),
                    FlushPsn::Zero => SeqNum::new(0),
                };
                cqes.extend(
                    self.error_cqe(qp, queue, vendor_error::FLUSHED, psn)
                        .map(|cqe| (queue, cqe)),
                );
            }
        }
        cqes
    }

    /// Returns `None` if the QP does not have the queue.
    fn error_cqe(
        &self,
        qp: &Qp,
        queue: QpQueue,
        vendor_error: u32,
        psn: SeqNum,
    ) -> Option<ErrorCqe> {
        let wq = &self.objects.wqs[&qp.wq(queue)?];
        // rdma-core 56 does not know error CQEs, and takes one for a receive. It completes the
        // receive only if the CQE has the WQE's position.
        let position_or_psn = match (queue, vendor_error) {
            (QpQueue::Recv, vendor_error::FLUSHED) => (rdma_cqe::RX_WQE_OFFSET, wq.consumer),
            _ => (rdma_cqe::RESPONDER_PSN, qp.expected_psn.value()),
        };
        let wqe_type = qp
            .requester
            .current_wqe_type
            .filter(|_| qp.rc_options.is_kernel && qp.has_wqe_in_progress(queue));
        Some([
            (rdma_cqe::VENDOR_ERROR, vendor_error),
            (rdma_cqe::ERROR_WQE_TYPE, wqe_type.unwrap_or(0)),
            (rdma_cqe::PSN, psn.value()),
            position_or_psn,
        ])
    }

    /// The PSN, or for the MMQ the FSN, of a queue's oldest unfinished request.
    fn oldest_seq_num(&self, qp: &Qp, queue: QpQueue) -> SeqNum {
        match queue {
            QpQueue::Mmq => qp.requester.mmq.next_fsn,
            QpQueue::Read if !qp.has_wqe_in_progress(queue) => self
                .pending_seq_nums(qp, queue)
                .next()
                .unwrap_or(qp.requester.next_psn),
            _ => qp.requester.next_psn,
        }
    }

    /// Like [`Self::oldest_seq_num`], but for the newest request.
    fn newest_seq_num(&self, qp: &Qp, queue: QpQueue) -> SeqNum {
        self.pending_seq_nums(qp, queue)
            .last()
            .unwrap_or_else(|| self.oldest_seq_num(qp, queue))
    }

    /// The PSN, or for the MMQ the FSN, of each pending WQE of a queue.
    fn pending_seq_nums(&self, qp: &Qp, queue: QpQueue) -> impl Iterator<Item = SeqNum> + '_ {
        let ring = qp.wq(queue).map(|wq| &self.objects.wqs[&wq]);
        ring.into_iter()
            .flat_map(|wq| wq.pending_from(&self.memory, wq.consumer))
            .filter_map(move |wqe| match queue {
                QpQueue::Send => Some(wqe.psn()),
                QpQueue::Mmq => Some(wqe.mmq_fsn()),
                QpQueue::Read => Some(SeqNum::new(read_oob::PSN.get(wqe.oob()))),
                QpQueue::Recv => None,
            })
    }

    pub fn send_fatal_event(&mut self, qpn: u32) {
        if let Some(eq_id) = self
            .objects
            .adapter
            .as_ref()
            .map(|adapter| adapter.notify_eq_id)
        {
            self.counters.add("total_fatal_error", 1);
            self.post_eqes(eq_id, &[Eqe::new(Eqe::RNIC_QP_FATAL, qpn)]);
        }
    }
}
