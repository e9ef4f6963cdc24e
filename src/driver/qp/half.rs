// SPDX-License-Identifier: GPL-2.0

//! The making of a kernel QP's work queues.

use gdma::{
    shadow,
    wire::{QueueId, QueueKey},
    Geometry, WorkQueue, WorkRing,
};
use kernel::prelude::*;

use crate::{
    driver::{
        cq::{Cq, PolledCq},
        device::Device,
        engine::{no_memory, Kernel},
        memory::Region,
        queue::{queue_id, Queue},
        rnic::Rnic,
    },
    kernel_ext::refuse,
    mana::{Doorbell, Ring},
    rdma::{cq::Cq as _, qp::QpInitAttr, qp_attr::QpCap},
};

/// The completing end of a shadow queue.
pub(super) type Records = shadow::Consumer<Kernel>;

/// The posting end of one side of a QP, and where it completes.
pub(super) struct Half {
    pub(super) queue: WorkQueue<Kernel>,
    pub(super) cq: PolledCq,
    pub(super) key: QueueKey,
}

/// A work queue of a QP that is being created.
pub(super) struct Plan {
    geometry: Geometry,
    pub(super) region: Region,
    ring: Ring,
}

impl Plan {
    pub(super) fn new(rnic: &Rnic, geometry: Geometry) -> Result<Self> {
        let (queue, ring) = Queue::in_kernel(&rnic.firmware, geometry.ring_size())?;
        Ok(Self {
            geometry,
            region: queue.region,
            ring,
        })
    }

    /// Makes a queue whose requests are recorded with those of another.
    pub(super) fn into_ring(self, rnic: &Rnic, id: QueueId) -> Result<WorkRing<Kernel>> {
        let doorbell = Doorbell::new(&rnic.firmware.mdev)?;
        Ok(WorkRing::new(
            self.geometry.side(),
            id,
            self.ring,
            doorbell,
            0,
        ))
    }

    /// Makes the main queue of a side, which completes on `cq`.
    pub(super) fn into_half(
        self,
        rnic: &Rnic,
        id: QueueId,
        cq: &PolledCq,
    ) -> Result<(Half, Records)> {
        let geometry = self.geometry;
        let (producer, consumer) = shadow::channel(geometry.requests(), 0).map_err(no_memory)?;
        let half = Half {
            queue: WorkQueue::new(geometry, self.into_ring(rnic, id)?, producer),
            cq: cq.clone(),
            key: QueueKey::new(geometry.side(), id),
        };
        Ok((half, consumer))
    }
}

/// The CQs of the send side and the receive side.
pub(super) fn cqs<'a>(init: &QpInitAttr<'a, Device>) -> Result<[&'a PolledCq; 2]> {
    let polled = |cq: Option<&'a Cq>| cq.ok_or(EINVAL)?.kernel_cq();
    Ok([polled(init.send_cq)?, polled(init.recv_cq)?])
}

/// Checks that both sides can exist, and updates `capacities` to what they hold.
pub(super) fn geometries(
    capacities: &mut QpCap,
    send: Option<Geometry>,
    receive: Option<Geometry>,
) -> Result<(Geometry, Geometry)> {
    let (Some(send), Some(receive)) = (send, receive) else {
        return Err(refuse(
            EINVAL,
            c"the QP has more SGEs or requests than a work queue holds",
        ));
    };
    (capacities.max_send_wr, capacities.max_send_sge) = (send.requests(), send.sges());
    (capacities.max_recv_wr, capacities.max_recv_sge) = (receive.requests(), receive.sges());
    Ok((send, receive))
}

/// Checks the id that the firmware has given to a work queue. Polls ignore a CQE for id 0, as
/// upstream's do, because the device never uses that id.
pub(super) fn work_queue_id(id: u32) -> Result<QueueId> {
    if id == 0 {
        return Err(refuse(
            EPROTO,
            c"the firmware has given a work queue the id 0",
        ));
    }
    queue_id(id)
}
