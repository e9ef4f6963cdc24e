// SPDX-License-Identifier: GPL-2.0

//! The CQEs of RC QPs. The responder's name one receive. The requester's go to its
//! [`Progress`](crate::Progress), which says what can be retired.

use super::{failure, Tracker, NEVER};
use crate::{
    progress::{Fate, News},
    wire::{
        cqe::{kind, ReceiveCqe, RequesterCqe},
        rc::Extra,
        status::Failure,
        Side, Subtype,
    },
    CqeSlot, Outcome, Platform, Sink,
};

impl<P: Platform> Tracker<P> {
    #[inline(always)]
    pub(super) fn responded(
        &mut self,
        cqe: ReceiveCqe,
        subtype: Subtype,
        sink: &mut impl Sink<P::Owner>,
    ) -> bool {
        let (length, immediate) = (cqe.length, cqe.immediate);
        let message = |extra| (length, Outcome::Message { length, extra });
        let (used, outcome) = match (cqe.header.kind(), subtype) {
            (kind::SEND, Subtype::MAIN) => message(Extra::Nothing),
            (kind::SEND_WITH_IMMEDIATE, Subtype::MAIN) => message(Extra::Immediate(immediate)),
            (kind::SEND_WITH_INVALIDATE, Subtype::MAIN) => message(Extra::Invalidate(immediate)),
            (kind::WRITE_WITH_IMMEDIATE, Subtype::MAIN) => {
                (0, Outcome::Written { length, immediate })
            }
            _ => return self.failed(cqe.header, subtype == Subtype::MAIN, sink),
        };
        self.received(&cqe, used, outcome, sink) || self.overflowed(&cqe, sink)
    }

    /// Fails the oldest receive for its length, if `cqe` names it.
    #[cold]
    fn overflowed(&mut self, cqe: &ReceiveCqe, sink: &mut impl Sink<P::Owner>) -> bool {
        self.retire_if(|record| record.starts_at(cqe.start))
            .map(|record| self.fail(Some(record.id), Some(Failure::LocalLength), 0, sink))
            .is_some()
    }

    /// Applies a CQE from the requester's queue of `subtype`, or else from the responder's.
    #[inline(always)]
    pub(super) fn requested(
        &mut self,
        slot: &impl CqeSlot,
        subtype: Option<Subtype>,
        sink: &mut impl Sink<P::Owner>,
    ) -> bool {
        let Some(progress) = self.role.progress() else {
            return false;
        };
        let news = if core::mem::take(&mut self.resuming) {
            News::Success
        } else {
            let cqe = RequesterCqe::read(slot);
            match subtype {
                Some(subtype) => progress.learn(&cqe, subtype, self.records.pending()),
                None if cqe.header.kind() == kind::ERROR => progress.fail(),
                None => News::Nothing,
            }
        };
        if news == News::Failure {
            sink.fault(&self.owner);
        }

        let mut pending = self.records.pending();
        while let Some(record) = pending.peek() {
            let fate = progress.fate(&record);
            let is_reported = record.is_signalled() || fate != Fate::Succeeded;
            if fate == Fate::Unknown || (is_reported && !sink.has_room()) {
                self.resuming = fate != Fate::Unknown;
                break;
            }
            pending.next();
            progress.pass(&record);
            if let Fate::Failed(code) = fate {
                self.first_valid = NEVER;
                sink.complete(&self.owner, record.id, failure(Side::Send, None, code));
                break;
            } else if is_reported {
                let (operation, length) = (record.operation(), record.length);
                sink.complete(&self.owner, record.id, Outcome::Done { operation, length });
            }
        }
        pending.retire();
        if !self.resuming && !self.flushing {
            progress.arm(self.records.pending());
        }
        news != News::Nothing
    }
}
