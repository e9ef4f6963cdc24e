// SPDX-License-Identifier: GPL-2.0

//! The completing end of a work queue: a CQE and a shadow record make a completion.
//!
//! The device is not trusted. What a CQE says is only ever compared with the oldest records, and
//! never used as an index.

use crate::{
    shadow::Consumer,
    wire::{
        cqe::{kind, Header, ReceiveCqe, SendCqe},
        status::{Failure, FLUSHED_BY_DRIVER},
        QueueKey, Side,
    },
    CqeSlot, Platform,
};

/// An index that no CQ reaches.
const NEVER: u64 = u64::MAX;

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A send succeeded.
    Sent,
    /// A datagram arrived.
    Received {
        /// The bytes written, the 40 of the network header included.
        length: u32,
        /// The sender's QP number.
        source_qp: u32,
        /// The immediate data, in host order.
        immediate: Option<u32>,
    },
    /// The request failed or was flushed.
    Failed {
        /// The side that it was posted to.
        side: Side,
        /// What went wrong.
        failure: Failure,
        /// The device's code, or 0 where the driver found the fault.
        vendor_code: u32,
    },
}

/// Takes the results of a poll. `O` is the [`Platform::Owner`].
pub trait Sink<O> {
    /// Whether the poll's budget allows another completion.
    fn has_room(&self) -> bool;

    /// Takes the completion of request `id`. Called only when there is room.
    fn complete(&mut self, owner: &O, id: u64, outcome: Outcome);

    /// Learns that a QP has failed.
    ///
    /// The caller is to stop the QP in the device, and then to
    /// [`flush`](crate::CompletionQueue::flush) both of its sides. Until then the device may still
    /// use the buffers of its requests.
    fn fault(&mut self, owner: &O);
}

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

/// What a CQ knows of one of its work queues.
pub struct Tracker<P: Platform> {
    pub(crate) key: QueueKey,
    records: Consumer<P>,
    owner: P::Owner,
    /// CQEs before this index date from before the queue was attached or reset.
    ///
    /// It is [`NEVER`] once a request has failed or been flushed, as no later one may succeed.
    first_valid: u64,
    dropped: u32,

    /// The device has let go of the queue, and its records are the driver's to complete.
    pub(crate) flushing: bool,
    /// The queue is on its CQ's flush list.
    pub(crate) listed: bool,
}

impl<P: Platform> Tracker<P> {
    /// Tracks the requests in `records`, which the queue `key` of `owner` holds.
    pub fn new(key: QueueKey, records: Consumer<P>, owner: P::Owner) -> Self {
        Self {
            key,
            records,
            owner,
            first_valid: 0,
            dropped: 0,

            flushing: false,
            listed: false,
        }
    }

    /// Forgets all requests and failures, and the CQEs before `first_valid`.
    pub(crate) fn restart(&mut self, first_valid: u64) {
        self.records.clear();
        self.first_valid = first_valid;

        self.flushing = false;
        self.listed = false;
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

    /// Applies the CQE at `index`, which makes at most one completion. Returns whether it fitted.
    #[inline(always)]
    pub(crate) fn apply(
        &mut self,
        index: u64,
        slot: &impl CqeSlot,
        sink: &mut impl Sink<P::Owner>,
    ) -> bool {
        let fitted = index >= self.first_valid
            && match self.key.side() {
                Side::Send => self.sent(SendCqe::read(slot), sink),
                Side::Receive => self.received(ReceiveCqe::read(slot), sink),
            };
        if !fitted {
            self.dropped = self.dropped.wrapping_add(1);
        }
        fitted
    }

    #[inline(always)]
    fn sent(&mut self, cqe: SendCqe, sink: &mut impl Sink<P::Owner>) -> bool {
        if cqe.header.kind() != kind::UD {
            return self.failed(cqe.header, sink);
        }
        let mut pending = self.records.pending();
        // Unsignalled sends before this one have succeeded without a CQE.
        let record = loop {
            match pending.next() {
                Some(record) if record.starts_at(cqe.start) => break record,
                Some(record) if !record.is_signalled() => {}
                _ => return false,
            }
        };
        pending.retire();
        if cqe.header.send_code() != 0 {
            self.fail(Some(record.id), None, cqe.header.send_code(), sink);
        } else if record.is_signalled() {
            sink.complete(&self.owner, record.id, Outcome::Sent);
        }
        true
    }

    #[inline(always)]
    fn received(&mut self, cqe: ReceiveCqe, sink: &mut impl Sink<P::Owner>) -> bool {
        let immediate = match cqe.header.kind() {
            kind::UD => None,
            kind::UD_WITH_IMMEDIATE => Some(cqe.immediate),
            _ => return self.failed(cqe.header, sink),
        };
        let mut pending = self.records.pending();
        let Some(record) = pending.next().filter(|record| record.starts_at(cqe.start)) else {
            return false;
        };
        pending.retire();
        if cqe.length > record.length {
            self.fail(Some(record.id), Some(Failure::LocalLength), 0, sink);
        } else {
            let outcome = Outcome::Received {
                length: cqe.length,
                source_qp: cqe.source_qp,
                immediate,
            };
            sink.complete(&self.owner, record.id, outcome);
        }
        true
    }

    /// Applies a CQE of another kind. An error CQE falls on the oldest request that the device has seen.
    #[cold]
    fn failed(&mut self, header: Header, sink: &mut impl Sink<P::Owner>) -> bool {
        if header.kind() != kind::ERROR {
            return false;
        }
        let mut pending = self.records.pending();
        let oldest = pending.next().filter(|record| !record.is_withheld());
        if oldest.is_some() {
            pending.retire();
        }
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
            let outcome = Outcome::Failed {
                side: self.key.side(),
                failure: found.unwrap_or(Failure::from_vendor_code(vendor_code)),
                vendor_code,
            };
            sink.complete(&self.owner, id, outcome);
        }
        sink.fault(&self.owner);
    }

    /// Completes pending requests as flushed, signalled or not, as far as `sink` has room.
    #[inline]
    pub(crate) fn flush_into(&mut self, sink: &mut impl Sink<P::Owner>) {
        let outcome = Outcome::Failed {
            side: self.key.side(),
            failure: Failure::Flushed,
            vendor_code: FLUSHED_BY_DRIVER,
        };
        let mut pending = self.records.pending();
        while sink.has_room() {
            let Some(record) = pending.next() else { break };
            self.first_valid = NEVER;
            sink.complete(&self.owner, record.id, outcome);
        }
        pending.retire();
    }
}
