// SPDX-License-Identifier: GPL-2.0

//! What each function can do, as the firmware tells it.

use gdma::{
    command::{
        ethernet::{Resources, INDIRECTION_ENTRIES},
        rnic::{Capabilities, Features},
    },
    page::{BASIC_PAGE_SIZES, DEVICE_PAGE_SIZE, LARGE_PAGE_SIZES},
    wire::{
        page_list, rc,
        wqe::{MAX_RECEIVE_SGES, MAX_RECEIVE_SIZE, MAX_SEND_SIZE, MAX_UD_SEND_SGES},
    },
};
use kernel::{
    prelude::*,
    sizes::{SZ_128M, SZ_1M},
};

use super::device::Device;
use crate::{
    kernel_ext::refuse,
    mana::GdmaDev,
    rdma::{
        qp::QpInitAttr,
        qp_attr::{QpCap, QpType},
        query::{DeviceAttr, DeviceCapFlag},
    },
};

/// The largest queue in bytes, whether a process has it pinned or the kernel allocates it.
pub(super) const MAX_QUEUE_SIZE: u32 = SZ_128M as u32;

/// The size of the GID table of an RNIC port.
pub(super) const GIDS_PER_PORT: u16 = 16;

/// A port has only the default P_Key.
pub(super) const PKEYS_PER_PORT: u16 = 1;

/// The most SGEs in a raw packet.
const MAX_RAW_SEND_SGES: u32 = 30;

/// The least `max_cqe` that is reported along with kernel RC.
///
/// Storage clients get their CQs from `ib_cq_pool_get`, and iSER, RTRS and srpt ask for up to
/// 4,224 entries. Above `max_cqe`, that function makes CQs until the device has none left.
const KERNEL_RC_MAX_CQE: u32 = 16384;

/// What both functions have in common, given the sizes of their largest work queues.
fn common(mdev: &GdmaDev, send_size: u32, receive_size: u32) -> Result<DeviceAttr> {
    let requests = (send_size / MAX_SEND_SIZE).min(receive_size / MAX_RECEIVE_SIZE);
    Ok(DeviceAttr {
        vendor_id: mdev.vendor_id()?.into(),
        vendor_part_id: mdev.dev_type().into(),
        page_size_cap: BASIC_PAGE_SIZES,
        device_cap_flags: DeviceCapFlag::SysImageGuid.into(),
        max_mr_size: u64::MAX,
        max_pkeys: PKEYS_PER_PORT,
        max_qp_wr: requests,
        max_cqe: requests,
        ..DeviceAttr::default()
    })
}

/// Whether the kernel gets RC QPs and fast registration from an RNIC that has `features`.
///
/// No driver that runs on hardware with this kernel has them, so they have to be asked for.
pub(super) fn has_kernel_rc(features: Features) -> bool {
    crate::module_parameters::kernel_rc.value()
        && features.has(Features::EXTENDED_WQES)
        && features.has(Features::PLAIN_SEND_RING)
}

/// The most pages in a fast registration.
///
/// NVMe makes this the size of its largest request, and maps adjacent pages as one piece. With
/// bounce buffers, as in a confidential VM, a piece can be at most 256 KiB.
fn max_fast_reg_pages(mdev: &GdmaDev) -> u32 {
    let mappable = mdev.dma_max_mapping_size() / DEVICE_PAGE_SIZE;
    if mappable < page_list::MAX_PAGES && !mdev.dma_keeps_page_offsets() {
        dev_notice!(
            mdev.device(),
            "mana_ib: DMA is bounced, so direct I/O over RDMA must use whole, aligned pages\n"
        );
    }
    mappable.clamp(1, page_list::MAX_PAGES)
}

