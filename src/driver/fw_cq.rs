// SPDX-License-Identifier: GPL-2.0

//! The firmware's object for a CQ of the RNIC.

use gdma::hw::{
    cmd::{rnic::CreateCq, Handle},
    QueueId,
};
use kernel::{prelude::*, sync::Arc};

use super::{
    dma_region::create_with_regions,
    eq::{CqListener, EqCqEntry},
    fw::FwObject,
    queue::{queue_id, Queue},
    rnic::Rnic,
};

pub(super) struct FwCq {
    pub(super) handle: Handle,
    pub(super) id: QueueId,
    _fw_object: FwObject,
}

impl FwCq {
    pub(super) fn create(
        rnic: &Rnic,
        mut queue: Queue,
        comp_vector: u32,
        doorbell_page: u32,
    ) -> Result<Self> {
        let command = CreateCq {
            adapter: rnic.adapter,
            gdma_region: queue.region.handle()?,
            eq_id: rnic.eq(comp_vector)?.id(),
            doorbell_page,
        };
        let (reply, _fw_object) =
            create_with_regions(&rnic.fw, &command, &mut [&mut queue.region])?;
        Ok(Self {
            handle: reply.handle,
            id: queue_id(&rnic.fw, reply.cq_id)?,
            _fw_object,
        })
    }

    pub(super) fn add_to_eq(
        &self,
        rnic: &Rnic,
        comp_vector: u32,
        listener: Arc<dyn CqListener>,
    ) -> Result<EqCqEntry> {
        rnic.eq(comp_vector)?.add_cq(self.id, listener)
    }
}
