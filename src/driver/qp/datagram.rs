// SPDX-License-Identifier: GPL-2.0

//! UD and GSI QPs of the kernel: their life from creation through failure to destruction.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gdma::{
    command::qp::{CreateUdQp, DestroyUdQp},
    shadow,
    wire::{QueueKey, Side},
    Geometry, Tracker, WorkQueue,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::{
    control::{parents, shape, Control},
    post::{Half, Queues, SendSettings},
    table::{Listing, QpListener},
};
use crate::{
    driver::{
        cq::{Attachment, Cq},
        device::Device,
        engine::{no_memory, Kernel, Owner},
        firmware::Object,
        queue::{create_on, Queue},
        rnic::Rnic,
    },
    mana::{Doorbell, Ring},
    rdma::{
        deferred::{Deferred, Job, Trigger},
        qp::{EventHandler, QpInit},
        qp_attr::{Attributes, Capacities, Change, QpType, State},
    },
};

/// The number of every GSI QP, whatever the id of its receive queue.
const GSI_NUMBER: u32 = 1;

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
            let change = Change::to_error();
            // The requests must end even if the firmware refuses, which has been logged.
            if control.modify(&change).is_err() {
                control.attributes.apply(&change);
            }
            self.queues.follow(control, &change);
        }
    }
}

impl Job for Shared {
    fn run(&self) {
        self.settle(&mut self.control.lock());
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

/// One side of a QP that is being created.
struct Plan {
    geometry: Geometry,
    queue: Queue,
    ring: Ring,
}

impl Plan {
    fn new(rnic: &Rnic, geometry: Geometry) -> Result<Self> {
        let (queue, ring) = Queue::in_kernel(&rnic.firmware, geometry.ring_size())?;
        Ok(Self {
            geometry,
            queue,
            ring,
        })
    }

    /// Makes the posting end of the queue, and the records for the completing end.
    fn build(self, rnic: &Rnic, cq: Option<&Cq>) -> Result<(Half, shadow::Consumer<Kernel>)> {
        let id = self.queue.id()?;
        // A CQE could not name it.
        if id.get() == 0 {
            return Err(EPROTO);
        }
        let (producer, consumer) =
            shadow::channel(self.geometry.requests(), 0).map_err(no_memory)?;
        let doorbell = Doorbell::new(&rnic.firmware.gdma)?;
        let half = Half {
            queue: WorkQueue::new(self.geometry, id, self.ring, doorbell, producer, 0),
            cq: cq.ok_or(EINVAL)?.polled()?.clone(),
            key: QueueKey::new(self.geometry.side(), id),
        };
        Ok((half, consumer))
    }
}

/// A UD or GSI QP.
pub(super) struct DatagramQp {
    _listing: Listing,
    _attachments: [Attachment; 2],
    _settling: Deferred,
    _object: Object<2>,
    shared: Arc<Shared>,
}

impl DatagramQp {
    #[inline(never)]
    pub(super) fn create(rnic: &Arc<Rnic>, mut init: QpInit<'_, Device>) -> Result<(Self, u32)> {
        let (send, receive) = geometries(&mut init.capacities)?;
        let parents = parents(rnic, &init)?;
        let (mut send, mut receive) = (Plan::new(rnic, send)?, Plan::new(rnic, receive)?);
        let command = CreateUdQp {
            parents,
            regions: [send.queue.region()?, receive.queue.region()?],
            qp_type: init.qp_type as u32,
            shape: shape(rnic.firmware.gdma.doorbell_index(), &init.capacities),
        };
        let created = create_on(
            &rnic.firmware,
            &command,
            [&mut send.queue, &mut receive.queue],
        )?;
        let [send_id, receive_id] = created.ids;
        let memory = [
            send.queue.created(send_id),
            receive.queue.created(receive_id),
        ];
        let object = rnic
            .firmware
            .own(DestroyUdQp(rnic.adapter, created.handle), memory);

        let (id, is_gsi) = (receive.queue.id()?, init.qp_type == QpType::Gsi);
        let number = if is_gsi { GSI_NUMBER } else { id.get() };
        let control = Control::new(rnic, created.handle, number, &init)?;
        let settings = SendSettings::new(&init, control.port().clone());
        let (send, sends) = send.build(rnic, init.send_cq)?;
        let (receive, receives) = receive.build(rnic, init.receive_cq)?;
        let shared = pin_init!(Shared {
            queues <- Queues::new(send, receive, settings),
            control <- new_mutex!(control, "DatagramQp::control"),
            failing: AtomicBool::new(false),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;

        let settling = Deferred::new(shared.clone())?;
        let alarm = Alarm {
            qp: shared.clone(),
            settle: settling.trigger(),
            events: init.events,
            is_gsi,
        };
        let alarm = Arc::new(alarm, GFP_KERNEL)?;
        let attach = |side, records| {
            let (cq, key) = shared.queues.completion(side);
            let owner = Owner {
                handle: init.handle,
                alarm: alarm.clone(),
            };
            cq.attach(key, Tracker::new(key, records, owner))
        };
        let attachments = [attach(Side::Send, sends)?, attach(Side::Receive, receives)?];
        let listener: Arc<dyn QpListener> = alarm;
        let qp = Self {
            _listing: rnic.qps.add(id, &listener)?,
            _attachments: attachments,
            _settling: settling,
            _object: object,
            shared,
        };
        Ok((qp, number))
    }

    #[inline]
    pub(super) fn queues(&self) -> &Queues {
        &self.shared.queues
    }

    pub(super) fn modify(&self, change: &Change) -> Result {
        let shared = &self.shared;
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
        let control = self.shared.control.lock();
        let mut attributes = control.attributes;
        if self.shared.failing.load(Relaxed) && attributes.state != State::Reset {
            attributes.state = State::Error;
        }
        attributes
    }
}

/// The dimensions of both queues. Updates `capacities` to what they really hold.
fn geometries(capacities: &mut Capacities) -> Result<(Geometry, Geometry)> {
    let send = Geometry::new(Side::Send, capacities.sends, capacities.send_sges).ok_or(EINVAL)?;
    let receive =
        Geometry::new(Side::Receive, capacities.receives, capacities.receive_sges).ok_or(EINVAL)?;
    if capacities.inline_bytes != 0 {
        return Err(EINVAL);
    }
    (capacities.sends, capacities.send_sges) = (send.requests(), send.sges());
    (capacities.receives, capacities.receive_sges) = (receive.requests(), receive.sges());
    Ok((send, receive))
}
