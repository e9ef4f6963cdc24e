// SPDX-License-Identifier: GPL-2.0

//! Restarting QP 1 after it has failed.
//!
//! The MAD layer never resets its QP, and never posts a failed receive again. So if the device
//! stops a GSI QP, the driver destroys it, creates another, and posts the pending WRs there.
//! A reset is not used, because the ring positions after one are known only from the device model.

use gdma::{hw::Side, poll::QueueCompleter};
use kernel::{
    fmt,
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    time::{Delta, Instant, Monotonic, Msecs},
};

use super::{
    create_ud::UdQpSpec,
    post::{PostMode, WorkQueues},
    QpInner, QpLocked,
};
use crate::{
    driver::{
        platform::QpRef,
        qp_table::{QpListener, QpTableEntry},
        rnic::Rnic,
    },
    incident::Incident,
    mana::CommandError,
    rdma::qp_attr::{QpAttrChange, QpState},
};

/// The least time between two attempts, so that a QP that keeps failing does not load the firmware.
const RESTART_PERIOD_MS: Msecs = 250;

/// How long an attempt waits for the consumer to poll, and how often it checks.
const POLL_TIMEOUT: Delta = Delta::from_secs(1);
const POLL_INTERVAL: Delta = Delta::from_millis(1);

/// The state that only a GSI QP has.
pub(super) struct GsiRestart {
    _port_entry: QpTableEntry,
    spec: KBox<UdQpSpec>,
    qp_ref: QpRef,
    listener: Arc<dyn QpListener>,
    /// An attempt has begun, and none has succeeded since.
    pub(super) in_progress: bool,
    last_attempt: Option<Instant<Monotonic>>,
    /// The present QP in the firmware started with sends that were pending on the one before it.
    has_reposted_sends: bool,
}

impl GsiRestart {
    pub(super) fn new(
        rnic: &Rnic,
        port_num: u32,
        spec: KBox<UdQpSpec>,
        qp_ref: QpRef,
        listener: Arc<dyn QpListener>,
    ) -> Result<Self> {
        Ok(Self {
            _port_entry: rnic.qps.add_gsi(port_num, listener.clone())?,
            spec,
            qp_ref,
            listener,
            in_progress: false,
            last_attempt: None,
            has_reposted_sends: false,
        })
    }

    /// Call this when the consumer has reset the QP itself.
    pub(super) fn cancel(&mut self) {
        (self.in_progress, self.has_reposted_sends) = (false, false);
    }
}

impl QpInner {
    /// Whether this is a GSI QP that its consumer expects to be running.
    pub(super) fn can_restart(&self, locked: &QpLocked) -> bool {
        locked.gsi.is_some()
            && locked.qp.attr.qp_state == QpState::Rts
            && !self.no_restart.load(Relaxed)
    }

    /// Handles the move from SQE to RTS that the MAD layer makes after a failed send.
    pub(super) fn resume_gsi_sends(&self, locked: &mut QpLocked, change: &QpAttrChange) {
        // The C driver passes this on, and a device that has stopped only the SQ may need it.
        let is_refused = !self.has_unhandled_error(locked)
            && matches!(locked.qp.modify(change), Err(CommandError::Refused(_)));
        if let Some(gsi) = locked.gsi.as_ref().filter(|_| is_refused) {
            gsi.qp_ref.error.raise();
        }
    }

