// SPDX-License-Identifier: GPL-2.0

//! Completion queues.
//!
//! The RNIC's `max_cqe` is derived from its work queues, and is no limit of the firmware. Programs
//! and kernel clients ask for more, so only the cap on a queue's memory applies here.

mod polled;
mod user;

use gdma::{
    command::{rnic::CreateCq, Handle},
    page::cq_ring_size,
    wire::{cqe::CQE_SIZE, QueueId},
};
use kernel::{prelude::*, sync::Arc};

use super::{
    abi::{CqRequest, NumberResponse, Request},
    device::Device,
    eq::{CqEntry, CqListener},
    firmware::Object,
    memory::create_on,
    queue::{queue_id, Queue},
    rnic::Rnic,
    vport::{EthernetCq, SharedQueue},
};
use crate::{
    kernel_ext::work::OwnedWork,
    rdma::{self, cq::CqInitAttr, nldev::ResEntry, udata::Udata},
};
pub(super) use polled::{Attachment, PolledCq};

/// A completion queue.
pub(crate) struct Cq(Kind);

enum Kind {
    /// On the RNIC, for the kernel.
    Kernel {
        _events: CqEntry,
        _wake_ups: OwnedWork,
        polled: PolledCq,
        hardware: Hardware,
    },
    /// On the RNIC, for a process that polls it.
    User {
        _events: CqEntry,
        hardware: Hardware,
    },
    /// On the Ethernet function, where the firmware creates a CQ only with its work queue.
    Ethernet(EthernetCq),
}

/// A CQ in the firmware of the RNIC.
struct Hardware {
    handle: Handle,
    id: QueueId,
    _object: Object<1>,
}

impl Hardware {
    fn create(rnic: &Rnic, mut queue: Queue, vector: u32, doorbell: u32) -> Result<Self> {
        let command = CreateCq {
            adapter: rnic.adapter,
            region: queue.region.handle()?,
            event_queue: rnic.eq(vector)?.id(),
            doorbell,
        };
        let (created, object) = create_on(&rnic.firmware, &command, [&mut queue.region])?;
        Ok(Self {
            handle: created.handle,
            id: queue_id(created.id)?,
            _object: object,
        })
    }

    fn listen(&self, rnic: &Rnic, vector: u32, listener: Arc<dyn CqListener>) -> Result<CqEntry> {
        rnic.eq(vector)?.add_cq(self.id, listener)
    }
}

impl Cq {
    fn for_kernel(device: &Device, init: CqInitAttr) -> Result<(Self, u32)> {
        let rnic = device.rnic()?;
        let mdev = &rnic.firmware.mdev;
        let size = cq_ring_size(init.cqe).ok_or(EINVAL)?;
        let (queue, ring) = Queue::in_kernel(&rnic.firmware, size)?;
        let hardware = Hardware::create(rnic, queue, init.comp_vector, mdev.doorbell_page())?;
        let (polled, wake_ups) = PolledCq::new(mdev, hardware.id, ring, init.comp_handler)?;
        let kind = Kind::Kernel {
            _events: hardware.listen(rnic, init.comp_vector, polled.listener())?,
            _wake_ups: wake_ups,
            polled,
            hardware,
        };
        Ok((Self(kind), size / CQE_SIZE))
    }

    fn for_user(
        device: &Device,
        init: CqInitAttr,
        udata: Udata<'_, Device>,
    ) -> Result<(Self, u32)> {
        let request = CqRequest::read(&udata)?;
        // rdma-core rounds the size up to a power of two before it asks.
        let size = init.cqe.checked_mul(CQE_SIZE).ok_or(EINVAL)?;
        // The firmware sees an Ethernet CQ only with its QP, too late to fail this verb.
        if !device.is_rnic() && init.cqe > device.attributes.max_cqe {
            return Err(EINVAL);
        }
        let queue = Queue::in_process(device, &udata, request.address, size)?;
        let listener = user::listener(&queue, init.comp_handler)?;

        let (kind, id) = if let Ok(rnic) = device.rnic() {
            let hardware =
                Hardware::create(rnic, queue, init.comp_vector, udata.ucontext()?.doorbell)?;
            let (_events, id) = (
                hardware.listen(rnic, init.comp_vector, listener)?,
                hardware.id.get(),
            );
            (Kind::User { _events, hardware }, id)
        } else {
            let cq = EthernetCq {
                queue: SharedQueue::new(queue)?,
                vector: init.comp_vector,
                listener,
            };
            // It has no id yet.
            (Kind::Ethernet(cq), u32::MAX)
        };
        udata.respond(&NumberResponse::new(id))?;
        Ok((Self(kind), init.cqe))
    }

    /// The firmware's name for a CQ of the RNIC.
    pub(super) fn handle(&self) -> Result<Handle> {
        match &self.0 {
            Kind::Kernel { hardware, .. } | Kind::User { hardware, .. } => Ok(hardware.handle),
            Kind::Ethernet(_) => Err(EINVAL),
        }
    }

    /// The CQ as the Ethernet function uses it.
    pub(super) fn ethernet(&self) -> Option<&EthernetCq> {
        match &self.0 {
            Kind::Ethernet(cq) => Some(cq),
            _ => None,
        }
    }
}

impl rdma::cq::Cq<Device> for Cq {
    type KernelCq = PolledCq;

    fn create_cq(
        device: &Device,
        init: CqInitAttr,
        udata: Option<Udata<'_, Device>>,
    ) -> Result<(Self, u32)> {
        match udata {
            Some(udata) => Self::for_user(device, init, udata),
            None => Self::for_kernel(device, init),
        }
    }

    #[inline]
    fn kernel_cq(&self) -> Result<&PolledCq> {
        match &self.0 {
            Kind::Kernel { polled, .. } => Ok(polled),
            _ => Err(EINVAL),
        }
    }

    fn fill_res_cq_entry(&self, details: &mut ResEntry) -> Result {
        match &self.0 {
            Kind::Kernel { polled, .. } => polled.describe(details),
            Kind::User { hardware, .. } => details.put_driver_u64(c"cq_id", hardware.id.get()),
            Kind::Ethernet(_) => Ok(()),
        }
    }
}
