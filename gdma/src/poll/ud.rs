// SPDX-License-Identifier: GPL-2.0

//! The CQEs of UD and GSI QPs. Each names one request, by the start of its WQE.
//!
//! The C driver does not read a CQE's type. So any type but that of an error completes the request
//! that the CQE names.

use super::{failure, Role, Tracker};
use crate::{
    shadow::Record,
    wire::{
        cqe::{kind, ReceiveCqe, SendCqe},
        status::FLUSHED_BY_DEVICE,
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
                    && matches!(self.role, Role::Datagrams | Role::Gsi)
                    && self.received(&cqe, cqe.length, datagram(&cqe, cqe.length, None), sink)
            }
        }
    }

    #[inline(always)]
    pub(super) fn datagram_sent(&mut self, cqe: SendCqe, sink: &mut impl Sink<P::Owner>) -> bool {
        match (cqe.header.kind(), cqe.header.send_code()) {
            (kind::ERROR, _) => {
                // A send that the device has only flushed can still go out on the new GSI QP.
                let is_flushed = cqe.header.error_code() == FLUSHED_BY_DEVICE;
                let blame = !(is_flushed && matches!(self.role, Role::Gsi));
                self.failed(cqe.header, blame, sink)
            }
            (_, 0) => self.sent(cqe.start, sink),
            // If the device has stopped the QP as well, it sends a fatal event.
            (_, code) => self
                .retire_sends(cqe.start)
                .map(|record| {
                    sink.complete(&self.owner, record.id, failure(Side::Send, None, code))
                })
                .is_some(),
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
            // The MAD layer never posts a failed receive again, so a GSI QP keeps it.
            kind::ERROR => return self.failed(cqe.header, !matches!(self.role, Role::Gsi), sink),
            kind::UD_WITH_IMMEDIATE => Some(cqe.immediate),
            _ => None,
        };
        let Some(record) = self.retire_if(|record| record.starts_at(cqe.start)) else {
            return false;
        };
        // The length may count padding, or what went into a GSI QP's overflow buffer. The consumer
        // must not be told of more than its own buffers hold.
        let length = cqe.length.min(record.length);
        sink.complete(&self.owner, record.id, datagram(&cqe, length, immediate));
        true
    }
}

#[inline(always)]
fn datagram(cqe: &ReceiveCqe, length: u32, immediate: Option<u32>) -> Outcome {
    Outcome::Received {
        length,
        source_qp: cqe.source_qp,
        immediate,
    }
}