    /// Makes an attempt to restart the QP, if one is due. Returns the delay until the next one.
    pub(super) fn restart_gsi(&self, locked: &mut QpLocked) -> Option<Msecs> {
        let gsi = locked.gsi.as_mut()?;
        gsi.in_progress = true;
        self.queues.enter_mode_on_both(PostMode::Paused);
        let elapsed = gsi.last_attempt.map(|at| at.elapsed().as_millis());
        let elapsed = elapsed.and_then(|ms| Msecs::try_from(ms).ok());
        if let Some(elapsed @ ..RESTART_PERIOD_MS) = elapsed {
            return Some(RESTART_PERIOD_MS.saturating_sub(elapsed));
        }
        gsi.last_attempt = Some(Instant::now());

        let result = self
            .stop_old_qp(locked)
            .and_then(|()| self.create_new_qp(locked))
            .and_then(|()| self.start_new_qp(locked));
        let (log, port) = (&locked.qp.rnic.fw.mdev.log, locked.qp.attr.port_num);
        let report = |what: fmt::Arguments<'_>| {
            log.report(Incident::GsiRestart, fmt!("QP 1 of port {port} {what}"))
        };
        match result {
            Ok(()) => report(fmt!("has failed, and is restarted")),
            Err(error) => report(fmt!("does not restart: {error:?}")),
        }
        locked.gsi.as_mut()?.in_progress = result.is_err();
        result.is_err().then_some(RESTART_PERIOD_MS)
    }

    /// Stops the failed QP, and waits until only WRs that are to be posted again are pending.
    fn stop_old_qp(&self, locked: &mut QpLocked) -> Result {
        match locked.qp.stop() {
            Ok(()) | Err(CommandError::Refused(_)) => {}
            Err(error) => return Err(error.into()),
        }
        // A WR that the old QP has completed must not be sent or received a second time.
        let [send_cq, recv_cq] = self.queues.cqs();
        wait_for_consumer(|| Ok(!send_cq.has_unread_cqe() && !recv_cq.has_unread_cqe()))?;

        let gsi = locked.gsi.as_mut().ok_or(ENODEV)?;
        let sq_stats = || self.queues.stats(Side::Send).ok_or(ENODEV);
        let before = sq_stats()?;
        if gsi.has_reposted_sends && before.consumer == 0 {
            // The oldest send has been pending at two failures and may be their cause. So the
            // pending sends are flushed, and not posted a third time.
            send_cq.flush_queue(self.queues.key(Side::Send));
            wait_for_consumer(|| Ok(sq_stats()?.consumer >= before.producer))?;
        }
        gsi.has_reposted_sends = false;
        Ok(())
    }

    /// Replaces the QP in the firmware with a new one, and moves the pending WRs to its queues.
    #[inline(never)]
    fn create_new_qp(&self, locked: &mut QpLocked) -> Result {
        let (Some(gsi), Some([sq, rq])) = (&locked.gsi, &mut locked.attachments) else {
            return Err(ENODEV);
        };
        // The firmware allows only one GSI QP on a port, so the old one is destroyed first.
        locked.table_entry = None;
        locked.qp.replace_fw_qp(None);
        let rnic = locked.qp.rnic.clone();
        let new = gsi.spec.create(&rnic, self.queues.cqs())?;
        locked.qp.replace_fw_qp(Some(new.fw_qp));
        for (attachment, new) in [(sq, new.sq), (rq, new.rq)] {
            let (state, _) = new.posting;
            let completer =
                QueueCompleter::new(state.key, new.shadow, gsi.qp_ref.clone(), new.kind);
            self.queues.replace(attachment, state, completer)?;
        }
        // From here on, no CQE or event of the old QP can set this flag.
        self.failed.store(false, Relaxed);
        locked.table_entry = Some(rnic.qps.add(
            &rnic.fw.mdev.log,
            new.rq_id,
            gsi.listener.clone(),
        )?);
        Ok(())
    }

    /// Moves the new QP to RTS, and rings its doorbells for the pending WRs.
    #[inline(never)]
    fn start_new_qp(&self, locked: &mut QpLocked) -> Result {
        let qp = &mut locked.qp;
        qp.modify_without_recording(&QpAttrChange::to_init(qp.attr.qkey))?;
        self.queues.enter_mode(Side::Recv, PostMode::Running);
        qp.modify_without_recording(&QpAttrChange::to(QpState::Rtr))?;
        qp.modify_without_recording(&QpAttrChange::to_rts(qp.attr.sq_psn))?;
        if let (Some(gsi), Some(sq)) = (&mut locked.gsi, self.queues.stats(Side::Send)) {
            gsi.has_reposted_sends = sq.producer != 0;
        }
        self.queues.enter_mode(Side::Send, PostMode::Running);
        Ok(())
    }
}

/// Waits until the consumer's polls have made `condition` true. A time-out fails the attempt.
fn wait_for_consumer(condition: impl FnMut() -> Result<bool>) -> Result {
    read_poll_timeout(condition, |&holds| holds, POLL_INTERVAL, POLL_TIMEOUT).map(drop)
}

/// Detects GSI sends that do not complete while the device is being unregistered.
///
/// The MAD layer waits for its sends then, without draining its QP. They must not be flushed at
/// once, because they include the disconnect requests for all peers.
pub(super) struct SendWatchdog {
    /// How many sends had been posted at the last check, or [`Self::NO_CHECK_YET`].
    posted: Atomic<u64>,
}

impl SendWatchdog {
    const NO_CHECK_YET: u64 = u64::MAX;

    pub(super) fn new() -> Self {
        Self {
            posted: Atomic::new(Self::NO_CHECK_YET),
        }
    }

    /// Whether a send that was pending at the last check is still pending.
    pub(super) fn is_stalled(&self, queues: &WorkQueues) -> bool {
        let Some(sq) = queues.stats(Side::Send) else {
            return false;
        };
        let posted_before = u32::try_from(self.posted.xchg(sq.producer.into(), Relaxed));
        let pending = sq.producer.wrapping_sub(sq.consumer);
        posted_before.is_ok_and(|before| pending > sq.producer.wrapping_sub(before))
    }
}
