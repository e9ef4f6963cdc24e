// SPDX-License-Identifier: GPL-2.0

//! What a change of the QP's state does to its SQ and RQ, and access to them for diagnostics.

use gdma::{
    hw::{QueueKey, Side},
    poll::{QueueCompleter, QueueStats},
};
use kernel::prelude::*;

use super::{SqType, WorkQueues, WqState};
use crate::{
    driver::{
        cq::{CqAttachment, KernelCq},
        platform::Kernel,
        qp::attr::RnicQp,
    },
    rdma::{
        nldev::ResEntry,
        qp_attr::{QpAttrChange, QpState},
    },
};

/// What a work queue does with a posted WR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PostMode {
    /// The WR is refused: the RQ is in RESET, or the SQ has not reached RTS.
    Refusing,
    /// The WR goes to the device.
    Running,
    /// The WQE is written, but no doorbell is rung, because a GSI QP is being restarted.
    Paused,
    /// The WR is accepted, and will be flushed once the device has confirmed the move to ERR.
    Stopping,
    /// The WR is accepted and flushed. Only a move to RESET ends this mode.
    Flushing,
}

impl WorkQueues {
    /// Entering `Flushing` flushes the pending WRs, and entering `Refusing` discards them.
    pub(crate) fn enter_mode(&self, side: Side, mode: PostMode) {
        self.with_state(side, |state| {
            match (core::mem::replace(&mut state.mode, mode), mode) {
                (PostMode::Paused, PostMode::Paused) => {}
                (PostMode::Paused, PostMode::Running) => state.wq.ring_doorbell(),
                (PostMode::Paused, _) => state.wq.discard_unannounced(),
                _ => {}
            }
            match mode {
                PostMode::Refusing => self.cq(side).reset_queue(state.key),
                PostMode::Flushing => self.cq(side).flush_queue(state.key),
                _ => {}
            }
        });
    }

    pub(crate) fn enter_mode_on_both(&self, mode: PostMode) {
        self.enter_mode(Side::Send, mode);
        self.enter_mode(Side::Recv, mode);
    }

    /// Follows a `modify_qp` that the firmware has accepted, other than a move to ERR.
    pub(crate) fn apply_change(&self, qp: &RnicQp, change: &QpAttrChange) {
        self.sq
            .with(|(sq, sq_type)| match (sq_type, change.sq_psn) {
                (SqType::Ud(ud), sq_psn) => ud.update(&qp.port, sq_psn),
                (SqType::Rc(rc), Some(sq_psn)) => {
                    rc.start(&qp.attr);
                    self.send_cq.start_rc(sq.key, sq_psn);
                }
                (SqType::Rc(_), None) => {}
            });
        match qp.attr.qp_state {
            QpState::Reset => self.enter_mode_on_both(PostMode::Refusing),
            QpState::Rts => self.enter_mode_on_both(PostMode::Running),
            _ => self.enter_mode(Side::Recv, PostMode::Running),
        }
    }

    /// Replaces a paused queue with `new`, and posts its pending WRs there.
    pub(crate) fn replace(
        &self,
        attachment: &mut CqAttachment,
        mut new: WqState,
        completer: QueueCompleter<Kernel>,
    ) -> Result {
        let _freed_after_unlocking = self
            .with_state(new.key.side(), |state| {
                let old_completer = attachment.replace(new.key, completer)?;
                new.wq.repost_from(&state.wq);
                core::mem::swap(&mut state.wq, &mut new.wq);
                state.key = new.key;
                Ok(old_completer)
            })
            .map_err(|_: QueueCompleter<Kernel>| self.send_cq.refuse_duplicate_id())?;
        Ok(())
    }

    pub(crate) fn cq(&self, side: Side) -> &KernelCq {
        match side {
            Side::Send => &self.send_cq,
            Side::Recv => &self.recv_cq,
        }
    }

    /// The send CQ and the receive CQ.
    pub(crate) fn cqs(&self) -> [&KernelCq; 2] {
        [&self.send_cq, &self.recv_cq]
    }

    pub(crate) fn key(&self, side: Side) -> QueueKey {
        self.with_state(side, |state| state.key)
    }

    pub(crate) fn stats(&self, side: Side) -> Option<QueueStats> {
        self.cq(side).queue_stats(self.key(side))
    }

    pub(crate) fn fill_res_qp_entry(&self, entry: &mut ResEntry) -> Result {
        let sq = self.stats(Side::Send).ok_or(ENOENT)?;
        entry.put_driver_u64(c"sq_producer", sq.producer)?;
        entry.put_driver_u64(c"sq_consumer", sq.consumer)?;
        entry.put_driver_u64(c"sq_flushing", sq.flushing)?;
        entry.put_driver_u64(c"sq_dropped", sq.dropped)?;
        let rq = self.stats(Side::Recv).ok_or(ENOENT)?;
        entry.put_driver_u64(c"rq_producer", rq.producer)?;
        entry.put_driver_u64(c"rq_consumer", rq.consumer)?;
        entry.put_driver_u64(c"rq_flushing", rq.flushing)?;
        entry.put_driver_u64(c"rq_dropped", rq.dropped)
    }

    fn with_state<R>(&self, side: Side, f: impl FnOnce(&mut WqState) -> R) -> R {
        match side {
            Side::Send => self.sq.with(|(state, _)| f(state)),
            Side::Recv => self.rq.with(|(state, _)| f(state)),
        }
    }
}
