// SPDX-License-Identifier: GPL-2.0

//! The completing end of a work queue: a CQE and a shadow record make a completion.
//!
//! The device is not trusted. What a CQE says is only ever compared with the oldest records, and
//! never used as an index.

#[path = "ud.rs"]
mod datagram;
#[path = "rc.rs"]
mod reliable;

use crate::{
    progress::Fate,
    shadow::{Consumer, Record},
    table::Keyed,
    wire::{
        cqe::{kind, Header, ReceiveCqe, SendCqe},
        status::{Failure, FLUSHED_BY_DRIVER},
        QueueKey, Side, Subtype,
    },
    CqeSlot, Outcome, Platform, Progress, Sink,
};

/// An index that no CQ reaches.
const NEVER: u64 = u64::MAX;

/// The state of a work queue, for diagnostics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueStats {
    /// The number of requests ever posted.
    pub producer: u32,
    /// The number of requests ever retired.
    pub consumer: u32,
    /// Whether the queue's requests are being flushed.
    pub flushing: bool,
    /// The CQEs that named the queue and none of its requests.
    pub dropped: u32,
}

/// The kind of a work queue.
pub enum Role<P: Platform> {
    /// Either side of a UD QP.
    Datagrams,
    /// Either side of a GSI QP. If it fails, its pending requests move to a new QP.
    Gsi,
    /// The send side of an RC QP, whose receive side has the key `opposite`.
    Requester {
        /// What its CQEs have told.
        progress: P::Boxed<Progress<P>>,
        /// Its [crossed](Subtype::CROSSED) queue goes by this key.
        opposite: QueueKey,
    },
    /// The receive side of an RC QP.
    Responder {
        /// The key of the send side, which its [crossed](Subtype::CROSSED) queue goes by.
        opposite: QueueKey,
    },
}

impl<P: Platform> Role<P> {
    #[inline]
    fn progress(&mut self) -> Option<&mut Progress<P>> {
        match self {
            Self::Requester { progress, .. } => Some(progress),
            _ => None,
        }
    }
}

/// What became of a CQE.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Applied {
    /// It is used up.
    Fully,
    /// It has more completions than there was room for, and is to be applied again.
    Partly,
    /// It does not fit the queue's requests.
    Not,
}

/// What a CQ knows of one of its work queues.
pub struct Tracker<P: Platform> {
    pub(crate) key: QueueKey,
    records: Consumer<P>,
    owner: P::Owner,
    role: Role<P>,
    /// CQEs before this index date from before the queue was attached or reset.
    ///
    /// It is [`NEVER`] once a request has failed or been flushed, as no later one may succeed.
    first_valid: u64,
    dropped: u32,
    /// The next CQE was applied in part.
    resuming: bool,
    /// The device has let go of the queue, and its records are the driver's to complete.
    pub(crate) flushing: bool,
    /// The queue is on its CQ's flush list.
    pub(crate) listed: bool,
}

impl<P: Platform> Keyed for Tracker<P> {
    #[inline]
    fn key(&self) -> QueueKey {
        self.key
    }
}

impl<P: Platform> Tracker<P> {
    /// Tracks the requests in `records`, which the queue `key` of `owner` holds.
    pub fn new(key: QueueKey, records: Consumer<P>, owner: P::Owner, role: Role<P>) -> Self {
        Self {
            key,
            records,
            owner,
            role,
            first_valid: 0,
            dropped: 0,
            resuming: false,
            flushing: false,
            listed: false,
        }
    }

    /// Forgets all requests and failures, and the CQEs before `first_valid`.
    pub(crate) fn restart(&mut self, first_valid: u64) {
        self.records.clear();
        self.first_valid = first_valid;
        (self.resuming, self.flushing, self.listed) = (false, false, false);
        if let Some(progress) = self.role.progress() {
            progress.restart();
        }
    }

    /// Starts a requester's connection, whose first packet is `psn`.
    pub(crate) fn start(&mut self, psn: u32) {
        if let Some(progress) = self.role.progress() {
            progress.start(psn);
        }
    }

    /// The key that its crossed queue goes by, if it has one.
    pub(crate) fn opposite(&self) -> Option<QueueKey> {
        match self.role {
            Role::Datagrams | Role::Gsi => None,
            Role::Requester { opposite, .. } | Role::Responder { opposite } => Some(opposite),
        }
    }

    #[inline]
    pub(crate) fn has_pending(&self) -> bool {
        !self.records.is_empty()
    }

