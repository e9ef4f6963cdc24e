// SPDX-License-Identifier: GPL-2.0

//! The memory-management queue (MMQ) of an RC QP, which carries REG_MR and LOCAL_INV requests.
//!
//! The MMQ runs independently of the send queue, and only fences order the two. A send with the OOB
//! fence waits for earlier MMQ requests. An MMQ request with the header fence waits for earlier
//! sends.

use super::cqe::{cqe_type, rdma_cqe};
use super::qp::{QpQueue, QpState};
use super::wqe_format::{require_wqe, send_oob, wqe_type, WqeError};
use super::{kernel_checks, vendor_error};
use crate::feature;
use crate::mr::fast::Registration;
use crate::nic::Nic;
use crate::queue::wq::WqType;
use crate::queue::wqe::{wqe_header, Wqe, INLINE_OOB_EXTENDED_SIZE};

impl Nic {
    /// Runs a QP's MMQ requests until the MMQ is empty or must wait.
    pub fn run_mmq(&mut self, qpn: u32) {
        let qp = self.objects.qps.get(&qpn);
        if self.rdma_stopped
            || !qp.is_some_and(|qp| qp.rc_options.has_mmq && qp.state == QpState::Rts)
        {
            return;
        }
        let vendor_error = match self.try_run_mmq(qpn) {
            Ok(()) => return,
            Err(WqeError::Vendor(vendor_error)) => vendor_error,
            Err(WqeError::Malformed(why)) => {
                self.violations
                    .report(format_args!("MMQ WQE of QP {qpn}: {why}"));
                vendor_error::TX_BAD_WQE
            }
        };
        self.move_qp_to_err(qpn, Some((QpQueue::Mmq, vendor_error)));
    }

    fn try_run_mmq(&mut self, qpn: u32) -> Result<(), WqeError> {
        self.check_new_mmq_wqes(qpn)?;
        while let Some(wqe) = self.next_mmq_request(qpn) {
            self.run_mmq_request(qpn, &wqe)?;
        }
        Ok(())
    }

    /// Whether the oldest pending send is fenced on an MMQ request that has not run yet.
    pub(super) fn send_waits_for_mmq(&self, qpn: u32) -> bool {
        let qp = &self.objects.qps[&qpn];
        let mmq = &qp.requester.mmq;
        let waits = |wqe: Wqe| {
            // Do not wait for an FSN that has not been posted. That is a violation, which is
            // reported when the send runs.
            wqe.oob_size == INLINE_OOB_EXTENDED_SIZE
                && wqe.has_oob_fence()
                && mmq.next_fsn.is_before(wqe.fence_fsn())
                && !mmq.next_posted_fsn.is_before(wqe.fence_fsn())
        };
        mmq.next_fsn != mmq.next_posted_fsn
            && self.objects.wqs[&(WqType::Send, qp.send.wq_id)]
                .peek(&self.memory)
                .is_some_and(waits)
    }

    /// Checks and records the newly posted WQEs. This happens even while the MMQ is held, because
    /// they determine which sends must be fenced.
    fn check_new_mmq_wqes(&mut self, qpn: u32) -> Result<(), WqeError> {
        let qp = self.objects.qps.get_mut(&qpn).expect("the QP exists");
        let (wq, requester) = (
            &self.objects.wqs[&(WqType::Send, qp.mmq.wq_id)],
            &mut qp.requester,
        );
        let first_unstarted_ssn = requester
            .next_ssn
            .plus(requester.current_wqe_type.is_some().into());
        loop {
            let position = wq.consumer.wrapping_add(requester.mmq.checked_bytes);
            if position == wq.producer {
                return Ok(());
            }
            let wqe = wq
                .read(&self.memory, position)
                .map_err(WqeError::Malformed)?;
            require_wqe(
                self.config.offers(feature::EXTENDED_WQES),
                "MMQ requests are not offered",
            )?;
            require_wqe(
                matches!(wqe.wqe_type(), wqe_type::REG_MR | wqe_type::LOCAL_INV),
                "the opcode is not for the MMQ",
            )?;
            kernel_checks::check_mmq(&wqe, self.config.offers(feature::REG_MR_AS_OOB))?;
            requester.mmq.record_posted(&wqe, first_unstarted_ssn)?;
        }
    }

    /// Consumes the oldest WQE, unless its fence or a test makes it wait.
    fn next_mmq_request(&mut self, qpn: u32) -> Option<Wqe> {
        let qp = self
            .objects
            .qps
            .get_mut(&qpn)
            .filter(|qp| qp.mmq.may_start())?;
        let wq = self.objects.wqs.get_mut(&(WqType::Send, qp.mmq.wq_id))?;
        let wqe = wq.peek(&self.memory)?;
        if wqe_header::FENCE.is_set(wqe.header())
            && qp.requester.next_ssn.is_before(wqe.mmq_next_ssn())
        {
            return None;
        }
        // Saturate, because a faulty driver can lengthen a WQE after it was checked.
        qp.requester.mmq.checked_bytes = qp.requester.mmq.checked_bytes.saturating_sub(wqe.size);
        wq.pop(&self.memory).ok()?
    }

    fn run_mmq_request(&mut self, qpn: u32, wqe: &Wqe) -> Result<(), WqeError> {
        let qp = self.qp(qpn);
        let (pd, requester) = (qp.pd, &qp.requester);
        require_wqe(
            wqe.oob_size == INLINE_OOB_EXTENDED_SIZE && wqe.mmq_fsn() == requester.mmq.next_fsn,
            "it was changed after its doorbell",
        )?;
        require_wqe(
            wqe.mmq_next_ssn() != requester.next_ssn || wqe.mmq_next_psn() == requester.next_psn,
            "its next PSN is not the send queue's",
        )?;
        qp.mmq
            .start_wqe()
            .map_err(|failure| WqeError::Vendor(failure.vendor_error))?;

        let key = send_oob::MMQ_KEY.get(wqe.oob());
        let result = if wqe.wqe_type() == wqe_type::REG_MR {
            let registration = self.read_registration(qpn, wqe)?;
            self.objects.mr_table.register(pd, key, registration)
        } else {
            self.objects.mr_table.invalidate(pd, key)
        };
        result.map_err(WqeError::Vendor)?;

        self.qp(qpn).requester.mmq.next_fsn = wqe.mmq_fsn().plus(1);
        if wqe.is_signaled() || self.config.unsignalled_mmq_cqes {
            let fields = [
                (rdma_cqe::MMQ_PSN, wqe.mmq_next_psn().minus(1).value()),
                (rdma_cqe::MMQ_FSN, wqe.mmq_fsn().value()),
            ];
            self.post_qp_cqe(qpn, QpQueue::Mmq, cqe_type::MMQ_DONE, &fields);
        }
        Ok(())
    }

    fn read_registration(&mut self, qpn: u32, wqe: &Wqe) -> Result<Registration, WqeError> {
        require_wqe(
            Registration::is_valid_size(wqe.sgl_size() as usize),
            "the buffer does not end with a descriptor, within 4 KiB",
        )?;
        let buffer = self
            .read_buffers(qpn, &wqe.sges)
            .map_err(|_| WqeError::Malformed("the key of the REG_MR's buffer is bad".into()))?;
        Registration::parse(&buffer).map_err(|why| WqeError::Malformed(why.into()))
    }
}
