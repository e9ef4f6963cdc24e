// SPDX-License-Identifier: GPL-2.0

//! `poll_cq` and arming.
//!
//! A poll takes each CQE from the ring, looks up the [`QueueCompleter`] of its work queue, and
//! passes it to the handler in `poll/ud.rs` or `poll/rc.rs`. The handler matches the CQE with the
//! oldest shadow WQEs, and produces the work completions. Once the ring is empty, `poll/flush.rs`
//! uses the rest of the budget for the WRs of QPs in the error state.

mod attach;
mod completer;
mod empty_hint;
mod flush;
mod rc;
mod rc_ack;
mod report;
mod ring;
mod table;
mod ud;

use crate::{
    hw::{
        cqe::{CqeSlot, RecvCqe, UdSendCqe},
        QueueId, QueueKey, RcQueue, Side,
    },
    platform::{OutOfMemory, Platform},
    wc::WcSink,
};
pub use attach::QueueTables;
use completer::CqeResult;
pub use completer::{QueueCompleter, QueueKind, QueueStats};
pub use empty_hint::EmptyHint;
pub use rc_ack::RcAckState;
pub use ring::CqRing;
use ring::NextCqe;

/// What was already waiting to be polled when a CQ was armed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the device raises no event for WRs that are to be flushed"]
pub enum MissedEvents {
    /// Nothing.
    None,
    /// CQEs in the ring.
    Cqes,
    /// WRs to flush. The driver must report a missed event, or call the completion handler itself.
    Flush,
}

/// The state of a CQ, for diagnostics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CqStats {
    /// The device's id for the CQ.
    pub id: QueueId,
    /// The index of the next CQE. On a new CQ it is the number of entries.
    pub consumer: u64,
    /// The number of work queues that have WRs to flush.
    pub flushing: usize,
    /// Whether the device has overwritten an unread CQE.
    pub overrun: bool,
    /// The number of CQEs that matched no WR.
    pub dropped: u64,
}

/// A kernel CQ, with the polling ends of its work queues.
///
/// The caller protects all of it with one lock. Polling takes no work queue's lock, and its cost
/// does not depend on the number of QPs.
pub struct CompletionQueue<P: Platform> {
    ring: CqRing<P>,
    tables: QueueTables<P>,
    /// The consumer has armed the CQ, and its completion handler has not been called since.
    armed: bool,
    dropped: u64,
    /// CQEs with a lower index may be for a QP that has been destroyed since.
    stale_before: u64,
    /// The number of QPs that are being destroyed, and may still get CQEs.
    destroying: u32,
    log: P::CqLog,
}

impl<P: Platform> CompletionQueue<P> {
    /// A CQ without work queues.
    pub fn new(ring: CqRing<P>, log: P::CqLog) -> Result<Self, OutOfMemory> {
        Ok(Self {
            ring,
            tables: QueueTables::with_exact_capacity(0)?,
            armed: false,
            dropped: 0,
            stale_before: 0,
            destroying: 0,
            log,
        })
    }

    /// Adds work completions to `wcs`, until it is full or there are no more.
    ///
    /// Flushing starts only when the ring is empty, so that a queue's real completions come first.
    /// It also runs after an overrun, because the QPs could otherwise never be drained.
    #[inline(always)]
    pub fn poll_cq(&mut self, wcs: &mut impl WcSink<P>, hint: &EmptyHint<P>) {
        match self.poll_cqes(wcs) {
            Some(next_cqe) if self.tables.flush_list.is_empty() => hint.set(next_cqe),
            Some(_) => {
                hint.invalidate();
                self.poll_flushed(wcs);
            }
            None => hint.invalidate(),
        }
    }

    /// Does the same as [`Self::poll_cq`], but is faster while the CQEs are UD successes.
    #[inline(always)]
    pub fn poll_cq_expecting_ud(&mut self, wcs: &mut impl WcSink<P>, hint: &EmptyHint<P>) {
        if !self.poll_ud_successes(wcs, hint) {
            wcs.out_of_line(
                #[inline(never)]
                |wcs| {
                    self.ring.renew_credit();
                    self.poll_cq(wcs, hint);
                },
            );
        }
    }