pub(super) fn of_rnic(mdev: &GdmaDev, offered: &Capabilities) -> Result<DeviceAttr> {
    let large_pages = if mdev.has_large_pages() {
        LARGE_PAGE_SIZES
    } else {
        0
    };
    // The larger OOB of a kernel RC send takes the room of one SGE.
    let (send_sges, fast_pages) = match offered.send_sges {
        sges if !has_kernel_rc(offered.features) => (sges, 0),
        0 | 1 => return Err(EPROTO),
        sges => (
            sges.wrapping_sub(1).min(rc::MAX_SGES),
            max_fast_reg_pages(mdev),
        ),
    };
    // No receive WQE has room for more.
    let receive_sges = offered.receive_sges.min(MAX_RECEIVE_SGES);
    let common = common(
        mdev,
        offered.requester_send_size,
        offered.requester_receive_size,
    )?;
    let mut device_cap_flags =
        common.device_cap_flags | DeviceCapFlag::RcRnrNakGen | DeviceCapFlag::PortActiveEvent;
    if fast_pages != 0 {
        device_cap_flags |= DeviceCapFlag::MemMgtExtensions;
    }
    Ok(DeviceAttr {
        page_size_cap: BASIC_PAGE_SIZES | large_pages,
        max_qp: offered.qps,
        max_send_sge: send_sges,
        max_fast_reg_page_list_len: fast_pages,
        max_recv_sge: receive_sges,
        max_cq: offered.cqs,
        max_mr: offered.memory_regions,
        max_mw: offered.memory_windows,
        max_pd: offered.pds,
        max_qp_rd_atom: offered.inbound_reads,
        max_res_rd_atom: offered.inbound_reads.saturating_mul(offered.qps),
        max_qp_init_rd_atom: offered.outbound_reads,
        // A read has its SGEs in a receive WQE.
        max_sge_rd: receive_sges.min(send_sges),
        max_ah: u32::MAX,
        // About a quarter of a second.
        local_ca_ack_delay: 16,
        device_cap_flags,
        max_cqe: if fast_pages == 0 {
            common.max_cqe
        } else {
            common.max_cqe.max(KERNEL_RC_MAX_CQE)
        },
        ..common
    })
}

/// The firmware does not tell all limits of the Ethernet function. The others are fixed.
pub(super) fn of_ethernet(mdev: &GdmaDev, offered: &Resources) -> Result<DeviceAttr> {
    let has_rss = offered.receive_queues != 0;
    Ok(DeviceAttr {
        max_qp: offered.send_queues.min(offered.receive_queues),
        max_send_sge: MAX_RAW_SEND_SGES,
        max_recv_sge: MAX_RECEIVE_SGES,
        max_cq: offered.cqs,
        max_mr: offered.memory_regions,
        max_pd: 0x6000,
        max_wq_type_rq: offered.receive_queues,
        supported_qpts: if has_rss { &[QpType::RawPacket] } else { &[] },
        // A table takes nothing from the device but its WQs.
        max_rwq_indirection_tables: offered.receive_queues,
        max_rwq_indirection_table_size: if has_rss {
            INDIRECTION_ENTRIES as u32
        } else {
            0
        },
        raw_packet_ip_csum: true,
        ..common(mdev, SZ_1M as u32, SZ_1M as u32)?
    })
}

/// The capacities that a new QP gets. Its creator is told them.
///
/// The firmware judges the sizes of the RNIC's QPs, and may accept more than it reports.
pub(super) fn grant_qp(limits: &DeviceAttr, init: &QpInitAttr<'_, Device>) -> Result<QpCap> {
    // Neither this driver nor rdma-core's provider can post inline data. Programs such as rsockets
    // ask for some and then use what they get, so a refusal would stop them too.
    let mut cap = QpCap {
        max_inline_data: 0,
        ..init.cap
    };
    match init.qp_type {
        // The firmware never sees the capacities of a raw QP, so it cannot judge them.
        QpType::RawPacket => {
            if cap.max_send_wr > limits.max_qp_wr || cap.max_send_sge > limits.max_send_sge {
                return Err(refuse(EINVAL, c"raw QP exceeds max_qp_wr or max_send_sge"));
            }
            // Packets arrive on the WQs of an RSS QP, which has no send queue.
            (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
            if init.rwq_ind_tbl.is_some() {
                (cap.max_send_wr, cap.max_send_sge) = (0, 0);
            }
        }
        // A client may ask for the device's `max_send_sge`, which only RC and UC sends can have.
        QpType::Ud | QpType::Gsi if cap.max_send_sge <= limits.max_send_sge => {
            cap.max_send_sge = cap.max_send_sge.min(MAX_UD_SEND_SGES);
        }
        _ => {}
    }
    Ok(cap)
}
