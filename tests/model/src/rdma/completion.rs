// SPDX-License-Identifier: GPL-2.0

//! The RNIC's CQEs, and how an error stops a QP.

use super::wqe::{psn, READ};
use super::{CqeGate, Psn, Qp, QpType, Role, State};
use crate::config::FlushPsn;
use crate::keys::Denied;
use crate::nic::Nic;
use crate::queue::{Cqe, Event};

/// CQE types.
pub mod kind {
    /// A UD receive, or on the send side any UD or UC request.
    pub const DATAGRAM: u32 = 1;
    pub const DATAGRAM_IMMEDIATE: u32 = 2;
    pub const SEND: u32 = 3;
    pub const SEND_IMMEDIATE: u32 = 4;
    pub const SEND_INVALIDATE: u32 = 5;
    pub const WRITE_IMMEDIATE: u32 = 6;
    pub const ACKNOWLEDGED: u32 = 7;
    pub const MMQ_DONE: u32 = 8;
    pub const ERROR: u32 = 34;
}

/// Vendor error codes.
pub mod code {
    use super::Denied;

    pub const MESSAGE_TOO_LONG: u32 = 0x102;
    pub const BAD_RECEIVE_WQE: u32 = 0x109;
    pub const READ_LENGTH: u32 = 0x10f;
    /// Plus the NAK's own code.
    pub const NAK: u32 = 0x160;
    pub const RNR_RETRIES_EXCEEDED: u32 = 0x164;
    pub const RETRIES_EXCEEDED: u32 = 0x1c6;
    pub const FLUSHED: u32 = 0x1c7;
    pub const BAD_SEND_WQE: u32 = 0x211;
    pub const SEND_LENGTH: u32 = 0x216;

    pub fn send_buffer(denied: Denied) -> u32 {
        match denied {
            Denied::Rights => 0x206,
            Denied::Bounds => 0x207,
            Denied::Key => 0x208,
        }
    }

    pub fn receive_buffer(denied: Denied) -> u32 {
        match denied {
            Denied::Key => 0x143,
            Denied::Rights => 0x183,
            Denied::Bounds => 0x1c3,
        }
    }
}

impl Qp {
    /// Whether the request in progress has taken a WQE from this queue.
    fn is_busy(&self, role: Role) -> bool {
        match role {
            Role::Send => self.requester.busy_with.is_some(),
            Role::Read => self.kind == QpType::Rc && self.requester.busy_with == Some(READ),
            Role::Mmq | Role::Recv => false,
        }
    }
}

impl Nic {
    /// Writes a CQE to the CQ that serves a queue of a QP, unless a test keeps it back.
    pub(super) fn complete_qp(&mut self, number: u32, role: Role, cqe: Cqe) {
        let qp_type = self.qp(number).kind;
        for cqe in self.apply_cqe_quirks(qp_type, cqe) {
            let half = self.qp(number).half(role);
            let cq = half.cq;
            match half.gate {
                CqeGate::Open => self.complete(cq, cqe),
                CqeGate::Stall => half.stalled.push_back(cqe),
                CqeGate::Swallow => {}
            }
        }
    }

    /// Moves a QP to ERR. `culprit` is the queue whose oldest request failed, with the vendor code.
    ///
    /// Other queues that have requests left may get one CQE that says so. The driver flushes the
    /// rest.
    pub fn stop_qp(&mut self, number: u32, culprit: Option<(Role, u32)>) {
        let ack_first = self.config.ack_before_error;
        let qp = self.qp(number);
        if qp.state == State::Err {
            return;
        }
        if qp.kind == QpType::Rc && ack_first {
            // From now on the driver cannot ask.
            qp.requester.acks.armed_at = Some(qp.requester.next_psn.previous());
            self.report_acknowledged(number);
        }
        let qp = self.qp(number);
        qp.state = State::Err;
        qp.requester.waiting = None;

        if self
            .objects
            .adapter
            .as_ref()
            .is_some_and(|adapter| adapter.error_cqes)
        {
            for (role, cqe) in self.error_cqes(&self.objects.qps[&number], culprit) {
                self.complete_qp(number, role, cqe);
            }
        } else if culprit.is_some() {
            self.send_fatal_event(number);
        }
    }

