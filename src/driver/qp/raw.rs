// SPDX-License-Identifier: GPL-2.0

//! Raw packet QPs, as DPDK uses them: one for each send queue, and one RSS QP for all reception.

use gdma::{
    command::ethernet::{SteerReception, HASH_KEY_SIZE, INDIRECTION_ENTRIES},
    wire::Side,
};
use kernel::prelude::*;

use crate::{
    driver::{
        abi::{RawQpRequest, RawQpResponse, Request, RssQpRequest, RssQpResponse},
        cq::Cq,
        device::Device,
        queue::Queue,
        vport::{SharedQueue, VportUse, WqObject},
    },
    mana::{default_hash_key, CommandError, Port},
    rdma::{
        qp::QpInitAttr,
        qp_attr::{QpAttr, QpState},
        udata::Udata,
        wq::RwqIndTable,
    },
};

/// Marks the number of an RSS QP, because a send queue and a receive queue can have the same id.
const RSS_QP_NUMBER_BIT: u32 = 1 << 23;

/// A raw packet QP. It has no states, and works from its creation.
pub(super) struct RawQp {
    /// The vport may be steering packets to the objects.
    is_receiving: bool,
    objects: KVec<WqObject>,
    share: VportUse,
    attributes: QpAttr,
}

impl Drop for RawQp {
    fn drop(&mut self) {
        // While packets still go to the objects, they would complete on CQ ids with new owners.
        if self.is_receiving && self.share.vport.disable_rx().is_err() {
            self.objects
                .drain_all()
                .for_each(WqObject::leave_in_firmware);
        }
    }
}

impl RawQp {
    #[inline(never)]
    pub(super) fn create(
        device: &Device,
        init: QpInitAttr<'_, Device>,
        udata: Udata<'_, Device>,
    ) -> Result<Self> {
        match &init.rwq_ind_tbl {
            None => Self::sender(device, &init, udata),
            Some(table) => Self::receiver(device, &init, table, udata),
        }
    }

    fn new(share: VportUse, init: &QpInitAttr<'_, Device>, state: QpState) -> Self {
        Self {
            is_receiving: false,
            objects: KVec::new(),
            attributes: QpAttr {
                qp_state: state,
                cap: init.cap,
                port_num: share.vport.port().port_num(),
                ..QpAttr::default()
            },
            share,
        }
    }

    fn sender(
        device: &Device,
        init: &QpInitAttr<'_, Device>,
        udata: Udata<'_, Device>,
    ) -> Result<Self> {
        let request = RawQpRequest::read(&udata)?;
        let cq = init.send_cq.and_then(Cq::ethernet).ok_or(EINVAL)?;
        let port = Port::new(&device.firmware.mdev, request.port)?;
        let share = init.pd.vport.join_to_send(
            &device.firmware,
            port,
            init.pd.number,
            udata.ucontext()?.doorbell,
        )?;
        let mut qp = Self::new(share, init, QpState::Rts);

        let queue = SharedQueue::new(Queue::in_process(
            device,
            &udata,
            request.address,
            request.size,
        )?)?;
        let object = WqObject::create(&device.firmware, &qp.share, Side::Send, &queue, cq)?;
        let response = RawQpResponse {
            send_queue: object.queue_id.get(),
            cq: object.cq_id.get(),
            vport_offset: qp.share.vport.tx_vp_offset().into(),
            reserved: 0,
        };
        qp.objects.push(object, GFP_KERNEL)?;
        udata.respond(&response)?;
        Ok(qp)
    }

    fn receiver(
        device: &Device,
        init: &QpInitAttr<'_, Device>,
        table: &RwqIndTable<'_, Device>,
        udata: Udata<'_, Device>,
    ) -> Result<Self> {
        let request = RssQpRequest::read(&udata)?;
        let key = request.toeplitz_key()?.unwrap_or_else(default_hash_key);
        if table.wqs().len() > INDIRECTION_ENTRIES {
            return Err(EINVAL);
        }
        let share = init
            .pd
            .vport
            .join_to_receive(Port::new(&device.firmware.mdev, request.port)?)?;
        let mut qp = Self::new(share, init, QpState::Rtr);

        for wq in table.wqs() {
            let cq = wq.cq.as_ref().ok_or(EINVAL)?;
            let object =
                WqObject::create(&device.firmware, &qp.share, Side::Receive, &wq.queue, cq)?;
            qp.objects.push(object, GFP_KERNEL)?;
        }
        qp.steer(device, key)?;
        qp.report_ids(udata)?;
        Ok(qp)
    }

    // This and the next have large locals, which should not share a stack frame.
    #[inline(never)]
    fn steer(&mut self, device: &Device, key: [u8; HASH_KEY_SIZE]) -> Result {
        let mut handles = KVec::with_capacity(self.objects.len(), GFP_KERNEL)?;
        for object in self.objects.iter() {
            handles.push(object.handle, GFP_KERNEL)?;
        }
        let command =
            SteerReception::new(self.share.vport.handle(), &handles, key).ok_or(EINVAL)?;
        let result = device.firmware.mdev.send(&command);
        // A command without a reply may have had its effect.
        if matches!(result, Ok(_) | Err(CommandError::Unanswered(_))) {
            self.is_receiving = true;
        }
        result?;
        Ok(())
    }

    #[inline(never)]
    fn report_ids(&self, udata: Udata<'_, Device>) -> Result {
        let mut response = RssQpResponse {
            count: self.objects.len() as u64,
            ids: [[0; 2]; INDIRECTION_ENTRIES],
        };
        for (ids, object) in response.ids.iter_mut().zip(self.objects.iter()) {
            *ids = [object.cq_id.get(), object.queue_id.get()];
        }
        udata.respond(&response)
    }

    /// The id of the first work queue. No packet carries it, but `rdma resource` lists only QPs
    /// whose numbers differ.
    pub(super) fn number(&self) -> u32 {
        let id = self.objects.first().map_or(0, |first| first.queue_id.get());
        if self.is_receiving {
            id | RSS_QP_NUMBER_BIT
        } else {
            id
        }
    }

    pub(super) fn query(&self) -> QpAttr {
        self.attributes
    }
}
