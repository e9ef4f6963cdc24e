// SPDX-License-Identifier: GPL-2.0

//! What raw packet QPs share: the vport of their PD, and the WQ objects on it.

use gdma::{
    command::{
        ethernet::{CreateWqObject, QueueSpec},
        Handle,
    },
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
    memory::{create_on, Region},
    queue::{queue_id, Queue},
};
use crate::{
    kernel_ext::refuse,
    mana::{Port, Vector, Vport},
};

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
            let vport = Vport::configure(port.clone(), pd_number, doorbell)?;
            let eqs = EventQueue::for_completions(firmware, vport.num_queues(), Vector::Vport)?;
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
            .filter(|tenancy| tenancy.vport.port().port_num() == port.port_num())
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
    /// There is none while a [`Loan`] has it.
    #[pin]
    queue: Mutex<Option<Queue>>,
}

impl SharedQueue {
    pub(super) fn new(queue: Queue) -> Result<Arc<Self>> {
        let shared = pin_init!(Self { queue <- new_mutex!(Some(queue), "SharedQueue::queue") });
        Arc::pin_init(shared, GFP_KERNEL)
    }

    fn lend(self: &Arc<Self>) -> Result<Loan> {
        let Some(queue) = self.queue.lock().take() else {
            return Err(refuse(EINVAL, c"another raw QP uses this CQ or WQ"));
        };
        Ok(Loan {
            queue: Some(queue),
            owner: self.clone(),
        })
    }
}

/// The use of a [`SharedQueue`]. Dropping it gives the queue back.
struct Loan {
    queue: Option<Queue>,
    owner: Arc<SharedQueue>,
}

impl Loan {
    /// The queue, with a DMA region for a WQ object to take over.
    fn prepare(&mut self, firmware: &Arc<Firmware>) -> Result<(QueueSpec, &mut Region)> {
        let Queue { region, size } = self.queue.as_mut().ok_or(EINVAL)?;
        region.renew(firmware)?;
        let spec = QueueSpec {
            region: region.handle()?,
            size: *size,
        };
        Ok((spec, region))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        *self.owner.queue.lock() = self.queue.take();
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
    object: Object<2>,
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
        let (mut work, mut completions) = (queue.lend()?, cq.queue.lend()?);
        let eq = share.eqs.get(cq.vector)?;
        let (wq_spec, wq_region) = work.prepare(firmware)?;
        let (cq_spec, cq_region) = completions.prepare(firmware)?;
        let command = CreateWqObject::new(share.vport.handle(), side, wq_spec, cq_spec, eq.id());
        let (created, object) = create_on(firmware, &command, [wq_region, cq_region])?;

        let cq_id = queue_id(created.cq_id)?;
        Ok(Self {
            handle: created.handle,
            queue_id: queue_id(created.wq_id)?,
            cq_id,
            _events: eq.add_cq(cq_id, cq.listener.clone())?,
            object,
            _loans: [work, completions],
        })
    }

    /// Does not destroy the object, so its ids stay taken and its memory is held until a reset.
    pub(super) fn leave_in_firmware(self) {
        self.object.leave_in_firmware();
    }
}
