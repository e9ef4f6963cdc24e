// SPDX-License-Identifier: GPL-2.0

//! A kernel QP and its work queues while they are being created, whatever the QP's type.

use gdma::{
    hw::{QueueId, QueueKey},
    poll::QueueKind,
    post::{shadow, WorkQueue, WqRing, WqSize},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::AtomicFlag, Arc, UniqueArc},
};

use super::{
    post::{PostMode, RqType, SqType, WorkQueues, WqState, WrLimits},
    DestroyOnDrop, QpInner, QpLocked,
};
use crate::{
    driver::{
        cq::KernelCq,
        device::Device,
        dma_region::DmaRegion,
        fw::Firmware,
        platform::{enomem, Kernel},
        qp::{attr::RnicQp, create::cqs},
        queue::{queue_id, Queue},
        rnic::Rnic,
    },
    kernel_ext::refuse,
    mana::{Doorbell, Ring},
    rdma::{cq::Cq as _, qp::QpInitAttr, qp_attr::QpCap},
};

/// A QP that exists in the firmware, but is not yet attached to its CQs.
pub(super) struct NewQp {
    pub(super) inner: DestroyOnDrop,
    /// The polling ends of the SQ and of the RQ.
    pub(super) polling: [(shadow::Consumer<Kernel>, QueueKind<Kernel>); 2],
    pub(super) rq_id: QueueId,
}

impl NewQp {
    /// `max_sge_rd` is the most SGEs in an RDMA read, which only an RC QP has.
    ///
    /// The parts are large, so this is inlined and moves each of them straight to the heap.
    #[inline(always)]
    pub(super) fn new(
        qp: RnicQp,
        (sq, sq_type): (NewWq, SqType),
        (rq, rq_type): (NewWq, RqType),
        rq_id: QueueId,
        max_sge_rd: u32,
    ) -> Result<Self> {
        let failed = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let memory = UniqueArc::new_uninit(GFP_KERNEL)?;
        let limits = WrLimits {
            qp_num: qp.qp_num,
            cap: qp.attr.cap,
            max_sge_rd,
        };
        let queues = WorkQueues::new(sq.posting, sq_type, rq.posting, rq_type, limits);
        let locked = QpLocked {
            qp,
            gsi: None,
            table_entry: None,
            attachments: None,
            stop_unconfirmed: false,
        };
        let inner = memory.write_pin_init(pin_init!(QpInner {
            queues <- queues,
            locked <- new_mutex!(locked, "QpInner::locked"),
            failed,
            no_restart: AtomicFlag::new(false),
        }))?;
        Ok(Self {
            inner: DestroyOnDrop(inner.into()),
            polling: [(sq.shadow, sq.kind), (rq.shadow, rq.kind)],
            rq_id,
        })
    }
}

/// The SQ or the RQ of a [`NewQp`].
pub(super) struct NewWq {
    /// The posting end, and the CQ that the WRs complete on.
    pub(super) posting: (WqState, KernelCq),
    /// The polling end, which goes to that CQ.
    pub(super) shadow: shadow::Consumer<Kernel>,
    pub(super) kind: QueueKind<Kernel>,
}

/// The memory of a work queue, before the firmware has given the queue an id.
pub(super) struct WqMemory {
    size: WqSize,
    pub(super) region: DmaRegion,
    ring: Ring,
}

impl WqMemory {
    pub(super) fn new(rnic: &Rnic, size: WqSize) -> Result<Self> {
        let (Queue { region, .. }, ring) = Queue::kernel(&rnic.fw, size.ring_size)?;
        Ok(Self { size, region, ring })
    }

    /// For a queue without a shadow queue of its own: the MMQ, or the RQ for RDMA reads.
    pub(super) fn into_ring(self, rnic: &Rnic, id: QueueId) -> Result<WqRing<Kernel>> {
        let doorbell = Doorbell::new(&rnic.fw.mdev)?;
        Ok(WqRing::new(self.size.side, id, self.ring, doorbell, 0))
    }

    /// For the SQ or the RQ that the consumer posts to.
    pub(super) fn into_wq(
        self,
        rnic: &Rnic,
        id: QueueId,
        cq: &KernelCq,
        kind: QueueKind<Kernel>,
    ) -> Result<NewWq> {
        let size = self.size;
        let (producer, consumer) = shadow::new(size.max_wr, 0).map_err(enomem)?;
        let state = WqState {
            mode: PostMode::Refusing,
            wq: WorkQueue::new(size, self.into_ring(rnic, id)?, producer),
            key: QueueKey::new(size.side, id),
        };
        Ok(NewWq {
            posting: (state, cq.clone()),
            shadow: consumer,
            kind,
        })
    }
}

/// The send CQ and the receive CQ.
pub(super) fn kernel_cqs<'a>(init: &QpInitAttr<'a, Device>) -> Result<[&'a KernelCq; 2]> {
    let [send_cq, recv_cq] = cqs(init)?;
    Ok([send_cq.kernel_cq()?, recv_cq.kernel_cq()?])
}

/// Fails if either size is `None`. Otherwise updates `cap` to what the two queues hold.
pub(super) fn grant_sizes(
    cap: &mut QpCap,
    sq: Option<WqSize>,
    rq: Option<WqSize>,
) -> Result<(WqSize, WqSize)> {
    let (Some(sq), Some(rq)) = (sq, rq) else {
        let (side, max_wr, max_sge) = match sq {
            None => ("an SQ", cap.max_send_wr, cap.max_send_sge),
            Some(_) => ("an RQ", cap.max_recv_wr, cap.max_recv_sge),
        };
        return Err(refuse!(
            EINVAL,
            "{side} cannot hold {max_wr} WRs of {max_sge} SGEs"
        ));
    };
    (cap.max_send_wr, cap.max_send_sge) = (sq.max_wr, sq.max_sge);
    (cap.max_recv_wr, cap.max_recv_sge) = (rq.max_wr, rq.max_sge);
    Ok((sq, rq))
}

/// Checks the id that the firmware has given to a work queue. Polls ignore a CQE for id 0, as
/// upstream's do, because the device never uses that id.
pub(super) fn wq_id(fw: &Firmware, id: u32) -> Result<QueueId> {
    if id == 0 {
        return Err(fw.bad_reply(fmt!("a new work queue has the id 0")));
    }
    queue_id(fw, id)
}
