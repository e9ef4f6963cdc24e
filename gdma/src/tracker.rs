// SPDX-License-Identifier: GPL-2.0

//! The completing end of a work queue: a CQE and a shadow record make a completion.
//!
//! The device is not trusted. What a CQE says is only ever compared with the oldest records, and
//! never used as an index.

use crate::{
    shadow::Consumer,
    wire::{
        cqe::{Cqe, Report},
        status::{Failure, FLUSHED_BY_DRIVER},
        QueueKey, Side,
    },
    Platform,
};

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

impl Outcome {
    #[inline]
    const fn from_vendor_code(side: Side, vendor_code: u32) -> Self {
        Self::Failed {
            side,
            failure: Failure::from_vendor_code(vendor_code),
            vendor_code,
        }
    }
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
    first_valid: u64,
    dropped: u32,
    /// A request has failed, so no later one may succeed.
    faulted: bool,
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
            faulted: false,
            flushing: false,
            listed: false,
        }
    }

    /// Forgets all requests and failures, and the CQEs before `first_valid`.
    pub(crate) fn restart(&mut self, first_valid: u64) {
        self.records.clear();
        self.first_valid = first_valid;
        self.faulted = false;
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
    #[inline]
    pub(crate) fn apply(&mut self, index: u64, cqe: &Cqe, sink: &mut impl Sink<P::Owner>) -> bool {
        let fitted = index >= self.first_valid && !self.faulted && self.complete(cqe, sink);
        if !fitted {
            self.dropped = self.dropped.wrapping_add(1);
        }
        fitted
    }

    #[inline]
    fn complete(&mut self, cqe: &Cqe, sink: &mut impl Sink<P::Owner>) -> bool {
        let side = self.key.side();
        let mut pending = self.records.pending();
        match cqe.report(side) {
            Report::Sent { start, vendor_code } => {
                // Unsignalled sends before this one have succeeded without a CQE.
                let record =
                    pending.find(|record| record.starts_at(start) || record.is_signalled());
                let Some(record) = record.filter(|record| record.starts_at(start)) else {
                    return false;
                };
                pending.retire();
                if vendor_code != 0 {
                    let outcome = Outcome::from_vendor_code(side, vendor_code);
                    self.fail(Some(record.id), outcome, sink);
                } else if record.is_signalled() {
                    sink.complete(&self.owner, record.id, Outcome::Sent);
                }
            }
            Report::Received {
                start,
                length,
                source_qp,
                immediate,
            } => {
                let Some(record) = pending.next().filter(|record| record.starts_at(start)) else {
                    return false;
                };
                pending.retire();
                if length > record.length {
                    let outcome = Outcome::Failed {
                        side,
                        failure: Failure::LocalLength,
                        vendor_code: 0,
                    };
                    self.fail(Some(record.id), outcome, sink);
                } else {
                    let outcome = Outcome::Received {
                        length,
                        source_qp,
                        immediate,
                    };
                    sink.complete(&self.owner, record.id, outcome);
                }
            }
            Report::Error { vendor_code } => {
                let oldest = pending.next().filter(|record| !record.is_withheld());
                if oldest.is_some() {
                    pending.retire();
                }
                let outcome = Outcome::from_vendor_code(side, vendor_code);
                self.fail(oldest.map(|record| record.id), outcome, sink);
            }
            Report::Unknown => return false,
        }
        true
    }

    /// Fails the queue, and `culprit` if a request is to blame.
    #[inline]
    fn fail(&mut self, culprit: Option<u64>, outcome: Outcome, sink: &mut impl Sink<P::Owner>) {
        self.faulted = true;
        if let Some(id) = culprit {
            sink.complete(&self.owner, id, outcome);
        }
        sink.fault(&self.owner);
    }

    /// Completes pending requests as flushed, signalled or not, as far as `sink` has room.
    #[inline]
    pub(crate) fn flush_into(&mut self, sink: &mut impl Sink<P::Owner>) {
        let outcome = Outcome::from_vendor_code(self.key.side(), FLUSHED_BY_DRIVER);
        let mut pending = self.records.pending();
        while sink.has_room() {
            let Some(record) = pending.next() else { break };
            self.faulted = true;
            sink.complete(&self.owner, record.id, outcome);
        }
        pending.retire();
    }
}
