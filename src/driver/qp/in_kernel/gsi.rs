// SPDX-License-Identifier: GPL-2.0

//! Keeping QP 1 alive.
//!
//! The MAD layer never resets its QP, and never posts a failed receive again. So if the device
//! stops a GSI QP, the driver destroys it, creates another, and moves the pending requests there.
//! Resetting the old one would rely on where its rings go on afterwards, which is not known.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gdma::{wire::Side, Role, Tracker};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    time::{Delta, Instant, Monotonic, Msecs},
};

use super::{Locked, Shared};
use crate::{
    driver::{
        engine::Owner,
        qp::{
            datagram::DatagramSpec,
            post::{Mode, Queues},
            table::Listing,
        },
        rnic::Rnic,
    },
    kernel_ext::work::WorkHandle,
    mana::{may_log, CommandError},
    rdma::qp_attr::{QpAttrChange, QpState},
};

/// The least time between two attempts, so that a QP that keeps failing does not load the firmware.
const RESTART_PERIOD_MS: Msecs = 250;

/// How long to wait for the consumer to poll, and how often to look.
const POLL_TIMEOUT: Delta = Delta::from_secs(1);
const POLL_INTERVAL: Delta = Delta::from_millis(1);

const SIDES: [Side; 2] = [Side::Send, Side::Receive];

/// What it takes to replace a GSI QP.
pub(super) struct Restarts {
    _listing: Listing,
    spec: KBox<DatagramSpec>,
    owner: Owner,
    /// An attempt has begun, and none has succeeded since.
    restarting: bool,
    last_attempt: Option<Instant<Monotonic>>,
    /// The present QP has started with sends of the one before it.
    has_moved_sends: bool,
}

impl Restarts {
    pub(super) fn new(
        rnic: &Rnic,
        port: u32,
        spec: KBox<DatagramSpec>,
        owner: Owner,
    ) -> Result<Self> {
        Ok(Self {
            _listing: rnic.qps.add_gsi(port, owner.alarm.clone())?,
            spec,
            owner,
            restarting: false,
            last_attempt: None,
            has_moved_sends: false,
        })
    }

    pub(super) fn is_restarting(&self) -> bool {
        self.restarting
    }

    /// Notes that the consumer has reset the QP itself.
    pub(super) fn cancel(&mut self) {
        (self.restarting, self.has_moved_sends) = (false, false);
    }
}

impl Shared {
    /// Whether this is a GSI QP that its consumer expects to run.
    pub(super) fn can_restart(&self, locked: &Locked) -> bool {
        locked.restarts.is_some()
            && locked.control.attributes.qp_state == QpState::Rts
            && !self.leaving.load(Relaxed)
    }

    /// Serves the move from SQE to RTS that the MAD layer makes after a failed send.
    pub(super) fn resume_sends(
        &self,
        locked: &mut Locked,
        change: &QpAttrChange,
        job: &WorkHandle,
    ) {
        // The C driver passes this on, and a device that has stopped only the sends may need it.
        if !self.is_failing(locked)
            && matches!(locked.control.modify(change), Err(CommandError::Refused(_)))
        {
            self.failed.store(true, Relaxed);
            job.schedule();
        }
    }

    /// Makes an attempt to replace the QP, if one is due.
    pub(super) fn restart(&self, locked: &mut Locked) -> Option<Msecs> {
        let Some(restarts) = &mut locked.restarts else {
            return None;
        };
        restarts.restarting = true;
        self.queues.set_modes(Mode::Paused);
        let since = restarts.last_attempt.map(|at| at.elapsed().as_millis());
        let since = since
            .and_then(|since| since.try_into().ok())
            .unwrap_or(Msecs::MAX);
        if since < RESTART_PERIOD_MS {
            return Some(RESTART_PERIOD_MS.saturating_sub(since));
        }
        restarts.last_attempt = Some(Instant::now());

        let result = self.replace(locked).and_then(|()| self.start(locked));
        if may_log() {
            let (control, port) = (&locked.control, locked.control.attributes.port_num);
            let device = control.rnic().firmware.mdev.device();
            match result {
                Ok(()) => dev_warn!(
                    device,
                    "mana_ib: QP 1 of port {port} has failed, and is restarted\n"
                ),
                Err(error) => dev_err!(
                    device,
                    "mana_ib: QP 1 of port {port} does not restart: {error:?}\n"
                ),
            }
        }
        match (result, &mut locked.restarts) {
            (Ok(()), Some(restarts)) => {
                restarts.restarting = false;
                None
            }
            _ => Some(RESTART_PERIOD_MS),
        }
    }

