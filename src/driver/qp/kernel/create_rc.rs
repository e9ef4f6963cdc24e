// SPDX-License-Identifier: GPL-2.0

//! Creating a kernel client's RC QP in the firmware.

use gdma::{
    hw::{
        cmd::qp::RcQpCreated, page::MANA_PAGE_SIZE, wqe::MAX_RECV_SGE, QueueId, QueueKey, RcQueue,
        Side,
    },
    poll::{QueueKind, RcAckState},
    post::{RcRequester, WqSize},
};
use kernel::prelude::*;

use super::{
    new_qp::{grant_sizes, kernel_cqs, wq_id, NewQp, WqMemory},
    post::{RcSq, RqType, SqType},
};
use crate::{
    driver::{
        device::Device,
        fw::Firmware,
        qp::{
            attr::{FwQp, RnicQp},
            create::{create_rc_qp, doorbell_and_cap, qp_handles, RcRegions},
        },
        queue::Queue,
    },
    kernel_ext::refuse,
    mana::Doorbell,
    rdma::qp::QpInitAttr,
};

/// Creates the QP, and updates `init.cap` to what it holds.
#[inline(never)]
pub(super) fn create_rc(device: &Device, init: &mut QpInitAttr<'_, Device>) -> Result<NewQp> {
    device.require_kernel_rc()?;
    let (rnic, mdev) = (device.rnic()?, &device.fw.mdev);
    let sq_size = WqSize::rc_sq(init.cap.max_send_wr, init.cap.max_send_sge);
    let rq_size = WqSize::rq(init.cap.max_recv_wr, init.cap.max_recv_sge);
    let (sq_size, rq_size) = grant_sizes(&mut init.cap, sq_size, rq_size)?;
    let [send_cq, recv_cq] = kernel_cqs(init)?;
    let too_many_wrs = || refuse!(EINVAL, "an RC QP cannot hold {} send WRs", sq_size.max_wr);
    // Every pending send WR could be a registration, or an RDMA read.
    let mmq_size = WqSize::mmq(sq_size.max_wr).ok_or_else(too_many_wrs)?;
    let max_sge_rd = sq_size
        .max_sge
        .min(device.attr.max_recv_sge)
        .min(MAX_RECV_SGE);
    let read_rq_size = WqSize::rq(sq_size.max_wr, max_sge_rd).ok_or_else(too_many_wrs)?;

    let mut sq = WqMemory::new(rnic, sq_size)?;
    // Only the device posts to this queue, so the driver needs no access to it.
    let mut responder_sq = Queue::kernel(&rnic.fw, MANA_PAGE_SIZE)?.0.region;
    let mut mmq = WqMemory::new(rnic, mmq_size)?;
    let mut read_rq = WqMemory::new(rnic, read_rq_size)?;
    let mut rq = WqMemory::new(rnic, rq_size)?;
    let regions = RcRegions {
        requester_sq: &mut sq.region,
        responder_sq: &mut responder_sq,
        mmq: Some(&mut mmq.region),
        requester_rq: &mut read_rq.region,
        responder_rq: &mut rq.region,
    };
    let limits = doorbell_and_cap(mdev.doorbell_page(), &init.cap);
    let (reply, _fw_object) = create_rc_qp(rnic, qp_handles(rnic, init)?, limits, regions, true)?;

    let (sq_id, rq_id) = check_queue_ids(&rnic.fw, &reply)?;
    let read_rq_id = rq_id.sibling(RcQueue::REQUESTER_RQ);
    let requester = RcRequester::new(
        sq_size,
        read_rq.into_ring(rnic, read_rq_id)?,
        read_rq_size.max_sge,
        mmq.into_ring(rnic, sq_id.sibling(RcQueue::MMQ))?,
    );
    let sq_kind = QueueKind::RcSend {
        acks: KBox::new(
            RcAckState::new(read_rq_id, Doorbell::new(mdev)?),
            GFP_KERNEL,
        )?,
        other_side_key: QueueKey::new(Side::Recv, rq_id),
    };
    let rq_kind = QueueKind::RcRecv {
        other_side_key: QueueKey::new(Side::Send, sq_id),
    };
    let handle = reply.handle;
    let sq_type = SqType::Rc(RcSq::new(requester, rnic.features, init));
    let sq = (sq.into_wq(rnic, sq_id, send_cq, sq_kind)?, sq_type);
    let rq = (rq.into_wq(rnic, rq_id, recv_cq, rq_kind)?, RqType::Rc);
    let qp = RnicQp::new(rnic, FwQp { handle, _fw_object }, rq_id.get(), init)?;
    NewQp::new(qp, sq, rq, rq_id, max_sge_rd)
}

/// Returns the ids of the requester's SQ and the responder's RQ.
///
/// Polling tells the five queues apart by the subtype in their ids, so each must have the right
/// subtype, and otherwise the id of the two that are returned.
fn check_queue_ids(fw: &Firmware, reply: &RcQpCreated) -> Result<(QueueId, QueueId)> {
    let [sq, .., rq] = reply.queue_ids;
    let (sq, rq) = (wq_id(fw, sq)?, wq_id(fw, rq)?);
    let expected = [
        sq.sibling(RcQueue::REQUESTER_SQ),
        sq.sibling(RcQueue::RESPONDER_SQ),
        sq.sibling(RcQueue::MMQ),
        rq.sibling(RcQueue::REQUESTER_RQ),
        rq.sibling(RcQueue::RESPONDER_RQ),
    ];
    if reply.queue_ids != expected.map(QueueId::get) {
        let ids = reply.queue_ids;
        return Err(fw.bad_reply(fmt!(
            "the queue ids {ids:?} of a new RC QP have the wrong subtypes"
        )));
    }
    Ok((sq, rq))
}
