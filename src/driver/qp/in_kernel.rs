// SPDX-License-Identifier: GPL-2.0

//! QPs of the kernel, whatever their type: their life from creation through failure to destruction.
//!
//! A flushed request gives its buffers back to the consumer. So flushing starts only once the
//! firmware has confirmed that the QP has stopped, or the whole device has.

mod gsi;

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gdma::{
    wire::{QueueId, Side},
    Role, Tracker,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::Msecs,
};

use super::{
    control::Control,
    datagram::{self, DatagramSpec},
    half::{Half, Records},
    post::{Mode, Queues, Receiver, Sender},
    reliable,
    table::{Listing, QpListener},
};
use crate::{
    driver::{
        cq::Attachment,
        device::Device,
        engine::{Kernel, Owner},
        firmware::Object,
        rnic::Rnic,
    },
    kernel_ext::{
        refuse,
        work::{new_owned_work, OwnedWork, WorkFunc, WorkHandle},
    },
    mana::CommandError,
    rdma::{
        qp::{QpEventHandler, QpInitAttr},
        qp_attr::{QpAttr, QpAttrChange, QpState, QpType},
    },
};
use gsi::{Restarts, SendWatchdog};

/// How often a move to ERR that the firmware has not confirmed is tried again.
const STOP_PERIOD_MS: Msecs = 100;

/// A QP in the firmware, and the memory of its queues.
#[expect(dead_code, reason = "each is held only to be destroyed")]
pub(super) enum Hardware {
    Datagram(Object<2>),
    Reliable(KBox<Object<5>>),
}

/// What each type of QP makes in its own way.
pub(super) struct Parts {
    pub(super) control: Control,
    pub(super) sender: Sender,
    pub(super) receiver: Receiver,
    /// What a GSI QP was made from.
    pub(super) gsi: Option<KBox<DatagramSpec>>,
    /// The send side, then the receive side.
    pub(super) halves: [(Half, Records, Role<Kernel>); 2],
    /// The id of the receive queue.
    pub(super) id: QueueId,
    pub(super) hardware: Hardware,
}

/// What a QP's mutex protects. The optional parts end with the QP, and a GSI QP replaces them.
struct Locked {
    control: Control,
    restarts: Option<Restarts>,
    listing: Option<Listing>,
    /// The send side, then the receive side.
    attachments: Option<[Attachment; 2]>,
    hardware: Option<Hardware>,
    /// The QP is in ERR for its consumer, but the firmware has not confirmed that.
    stopping: bool,
}

#[pin_data]
struct Shared {
    #[pin]
    queues: Queues,
    #[pin]
    locked: Mutex<Locked>,
    /// The QP has failed since its last reset. Locks and work items order both flags.
    failed: AtomicBool,
    /// The device is going away, so a GSI QP is not replaced.
    leaving: AtomicBool,
}

impl Shared {
    /// Moves the QP to ERR. Fails only if the firmware refuses to stop a healthy QP.
    fn move_to_error(&self, locked: &mut Locked) -> Result {
        let has_failed =
            self.failed.load(Relaxed) || locked.control.attributes.qp_state == QpState::Err;
        locked.stopping = match locked.control.stop() {
            Err(CommandError::Refused(error)) if !has_failed => return Err(error),
            // A firmware that answers, and refuses both ERR and RESET, has stopped the QP itself.
            Ok(()) | Err(CommandError::Refused(_)) => false,
            Err(CommandError::NotSent(_) | CommandError::Unanswered(_)) => true,
        };
        locked.control.attributes.qp_state = QpState::Err;
        self.queues.set_modes(if locked.stopping {
            Mode::Stopping
        } else {
            Mode::Flushing
        });
        Ok(())
    }

    /// Whether the QP has failed, and the work item has yet to act on that.
    fn is_failing(&self, locked: &Locked) -> bool {
        let restarting = locked
            .restarts
            .as_ref()
            .is_some_and(Restarts::is_restarting);
        (self.failed.load(Relaxed) || restarting)
            && !matches!(
                locked.control.attributes.qp_state,
                QpState::Reset | QpState::Err
            )
    }

    /// The state that the QP's consumer sees.
    fn state(&self, locked: &Locked) -> QpState {
        if self.is_failing(locked) {
            QpState::Err
        } else {
            locked.control.attributes.qp_state
        }
    }
}

impl WorkFunc for Shared {
    fn run(&self) -> Option<Msecs> {
        let locked = &mut *self.locked.lock();
        let is_failing = self.is_failing(locked);
        if is_failing && self.can_restart(locked) {
            return self.restart(locked);
        }
        if is_failing || locked.stopping {
            self.failed.store(true, Relaxed);
            // With that flag set, this cannot fail.
            let _ = self.move_to_error(locked);
        }
        if locked.stopping {
            Some(STOP_PERIOD_MS)
        } else {
            None
        }
    }
}

/// Fails a QP, from any context.
pub(in crate::driver) struct Alarm {
    qp: Arc<Shared>,
    job: WorkHandle,
    events: QpEventHandler,
    /// Only a GSI QP has one.
    watchdog: Option<SendWatchdog>,
}

impl Alarm {
    /// Has the QP moved to the error state or, if it is a GSI QP, replaced.
    #[cold]
    pub(in crate::driver) fn raise(&self) {
        self.qp.failed.store(true, Relaxed);
        self.job.schedule();
    }
}

impl QpListener for Alarm {
    fn failed(&self) {
        self.raise();
        // A GSI QP does not fail for its consumer.
        if self.watchdog.is_none() {
            self.events.qp_fatal();
        }
    }

    fn device_stopped(&self) {
        self.qp.leaving.store(true, Relaxed);
        self.raise();
    }

