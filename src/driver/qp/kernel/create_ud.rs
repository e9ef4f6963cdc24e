// SPDX-License-Identifier: GPL-2.0

//! Creating a UD or GSI QP in the firmware.

use gdma::{
    hw::{
        cmd::{
            qp::{CreatePortGsiQp, CreateUdQp, QpDoorbellAndCap, QpHandles},
            rnic::Features,
        },
        QueueId,
    },
    poll::QueueKind,
    post::WqSize,
};
use kernel::{prelude::*, sync::Arc};

use super::{
    new_qp::{grant_sizes, kernel_cqs, wq_id, NewQp, NewWq, WqMemory},
    post::{OverflowBuffer, RqType, SqType, UdSq},
};
use crate::{
    driver::{
        cq::KernelCq,
        device::Device,
        dma_region::create_with_regions,
        qp::{
            attr::{FwQp, RnicQp},
            create::{doorbell_and_cap, qp_handles},
        },
        rnic::Rnic,
    },
    rdma::{qp::QpInitAttr, qp_attr::QpType},
};

/// The `qp_num` of every GSI QP. Other QPs have the id of their RQ.
const GSI_QP_NUM: u32 = 1;

/// Creates a UD QP, and updates `init.cap` to what it holds.
pub(super) fn create_ud(rnic: &Arc<Rnic>, init: &mut QpInitAttr<'_, Device>) -> Result<NewQp> {
    Ok(create(rnic, init, RqType::Ud)?.0)
}

/// As [`create_ud`]. The result also has what it takes to create the QP again.
pub(super) fn create_gsi(
    rnic: &Arc<Rnic>,
    init: &mut QpInitAttr<'_, Device>,
) -> Result<(NewQp, KBox<UdQpSpec>)> {
    let overflow = OverflowBuffer::new(&rnic.fw.mdev, init.local_dma_lkey)?;
    let (new, spec) = match create(rnic, init, RqType::Gsi(Some(overflow))) {
        // The C driver never asks for the SGE of that buffer, so the firmware may not allow it.
        Err(error) if error != ENOMEM => create(rnic, init, RqType::Gsi(None)),
        result => result,
    }?;
    Ok((new, KBox::new(spec, GFP_KERNEL)?))
}

#[inline(never)]
fn create(
    rnic: &Arc<Rnic>,
    init: &mut QpInitAttr<'_, Device>,
    rq_type: RqType,
) -> Result<(NewQp, UdQpSpec)> {
    let (is_gsi, cap) = (init.qp_type == QpType::Gsi, init.cap);
    let has_overflow = matches!(rq_type, RqType::Gsi(Some(_)));
    let sq_size = WqSize::ud_sq(cap.max_send_wr, cap.max_send_sge);
    let rq_size = if has_overflow {
        WqSize::rq_with_overflow(cap.max_recv_wr, cap.max_recv_sge)
    } else {
        WqSize::rq(cap.max_recv_wr, cap.max_recv_sge)
    };
    let (sq_size, rq_size) = grant_sizes(&mut init.cap, sq_size, rq_size)?;
    let mut limits = doorbell_and_cap(rnic.fw.mdev.doorbell_page(), &init.cap);
    limits.max_recv_sge = limits.max_recv_sge.saturating_add(has_overflow.into());
    let mut spec = UdQpSpec {
        handles: qp_handles(rnic, init)?,
        qp_type: init.qp_type,
        limits,
        sq_size,
        rq_size,
        port_mac: None,
    };
    if is_gsi && rnic.features.has(Features::MULTI_PORT_GSI) {
        spec.port_mac = Some(rnic.port(init.port_num)?.mac_addr());
    }
    let created = spec.create(rnic, kernel_cqs(init)?)?;

    let qp_num = if is_gsi {
        GSI_QP_NUM
    } else {
        created.rq_id.get()
    };
    let qp = RnicQp::new(rnic, created.fw_qp, qp_num, init)?;
    let sq_type = SqType::Ud(UdSq::new(qp.port.clone(), init));
    let (sq, rq) = ((created.sq, sq_type), (created.rq, rq_type));
    let new = NewQp::new(qp, sq, rq, created.rq_id, 0)?;
    Ok((new, spec))
}

/// The parameters of a UD or GSI QP in the firmware.
pub(super) struct UdQpSpec {
    handles: QpHandles,
    qp_type: QpType,
    limits: QpDoorbellAndCap,
    sq_size: WqSize,
    rq_size: WqSize,
    /// Selects the port of a GSI QP, if each port can have one.
    port_mac: Option<[u8; 6]>,
}

/// The result of [`UdQpSpec::create`].
pub(super) struct NewUdQp {
    pub(super) sq: NewWq,
    pub(super) rq: NewWq,
    pub(super) rq_id: QueueId,
    pub(super) fw_qp: FwQp,
}

impl UdQpSpec {
    /// Allocates the two queues, and creates the QP from them.
    #[inline(never)]
    pub(super) fn create(
        &self,
        rnic: &Rnic,
        [send_cq, recv_cq]: [&KernelCq; 2],
    ) -> Result<NewUdQp> {
        let mut sq = WqMemory::new(rnic, self.sq_size)?;
        let mut rq = WqMemory::new(rnic, self.rq_size)?;
        let command = CreateUdQp {
            handles: self.handles,
            dma_region: [sq.region.handle()?, rq.region.handle()?],
            qp_type: self.qp_type as u32,
            limits: self.limits,
        };
        let regions = &mut [&mut sq.region, &mut rq.region];
        let (reply, _fw_object) = match self.port_mac {
            Some(mac) => {
                create_with_regions(&rnic.fw, &CreatePortGsiQp::new(command, mac), regions)
            }
            None => create_with_regions(&rnic.fw, &command, regions),
        }?;
        let ([sq_id, rq_id], handle) = (reply.queue_ids, reply.handle);
        let (sq_id, rq_id) = (wq_id(&rnic.fw, sq_id)?, wq_id(&rnic.fw, rq_id)?);
        let kind = || match self.qp_type {
            QpType::Gsi => QueueKind::Gsi,
            _ => QueueKind::Ud,
        };
        Ok(NewUdQp {
            sq: sq.into_wq(rnic, sq_id, send_cq, kind())?,
            rq: rq.into_wq(rnic, rq_id, recv_cq, kind())?,
            rq_id,
            fw_qp: FwQp { handle, _fw_object },
        })
    }
}
