// SPDX-License-Identifier: GPL-2.0

//! QPs of the kernel, whatever their type: their life from creation through failure to destruction.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gdma::{
    wire::{QueueId, Side},
    Role, Tracker,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::{
    control::Control,
    datagram,
    half::{Half, Records},
    post::{Queues, Sender},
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
    rdma::{
        deferred::{new_deferred, Deferred, Job, Next, Trigger},
        qp::{EventHandler, QpInit},
        qp_attr::{Attributes, Change, QpType, State},
    },
};

#[pin_data]
struct Shared {
    #[pin]
    queues: Queues,
    #[pin]
    control: Mutex<Control>,
    /// The QP has failed, and is not yet in the error state. Locks and work items order this.
    failing: AtomicBool,
}

impl Shared {
    /// Completes the move of a failing QP to the error state.
    ///
    /// Flushing starts only after the command, so that the device has let go of the buffers.
    fn settle(&self, control: &mut Control) {
        if self.failing.swap(false, Relaxed)
            && !matches!(control.attributes.state, State::Reset | State::Error)
        {
            let change = Change::to(State::Error);
            // The requests must end even if the firmware refuses, which has been logged.
            if control.modify(&change).is_err() {
                control.attributes.apply(&change);
            }
            self.queues.follow(control, &change);
        }
    }
}

impl Job for Shared {
    fn run(&self) -> Next {
        self.settle(&mut self.control.lock());
        Next::Done
    }
}

/// Fails a QP, from any context.
pub(in crate::driver) struct Alarm {
    qp: Arc<Shared>,
    settle: Trigger,
    events: EventHandler,
    is_gsi: bool,
}

impl Alarm {
    /// Has the QP moved to the error state.
    #[cold]
    pub(in crate::driver) fn raise(&self) {
        self.qp.failing.store(true, Relaxed);
        self.settle.fire();
    }
}

impl QpListener for Alarm {
    fn failed(&self) {
        self.raise();
        self.events.fatal();
    }

    /// The MAD layer waits for its sends without draining its QP, and the device may be dead.
    fn device_leaving(&self) {
        if self.is_gsi {
            self.qp.queues.flush_sends();
        }
    }
}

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
    /// The send side, then the receive side.
    pub(super) halves: [(Half, Records, Role<Kernel>); 2],
    /// The id of the receive queue.
    pub(super) id: QueueId,
    pub(super) hardware: Hardware,
}

/// Moves an RC QP that is in use to RESET when dropped, as upstream does before it destroys one.
struct Stop(Arc<Shared>);

impl Drop for Stop {
    fn drop(&mut self) {
        let mut control = self.0.control.lock();
        if control.qp_type() == QpType::Rc
            && !matches!(control.attributes.state, State::Reset | State::Init)
        {
            // A failure has been logged, and destroying must go on.
            let _ = control.modify(&Change::to(State::Reset));
        }
    }
}

/// A UD, GSI or RC QP.
pub(super) struct KernelQp {
    _listing: Listing,
    _attachments: [Attachment; 2],
    _settling: Deferred,
    shared: Stop,
    _hardware: Hardware,
}

impl KernelQp {
    #[inline(never)]
    pub(super) fn create(device: &Device, mut init: QpInit<'_, Device>) -> Result<(Self, u32)> {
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
    fn assemble(rnic: &Rnic, init: QpInit<'_, Device>, parts: Parts) -> Result<Self> {
        // Bound first, so that a failure destroys the QP last.
        let hardware = parts.hardware;
        let [(send, sends, send_role), (receive, receives, receive_role)] = parts.halves;
        let (control, sender, is_gsi) = (parts.control, parts.sender, init.qp_type == QpType::Gsi);
        let shared = pin_init!(Shared {
            queues <- Queues::new(send, receive, sender),
            control <- new_mutex!(control, "KernelQp::control"),
            failing: AtomicBool::new(false),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;

        let settling = new_deferred!(Reclaim, shared.clone())?;
        let alarm = Alarm {
            qp: shared.clone(),
            settle: settling.trigger(),
            events: init.events,
            is_gsi,
        };
        let alarm = Arc::new(alarm, GFP_KERNEL)?;
        let attach = |side, records, role| {
            let (cq, key) = shared.queues.completion(side);
            let owner = Owner {
                handle: init.handle,
                alarm: alarm.clone(),
            };
            cq.attach(key, Tracker::new(key, records, owner, role))
        };
        let attachments = [
            attach(Side::Send, sends, send_role)?,
            attach(Side::Receive, receives, receive_role)?,
        ];
        let listener: Arc<dyn QpListener> = alarm;
        Ok(Self {
            _listing: rnic.qps.add(parts.id, &listener)?,
            _attachments: attachments,
            _settling: settling,
            shared: Stop(shared),
            _hardware: hardware,
        })
    }

    #[inline]
    pub(super) fn queues(&self) -> &Queues {
        &self.shared.0.queues
    }

    pub(super) fn modify(&self, change: &Change) -> Result {
        let shared = &self.shared.0;
        let mut control = shared.control.lock();
        let resets = change.state == Some(State::Reset);
        if !resets {
            shared.settle(&mut control);
        }
        // Every failure passes through the driver, so it knows the state better than the caller.
        if change
            .assumed_state
            .is_some_and(|state| state != control.attributes.state)
        {
            return Err(EINVAL);
        }
        control.modify(change)?;
        shared.queues.follow(&control, change);
        if resets {
            // No old CQE can raise the alarm from here on.
            shared.failing.store(false, Relaxed);
        }
        Ok(())
    }

    pub(super) fn query(&self) -> Attributes {
        let control = self.shared.0.control.lock();
        let mut attributes = control.attributes;
        if self.shared.0.failing.load(Relaxed) && attributes.state != State::Reset {
            attributes.state = State::Error;
        }
        attributes
    }
}
