// SPDX-License-Identifier: GPL-2.0

//! How an RC QP tells its driver what the peer has acknowledged.

use std::collections::VecDeque;

use super::completion::kind;
use super::{Psn, Role, State, READ_QUEUE};
use crate::config::{Acks, NakCqes};
use crate::nic::Nic;
use crate::queue::{Cqe, Side};

/// AETH syndromes. The low five bits are a credit count, a timer code or a NAK code.
pub mod syndrome {
    /// With the count that means "no credits are kept".
    pub const ACK: u32 = 0x1f;
    pub const RNR_NAK: u32 = 0x20;
    pub const NAK: u32 = 0x60;
}

/// What the driver has asked for, and what it has been told.
#[derive(Default)]
pub struct AckState {
    /// The PSN whose acknowledgement the driver wants a CQE for.
    pub armed_at: Option<Psn>,
    /// The first PSN that the driver has not been told of.
    pub(super) unreported: Psn,
    /// The last PSN of each message since then, unless acknowledgements are coalesced.
    pub(super) message_ends: VecDeque<Psn>,
}

impl Nic {
    /// Writes the CQE that an RC QP is armed for, if that PSN is acknowledged and there is news.
    pub fn report_acknowledged(&mut self, number: u32) {
        let Some(qp) = self
            .objects
            .qps
            .get_mut(&number)
            .filter(|qp| qp.state != State::Err)
        else {
            return;
        };
        let (next, acks) = (qp.requester.next_psn, &mut qp.requester.acks);
        if acks.unreported == next {
            return;
        }
        let Some(armed) = acks.armed_at.take_if(|psn| psn.is_before(next)) else {
            return;
        };
        let armed = if armed.is_before(acks.unreported) {
            acks.unreported
        } else {
            armed
        };
        let message_end = acks.message_ends.iter().find(|end| !end.is_before(armed));
        let psn = match (self.config.acks, message_end) {
            (Acks::Packet, _) => armed,
            (Acks::Message, Some(&end)) => end,
            _ => next.previous(),
        };
        acks.unreported = psn.plus(1);
        acks.message_ends.retain(|&end| psn.is_before(end));
        let later_messages = acks.message_ends.len() as u32;
        let msn = qp
            .requester
            .next_ssn
            .previous()
            .plus(later_messages.wrapping_neg());
        self.write_acknowledgement(number, syndrome::ACK, msn, psn);
    }

    /// Writes a CQE for a NAK of the request in progress, if the configuration wants one.
    pub(super) fn report_nak(&mut self, number: u32, syndrome: u32) {
        let mode = self.config.nak_cqes;
        let requester = &mut self.qp(number).requester;
        let (msn, psn) = (requester.next_ssn.previous(), requester.next_psn);
        if mode == NakCqes::None
            || requester
                .acks
                .armed_at
                .is_none_or(|armed| psn.is_before(armed))
        {
            return;
        }
        if mode == NakCqes::Disarm {
            requester.acks.armed_at = None;
        }
        self.write_acknowledgement(number, syndrome, msn, psn);
    }

    fn write_acknowledgement(&mut self, number: u32, syndrome: u32, msn: Psn, psn: Psn) {
        let words = [kind::ACKNOWLEDGED, syndrome << 24 | msn.0, psn.0];
        self.complete_qp(
            number,
            Role::Read,
            Cqe::new(Side::Recv, number + READ_QUEUE, &words),
        );
    }
}