    pub(crate) fn stats(&self) -> QueueStats {
        let (producer, consumer) = self.records.indices();
        QueueStats {
            producer,
            consumer,
            flushing: self.flushing,
            dropped: self.dropped,
        }
    }

    /// Applies any CQE. It is at `index`, and names the queue of `subtype` on `side`.
    #[inline(always)]
    pub(crate) fn apply(
        &mut self,
        index: u64,
        slot: &impl CqeSlot,
        (side, subtype): (Side, Subtype),
        sink: &mut impl Sink<P::Owner>,
    ) -> Applied {
        // The crossed queue of this side works for the other.
        let is_ours = side != self.key.side() || subtype != Subtype::CROSSED;
        let fitted = index >= self.first_valid
            && match (&self.role, self.key.side()) {
                (Role::Requester { .. }, _) => {
                    self.requested(slot, is_ours.then_some(subtype), sink)
                }
                (Role::Responder { .. }, _) => {
                    self.responded(ReceiveCqe::read(slot), subtype, sink)
                }
                (_, Side::Send) => self.datagram_sent(SendCqe::read(slot), sink),
                (_, Side::Receive) => self.datagram_received(ReceiveCqe::read(slot), sink),
            };
        if self.resuming {
            Applied::Partly
        } else if fitted {
            Applied::Fully
        } else {
            self.dropped = self.dropped.wrapping_add(1);
            Applied::Not
        }
    }

    /// Completes the oldest receive, if `cqe` names it and it has room for `used` bytes.
    #[inline(always)]
    fn received(
        &mut self,
        cqe: &ReceiveCqe,
        used: u32,
        outcome: Outcome,
        sink: &mut impl Sink<P::Owner>,
    ) -> bool {
        let Some(record) =
            self.retire_if(|record| record.starts_at(cqe.start) && used <= record.length)
        else {
            return false;
        };
        sink.complete(&self.owner, record.id, outcome);
        true
    }

    #[inline(always)]
    fn retire_if(&mut self, is_due: impl FnOnce(&Record) -> bool) -> Option<Record> {
        let mut pending = self.records.pending();
        let oldest = pending.next().filter(is_due)?;
        pending.retire();
        Some(oldest)
    }

    /// Applies a CQE of another kind. With `blame`, an error CQE falls on the oldest request that
    /// the device has seen.
    #[cold]
    fn failed(&mut self, header: Header, blame: bool, sink: &mut impl Sink<P::Owner>) -> bool {
        if header.kind() != kind::ERROR {
            return false;
        }
        let oldest = self.retire_if(|record| blame && !record.is_withheld());
        self.fail(
            oldest.map(|record| record.id),
            None,
            header.error_code(),
            sink,
        );
        true
    }

    /// Fails the queue, and `culprit` if a request is to blame. `found` is a failure that the
    /// driver found by itself.
    #[cold]
    fn fail(
        &mut self,
        culprit: Option<u64>,
        found: Option<Failure>,
        vendor_code: u32,
        sink: &mut impl Sink<P::Owner>,
    ) {
        self.first_valid = NEVER;
        if let Some(id) = culprit {
            sink.complete(
                &self.owner,
                id,
                failure(self.key.side(), found, vendor_code),
            );
        }
        sink.fault(&self.owner);
    }

    /// Completes pending requests as flushed, signalled or not, as far as `sink` has room.
    ///
    /// A requester's culprit can be among them, behind requests whose fate nobody knows.
    #[inline]
    pub(crate) fn flush_into(&mut self, sink: &mut impl Sink<P::Owner>) {
        let side = self.key.side();
        let mut pending = self.records.pending();
        while sink.has_room() {
            let Some(record) = pending.next() else { break };
            let mut outcome = failure(side, None, FLUSHED_BY_DRIVER);
            if let Some(progress) = self.role.progress() {
                if let Fate::Failed(code) = progress.fate(&record) {
                    outcome = failure(side, None, code);
                }
                progress.pass(&record);
            }
            self.first_valid = NEVER;
            sink.complete(&self.owner, record.id, outcome);
        }
        pending.retire();
    }
}

#[inline(always)]
fn failure(side: Side, found: Option<Failure>, vendor_code: u32) -> Outcome {
    Outcome::Failed {
        side,
        failure: found.unwrap_or(Failure::from_vendor_code(vendor_code)),
        vendor_code,
    }
}
