// SPDX-License-Identifier: GPL-2.0

//! The limits that `query_device` reports, derived from those of the firmware.

use gdma::hw::{
    cmd::{
        ethernet::{MaxResources, INDIRECTION_ENTRIES},
        rnic::AdapterCaps,
    },
    page::{BASIC_PAGE_SIZES, LARGE_PAGE_SIZES, MANA_PAGE_SIZE},
    page_list,
    rc_wqe::MAX_RC_SEND_SGE,
    wqe::{MAX_RECV_SGE, MAX_RQE_SIZE, MAX_SQE_SIZE},
};
use kernel::{
    prelude::*,
    sizes::{SZ_128M, SZ_1M},
};

use super::kernel_rc::KernelRc;
use crate::{
    kernel_ext::log::debug,
    mana::GdmaDev,
    rdma::{
        qp_attr::QpType,
        query::{DeviceAttr, DeviceCapFlag},
    },
};

/// The largest queue in bytes, whether a process has it pinned or the kernel allocates it.
pub(super) const MAX_QUEUE_SIZE: u32 = SZ_128M as u32;

pub(super) const GID_TBL_LEN: u16 = 16;
/// A port has only the default P_Key.
pub(super) const PKEY_TBL_LEN: u16 = 1;

/// The encoding of about a quarter of a second (`MANA_CA_ACK_DELAY`).
const LOCAL_CA_ACK_DELAY: u8 = 16;

// The firmware does not report these limits of the Ethernet function. They are the C driver's.
const ETHERNET_MAX_SEND_SGE: u32 = 30;
const ETHERNET_MAX_PD: u32 = 0x6000;
const ETHERNET_MAX_WQ_SIZE: u32 = SZ_1M as u32;

/// After a verb has failed: logs each of its values that is over a limit of the device.
///
/// Each item has the name and the value, and then the name and the value of the limit.
pub(super) fn log_exceeded_limits(values: &[(&str, u32, &str, u32)]) {
    for (name, value, limit_name, limit) in values {
        if value > limit {
            debug(fmt!(
                "{name} {value} is over the device's {limit_name} of {limit}"
            ));
        }
    }
}

/// The attributes that both functions share, given the sizes in bytes of their largest SQ and RQ.
fn common_attr(mdev: &GdmaDev, max_sq_size: u32, max_rq_size: u32) -> Result<DeviceAttr> {
    let max_qp_wr = (max_sq_size / MAX_SQE_SIZE).min(max_rq_size / MAX_RQE_SIZE);
    Ok(DeviceAttr {
        vendor_id: mdev.vendor_id()?.into(),
        vendor_part_id: mdev.dev_type().into(),
        page_size_cap: BASIC_PAGE_SIZES,
        device_cap_flags: DeviceCapFlag::SysImageGuid.into(),
        max_mr_size: u64::MAX,
        max_pkeys: PKEY_TBL_LEN,
        max_qp_wr,
        max_cqe: max_qp_wr,
        ..DeviceAttr::default()
    })
}

pub(super) fn rnic_attr(
    mdev: &GdmaDev,
    caps: &AdapterCaps,
    kernel_rc: KernelRc,
) -> Result<DeviceAttr> {
    let common = common_attr(mdev, caps.max_requester_sq_size, caps.max_requester_rq_size)?;
    let mut attr = DeviceAttr {
        max_qp: caps.max_qp_count,
        max_send_sge: caps.max_send_sge_count,
        max_recv_sge: caps.max_recv_sge_count.min(MAX_RECV_SGE),
        max_cq: caps.max_cq_count,
        max_mr: caps.max_mr_count,
        max_mw: caps.mw_count,
        max_pd: caps.max_pd_count,
        max_qp_rd_atom: caps.max_inbound_read_limit,
        max_res_rd_atom: caps
            .max_inbound_read_limit
            .saturating_mul(caps.max_qp_count),
        max_qp_init_rd_atom: caps.max_outbound_read_limit,
        max_ah: u32::MAX,
        local_ca_ack_delay: LOCAL_CA_ACK_DELAY,
        ..common
    };
    attr.device_cap_flags |= DeviceCapFlag::RcRnrNakGen | DeviceCapFlag::PortActiveEvent;
    if mdev.has_large_pages() {
        attr.page_size_cap |= LARGE_PAGE_SIZES;
    }
    if let KernelRc::On = kernel_rc {
        // The larger OOB of a kernel RC send takes the room of one SGE.
        attr.max_send_sge = attr.max_send_sge.wrapping_sub(1).min(MAX_RC_SEND_SGE);
        attr.max_fast_reg_page_list_len = max_fast_reg_page_list_len(mdev);
        attr.device_cap_flags |= DeviceCapFlag::MemMgtExtensions;
    }
    // The SGEs of an RDMA read go in a receive WQE. nvmet asks for `max_sge_rd` send SGEs.
    attr.max_sge_rd = attr.max_recv_sge.min(attr.max_send_sge);
    Ok(attr)
}

/// The most pages in a fast registration.
///
/// NVMe makes this the size of its largest request, and maps adjacent pages as one DMA segment.
/// With bounce buffers, as in a confidential VM, a segment can have at most 256 KiB.
fn max_fast_reg_page_list_len(mdev: &GdmaDev) -> u32 {
    let mappable_pages = mdev.dma_max_mapping_size() / MANA_PAGE_SIZE;
    if mappable_pages < page_list::MAX_PAGES && !mdev.dma_keeps_page_offsets() {
        dev_notice!(
            mdev.device(),
            "mana_ib: DMA is bounced, so direct I/O over RDMA must use whole, aligned pages\n"
        );
    }
    mappable_pages.clamp(1, page_list::MAX_PAGES)
}

pub(super) fn ethernet_attr(mdev: &GdmaDev, resources: &MaxResources) -> Result<DeviceAttr> {
    let mut attr = DeviceAttr {
        max_qp: resources.max_sq.min(resources.max_rq),
        max_send_sge: ETHERNET_MAX_SEND_SGE,
        max_recv_sge: MAX_RECV_SGE,
        max_cq: resources.max_cq,
        max_mr: resources.max_mst,
        max_pd: ETHERNET_MAX_PD,
        max_wq_type_rq: resources.max_rq,
        // An indirection table uses no resource of the device other than its WQs.
        max_rwq_indirection_tables: resources.max_rq,
        raw_packet_ip_csum: true,
        ..common_attr(mdev, ETHERNET_MAX_WQ_SIZE, ETHERNET_MAX_WQ_SIZE)?
    };
    if resources.max_rq != 0 {
        attr.supported_qpts = &[QpType::RawPacket];
        attr.max_rwq_indirection_table_size = INDIRECTION_ENTRIES as u32;
    }
    Ok(attr)
}
