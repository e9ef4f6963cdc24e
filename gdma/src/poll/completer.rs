// SPDX-License-Identifier: GPL-2.0

//! The polling end of a work queue, and the handling of CQEs that all QP types share.
//!
//! The device is not trusted. A value from a CQE is only ever compared with the pending shadow
//! WQEs, and never used as an index.

use super::rc_ack::RcAckState;
use crate::{
    hw::{
        cqe::{CqeHeader, CQE_TYPE_ERROR},
        QueueKey,
    },
    platform::Platform,
    post::{shadow, ShadowWqe},
    wc::{WcSink, WorkCompletion},
};

/// The result of handling a CQE.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CqeResult {
    /// It reports a success.
    Consumed,
    /// The budget ran out before its last completion. The CQE stays in the ring for the next poll.
    Unfinished,
    /// It reports an error.
    Failed,
    /// Its length exceeds the buffers of its receive.
    TooLong,
    /// It is out of date, or tells nothing new.
    Stale,
    /// It matches no pending WR.
    Unmatched,
}

impl CqeResult {
    pub(super) fn is_dropped(self) -> bool {
        matches!(self, Self::Stale | Self::Unmatched)
    }
}

/// The state of a work queue, for diagnostics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueStats {
    /// The number of WRs ever posted.
    pub producer: u32,
    /// The number of WRs ever retired.
    pub consumer: u32,
    /// Whether the queue is being flushed.
    pub flushing: bool,
    /// The number of CQEs for this queue that matched no WR.
    pub dropped: u32,
}

/// The kind of a work queue, which decides how its CQEs are handled.
pub enum QueueKind<P: Platform> {
    /// Either side of a UD QP.
    Ud,
    /// Either side of a GSI QP. When such a QP fails, its pending WRs move to a new one.
    Gsi,
    /// The send side of an RC QP.
    RcSend {
        /// Which of the pending WRs have finished.
        acks: P::Boxed<RcAckState<P>>,
        /// The key of the receive side, which CQEs for the requester's RQ carry.
        other_side_key: QueueKey,
    },
    /// The receive side of an RC QP.
    RcRecv {
        /// The key of the send side, which CQEs for the responder's SQ carry.
        other_side_key: QueueKey,
    },
}

impl<P: Platform> QueueKind<P> {
    #[inline]
    pub(super) fn acks(&mut self) -> Option<&mut RcAckState<P>> {
        match self {
            Self::RcSend { acks, .. } => Some(acks),
            _ => None,
        }
    }
}

/// Turns the CQEs of one work queue into work completions. It lives in the queue's CQ.
pub struct QueueCompleter<P: Platform> {
    pub(super) key: QueueKey,
    pub(super) shadow: shadow::Consumer<P>,
    pub(super) qp: P::QpRef,
    pub(super) kind: QueueKind<P>,
    /// CQEs with a lower index are dropped. They date from before the queue was attached or reset.
    /// It is [`IGNORE_ALL_CQES`] once the queue has failed, or has flushed a WR.
    pub(super) ignore_cqes_before: u64,
    pub(super) dropped: u32,
    /// The budget ran out while the CQ's next CQE was being handled for this queue.
    pub(super) cqe_unfinished: bool,
    /// The device has stopped the queue, and the driver completes its WRs as flushed.
    pub(super) flushing: bool,
    pub(super) on_flush_list: bool,
}

impl<P: Platform> QueueCompleter<P> {
    /// The completer for work queue `key` of `qp`.
    pub fn new(
        key: QueueKey,
        shadow: shadow::Consumer<P>,
        qp: P::QpRef,
        kind: QueueKind<P>,
    ) -> Self {
        Self {
            key,
            shadow,
            qp,
            kind,
            ignore_cqes_before: 0,
            dropped: 0,
            cqe_unfinished: false,
            flushing: false,
            on_flush_list: false,
        }
    }

    /// Whether the work queue belongs to an RC QP.
    pub fn is_rc(&self) -> bool {
        self.other_side_key().is_some()
    }

    /// Discards the pending WRs and the error state.
    pub(super) fn reset(&mut self, ignore_cqes_before: u64) {
        self.shadow.clear();
        self.ignore_cqes_before = ignore_cqes_before;
        (self.cqe_unfinished, self.flushing, self.on_flush_list) = (false, false, false);
        if let Some(acks) = self.kind.acks() {
            acks.reset();
        }
    }

    pub(super) fn other_side_key(&self) -> Option<QueueKey> {
        match self.kind {
            QueueKind::Ud | QueueKind::Gsi => None,
            QueueKind::RcSend { other_side_key, .. } | QueueKind::RcRecv { other_side_key } => {
                Some(other_side_key)
            }
        }
    }

    pub(super) fn stats(&self) -> QueueStats {
        let (producer, consumer) = self.shadow.indices();
        QueueStats {
            producer,
            consumer,
            flushing: self.flushing,
            dropped: self.dropped,
        }
    }

    /// Retires and returns the oldest pending WR, if it satisfies `matches`.
    #[inline(always)]
    pub(super) fn retire_oldest_if(
        &mut self,
        matches: impl FnOnce(&ShadowWqe<P::WrId>) -> bool,
    ) -> Option<ShadowWqe<P::WrId>> {
        let mut pending = self.shadow.pending();
        let oldest = pending.next().filter(matches)?;
        pending.retire();
        Some(oldest)
    }

    /// Fails the queue if `header` is that of an error CQE.
    ///
    /// Such a CQE does not say which WR failed. With `fail_oldest`, the oldest pending WR gets the
    /// error, even if that WR is an unsignaled send that had succeeded.
    #[inline(always)]
    pub(super) fn handle_error_cqe(
        &mut self,
        header: CqeHeader,
        fail_oldest: bool,
        wcs: &mut impl WcSink<P>,
    ) -> CqeResult {
        if header.cqe_type() != CQE_TYPE_ERROR {
            return CqeResult::Unmatched;
        }
        if let Some(wqe) = self.retire_oldest_if(|wqe| fail_oldest && !wqe.is_flush_only()) {
            let wc = WorkCompletion::error(wqe.wr_id, self.key.side().into(), header.vendor_err());
            wcs.push(&self.qp, wc);
        }
        self.fail_queue(wcs);
        CqeResult::Failed
    }

    /// Drops all further CQEs, and asks the driver to move the QP to the error state.
    #[inline(always)]
    pub(super) fn fail_queue(&mut self, wcs: &mut impl WcSink<P>) {
        self.ignore_cqes_before = IGNORE_ALL_CQES;
        wcs.qp_failed(&self.qp);
    }
}

/// Once a WR has failed, no later WR may succeed. This `ignore_cqes_before` drops all further CQEs.
pub(super) const IGNORE_ALL_CQES: u64 = u64::MAX;
