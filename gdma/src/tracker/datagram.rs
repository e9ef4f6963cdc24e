// SPDX-License-Identifier: GPL-2.0

//! The CQEs of UD and GSI QPs. Each names one request, by the start of its WQE.

use super::{Role, Tracker};
use crate::{
    shadow::Record,
    wire::{
        cqe::{kind, ReceiveCqe, SendCqe},
        Side,
    },
    CqeSlot, Outcome, Platform, Sink,
};

impl<P: Platform> Tracker<P> {
    /// Applies the CQE at `index` if it is the usual one: a plain datagram that was sent or has
    /// arrived. Otherwise nothing changes, and the CQE is for [`Self::apply`].
    #[inline(always)]
    pub(crate) fn apply_usual(
        &mut self,
        index: u64,
        slot: &impl CqeSlot,
        sink: &mut impl Sink<P::Owner>,
    ) -> bool {
        if index < self.first_valid {
            return false;
        }
        match self.key.side() {
            Side::Send => {
                let cqe = SendCqe::read(slot);
                cqe.header.is_ud_success() && self.sent(cqe.start, sink)
            }
            Side::Receive => {
                let cqe = ReceiveCqe::read(slot);
                cqe.header.kind() == kind::UD
                    && matches!(self.role, Role::Datagrams)
                    && self.received(&cqe, cqe.length, datagram(&cqe, None), sink)
            }
        }
    }

    #[inline(always)]
    pub(super) fn datagram_sent(&mut self, cqe: SendCqe, sink: &mut impl Sink<P::Owner>) -> bool {
        match (cqe.header.kind(), cqe.header.send_code()) {
            (kind::UD, 0) => self.sent(cqe.start, sink),
            (kind::UD, code) => self
                .retire_sends(cqe.start)
                .map(|record| self.fail(Some(record.id), None, code, sink))
                .is_some(),
            _ => self.failed(cqe.header, true, sink),
        }
    }

    #[inline(always)]
    fn sent(&mut self, start: u32, sink: &mut impl Sink<P::Owner>) -> bool {
        let Some(record) = self.retire_sends(start) else {
            return false;
        };
        if record.is_signalled() {
            sink.complete(&self.owner, record.id, Outcome::Sent);
        }
        true
    }

    /// Retires the send at `start`, and the unsignalled ones before it, which have had no CQE.
    #[inline(always)]
    fn retire_sends(&mut self, start: u32) -> Option<Record> {
        let mut pending = self.records.pending();
        loop {
            let record = pending.next()?;
            if record.starts_at(start) {
                pending.retire();
                return Some(record);
            } else if record.is_signalled() {
                return None;
            }
        }
    }

    #[inline(always)]
    pub(super) fn datagram_received(
        &mut self,
        cqe: ReceiveCqe,
        sink: &mut impl Sink<P::Owner>,
    ) -> bool {
        let immediate = match cqe.header.kind() {
            kind::UD => None,
            kind::UD_WITH_IMMEDIATE => Some(cqe.immediate),
            _ => return self.failed(cqe.header, true, sink),
        };
        self.received(&cqe, cqe.length, datagram(&cqe, immediate), sink)
            || self.overflowed(&cqe, sink)
    }
}

#[inline(always)]
fn datagram(cqe: &ReceiveCqe, immediate: Option<u32>) -> Outcome {
    Outcome::Received {
        length: cqe.length,
        source_qp: cqe.source_qp,
        immediate,
    }
}
