// SPDX-License-Identifier: GPL-2.0

//! PSN arming, by which the driver of an RC QP learns what the peer has acknowledged.
//!
//! RC sends have no CQEs of their own. The driver arms a PSN with a doorbell, and gets one CQE once
//! that PSN is acknowledged.

use super::cqe::{cqe_type, rdma_cqe};
use super::qp::{QpQueue, QpState};
use super::seq_num::SeqNum;
use crate::config::{AckMode, NakCqes};
use crate::nic::Nic;

/// InfiniBand's AETH syndromes. The low five bits hold a credit count, an RNR timer or a NAK code.
pub mod syndrome {
    /// An ACK with the credit count that means "no credit information".
    pub const ACK: u32 = 0x1f;
    pub const RNR_NAK: u32 = 0x20;
    pub const NAK: u32 = 0x60;
}

impl Nic {
    /// Writes the CQE for the armed PSN, if that PSN is acknowledged and some acknowledged PSN has
    /// not been reported yet.
    pub fn report_acknowledged(&mut self, qpn: u32) {
        let Some(qp) = self
            .objects
            .qps
            .get_mut(&qpn)
            .filter(|qp| qp.state != QpState::Err)
        else {
            return;
        };
        let (next_psn, acks) = (qp.requester.next_psn, &mut qp.requester.acks);
        if acks.first_unreported == next_psn {
            return;
        }
        let Some(armed) = acks.armed_psn.take_if(|psn| psn.is_before(next_psn)) else {
            return;
        };
        let armed = if armed.is_before(acks.first_unreported) {
            acks.first_unreported
        } else {
            armed
        };
        let message_end = acks.message_ends.iter().find(|end| !end.is_before(armed));
        let psn = match (self.config.acks, message_end) {
            (AckMode::Packet, _) => armed,
            (AckMode::Message, Some(&end)) => end,
            _ => next_psn.minus(1),
        };
        acks.first_unreported = psn.plus(1);
        acks.message_ends.retain(|&end| psn.is_before(end));
        let later_messages = acks.message_ends.len() as u32;
        let msn = qp.requester.next_ssn.minus(1 + later_messages);
        self.post_ack_cqe(qpn, syndrome::ACK, msn, psn);
    }

    /// Writes a CQE for a NAK of the request in progress, if `nak_cqes` is on and the armed PSN is
    /// not later than that request's.
    pub(super) fn report_nak(&mut self, qpn: u32, syndrome: u32) {
        let mode = self.config.nak_cqes;
        let requester = &mut self.qp(qpn).requester;
        let (msn, psn) = (requester.next_ssn.minus(1), requester.next_psn);
        if mode == NakCqes::None
            || requester
                .acks
                .armed_psn
                .is_none_or(|armed| psn.is_before(armed))
        {
            return;
        }
        if mode == NakCqes::Disarm {
            requester.acks.armed_psn = None;
        }
        self.post_ack_cqe(qpn, syndrome, msn, psn);
    }

    fn post_ack_cqe(&mut self, qpn: u32, syndrome: u32, msn: SeqNum, psn: SeqNum) {
        let fields = [
            (rdma_cqe::SYNDROME, syndrome),
            (rdma_cqe::MSN, msn.value()),
            (rdma_cqe::PSN, psn.value()),
        ];
        self.post_qp_cqe(qpn, QpQueue::Read, cqe_type::ARMED_PSN, &fields);
    }
}