    /// Puts a new QP, in RESET, in the place of the one that has failed.
    #[inline(never)]
    fn replace(&self, locked: &mut Locked) -> Result {
        let (Some(restarts), Some(attachments)) = (&mut locked.restarts, &mut locked.attachments)
        else {
            return Err(ENODEV);
        };
        match locked.control.stop() {
            Ok(()) | Err(CommandError::Refused(_)) => {}
            Err(error) => return Err(error.into()),
        }
        // What the old QP has completed must not be sent or received a second time.
        wait_until(|| !SIDES.iter().any(|&side| self.queues.cq(side).has_unread()));
        let sends = || self.queues.stats(Side::Send).ok_or(ENODEV);
        if core::mem::take(&mut restarts.has_moved_sends) && sends()?.consumer == 0 {
            // The oldest send has now been pending at two failures, so it may be their cause.
            self.queues
                .cq(Side::Send)
                .flush(self.queues.key(Side::Send));
            wait_until(|| sends().is_ok_and(|sends| sends.producer == sends.consumer));
        }

        // The firmware allows one GSI QP on a port, so the old one goes first.
        (locked.listing, locked.hardware) = (None, None);
        locked.control.set_handle(None);
        let rnic = locked.control.rnic().clone();
        let created = restarts
            .spec
            .create(&rnic, SIDES.map(|side| self.queues.cq(side)))?;
        locked.hardware = Some(created.hardware);
        for (attachment, (half, records)) in attachments.iter_mut().zip(created.halves) {
            let tracker = Tracker::new(half.key, records, restarts.owner.clone(), Role::Gsi);
            self.queues.replace(attachment, half, tracker)?;
        }
        locked.control.set_handle(Some(created.handle));
        // No CQE or event of the old QP can set this from here on.
        self.failed.store(false, Relaxed);
        locked.listing = Some(rnic.qps.add(created.id, restarts.owner.alarm.clone())?);
        Ok(())
    }

    /// Takes the new QP to RTS, and tells it of the pending requests.
    #[inline(never)]
    fn start(&self, locked: &mut Locked) -> Result {
        let control = &mut locked.control;
        control.modify_in_firmware(&QpAttrChange::to_init(control.attributes.qkey))?;
        self.queues.set_mode(Side::Receive, Mode::Open);
        control.modify_in_firmware(&QpAttrChange::to(QpState::Rtr))?;
        control.modify_in_firmware(&QpAttrChange::to_rts(control.attributes.sq_psn))?;
        if let (Some(restarts), Some(sends)) = (&mut locked.restarts, self.queues.stats(Side::Send))
        {
            restarts.has_moved_sends = sends.producer != 0;
        }
        self.queues.set_mode(Side::Send, Mode::Open);
        Ok(())
    }
}

/// Waits for the consumer to poll. If it does not, the new QP just repeats some requests.
fn wait_until(condition: impl Fn() -> bool) {
    let _ = read_poll_timeout(
        || Ok(condition()),
        |&holds| holds,
        POLL_INTERVAL,
        POLL_TIMEOUT,
    );
}

/// Finds sends that do not complete while the device is being unregistered.
///
/// The MAD layer waits for its sends then, without draining its QP. They must not be flushed at
/// once, because they include the disconnect requests for all peers.
pub(super) struct SendWatchdog {
    /// How many sends had been posted at the last check, if there was one.
    posted: AtomicU64,
}

impl SendWatchdog {
    const NO_CHECK_YET: u64 = u64::MAX;

    pub(super) fn new() -> Self {
        Self {
            posted: AtomicU64::new(Self::NO_CHECK_YET),
        }
    }

    /// Whether a send that was pending at the last check still is.
    pub(super) fn is_stalled(&self, queues: &Queues) -> bool {
        let Some(sends) = queues.stats(Side::Send) else {
            return false;
        };
        let earlier = u32::try_from(self.posted.swap(sends.producer.into(), Relaxed));
        let pending = sends.producer.wrapping_sub(sends.consumer);
        earlier.is_ok_and(|earlier| pending > sends.producer.wrapping_sub(earlier))
    }
}