    /// Handles CQEs for as long as they are successful UD sends and receives. Returns `false` if
    /// it leaves work for [`Self::poll_cq`], which could also handle these CQEs.
    ///
    /// This loop calls no function, so its state stays in registers. Without it, `make bench`
    /// counts about 25% more instructions for each completion.
    #[inline(always)]
    fn poll_ud_successes(&mut self, wcs: &mut impl WcSink<P>, hint: &EmptyHint<P>) -> bool {
        if self.ring.overrun {
            return false;
        }
        while wcs.has_room() {
            let index = self.ring.head;
            let (cqe, cqe_info) = match self.ring.peek() {
                Ok(found) => found,
                Err(_) if !self.tables.flush_list.is_empty() => return false,
                Err(next_cqe) => {
                    hint.set(next_cqe);
                    return true;
                }
            };
            let handled = match QueueKey::from_cqe_info(cqe_info) {
                Some(key) => self.tables.completers.with(
                    key,
                    #[inline(always)]
                    |queue| queue.handle_ud_success(index, &cqe, wcs),
                ),
                None => None,
            };
            drop(cqe);
            if handled != Some(true) || !self.ring.advance() {
                return false;
            }
        }
        hint.invalidate();
        true
    }

    /// Handles CQEs of any type while `wcs` has room. Returns `None` if some may be left.
    #[inline(always)]
    fn poll_cqes(&mut self, wcs: &mut impl WcSink<P>) -> Option<NextCqe> {
        if self.ring.overrun {
            return Some(NextCqe::UNKNOWN);
        }
        let mut dropped = 0u64;
        while wcs.has_room() {
            let index = self.ring.head;
            let (cqe, cqe_info) = match self.ring.peek() {
                Ok(found) => found,
                Err(next_cqe) => return Some(next_cqe),
            };
            let rc_queue = RcQueue::from_cqe_info(cqe_info);
            let result = match QueueKey::from_cqe_info(cqe_info) {
                Some(key) => {
                    let key = self.tables.completer_key(key, rc_queue);
                    self.tables.completers.with(
                        key,
                        #[inline(always)]
                        |queue| handle_cqe(queue, index, &cqe, rc_queue, wcs),
                    )
                }
                None => None,
            };
            let result = result.unwrap_or(CqeResult::Unmatched);
            drop(cqe);
            match result {
                CqeResult::Consumed => self.ring.consume(),
                CqeResult::Unfinished => break,
                _ => {
                    self.report_cqe(result);
                    self.ring.consume();
                    dropped = dropped.wrapping_add(result.is_dropped().into());
                    // Dropped CQEs use no budget, so a faulty device could keep this loop going.
                    if dropped > self.ring.entries.into() {
                        break;
                    }
                }
            }
        }
        None
    }

    /// Asks for one call of the completion handler, at the next completion (`req_notify_cq`).
    #[inline]
    pub fn arm(&mut self) -> MissedEvents {
        self.armed = true;
        self.ring.arm();
        if !self.tables.flush_list.is_empty() {
            MissedEvents::Flush
        } else if self.ring.has_cqe() {
            MissedEvents::Cqes
        } else {
            MissedEvents::None
        }
    }

    /// Disarms the CQ, for a completion event. Returns whether it was armed. If so, the driver
    /// must call the completion handler, outside any verb and with no lock that a verb takes.
    #[inline]
    #[must_use = "the completion event would be lost"]
    pub fn disarm(&mut self) -> bool {
        core::mem::take(&mut self.armed)
    }

    /// Whether the device has overwritten an unread CQE. No CQE is read after that.
    #[inline]
    pub fn is_overrun(&self) -> bool {
        self.ring.overrun
    }

    /// Whether the device has written a CQE that no poll has consumed.
    pub fn has_unread_cqe(&self) -> bool {
        self.ring.has_cqe()
    }

    /// The state of the CQ.
    pub fn stats(&self) -> CqStats {
        CqStats {
            id: self.ring.id,
            consumer: self.ring.head,
            flushing: self.tables.flush_list.len,
            overrun: self.ring.overrun,
            dropped: self.dropped,
        }
    }

    /// The state of work queue `key`.
    pub fn queue_stats(&mut self, key: QueueKey) -> Option<QueueStats> {
        self.tables.completers.get(key).map(|queue| queue.stats())
    }
}

/// Passes the CQE at `index` to the handler for the kind of `queue`.
#[inline(always)]
fn handle_cqe<P: Platform>(
    queue: &mut QueueCompleter<P>,
    index: u64,
    cqe: &impl CqeSlot,
    rc_queue: RcQueue,
    wcs: &mut impl WcSink<P>,
) -> CqeResult {
    match &queue.kind {
        _ if index < queue.ignore_cqes_before => CqeResult::Stale,
        QueueKind::RcRecv { .. } => queue.handle_rc_recv_cqe(RecvCqe::read(cqe), rc_queue, wcs),
        QueueKind::RcSend { .. } => queue.handle_rc_send_cqe(cqe, rc_queue, wcs),
        _ if queue.key.side() == Side::Send => queue.handle_ud_send_cqe(UdSendCqe::read(cqe), wcs),
        _ => queue.handle_ud_recv_cqe(RecvCqe::read(cqe), wcs),
    }
}
