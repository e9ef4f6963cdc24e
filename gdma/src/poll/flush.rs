// SPDX-License-Identifier: GPL-2.0

//! Flushing a QP in the error state.
//!
//! The device does not complete every pending WR of a stopped QP. So the driver puts the QP's work
//! queues on the CQ's flush list, and polls complete their WRs with `IB_WC_WR_FLUSH_ERR`.

use super::{
    completer::{QueueCompleter, IGNORE_ALL_CQES},
    CompletionQueue,
};
use crate::{
    hw::{status::VENDOR_ERR_SW_FLUSHED, QueueKey},
    platform::{OutOfMemory, Platform},
    wc::{WcSink, WorkCompletion},
};

impl<P: Platform> CompletionQueue<P> {
    /// Makes polls flush the WRs of work queue `key`, which the device must have stopped. Call it
    /// again after each later post to that queue.
    ///
    /// Returns `true` if there are WRs to flush and the CQ was armed. The CQ is then disarmed, and
    /// the caller must have the completion handler called.
    #[must_use = "the completion event would be lost"]
    pub fn flush_queue(&mut self, key: QueueKey) -> bool {
        let Some(queue) = self.tables.completers.get(key) else {
            return false;
        };
        queue.flushing = true;
        if queue.shadow.is_empty() {
            return false;
        }
        if !core::mem::replace(&mut queue.on_flush_list, true) {
            self.tables.flush_list.push(key);
        }
        self.disarm()
    }

    /// Flushes the listed queues in turn. If the budget runs out, the current one goes to the back.
    #[inline(always)]
    pub(super) fn poll_flushed(&mut self, wcs: &mut impl WcSink<P>) {
        let (completers, flush_list) = (&mut self.tables.completers, &mut self.tables.flush_list);
        while wcs.has_room() {
            let Some(queue) = flush_list.pop().and_then(|key| completers.get(key)) else {
                return;
            };
            flush_wrs(queue, wcs);
            queue.on_flush_list = !queue.shadow.is_empty();
            if queue.on_flush_list {
                flush_list.push(queue.key);
            }
        }
    }
}

/// Completes pending WRs as flushed, signaled or not, while `wcs` has room.
#[inline(always)]
fn flush_wrs<P: Platform>(queue: &mut QueueCompleter<P>, wcs: &mut impl WcSink<P>) {
    let mut pending = queue.shadow.pending();
    if pending.peek().is_some() {
        queue.ignore_cqes_before = IGNORE_ALL_CQES;
    }
    if let Some(acks) = queue.kind.acks() {
        // On RC, unacknowledged WRs may precede the one that failed. They are flushed, and the
        // failed WR reports its own error.
        while let Some(wqe) = wcs.has_room().then(|| pending.next()).flatten() {
            let vendor_err = acks.error_of_oldest().unwrap_or(VENDOR_ERR_SW_FLUSHED);
            let wc = WorkCompletion::error(wqe.wr_id, wqe.opcode(), vendor_err);
            acks.note_retired(1, wqe.psn_after(acks.base_psn));
            wcs.push(&queue.qp, wc);
        }
    } else {
        let opcode = queue.key.side().into();
        while let Some(wqe) = wcs.has_room().then(|| pending.next()).flatten() {
            let wc = WorkCompletion::error(wqe.wr_id, opcode, VENDOR_ERR_SW_FLUSHED);
            wcs.push(&queue.qp, wc);
        }
    }
    pending.retire();
}

/// A FIFO of the work queues that have WRs to flush. It has room for all queues of its CQ.
pub(super) struct FlushList<P: Platform> {
    /// A circular buffer, whose size is zero or a power of two.
    keys: P::Array<QueueKey>,
    first: usize,
    pub(super) len: usize,
}

impl<P: Platform> FlushList<P> {
    pub(super) fn new(capacity: usize) -> Result<Self, OutOfMemory> {
        Ok(Self {
            keys: P::array(capacity, QueueKey::default)?,
            first: 0,
            len: 0,
        })
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    fn push(&mut self, key: QueueKey) {
        if let Some(slot) = self.slot(self.first.wrapping_add(self.len)) {
            *slot = key;
            self.len = self.len.wrapping_add(1);
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<QueueKey> {
        self.len = self.len.checked_sub(1)?;
        let key = *self.slot(self.first)?;
        self.first = self.first.wrapping_add(1);
        Some(key)
    }

    /// Removes `key`, and keeps the others in order.
    pub(super) fn remove(&mut self, key: QueueKey) {
        for _ in 0..self.len {
            if let Some(other) = self.pop().filter(|&other| other != key) {
                self.push(other);
            }
        }
    }

    /// Moves all keys of `smaller` into this list, in order.
    pub(super) fn take_all(&mut self, smaller: &mut Self) {
        while let Some(key) = smaller.pop() {
            self.push(key);
        }
    }

    #[inline]
    fn slot(&mut self, index: usize) -> Option<&mut QueueKey> {
        let mask = self.keys.len().wrapping_sub(1);
        self.keys.get_mut(index & mask)
    }
}
