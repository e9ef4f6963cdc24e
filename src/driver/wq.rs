// SPDX-License-Identifier: GPL-2.0

//! Receive work queues for an RSS QP. The firmware creates them only together with that QP.

use kernel::{prelude::*, sync::Arc};

use super::{
    abi::{Request, WqRequest},
    cq::Cq,
    device::Device,
    wq_obj::{EthernetCq, QueueSlot},
};
use crate::{
    kernel_ext::refuse,
    rdma::{self, udata::Udata},
};

pub(crate) struct Wq {
    pub(super) queue: Arc<QueueSlot>,
    /// `None` for a WQ of the RNIC, which no QP can use.
    pub(super) cq: Option<EthernetCq>,
}

impl rdma::wq::Wq<Device> for Wq {
    fn create_wq(device: &Device, cq: &Cq, udata: Udata<'_, Device>) -> Result<Self> {
        let request = WqRequest::read(&udata)?;
        let queue = device.pin_queue(&udata, request.wq_buf_addr, request.wq_buf_size)?;
        let wq = Self {
            queue: QueueSlot::new(queue)?,
            cq: cq.ethernet_cq().cloned(),
        };
        udata.respond(&())?;
        Ok(wq)
    }

    /// A WQ is ready from its creation.
    fn modify_wq(&self) -> Result {
        Err(refuse!(EOPNOTSUPP, "a WQ has no state to change"))
    }
}
