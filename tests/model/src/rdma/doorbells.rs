// SPDX-License-Identifier: GPL-2.0

//! The doorbells of a QP's work queues.

use std::time::Duration;

use super::qp::{QpQueue, QpState};
use super::seq_num::SeqNum;
use super::{kernel_checks, SUBTYPE_REQUESTER_RQ};
use crate::doorbell::DoorbellWrite;
use crate::nic::Nic;
use crate::queue::wq::{WqOwner, WqType};
use crate::task::Task;
use crate::timer::Timer;

impl Nic {
    /// Handles a send or receive doorbell for one of a QP's queues.
    pub fn handle_qp_doorbell(
        &mut self,
        qpn: u32,
        wq_type: WqType,
        doorbell: DoorbellWrite,
    ) -> Result<(), String> {
        let qp = self.qp(qpn);
        let (qp_type, state, is_kernel_rc) = (qp.qp_type, qp.state, qp.rc_options.is_kernel);
        let queue = [QpQueue::Send, QpQueue::Mmq, QpQueue::Read, QpQueue::Recv]
            .into_iter()
            .find(|&queue| qp.wq(queue) == Some((wq_type, doorbell.queue_id())))
            .ok_or("only the requester's send queue and an RC QP's MMQ take WQEs")?;
        if qp_type.is_datagram() && doorbell.wqe_cnt() != 0 {
            return Err("the count must be 0 for UD".into());
        }
        let wq = self.objects.wq(wq_type, doorbell.queue_id());
        if state == QpState::Err {
            wq.skip_to(doorbell.tail_ptr());
            return Ok(());
        }
        let start = wq.advance(doorbell.tail_ptr())?;
        match wq_type {
            WqType::Send => self.tasks.push_back(Task::RunQp(qpn)),
            WqType::Recv if qp_type.is_datagram() => self.trace_posted(qpn, queue, start),
            WqType::Recv => self.tasks.push_back(Task::RetryBlockedRequests),
        }
        if !is_kernel_rc {
            return Ok(());
        }
        self.trace_posted(qpn, queue, start);
        match queue {
            QpQueue::Send => self.start_delay(qpn, queue, self.config.send_delay_ms),
            QpQueue::Mmq => self.start_delay(qpn, queue, self.config.mmq_delay_ms),
            QpQueue::Read if doorbell.wqe_cnt() != 0 => {
                return Err("the count must be 0 for the buffers of READs".into())
            }
            QpQueue::Read => {}
            QpQueue::Recv => {
                let added = self.objects.wqs[&(wq_type, qpn)].pending_from(&self.memory, start);
                kernel_checks::check_receives(added, doorbell.wqe_cnt())?;
            }
        }
        Ok(())
    }

    /// Keeps a queue from running for `ms` milliseconds, unless it is already delayed.
    fn start_delay(&mut self, qpn: u32, queue: QpQueue, ms: u32) {
        if ms > 0 && !std::mem::replace(&mut self.qp(qpn).queue_state(queue).is_delayed, true) {
            self.timers.after(
                Duration::from_millis(ms.into()),
                Timer::EndDelay(qpn, queue),
            );
        }
    }

    /// Lets a delayed queue run, if its QP still exists.
    pub fn end_delay(&mut self, qpn: u32, queue: QpQueue) {
        if let Some(qp) = self.objects.qps.get_mut(&qpn) {
            qp.queue_state(queue).is_delayed = false;
            self.tasks.push_back(Task::RunQp(qpn));
        }
    }

    /// Handles the PSN doorbell, which asks for a CQE once a PSN is acknowledged.
    pub fn handle_psn_doorbell(&mut self, doorbell: DoorbellWrite) -> Result<(), String> {
        let wq = self
            .objects
            .wqs
            .get_mut(&(WqType::Recv, doorbell.queue_id()));
        let qpn = doorbell.queue_id().wrapping_sub(SUBTYPE_REQUESTER_RQ);
        let wq = wq
            .filter(|wq| wq.owner == WqOwner::Qp(qpn))
            .ok_or("that is no requester's receive queue")?;
        wq.doorbell.record(doorbell)?;
        if doorbell.wqe_cnt() != 1 {
            return Err("the count must be 1".into());
        }
        let (qp, psn) = (self.qp(qpn), SeqNum::new(doorbell.tail_ptr()));
        if qp.rc_options.is_kernel && psn.value() != doorbell.tail_ptr() {
            return Err("the PSN has more than 24 bits".into());
        }
        qp.requester.acks.armed_psn = Some(psn);
        self.report_acknowledged(qpn);
        Ok(())
    }
}
