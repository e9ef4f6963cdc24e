// SPDX-License-Identifier: GPL-2.0

//! How far the requester of an RC QP has come.
//!
//! Its CQEs name no request. They give a PSN or an FSN, and so can settle many requests at once.
//! Such a number is only ever looked for among the pending records, and what it shows is noted as
//! a count of the oldest ones. The [`Tracker`](crate::Tracker) then retires those, over as many
//! polls as that takes.

use crate::{
    record::{distance, Number, Operation, Record},
    wire::{
        cqe::{kind, RequesterCqe},
        doorbell::{self, Register},
        status::FLUSHED_BY_DEVICE,
        QueueId, Subtype, LOW_24_BITS,
    },
    Doorbell, Platform,
};

/// What is known of the oldest pending request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Unknown,
    Succeeded,
    /// It failed with this vendor code.
    Failed(u32),
}

/// What a CQE has turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum News {
    /// It is stale, or fits nothing that was posted.
    Nothing,
    /// It tells of success.
    Success,
    /// It is the first to tell that the QP has failed.
    Failure,
}

/// The completing end of a [`Requester`](crate::Requester).
pub struct Progress<P: Platform> {
    doorbell: P::Doorbell,
    /// The requester's receive queue, on which PSNs are armed.
    reads: QueueId,
    /// The first PSN of the oldest pending transfer, or else of the next one.
    base: u32,
    /// The PSN whose acknowledgement gives the next CQE, or that is about to be armed.
    armed: u32,
    /// A CQE has used up the arming.
    must_arm: bool,
    /// So many of the oldest requests have succeeded.
    succeeded: u32,
    /// Among so many of the oldest requests, the key changes have succeeded.
    keys_changed: u32,
    /// How many requests come before the one that failed, and its vendor code.
    culprit: Option<(u32, u32)>,
    failed: bool,
}

impl<P: Platform> Progress<P> {
    /// Follows the QP whose requester has the receive queue `reads`.
    pub fn new(reads: QueueId, doorbell: P::Doorbell) -> Self {
        Self {
            doorbell,
            reads,
            base: 0,
            armed: 0,
            must_arm: false,
            succeeded: 0,
            keys_changed: 0,
            culprit: None,
            failed: false,
        }
    }

    /// Forgets all requests and failures.
    pub(crate) fn restart(&mut self) {
        (self.succeeded, self.keys_changed, self.culprit) = (0, 0, None);
        (self.must_arm, self.failed) = (false, false);
    }

    /// Starts a connection whose first packet is `psn`. Posting never arms, so this has to.
    pub(crate) fn start(&mut self, psn: u32) {
        (self.base, self.armed) = (psn, psn);
        self.ring();
    }

    /// Notes what a CQE from the queue of `subtype` says of the `pending` requests.
    #[inline]
    pub(crate) fn learn(
        &mut self,
        cqe: &RequesterCqe,
        subtype: Subtype,
        pending: impl Iterator<Item = Record>,
    ) -> News {
        let pending = posted(pending);
        let fits = match (cqe.header.kind(), subtype) {
            (kind::ACKNOWLEDGED, Subtype::CROSSED) => self.acknowledged(cqe, pending),
            (kind::KEY_CHANGED, Subtype::KEYS) => self.key_changed(cqe.number, pending),
            (kind::ERROR, _) => {
                self.blame(cqe, subtype, pending);
                return self.fail();
            }
            _ => false,
        };
        if fits {
            News::Success
        } else {
            News::Nothing
        }
    }

    /// Notes that the QP has failed.
    pub(crate) fn fail(&mut self) -> News {
        if core::mem::replace(&mut self.failed, true) {
            News::Nothing
        } else {
            News::Failure
        }
    }

    #[inline]
    fn acknowledged(
        &mut self,
        cqe: &RequesterCqe,
        pending: impl Iterator<Item = (u32, Record)>,
    ) -> bool {
        let psn = cqe.number;
        if cqe.is_ack && precedes(psn, self.armed) {
            return false;
        }
        // Even an answer that is of no use may have used up the arming.
        self.must_arm = true;
        if !cqe.is_ack {
            return false;
        }
        if precedes(psn, self.base) {
            // A fenced key change has told already.
            self.armed = self.base;
            return true;
        }
        let Some((before, record)) = self.transfer_with(psn, pending) else {
            return false;
        };
        let ends = record.number() == Number::LastPsn(psn);
        self.succeed(before.wrapping_add(ends.into()));
        self.armed = psn.wrapping_add(1);
        true
    }

    #[inline]
    fn key_changed(&mut self, fsn: u32, pending: impl Iterator<Item = (u32, Record)>) -> bool {
        let Some((before, fenced)) = key_change_with(fsn, pending) else {
            return false;
        };
        self.succeed(fenced);
        let is_new = self.keys_changed <= before;
        self.keys_changed = self.keys_changed.max(before.wrapping_add(1));
        is_new
    }

