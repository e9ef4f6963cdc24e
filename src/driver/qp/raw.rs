// SPDX-License-Identifier: GPL-2.0

//! Raw packet QPs, as DPDK uses them: one QP for each SQ, and one RSS QP for all receive WQs.

use gdma::hw::{
    cmd::ethernet::{ConfigVportRx, HASH_KEY_SIZE, INDIRECTION_ENTRIES},
    Side,
};
use kernel::prelude::*;

use crate::{
    driver::{
        abi::{RawQpRequest, RawQpResponse, Request, RssQpRequest, RssQpResponse},
        cq::Cq,
        device::Device,
        vport::VportRef,
        wq_obj::{QueueSlot, WqObj},
    },
    kernel_ext::refuse,
    mana::{default_hash_key, CommandError, Port},
    rdma::{
        qp::QpInitAttr,
        qp_attr::{QpAttr, QpState},
        udata::Udata,
        wq::RwqIndTable,
    },
};

/// Marks the `qp_num` of an RSS QP, because an SQ and an RQ can have the same id.
const RSS_QP_NUM_BIT: u32 = 1 << 23;

/// A raw packet QP. It has no state machine, and works as soon as it is created.
pub(super) struct RawQp {
    /// The vport may be steering packets to `wq_objs`.
    rx_enabled: bool,
    wq_objs: KVec<WqObj>,
    vport: VportRef,
    attr: QpAttr,
}

impl Drop for RawQp {
    fn drop(&mut self) {
        // If packets still arrive, destroying the WQ objects would make them complete on CQ ids
        // that have new owners.
        if self.rx_enabled && self.vport.vport.disable_rx().is_err() {
            self.wq_objs.drain_all().for_each(WqObj::leave_in_firmware);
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
            None => Self::create_send_qp(device, &init, udata),
            Some(table) => Self::create_rss_qp(device, &init, table, udata),
        }
    }

    fn new(vport: VportRef, init: &QpInitAttr<'_, Device>, qp_state: QpState) -> Self {
        Self {
            rx_enabled: false,
            wq_objs: KVec::new(),
            attr: QpAttr {
                qp_state,
                cap: init.cap,
                port_num: vport.vport.port().port_num(),
                ..QpAttr::default()
            },
            vport,
        }
    }

    fn create_send_qp(
        device: &Device,
        init: &QpInitAttr<'_, Device>,
        udata: Udata<'_, Device>,
    ) -> Result<Self> {
        let (fw, pd) = (&device.fw, init.pd);
        let request = RawQpRequest::read(&udata)?;
        let cq = init
            .send_cq
            .and_then(Cq::ethernet_cq)
            .ok_or_else(|| refuse!(EINVAL, "the QP needs a send CQ"))?;
        let port = Port::new(&fw.mdev, request.port)?;
        let doorbell_page = udata.ucontext()?.doorbell_page;
        let vport = pd.vport.add_send_qp(fw, port, pd.pdn, doorbell_page)?;
        let mut qp = Self::new(vport, init, QpState::Rts);

        let sq = device.pin_queue(&udata, request.sq_buf_addr, request.sq_buf_size)?;
        let wq_obj = WqObj::create(fw, &qp.vport, Side::Send, &QueueSlot::new(sq)?, cq)?;
        let response = RawQpResponse {
            sqid: wq_obj.wq_id.get(),
            cqid: wq_obj.cq_id.get(),
            tx_vp_offset: qp.vport.vport.tx_vp_offset().into(),
            reserved: 0,
        };
        qp.wq_objs.push(wq_obj, GFP_KERNEL)?;
        udata.respond(&response)?;
        Ok(qp)
    }

    fn create_rss_qp(
        device: &Device,
        init: &QpInitAttr<'_, Device>,
        table: &RwqIndTable<'_, Device>,
        udata: Udata<'_, Device>,
    ) -> Result<Self> {
        let request = RssQpRequest::read(&udata)?;
        let key = request.toeplitz_key()?.unwrap_or_else(default_hash_key);
        let count = table.wqs().len();
        if count > INDIRECTION_ENTRIES {
            return Err(refuse!(
                EINVAL,
                "the indirection table has {count} WQs, over the limit of {INDIRECTION_ENTRIES}"
            ));
        }
        let port = Port::new(&device.fw.mdev, request.port)?;
        let mut qp = Self::new(init.pd.vport.add_rss_qp(port)?, init, QpState::Rtr);

        for wq in table.wqs() {
            let cq = wq
                .cq
                .as_ref()
                .ok_or_else(|| refuse!(EINVAL, "a WQ is not the Ethernet device's"))?;
            let wq_obj = WqObj::create(&device.fw, &qp.vport, Side::Recv, &wq.queue, cq)?;
            qp.wq_objs.push(wq_obj, GFP_KERNEL)?;
        }
        qp.enable_rx(device, key)?;
        qp.respond_with_ids(udata)?;
        Ok(qp)
    }

    // This function and the next have large locals, which should not share a stack frame.
    #[inline(never)]
    fn enable_rx(&mut self, device: &Device, key: [u8; HASH_KEY_SIZE]) -> Result {
        let mut handles = KVec::with_capacity(self.wq_objs.len(), GFP_KERNEL)?;
        for wq_obj in self.wq_objs.iter() {
            handles.push(wq_obj.handle, GFP_KERNEL)?;
        }
        let command = ConfigVportRx::new(self.vport.vport.handle(), &handles, key).ok_or(EINVAL)?;
        let result = device.fw.mdev.send(&command);
        // A command without a reply may have taken effect.
        self.rx_enabled = matches!(result, Ok(_) | Err(CommandError::Unanswered(_)));
        Ok(result.map(drop)?)
    }

    #[inline(never)]
    fn respond_with_ids(&self, udata: Udata<'_, Device>) -> Result {
        let mut response = RssQpResponse {
            num_entries: self.wq_objs.len() as u64,
            entries: [[0; 2]; INDIRECTION_ENTRIES],
        };
        for (entry, wq_obj) in response.entries.iter_mut().zip(self.wq_objs.iter()) {
            *entry = [wq_obj.cq_id.get(), wq_obj.wq_id.get()];
        }
        udata.respond(&response)
    }

    /// The id of the first work queue. No packet carries it, but `rdma resource` lists only QPs
    /// whose numbers differ.
    pub(super) fn qp_num(&self) -> u32 {
        let id = self.wq_objs.first().map_or(0, |first| first.wq_id.get());
        let is_rss_qp = self.attr.qp_state == QpState::Rtr;
        if is_rss_qp {
            id | RSS_QP_NUM_BIT
        } else {
            id
        }
    }

    pub(super) fn query_qp(&self) -> QpAttr {
        self.attr
    }
}
