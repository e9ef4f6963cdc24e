// SPDX-License-Identifier: GPL-2.0

//! The RNIC's CQEs, and how an error stops a QP.

use super::{CqeGate, QpType, State};
use crate::keys::Denied;
use crate::nic::Nic;
use crate::queue::{Cqe, Event, Side};

/// CQE types.
pub mod kind {
    /// A UD receive, or on the send side any UD or UC request.
    pub const DATAGRAM: u32 = 1;
    pub const DATAGRAM_IMMEDIATE: u32 = 2;
    pub const SEND: u32 = 3;
    pub const SEND_IMMEDIATE: u32 = 4;
    pub const WRITE_IMMEDIATE: u32 = 6;
    pub const ACKNOWLEDGED: u32 = 7;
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

impl Nic {
    /// Writes a CQE to the CQ of one side of a QP, unless a test keeps it back.
    pub(super) fn complete_qp(&mut self, number: u32, side: Side, cqe: Cqe) {
        let half = self.qp(number).half(side);
        let cq = half.cq;
        match half.gate {
            CqeGate::Open => self.complete(cq, cqe),
            CqeGate::Stall => half.stalled.push_back(cqe),
            CqeGate::Swallow => {}
        }
    }

    /// Moves a QP to ERR. `culprit` is the side whose oldest request failed, with the vendor code.
    ///
    /// Each other side that has requests left gets one CQE that says so. The driver flushes the
    /// rest.
    pub fn stop_qp(&mut self, number: u32, culprit: Option<(Side, u32)>) {
        let qp = self.qp(number);
        if qp.state == State::Err {
            return;
        }
        let announces_flush = !qp.kind.is_datagram();
        if qp.kind == QpType::Rc {
            // From now on the driver cannot ask.
            qp.requester.armed_at = Some(qp.requester.next_psn.previous());
            self.report_acknowledged(number);
        }
        let qp = self.qp(number);
        qp.state = State::Err;
        qp.requester.waiting = None;
        let was_busy = qp.requester.is_busy;
        let psn = qp.requester.next_psn.0;

        if !self
            .objects
            .adapter
            .as_ref()
            .is_some_and(|adapter| adapter.error_cqes)
        {
            if culprit.is_some() {
                self.send_fatal_event(number);
            }
            return;
        }
        // The culprit's CQE comes first.
        let recv_first = matches!(culprit, Some((Side::Recv, _)));
        for side in if recv_first {
            [Side::Recv, Side::Send]
        } else {
            [Side::Send, Side::Recv]
        } {
            let id = self.qp(number).half(side).wq;
            let has_work = !self.objects.wq(side, id).is_empty() || side == Side::Send && was_busy;
            let code = match culprit {
                Some((failed, code)) if failed == side => code,
                _ if has_work && (announces_flush || self.config.ud_flush_cqes) => code::FLUSHED,
                _ => continue,
            };
            // rdma-core 56 knows no error CQEs. It ends a receive if word 4 has its position.
            let oldest = self.objects.wq(side, id).consumer;
            let word_4 = if (side, code) == (Side::Recv, code::FLUSHED) {
                oldest
            } else {
                self.qp(number).expected_psn.0
            };
            let cqe = Cqe::new(side, id, &[kind::ERROR | code << 8, 0, psn, 0, word_4]);
            self.complete_qp(number, side, cqe);
        }
    }

    pub fn send_fatal_event(&mut self, number: u32) {
        if let Some(eq) = self.objects.adapter.as_ref().map(|adapter| adapter.eq) {
            self.counters.add("total_fatal_error", 1);
            self.post_events(eq, &[Event::new(Event::QP_FATAL, number)]);
        }
    }
}