    /// The CQEs of a QP that has just stopped, the culprit's first.
    fn error_cqes(&self, qp: &Qp, culprit: Option<(Role, u32)>) -> Vec<(Role, Cqe)> {
        let mut cqes = Vec::new();
        if let Some((role, code)) = culprit {
            let roles = match role {
                Role::Send if qp.is_busy(Role::Read) => &self.config.read_error_cqes[..],
                _ => &[role],
            };
            for &role in roles {
                let psn = self
                    .oldest_number(qp, role)
                    .plus(qp.requester.packets_before_failure);
                cqes.extend(self.error_cqe(qp, role, code, psn).map(|cqe| (role, cqe)));
            }
        }
        if qp.kind.is_datagram() && !self.config.ud_flush_cqes {
            return cqes;
        }
        for &role in &self.config.flush_cqes {
            let has_pending = |queue| !self.objects.wqs[&queue].is_empty();
            let has_work = qp.is_busy(role) || qp.queue(role).is_some_and(has_pending);
            if has_work && cqes.iter().all(|(reported, _)| *reported != role) {
                let psn = match self.config.flush_psn {
                    FlushPsn::Oldest => self.oldest_number(qp, role),
                    FlushPsn::Newest => self.newest_number(qp, role),
                    FlushPsn::Zero => Psn::new(0),
                };
                cqes.extend(
                    self.error_cqe(qp, role, code::FLUSHED, psn)
                        .map(|cqe| (role, cqe)),
                );
            }
        }
        cqes
    }

    fn error_cqe(&self, qp: &Qp, role: Role, code: u32, psn: Psn) -> Option<Cqe> {
        let (side, id) = qp.queue(role)?;
        // rdma-core 56 knows no error CQEs. It ends a receive if word 4 has its position.
        let word_4 = match (role, code) {
            (Role::Recv, code::FLUSHED) => self.objects.wqs[&(side, id)].consumer,
            _ => qp.expected_psn.0,
        };
        let opcode = qp
            .requester
            .busy_with
            .filter(|_| qp.layout.is_kernel && qp.is_busy(role));
        let word_2 = opcode.unwrap_or(0) << 24 | psn.0;
        Some(Cqe::new(
            side,
            id,
            &[kind::ERROR | code << 8, 0, word_2, 0, word_4],
        ))
    }

    /// The PSN, or for the MMQ the FSN, of a queue's oldest unfinished request.
    fn oldest_number(&self, qp: &Qp, role: Role) -> Psn {
        match role {
            Role::Mmq => qp.requester.mmq.next_fsn,
            Role::Read if !qp.is_busy(role) => self
                .pending_numbers(qp, role)
                .next()
                .unwrap_or(qp.requester.next_psn),
            _ => qp.requester.next_psn,
        }
    }

    fn newest_number(&self, qp: &Qp, role: Role) -> Psn {
        self.pending_numbers(qp, role)
            .last()
            .unwrap_or_else(|| self.oldest_number(qp, role))
    }

    /// The PSN fields of the WQEs in a queue's ring.
    fn pending_numbers(&self, qp: &Qp, role: Role) -> impl Iterator<Item = Psn> + '_ {
        let ring = qp.queue(role).map(|queue| &self.objects.wqs[&queue]);
        ring.into_iter()
            .flat_map(|wq| wq.pending_from(&self.memory, wq.consumer))
            .filter_map(move |wqe| match role {
                Role::Send | Role::Mmq => Some(psn(&wqe)),
                Role::Read => Some(Psn::new(wqe.oob(0))),
                Role::Recv => None,
            })
    }

    pub fn send_fatal_event(&mut self, number: u32) {
        if let Some(eq) = self.objects.adapter.as_ref().map(|adapter| adapter.eq) {
            self.counters.add("total_fatal_error", 1);
            self.post_events(eq, &[Event::new(Event::QP_FATAL, number)]);
        }
    }
}
