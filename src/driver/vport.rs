// SPDX-License-Identifier: GPL-2.0

//! What raw packet QPs share: the vport of their PD, and the WQ objects on it.

use core::sync::atomic::{AtomicBool, Ordering};

use gdma::{
    command::{ethernet::DestroyWqObject, Handle},
    wire::{QueueId, Side},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::{
    eq::{CompletionEqs, CqEntry, CqListener, EventQueue},
    firmware::{Firmware, Object},
    queue::Queue,
};
use crate::mana::{Port, QueueSpec, Vector, Vport};

struct Tenancy {
    eqs: Arc<CompletionEqs>,
    vport: Arc<Vport>,
    qps: usize,
    /// A second RSS QP would overwrite the steering of the first.
    has_receiver: bool,
}

/// The vport of a PD. The first raw QP claims it, and the last QP gives it back.
#[pin_data]
pub(super) struct VportSlot {
    #[pin]
    tenancy: Mutex<Option<Tenancy>>,
}

impl VportSlot {
    pub(super) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { tenancy <- new_mutex!(None, "VportSlot::tenancy") }),
            GFP_KERNEL,
        )
    }

    /// Joins the PD's vport to send, or claims `port` for the PD if it has none.
    pub(super) fn join_to_send(
        self: &Arc<Self>,
        firmware: &Arc<Firmware>,
        port: Port,
        pd_number: u32,
        doorbell: u32,
    ) -> Result<VportUse> {
        let mut tenancy = self.tenancy.lock();
        if tenancy.is_none() {
            let vport = Vport::claim(port.clone(), pd_number, doorbell)?;
            let eqs = EventQueue::for_completions(firmware, vport.queues(), Vector::Vport)?;
            *tenancy = Some(Tenancy {
                eqs: Arc::new(eqs, GFP_KERNEL)?,
                vport: Arc::new(vport, GFP_KERNEL)?,
                qps: 0,
                has_receiver: false,
            });
        }
        self.join(&mut tenancy, &port, false)
    }

    /// Joins the PD's vport as the one QP that receives.
    pub(super) fn join_to_receive(self: &Arc<Self>, port: Port) -> Result<VportUse> {
        self.join(&mut self.tenancy.lock(), &port, true)
    }

    fn join(
        self: &Arc<Self>,
        tenancy: &mut Option<Tenancy>,
        port: &Port,
        receives: bool,
    ) -> Result<VportUse> {
        let tenancy = tenancy
            .as_mut()
            .filter(|tenancy| tenancy.vport.port().number() == port.number())
            .ok_or(EINVAL)?;
        if receives && tenancy.has_receiver {
            return Err(EBUSY);
        }
        tenancy.qps = tenancy.qps.saturating_add(1);
        tenancy.has_receiver |= receives;
        Ok(VportUse {
            eqs: tenancy.eqs.clone(),
            vport: tenancy.vport.clone(),
            _membership: Membership {
                slot: self.clone(),
                receives,
            },
        })
    }
}

struct Membership {
    slot: Arc<VportSlot>,
    receives: bool,
}

impl Drop for Membership {
    fn drop(&mut self) {
        // The port is released under the lock, so that the PD's next QP does not find it busy.
        self.slot.tenancy.lock().take_if(|tenancy| {
            tenancy.has_receiver &= !self.receives;
            tenancy.qps = tenancy.qps.saturating_sub(1);
            tenancy.qps == 0
        });
    }
}

/// A QP's share in a vport.
pub(super) struct VportUse {
    eqs: Arc<CompletionEqs>,
    pub(super) vport: Arc<Vport>,
    _membership: Membership,
}

/// The queue of a CQ or WQ, which one WQ object at a time can use.
#[pin_data]
pub(super) struct SharedQueue {
    lent: AtomicBool,
    #[pin]
    queue: Mutex<Queue>,
}

impl SharedQueue {
    pub(super) fn new(queue: Queue) -> Result<Arc<Self>> {
        let shared = pin_init!(Self {
            lent: AtomicBool::new(false),
            queue <- new_mutex!(queue, "SharedQueue::queue"),
        });
        Arc::pin_init(shared, GFP_KERNEL)
    }

    fn lend(self: &Arc<Self>) -> Result<Loan> {
        if self.lent.swap(true, Ordering::Acquire) {
            return Err(EINVAL);
        }
        Ok(Loan(self.clone()))
    }
}

struct Loan(Arc<SharedQueue>);

impl Loan {
    fn spec(&self, firmware: &Arc<Firmware>) -> Result<QueueSpec> {
        let mut queue = self.0.queue.lock();
        queue.renew(firmware)?;
        Ok(QueueSpec {
            region: queue.region()?,
            size: queue.size(),
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.lent.store(false, Ordering::Release);
    }
}

/// What a WQ object makes its CQ from.
#[derive(Clone)]
pub(super) struct EthernetCq {
    pub(super) queue: Arc<SharedQueue>,
    pub(super) vector: u32,
    pub(super) listener: Arc<dyn CqListener>,
}

/// A work queue and its CQ in the firmware. The CQ's id ends with this.
pub(super) struct WqObject {
    pub(super) handle: Handle,
    pub(super) queue_id: QueueId,
    pub(super) cq_id: QueueId,
    _events: CqEntry,
    _object: Object<2>,
    _loans: [Loan; 2],
}

impl WqObject {
    pub(super) fn create(
        firmware: &Arc<Firmware>,
        share: &VportUse,
        side: Side,
        queue: &Arc<SharedQueue>,
        cq: &EthernetCq,
    ) -> Result<Self> {
        let (work, completions) = (queue.lend()?, cq.queue.lend()?);
        let eq = share.eqs.get(cq.vector)?;
        let (handle, [queue_id, cq_id]) = share
            .vport
            .create_wq_object(
                side,
                work.spec(firmware)?,
                completions.spec(firmware)?,
                eq.id(),
            )
            .inspect_err(|&error| {
                for loan in [&work, &completions] {
                    loan.0.queue.lock().not_created(error);
                }
            })?;
        let memory = [(&work, queue_id), (&completions, cq_id)]
            .map(|(loan, id)| loan.0.queue.lock().created(id));
        // mana.ko has a function for this command, but it does not tell of a failure.
        let object = firmware.own(DestroyWqObject::new(side, handle), memory);

        let queue_id = work.0.queue.lock().id()?;
        let cq_id = completions.0.queue.lock().id()?;
        Ok(Self {
            handle,
            queue_id,
            cq_id,
            _events: eq.add_cq(cq_id, cq.listener.clone())?,
            _object: object,
            _loans: [work, completions],
        })
    }
}
