// SPDX-License-Identifier: GPL-2.0

//! The error state: stopping a kernel QP in the device, and then flushing its WRs.
//!
//! A QP gets here by `modify_qp`, or through its work item after an error CQE, a fatal event, a
//! stalled GSI send or the removal of the device.
//!
//! A flushed WR gives its buffers back to the consumer, so flushing waits until the firmware
//! confirms that the QP has stopped, or the whole device stops. The exceptions, for a device that
//! gives no such answer, are under "Limits" in `docs/robustness.md`.
//!
//! [`PostMode::Flushing`] then puts both work queues on the flush list of their CQ, and polls
//! produce the flush completions, in `gdma/src/poll/flush.rs`.

use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    time::Msecs,
};

use super::{gsi::SendWatchdog, post::PostMode, QpInner, QpLocked};
use crate::{
    driver::{platform::QpErrorSignal, qp_table::QpListener},
    kernel_ext::work::WorkFunc,
    mana::CommandError,
    rdma::{qp::QpEventHandler, qp_attr::QpState},
};

/// How often a move to ERR is repeated while the firmware has not confirmed it.
pub(super) const STOP_RETRY_MS: Msecs = 100;

impl QpInner {
    /// Moves the QP to ERR. Fails only if the firmware refuses to stop a QP that has not failed.
    pub(super) fn stop_and_flush(&self, locked: &mut QpLocked) -> Result {
        let has_failed = self.failed.load(Relaxed) || locked.qp.attr.qp_state == QpState::Err;
        let mode = match locked.qp.stop() {
            Err(CommandError::Refused(error)) if !has_failed => return Err(error),
            // A firmware that refuses both ERR and RESET for a failed QP has stopped it already.
            Ok(()) | Err(CommandError::Refused(_)) => PostMode::Flushing,
            Err(CommandError::NotSent(_) | CommandError::Unanswered(_)) => PostMode::Stopping,
        };
        locked.stop_unconfirmed = mode == PostMode::Stopping;
        locked.qp.attr.qp_state = QpState::Err;
        self.queues.enter_mode_on_both(mode);
        Ok(())
    }
}

/// The QP's work item. It sends the firmware commands that a poll or an interrupt cannot wait for.
impl WorkFunc for QpInner {
    fn run(&self) -> Option<Msecs> {
        let locked = &mut *self.locked.lock();
        let has_unhandled_error = self.has_unhandled_error(locked);
        if has_unhandled_error && self.can_restart(locked) {
            return self.restart_gsi(locked);
        }
        if has_unhandled_error || locked.stop_unconfirmed {
            self.failed.store(true, Relaxed);
            // With that flag set, this cannot fail.
            let _ = self.stop_and_flush(locked);
        }
        locked.stop_unconfirmed.then_some(STOP_RETRY_MS)
    }
}

/// Receives the fatal events of a kernel QP, and the news that the device is being removed.
pub(super) struct KernelQpEvents {
    pub(super) inner: Arc<QpInner>,
    pub(super) error: Arc<QpErrorSignal>,
    pub(super) event_handler: QpEventHandler,
    /// Only a GSI QP has this.
    pub(super) gsi_watchdog: Option<SendWatchdog>,
}

impl KernelQpEvents {
    fn fail_without_restart(&self) {
        self.inner.no_restart.store(true, Relaxed);
        self.error.raise();
    }
}

impl QpListener for KernelQpEvents {
    fn qp_num(&self) -> u32 {
        self.inner.queues.limits.qp_num
    }

    fn on_fatal_event(&self) {
        self.error.raise();
        // A GSI QP's consumer is not told: the work item restarts the QP, or else flushes it.
        if self.gsi_watchdog.is_none() {
            self.event_handler.qp_fatal();
        }
    }

    fn device_stopped(&self) {
        self.fail_without_restart();
    }

    fn check_progress(&self) {
        let watchdog = self.gsi_watchdog.as_ref();
        if watchdog.is_some_and(|watchdog| watchdog.is_stalled(&self.inner.queues)) {
            self.fail_without_restart();
        }
    }
}
