// SPDX-License-Identifier: GPL-2.0

//! RC and UC QPs of processes. rdma-core posts to them without the driver.

use gdma::hw::cmd::qp::{CreateUcQp, QpDoorbellAndCap, QpHandles};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc, Mutex,
    },
};

use super::{
    attr::{FwQp, RnicQp},
    create::{create_rc_qp, doorbell_and_cap, qp_handles, RcRegions},
};
use crate::{
    driver::{
        abi::{QueueIdsResponse, RcExtension, RcQpRequest, Request, UcQpRequest},
        device::Device,
        dma_region::create_with_regions,
        qp_table::{QpListener, QpTableEntry},
        queue::queue_id,
    },
    kernel_ext::refuse,
    rdma::{
        qp::{QpEventHandler, QpInitAttr},
        qp_attr::{QpAttr, QpAttrChange, QpState, QpType},
        udata::Udata,
    },
};

pub(super) struct UserQp {
    _table_entry: QpTableEntry,
    qp: Pin<KBox<Mutex<RnicQp>>>,
    events: Arc<UserQpEvents>,
}

impl UserQp {
    /// Returns the QP and its `qp_num`.
    #[inline(never)]
    pub(super) fn create(
        device: &Device,
        init: QpInitAttr<'_, Device>,
        udata: Udata<'_, Device>,
    ) -> Result<(Self, u32)> {
        let rnic = device.rnic()?;
        let handles = qp_handles(rnic, &init)?;
        let limits = doorbell_and_cap(udata.ucontext()?.doorbell_page, &init.cap);
        let (fw_qp, qp_num, queue_ids) = match init.qp_type {
            QpType::Rc => create_rc(device, &udata, handles, limits)?,
            _ => create_uc(device, &udata, handles, limits)?,
        };
        for id in queue_ids {
            queue_id(&rnic.fw, id)?;
        }

        let qp = RnicQp::new(rnic, fw_qp, qp_num, &init)?;
        let qp = KBox::pin_init(new_mutex!(qp, "UserQp::qp"), GFP_KERNEL)?;
        let events = UserQpEvents {
            qp_num,
            failed: AtomicFlag::new(false),
            event_handler: init.event_handler,
        };
        let events = Arc::new(events, GFP_KERNEL)?;
        udata.respond(&queue_ids)?;
        // This comes last, because no event may be queued for a QP whose creation then fails.
        let _table_entry = rnic.qps.add(
            &rnic.fw.mdev.log,
            queue_id(&rnic.fw, qp_num)?,
            events.clone(),
        )?;
        Ok((
            Self {
                _table_entry,
                qp,
                events,
            },
            qp_num,
        ))
    }

    pub(super) fn modify_qp(&self, change: &QpAttrChange) -> Result {
        let mut qp = self.qp.lock();
        if qp.attr.qp_state == QpState::Reset {
            // This comes before the QP leaves RESET, because an event can arrive after a reset.
            self.events.failed.store(false, Relaxed);
        }
        Ok(qp.modify(change)?)
    }

    pub(super) fn query_qp(&self) -> QpAttr {
        let mut attr = self.qp.lock().attr;
        if self.events.failed.load(Relaxed) && attr.qp_state != QpState::Reset {
            attr.qp_state = QpState::Err;
        }
        attr
    }
}

/// Returns the QP, its `qp_num`, and the response for the process.
#[inline(never)]
fn create_rc(
    device: &Device,
    udata: &Udata<'_, Device>,
    handles: QpHandles,
    limits: QpDoorbellAndCap,
) -> Result<(FwQp, u32, QueueIdsResponse)> {
    let RcQpRequest { queues, extension } = RcQpRequest::read(udata)?;
    if extension != RcExtension::default() && !RcExtension::is_offered(device.features()) {
        return Err(refuse!(
            EOPNOTSUPP,
            "the firmware offers neither an MMQ nor fixed-size WQEs"
        ));
    }
    let pin = |addr, size| {
        device
            .pin_queue(udata, addr, size)
            .map(|queue| queue.region)
    };
    let mut requester_sq = pin(queues.queue_buf[0], queues.queue_size[0])?;
    let mut responder_sq = pin(queues.queue_buf[1], queues.queue_size[1])?;
    let mut requester_rq = pin(queues.queue_buf[2], queues.queue_size[2])?;
    let mut responder_rq = pin(queues.queue_buf[3], queues.queue_size[3])?;
    let mut mmq = extension
        .mmq()
        .map(|(addr, size)| pin(addr, size))
        .transpose()?;
    let regions = RcRegions {
        requester_sq: &mut requester_sq,
        responder_sq: &mut responder_sq,
        mmq: mmq.as_mut(),
        requester_rq: &mut requester_rq,
        responder_rq: &mut responder_rq,
    };
    let fixed_size = extension.wants_fixed_size_wqes();
    let (reply, _fw_object) = create_rc_qp(device.rnic()?, handles, limits, regions, fixed_size)?;

    let [requester_sq, responder_sq, mmq_id, requester_rq, responder_rq] = reply.queue_ids;
    let mmq = if mmq.is_some() { mmq_id } else { 0 };
    let ids = [
        requester_sq,
        responder_sq,
        requester_rq,
        responder_rq,
        mmq,
        0,
    ];
    let handle = reply.handle;
    Ok((FwQp { handle, _fw_object }, responder_rq, ids))
}

/// Returns the QP, its `qp_num`, and the response for the process.
#[inline(never)]
fn create_uc(
    device: &Device,
    udata: &Udata<'_, Device>,
    handles: QpHandles,
    limits: QpDoorbellAndCap,
) -> Result<(FwQp, u32, QueueIdsResponse)> {
    let request = UcQpRequest::read(udata)?;
    let pin = |addr, size| {
        device
            .pin_queue(udata, addr, size)
            .map(|queue| queue.region)
    };
    let mut sq = pin(request.queue_buf[0], request.queue_size[0])?;
    let mut rq = pin(request.queue_buf[1], request.queue_size[1])?;
    let mut mmq = pin(request.queue_buf[2], request.queue_size[2])?;
    let command = CreateUcQp::new(handles, [sq.handle()?, rq.handle()?, mmq.handle()?], limits);
    let regions = &mut [&mut sq, &mut rq, &mut mmq];
    let (reply, _fw_object) = create_with_regions(&device.fw, &command, regions)?;

    let ([sq, rq, mmq], handle) = (reply.queue_ids, reply.handle);
    Ok((FwQp { handle, _fw_object }, rq, [sq, rq, mmq, 0, 0, 0]))
}

/// Records that the QP has failed, and tells the process, which flushes its own WRs.
struct UserQpEvents {
    qp_num: u32,
    failed: AtomicFlag,
    event_handler: QpEventHandler,
}

impl QpListener for UserQpEvents {
    fn qp_num(&self) -> u32 {
        self.qp_num
    }

    fn on_fatal_event(&self) {
        self.failed.store(true, Relaxed);
        self.event_handler.qp_fatal();
    }

    fn device_stopped(&self) {
        self.failed.store(true, Relaxed);
    }
}