    /// Finds the request that an error CQE is about, and those that must have succeeded before it.
    #[cold]
    fn blame(
        &mut self,
        cqe: &RequesterCqe,
        subtype: Subtype,
        pending: impl Iterator<Item = (u32, Record)>,
    ) {
        let code = cqe.header.error_code();
        // Which number such a CQE has is not established. All that is left gets flushed anyway.
        if code == FLUSHED_BY_DEVICE {
            return;
        }
        let before = match subtype {
            Subtype::MAIN => self.succeed_before(cqe.number, pending),
            // The buffers of a read can fail while earlier transfers are still on their way.
            Subtype::CROSSED => self
                .transfer_with(cqe.number, pending)
                .filter(|(_, record)| record.operation() == Operation::Read)
                .map(|(before, _)| before),
            Subtype::KEYS => key_change_with(cqe.number, pending).map(|(before, fenced)| {
                self.succeed(fenced);
                self.keys_changed = self.keys_changed.max(before);
                before
            }),
            _ => None,
        };
        self.culprit = self.culprit.or(before.map(|before| (before, code)));
    }

    /// Notes the successes before the transfer that has failed at `psn`, and returns its place.
    ///
    /// It may have failed while it still waited for key changes. So a signalled one needs its own
    /// CQE: a key must not be reported invalid while it still works.
    fn succeed_before(
        &mut self,
        psn: u32,
        pending: impl Iterator<Item = (u32, Record)>,
    ) -> Option<u32> {
        let (mut in_doubt, mut awaited) = (None, None);
        let pending = pending.inspect(|&(before, record)| match record.number() {
            Number::LastPsn(_) => in_doubt = awaited.take(),
            Number::Fsn(_) if record.is_signalled() && before >= self.keys_changed => {
                awaited = awaited.or(Some(before))
            }
            Number::Fsn(_) => {}
        });
        let (before, _) = self.transfer_with(psn, pending)?;
        self.succeed(in_doubt.unwrap_or(before));
        Some(before)
    }

    /// The pending transfer that has the packet `psn`, and how many requests come before it.
    #[inline]
    fn transfer_with(
        &self,
        psn: u32,
        mut pending: impl Iterator<Item = (u32, Record)>,
    ) -> Option<(u32, Record)> {
        let wanted = distance(self.base, psn);
        pending.find(|(_, record)| {
            matches!(record.number(), Number::LastPsn(last) if distance(self.base, last) >= wanted)
        })
    }

    /// A transfer waits for all key changes before it, so those that it counts are done too.
    #[inline]
    fn succeed(&mut self, requests: u32) {
        self.succeeded = self.succeeded.max(requests);
    }

    /// What is known of `oldest`.
    #[inline]
    pub(crate) fn fate(&self, oldest: &Record) -> Fate {
        match (self.culprit, oldest.number()) {
            (Some((0, code)), _) => Fate::Failed(code),
            _ if self.succeeded != 0 => Fate::Succeeded,
            (_, Number::Fsn(_)) if self.keys_changed != 0 => Fate::Succeeded,
            _ => Fate::Unknown,
        }
    }

    /// Notes that `oldest` is retired.
    #[inline]
    pub(crate) fn pass(&mut self, oldest: &Record) {
        if let Number::LastPsn(last) = oldest.number() {
            self.base = last.wrapping_add(1);
        }
        self.succeeded = self.succeeded.saturating_sub(1);
        self.keys_changed = self.keys_changed.saturating_sub(1);
        self.culprit = self
            .culprit
            .and_then(|(before, code)| Some((before.checked_sub(1)?, code)));
    }

    /// Arms again if that is due, once all that is known to have ended is retired.
    ///
    /// The PSN is the last that the next signalled request has to wait for. Without such a
    /// request it is the very next, since one may be posted at any time.
    #[inline]
    pub(crate) fn arm(&mut self, pending: impl Iterator<Item = Record>) {
        if !core::mem::take(&mut self.must_arm) || self.failed {
            return;
        }
        let mut latest = None;
        let awaited = posted(pending).find_map(|(_, record)| {
            if let Number::LastPsn(last) = record.number() {
                latest = Some(last);
            }
            latest.filter(|_| record.is_signalled())
        });
        self.armed = awaited.unwrap_or(self.armed);
        self.ring();
    }

    #[inline]
    fn ring(&self) {
        let value = doorbell::acknowledgement(self.reads, self.armed);
        self.doorbell.ring(Register::Acknowledgement, value);
    }
}

/// The requests that the device has seen, each with the number of those before it.
#[inline]
fn posted(pending: impl Iterator<Item = Record>) -> impl Iterator<Item = (u32, Record)> {
    (0..u32::MAX).zip(pending.take_while(|record| !record.is_withheld()))
}

/// How many requests come before the key change `fsn`, and how many its start shows to be done.
///
/// Key changes run in order, and a fenced one waits for all requests before it.
#[inline]
fn key_change_with(
    fsn: u32,
    mut pending: impl Iterator<Item = (u32, Record)>,
) -> Option<(u32, u32)> {
    let mut done = 0;
    pending.find_map(|(before, record)| {
        let Number::Fsn(number) = record.number() else {
            return None;
        };
        if record.is_fenced() {
            done = before;
        }
        (number == fsn).then_some((before, done))
    })
}

#[inline]
const fn precedes(psn: u32, other: u32) -> bool {
    distance(other, psn) > LOW_24_BITS / 2
}
