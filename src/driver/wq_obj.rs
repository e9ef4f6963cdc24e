// SPDX-License-Identifier: GPL-2.0

//! WQ objects: on the Ethernet function, the firmware creates a work queue and its CQ as one.
//!
//! So `create_cq` and `create_wq` only pin memory, and `create_qp` makes the WQ objects from it.

use gdma::hw::{
    cmd::{
        ethernet::{CreateWqObj, QueueSpec},
        Handle,
    },
    QueueId, Side,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::{
    dma_region::{create_with_regions, DmaRegion},
    eq::{CqListener, EqCqEntry},
    fw::{Firmware, FwObject},
    queue::{queue_id, Queue},
    vport::VportRef,
};
use crate::kernel_ext::refuse;

/// Holds the queue of a CQ or WQ while no WQ object is using it.
#[pin_data]
pub(super) struct QueueSlot {
    #[pin]
    queue: Mutex<Option<Queue>>,
}

impl QueueSlot {
    pub(super) fn new(queue: Queue) -> Result<Arc<Self>> {
        let slot = pin_init!(Self { queue <- new_mutex!(Some(queue), "QueueSlot::queue") });
        Arc::pin_init(slot, GFP_KERNEL)
    }

    fn take(self: &Arc<Self>) -> Result<QueueInUse> {
        let Some(queue) = self.queue.lock().take() else {
            return Err(refuse!(EINVAL, "another raw QP uses this CQ or WQ"));
        };
        Ok(QueueInUse {
            queue: Some(queue),
            slot: self.clone(),
        })
    }
}

/// A queue that was taken from its [`QueueSlot`]. Dropping this puts it back.
struct QueueInUse {
    queue: Option<Queue>,
    slot: Arc<QueueSlot>,
}

impl QueueInUse {
    /// The queue's DMA region. It is created again if an earlier WQ object has consumed it.
    fn region(&mut self, fw: &Arc<Firmware>) -> Result<(QueueSpec, &mut DmaRegion)> {
        let Queue { region, size } = self.queue.as_mut().ok_or(EINVAL)?;
        region.ensure_fw_region(fw)?;
        let spec = QueueSpec {
            gdma_region: region.handle()?,
            queue_size: *size,
        };
        Ok((spec, region))
    }
}

impl Drop for QueueInUse {
    fn drop(&mut self) {
        *self.slot.queue.lock() = self.queue.take();
    }
}

/// A CQ of the Ethernet function, as `create_cq` leaves it.
#[derive(Clone)]
pub(super) struct EthernetCq {
    pub(super) queue: Arc<QueueSlot>,
    pub(super) comp_vector: u32,
    pub(super) listener: Arc<dyn CqListener>,
}

/// A work queue and its CQ in the firmware. Dropping it frees both ids.
pub(super) struct WqObj {
    pub(super) handle: Handle,
    pub(super) wq_id: QueueId,
    pub(super) cq_id: QueueId,
    _eq_entry: EqCqEntry,
    fw_object: FwObject,
    _queues: [QueueInUse; 2],
}

impl WqObj {
    pub(super) fn create(
        fw: &Arc<Firmware>,
        vport: &VportRef,
        side: Side,
        wq: &Arc<QueueSlot>,
        cq: &EthernetCq,
    ) -> Result<Self> {
        let (mut wq_queue, mut cq_queue) = (wq.take()?, cq.queue.take()?);
        let eq = vport.eqs.get(cq.comp_vector)?;
        let (wq_spec, wq_region) = wq_queue.region(fw)?;
        let (cq_spec, cq_region) = cq_queue.region(fw)?;
        let command = CreateWqObj::new(vport.vport.handle(), side, wq_spec, cq_spec, eq.id());
        let (reply, fw_object) = create_with_regions(fw, &command, &mut [wq_region, cq_region])?;

        let cq_id = queue_id(fw, reply.cq_id)?;
        Ok(Self {
            handle: reply.handle,
            wq_id: queue_id(fw, reply.wq_id)?,
            cq_id,
            _eq_entry: eq.add_cq(cq_id, cq.listener.clone())?,
            fw_object,
            _queues: [wq_queue, cq_queue],
        })
    }

    /// Does not destroy the object, so its ids stay taken and its memory is held until a reset.
    pub(super) fn leave_in_firmware(self) {
        self.fw_object.leave_in_firmware("stopping reception");
    }
}
