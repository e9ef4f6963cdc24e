// SPDX-License-Identifier: GPL-2.0

//! Completion queues: creating them. `cq/kernel.rs` has `poll_cq` and `req_notify_cq`.
//!
//! The RNIC's `max_cqe` is not a limit of the firmware: see `max_cqe.rs`. Programs and kernel
//! clients ask for more, so only `MAX_QUEUE_SIZE` limits its CQs.

mod kernel;
mod user;

use ::kernel::prelude::*;
use gdma::hw::{cmd::Handle, cqe::CQE_SIZE, page::cq_ring_size};

pub(super) use self::kernel::{CqAttachment, KernelCq};
use super::{
    abi::{CqRequest, IdResponse, Request},
    device::Device,
    eq::EqCqEntry,
    fw_cq::FwCq,
    limits::MAX_QUEUE_SIZE,
    max_cqe::FullSizeCq,
    queue::Queue,
    wq_obj::{EthernetCq, QueueSlot},
};
use crate::{
    kernel_ext::{refuse, work::OwnedWork},
    rdma::{self, cq::CqInitAttr, nldev::ResEntry, udata::Udata},
};

/// The `cqid` that a process is told for an Ethernet CQ, which gets its id only with its QP.
const INVALID_QUEUE_ID: u32 = u32::MAX;

pub(crate) struct Cq(CqKind);

enum CqKind {
    /// A kernel client's CQ on the RNIC.
    Kernel {
        _eq_entry: EqCqEntry,
        _flush_event_work: OwnedWork,
        cq: KernelCq,
        fw_cq: FwCq,
        _full_size: Option<FullSizeCq>,
    },
    /// A process's CQ on the RNIC.
    User { _eq_entry: EqCqEntry, fw_cq: FwCq },
    /// A process's CQ on the Ethernet function. The firmware creates it with its work queue.
    Ethernet(EthernetCq),
}

impl Cq {
    fn create_kernel(device: &Device, attr: CqInitAttr) -> Result<(Self, u32)> {
        let (rnic, mdev) = (device.rnic()?, &device.fw.mdev);
        let size = checked_ring_size(attr.cqe, cq_ring_size(attr.cqe))?;
        let _full_size = device.full_size_cqs.admit(&device.attr, &attr)?;
        let (queue, ring) = Queue::kernel(&rnic.fw, size)?;
        let fw_cq = FwCq::create(rnic, queue, attr.comp_vector, mdev.doorbell_page())?;
        let (cq, _flush_event_work) = KernelCq::new(mdev, fw_cq.id, ring, attr.comp_handler)?;
        let kind = CqKind::Kernel {
            _eq_entry: fw_cq.add_to_eq(rnic, attr.comp_vector, cq.listener())?,
            _flush_event_work,
            cq,
            fw_cq,
            _full_size,
        };
        Ok((Self(kind), size / CQE_SIZE))
    }

    fn create_user(
        device: &Device,
        attr: CqInitAttr,
        udata: Udata<'_, Device>,
    ) -> Result<(Self, u32)> {
        let request = CqRequest::read(&udata)?;
        // rdma-core has already rounded `cqe` up to a power of two.
        let size = checked_ring_size(attr.cqe, attr.cqe.checked_mul(CQE_SIZE))?;
        // The firmware sees an Ethernet CQ only with its QP, which is too late to fail this verb.
        let (cqe, max_cqe) = (attr.cqe, device.attr.max_cqe);
        if !device.is_rnic() && cqe > max_cqe {
            return Err(refuse!(
                EINVAL,
                "cqe {cqe} is over the device's max_cqe of {max_cqe}"
            ));
        }
        let queue = device.pin_queue(&udata, request.buf_addr, size)?;
        let listener = user::listener(&queue, attr.comp_handler)?;

        let (kind, cqid) = if let Some(rnic) = &device.rnic {
            let doorbell_page = udata.ucontext()?.doorbell_page;
            let fw_cq = FwCq::create(rnic, queue, attr.comp_vector, doorbell_page)?;
            let _eq_entry = fw_cq.add_to_eq(rnic, attr.comp_vector, listener)?;
            let cqid = fw_cq.id.get();
            (CqKind::User { _eq_entry, fw_cq }, cqid)
        } else {
            let cq = EthernetCq {
                queue: QueueSlot::new(queue)?,
                comp_vector: attr.comp_vector,
                listener,
            };
            (CqKind::Ethernet(cq), INVALID_QUEUE_ID)
        };
        udata.respond(&IdResponse::new(cqid))?;
        Ok((Self(kind), attr.cqe))
    }

    /// The firmware's handle for a CQ of the RNIC.
    pub(super) fn handle(&self) -> Result<Handle> {
        match &self.0 {
            CqKind::Kernel { fw_cq, .. } | CqKind::User { fw_cq, .. } => Ok(fw_cq.handle),
            CqKind::Ethernet(_) => Err(refuse!(EINVAL, "the CQ is the Ethernet device's")),
        }
    }

    pub(super) fn ethernet_cq(&self) -> Option<&EthernetCq> {
        match &self.0 {
            CqKind::Ethernet(cq) => Some(cq),
            _ => None,
        }
    }
}

impl rdma::cq::Cq<Device> for Cq {
    type KernelCq = KernelCq;

    fn create_cq(
        device: &Device,
        attr: CqInitAttr,
        udata: Option<Udata<'_, Device>>,
    ) -> Result<(Self, u32)> {
        match udata {
            Some(udata) => Self::create_user(device, attr, udata),
            None => Self::create_kernel(device, attr),
        }
    }

    #[inline]
    fn kernel_cq(&self) -> Result<&KernelCq> {
        match &self.0 {
            CqKind::Kernel { cq, .. } => Ok(cq),
            _ => Err(refuse_user_cq()),
        }
    }

    fn fill_res_cq_entry(&self, entry: &mut ResEntry) -> Result {
        match &self.0 {
            CqKind::Kernel { cq, .. } => cq.fill_res_cq_entry(entry),
            CqKind::User { fw_cq, .. } => entry.put_driver_u64(c"cq_id", fw_cq.id.get()),
            CqKind::Ethernet(_) => Ok(()),
        }
    }
}

/// Fails if the ring for `cqe` entries would be too large.
fn checked_ring_size(cqe: u32, size: Option<u32>) -> Result<u32> {
    const MAX_CQE: u32 = MAX_QUEUE_SIZE / CQE_SIZE;
    size.filter(|&size| size <= MAX_QUEUE_SIZE)
        .ok_or_else(|| refuse!(EINVAL, "cqe {cqe} is over the limit of {MAX_CQE}"))
}

#[cold]
#[inline(never)]
fn refuse_user_cq() -> Error {
    refuse!(EINVAL, "the kernel cannot use the CQ of a process")
}