    fn check_progress(&self) {
        if (self.watchdog.as_ref()).is_some_and(|watchdog| watchdog.is_stalled(&self.qp.queues)) {
            self.device_stopped();
        }
    }
}

/// Ends the QP when dropped. The alarm refers to the QP, so the last reference cannot do that.
struct Teardown(Arc<Shared>);

impl Drop for Teardown {
    fn drop(&mut self) {
        let locked = &mut *self.0.locked.lock();
        (locked.restarts, locked.listing, locked.attachments) = (None, None, None);
        locked.control.stop_before_destroy();
        locked.hardware = None;
    }
}

/// A UD, GSI or RC QP.
pub(super) struct KernelQp {
    job: OwnedWork,
    shared: Teardown,
    is_gsi: bool,
}

impl KernelQp {
    #[inline(never)]
    pub(super) fn create(device: &Device, mut init: QpInitAttr<'_, Device>) -> Result<(Self, u32)> {
        let rnic = device.rnic()?;
        let parts = match init.qp_type {
            QpType::Rc if device.has_kernel_rc() => reliable::create(device, &mut init)?,
            QpType::Rc => return Err(EOPNOTSUPP),
            _ => datagram::create(rnic, &mut init)?,
        };
        let number = parts.control.number();
        Ok((Self::assemble(rnic, init, parts)?, number))
    }

    #[inline(never)]
    fn assemble(rnic: &Rnic, init: QpInitAttr<'_, Device>, parts: Parts) -> Result<Self> {
        let [(send, sends, send_role), (receive, receives, receive_role)] = parts.halves;
        let (control, hardware) = (parts.control, parts.hardware);
        let (sender, receiver, is_gsi) = (parts.sender, parts.receiver, parts.gsi.is_some());
        let shared = pin_init!(Shared {
            queues <- Queues::new(send, receive, sender, receiver),
            locked <- new_mutex!(
                Locked {
                    control,
                    restarts: None,
                    listing: None,
                    attachments: None,
                    hardware: Some(hardware),
                    stopping: false,
                },
                "KernelQp::locked"
            ),
            failed: AtomicBool::new(false),
            leaving: AtomicBool::new(false),
        });
        let shared = Teardown(Arc::pin_init(shared, GFP_KERNEL)?);
        // Replacing a GSI QP allocates.
        let job = if is_gsi {
            new_owned_work!(System, shared.0.clone())?
        } else {
            new_owned_work!(Reclaim, shared.0.clone())?
        };
        let qp = Self {
            job,
            shared,
            is_gsi,
        };

        let alarm = Alarm {
            qp: qp.shared.0.clone(),
            job: qp.job.handle(),
            events: init.event_handler,
            watchdog: is_gsi.then(SendWatchdog::new),
        };
        let owner = Owner {
            handle: init.qp,
            alarm: Arc::new(alarm, GFP_KERNEL)?,
        };
        let attach = |side, records, role| {
            let key = qp.queues().key(side);
            let tracker = Tracker::new(key, records, owner.clone(), role);
            qp.queues().cq(side).attach(key, tracker)
        };
        let attachments = [
            attach(Side::Send, sends, send_role)?,
            attach(Side::Receive, receives, receive_role)?,
        ];
        let listing = rnic.qps.add(parts.id, owner.alarm.clone())?;
        let restarts = parts
            .gsi
            .map(|spec| Restarts::new(rnic, init.port_num, spec, owner));
        let restarts = restarts.transpose()?;

        let mut locked = qp.shared.0.locked.lock();
        (locked.attachments, locked.listing) = (Some(attachments), Some(listing));
        locked.restarts = restarts;
        drop(locked);
        Ok(qp)
    }

    #[inline]
    pub(super) fn queues(&self) -> &Queues {
        &self.shared.0.queues
    }

    pub(super) fn modify(&self, change: &QpAttrChange) -> Result {
        let shared = &*self.shared.0;
        // The MAD layer asks for this from its poll, which a restart waits for under the lock.
        let resumes_gsi = self.is_gsi && change.cur_qp_state == Some(QpState::Sqe);
        if resumes_gsi && shared.failed.load(Relaxed) {
            return Ok(());
        }
        let locked = &mut *shared.locked.lock();
        let state = shared.state(locked);
        // Other QPs are left to the firmware, as in the C driver. RC keeps state that relies on this.
        if locked.control.qp_type() == QpType::Rc
            && !(change.modify_qp_is_ok(QpType::Rc, state)
                && change.cur_qp_state.is_none_or(|assumed| assumed == state))
        {
            return Err(refuse(EINVAL, c"the QP's state does not allow this change"));
        }

        match change.qp_state {
            Some(QpState::Err) => {
                shared.move_to_error(locked)?;
                if locked.stopping {
                    self.job.handle().schedule_delayed(STOP_PERIOD_MS);
                }
            }
            Some(QpState::Reset) => {
                locked.control.modify(change)?;
                shared.queues.follow(&locked.control, change);
                // No old CQE can raise the alarm from here on.
                shared.failed.store(false, Relaxed);
                locked.stopping = false;
                locked.restarts.iter_mut().for_each(Restarts::cancel);
            }
            _ if resumes_gsi && shared.can_restart(locked) => {
                shared.resume_sends(locked, change, &self.job.handle());
            }
            _ if state == QpState::Err => {
                return Err(refuse(
                    EINVAL,
                    c"a failed QP can only be moved to ERR or RESET",
                ));
            }
            _ => {
                locked.control.modify(change)?;
                shared.queues.follow(&locked.control, change);
            }
        }
        Ok(())
    }

    pub(super) fn query(&self) -> QpAttr {
        let locked = self.shared.0.locked.lock();
        QpAttr {
            qp_state: self.shared.0.state(&locked),
            ..locked.control.attributes
        }
    }
}
