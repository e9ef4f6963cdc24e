// SPDX-License-Identifier: GPL-2.0

//! Receive queues for an RSS QP. The firmware creates them only with that QP.

use kernel::{prelude::*, sync::Arc};

use super::{
    abi::{Request, WqRequest},
    cq::Cq,
    device::Device,
    queue::Queue,
    vport::{EthernetCq, SharedQueue},
};
use crate::rdma::{self, udata::Udata};

/// A receive queue.
pub(crate) struct Wq {
    pub(super) queue: Arc<SharedQueue>,
    /// A WQ of the RNIC has none, and no QP can use it.
    pub(super) cq: Option<EthernetCq>,
}

impl rdma::wq::Wq<Device> for Wq {
    fn create_wq(device: &Device, cq: &Cq, udata: Udata<'_, Device>) -> Result<Self> {
        let request = WqRequest::read(&udata)?;
        let wq = Self {
            queue: SharedQueue::new(Queue::in_process(
                device,
                &udata,
                request.address,
                request.size,
            )?)?,
            cq: cq.ethernet().cloned(),
        };
        udata.respond(&())?;
        Ok(wq)
    }

    /// A WQ is ready from its creation, and has no state to change.
    fn modify_wq(&self) -> Result {
        Err(EOPNOTSUPP)
    }
}
