// SPDX-License-Identifier: GPL-2.0

//! The UD, GSI and RC QPs of kernel clients. This file has `modify_qp`, `query_qp` and teardown.
//!
//! | To find | Read, in `kernel/` |
//! |---|---|
//! | `create_qp` | `create.rs` |
//! | `post_send` and `post_recv` | `post.rs` |
//! | How a QP fails and is flushed | `error.rs` |
//! | How QP 1 is restarted | `gsi.rs` |

mod create;
mod create_rc;
mod create_ud;
mod error;
mod gsi;
mod new_qp;
mod post;

use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc, Mutex,
    },
};

use super::attr::RnicQp;
use crate::{
    driver::{
        cq::{CqAttachment, KernelCq},
        qp_table::QpTableEntry,
    },
    kernel_ext::{refuse, work::OwnedWork},
    rdma::qp_attr::{QpAttr, QpAttrChange, QpState, QpType},
};
use error::STOP_RETRY_MS;
use gsi::GsiRestart;
use post::WorkQueues;

pub(super) struct KernelQp {
    /// The work item of `error.rs`. It is dropped first, so that it cannot run during teardown.
    error_work: OwnedWork,
    inner: DestroyOnDrop,
    is_gsi: bool,
}

/// The part of a QP that its work item and its event listener also refer to.
#[pin_data]
struct QpInner {
    #[pin]
    queues: WorkQueues,
    #[pin]
    locked: Mutex<QpLocked>,
    /// The QP has failed. A move to RESET or a GSI restart clears this. This flag and the next can
    /// be relaxed, because queueing the work item or taking the mutex orders them.
    failed: Arc<AtomicFlag>,
    /// The device is being removed, so a failed GSI QP is not restarted.
    no_restart: AtomicFlag,
}

/// The state under a QP's mutex. The options are `None` only during creation and teardown, unless
/// their comment says otherwise.
struct QpLocked {
    qp: RnicQp,
    /// Only a GSI QP has this.
    gsi: Option<GsiRestart>,
    /// This is also `None` while a GSI QP is being restarted.
    table_entry: Option<QpTableEntry>,
    /// The attachments of the SQ and of the RQ.
    attachments: Option<[CqAttachment; 2]>,
    /// The consumer sees the QP in ERR, but the firmware has not confirmed that it has stopped.
    stop_unconfirmed: bool,
}

impl QpInner {
    /// Whether the QP has failed, and the work item has not yet flushed or restarted it.
    fn has_unhandled_error(&self, locked: &QpLocked) -> bool {
        let is_restarting = locked.gsi.as_ref().is_some_and(|gsi| gsi.in_progress);
        (self.failed.load(Relaxed) || is_restarting)
            && !matches!(locked.qp.attr.qp_state, QpState::Reset | QpState::Err)
    }

    /// The state that the consumer sees.
    fn qp_state(&self, locked: &QpLocked) -> QpState {
        if self.has_unhandled_error(locked) {
            QpState::Err
        } else {
            locked.qp.attr.qp_state
        }
    }
}

impl KernelQp {
    #[inline]
    pub(super) fn queues(&self) -> &WorkQueues {
        &self.inner.0.queues
    }

    pub(super) fn modify_qp(&self, change: &QpAttrChange) -> Result {
        let inner = &*self.inner.0;
        // After a failed send, the MAD layer moves QP 1 from SQE to RTS from within its poll loop.
        // A restart holds the mutex while it waits for that loop, so this must not take the mutex.
        let is_gsi_resume = self.is_gsi && change.cur_qp_state == Some(QpState::Sqe);
        if is_gsi_resume && inner.failed.load(Relaxed) {
            return Ok(());
        }
        let locked = &mut *inner.locked.lock();
        let state = inner.qp_state(locked);
        if state == QpState::Reset {
            // An event of the QP's previous use may have arrived after the move to RESET.
            inner.failed.store(false, Relaxed);
        }
        // The driver's PSN tracking relies on valid RC transitions. For other types the firmware
        // checks them, as under the C driver.
        if locked.qp.qp_type == QpType::Rc
            && !(change.modify_qp_is_ok(QpType::Rc, state)
                && change.cur_qp_state.is_none_or(|assumed| assumed == state))
        {
            let (qp_num, mask) = (locked.qp.qp_num, change.attr_mask());
            let next = change.qp_state.unwrap_or(state);
            return Err(refuse!(
                EINVAL,
                "QP {qp_num} cannot go from {state:?} to {next:?} with attr_mask {mask:#x}"
            ));
        }

        match change.qp_state {
            Some(QpState::Err) => {
                inner.stop_and_flush(locked)?;
                if locked.stop_unconfirmed {
                    self.error_work.handle().schedule_delayed(STOP_RETRY_MS);
                }
            }
            Some(QpState::Reset) => {
                locked.qp.modify(change)?;
                inner.queues.apply_change(&locked.qp, change);
                inner.failed.store(false, Relaxed);
                locked.stop_unconfirmed = false;
                locked.gsi.iter_mut().for_each(GsiRestart::cancel);
            }
            _ if is_gsi_resume && inner.can_restart(locked) => {
                inner.resume_gsi_sends(locked, change);
            }
            _ if state == QpState::Err => {
                let qp_num = locked.qp.qp_num;
                return Err(refuse!(
                    EINVAL,
                    "QP {qp_num} has failed, and can only go to ERR or RESET"
                ));
            }
            _ => {
                locked.qp.modify(change)?;
                inner.queues.apply_change(&locked.qp, change);
            }
        }
        Ok(())
    }

    pub(super) fn query_qp(&self) -> QpAttr {
        let locked = self.inner.0.locked.lock();
        QpAttr {
            qp_state: self.inner.0.qp_state(&locked),
            ..locked.qp.attr
        }
    }
}

/// Does the work of `destroy_qp`.
///
/// The QP table and the CQs hold references that lead back to the [`QpInner`]. So the QP has to
/// leave them explicitly, and cannot wait for its last reference to be dropped.
struct DestroyOnDrop(Arc<QpInner>);

impl Drop for DestroyOnDrop {
    fn drop(&mut self) {
        let locked = &mut *self.0.locked.lock();
        KernelCq::while_destroying(self.0.queues.cqs(), || {
            (locked.gsi, locked.table_entry, locked.attachments) = (None, None, None);
            locked.qp.stop_and_destroy();
        });
    }
}
