// SPDX-License-Identifier: GPL-2.0

//! The parts of creating a QP in the firmware that kernel QPs and user QPs share.

use gdma::hw::{
    cmd::qp::{CreateRcQp, QpDoorbellAndCap, QpHandles, RcQpCreated},
    rc_wqe::MAX_RC_SEND_SGE,
};
use kernel::prelude::*;

use crate::{
    driver::{
        cq::Cq,
        device::Device,
        dma_region::{create_with_regions, DmaRegion},
        fw::FwObject,
        rnic::Rnic,
    },
    kernel_ext::refuse,
    rdma::{qp::QpInitAttr, qp_attr::QpCap},
};

/// The send CQ and the receive CQ. Fails if one is missing, which user space can cause.
pub(super) fn cqs<'a>(init: &QpInitAttr<'a, Device>) -> Result<[&'a Cq; 2]> {
    match (init.send_cq, init.recv_cq) {
        (Some(send_cq), Some(recv_cq)) => Ok([send_cq, recv_cq]),
        _ => Err(refuse!(EINVAL, "the QP needs a send CQ and a receive CQ")),
    }
}

pub(super) fn qp_handles(rnic: &Rnic, init: &QpInitAttr<'_, Device>) -> Result<QpHandles> {
    let [send_cq, recv_cq] = cqs(init)?;
    Ok(QpHandles {
        adapter: rnic.adapter,
        pd: init.pd.handle,
        send_cq: send_cq.handle()?,
        recv_cq: recv_cq.handle()?,
    })
}

pub(super) fn doorbell_and_cap(doorbell_page: u32, cap: &QpCap) -> QpDoorbellAndCap {
    QpDoorbellAndCap {
        doorbell_page,
        max_send_wr: cap.max_send_wr,
        max_recv_wr: cap.max_recv_wr,
        max_send_sge: cap.max_send_sge,
        max_recv_sge: cap.max_recv_sge,
    }
}

/// The DMA regions of an RC QP's queues (`enum mana_rc_queue_type`).
pub(super) struct RcRegions<'a> {
    pub(super) requester_sq: &'a mut DmaRegion,
    pub(super) responder_sq: &'a mut DmaRegion,
    pub(super) mmq: Option<&'a mut DmaRegion>,
    pub(super) requester_rq: &'a mut DmaRegion,
    pub(super) responder_rq: &'a mut DmaRegion,
}

#[inline(never)]
pub(super) fn create_rc_qp(
    rnic: &Rnic,
    handles: QpHandles,
    limits: QpDoorbellAndCap,
    regions: RcRegions<'_>,
    fixed_size_wqes: bool,
) -> Result<(RcQpCreated, FwObject)> {
    let RcRegions {
        requester_sq,
        responder_sq,
        mmq,
        requester_rq,
        responder_rq,
    } = regions;
    let region_handles = [
        requester_sq.handle()?,
        responder_sq.handle()?,
        requester_rq.handle()?,
        responder_rq.handle()?,
    ];
    let mmq_handle = mmq.as_ref().map(|mmq| mmq.handle()).transpose()?;
    let mut command = CreateRcQp::new(handles, region_handles, mmq_handle, limits);
    if fixed_size_wqes {
        let count = limits.max_send_sge;
        command = command.with_fixed_size_wqes(rnic.features).ok_or_else(|| {
            refuse!(
                EINVAL,
                "max_send_sge {count} is over the {MAX_RC_SEND_SGE} of a fixed-size WQE"
            )
        })?;
    }
    let regions: &mut [_] = match mmq {
        Some(mmq) => &mut [requester_sq, responder_sq, mmq, requester_rq, responder_rq],
        None => &mut [requester_sq, responder_sq, requester_rq, responder_rq],
    };
    create_with_regions(&rnic.fw, &command, regions)
}
