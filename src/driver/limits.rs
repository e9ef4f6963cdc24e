// SPDX-License-Identifier: GPL-2.0

//! What each function can do, as the firmware tells it.

use gdma::{
    command::{
        ethernet::Resources,
        rnic::{Capabilities, Features},
    },
    page::{BASIC_PAGE_SIZES, LARGE_PAGE_SIZES},
    wire::{
        page_list, rc,
        wqe::{MAX_RECEIVE_SGES, MAX_RECEIVE_SIZE, MAX_SEND_SIZE},
    },
};
use kernel::{
    prelude::*,
    sizes::{SZ_128M, SZ_1M},
};

use crate::{
    mana::Gdma,
    rdma::{qp_attr::Capacities, query::DeviceAttributes},
};

/// The largest queue in bytes, whether a process has it pinned or the kernel allocates it.
pub(super) const MAX_QUEUE_SIZE: u32 = SZ_128M as u32;

/// The size of the GID table of an RNIC port.
pub(super) const GIDS_PER_PORT: u16 = 16;

/// The most SGEs in a raw packet.
const MAX_RAW_SEND_SGES: u32 = 30;

/// What both functions have in common, given the sizes of their largest work queues.
fn common(gdma: &Gdma, send_size: u32, receive_size: u32) -> Result<DeviceAttributes> {
    let requests = (send_size / MAX_SEND_SIZE).min(receive_size / MAX_RECEIVE_SIZE);
    Ok(DeviceAttributes {
        vendor: gdma.vendor()?.into(),
        part: gdma.function_type().into(),
        page_sizes: BASIC_PAGE_SIZES,
        requests_per_queue: requests,
        entries_per_cq: requests,
        // About a quarter of a second.
        ack_delay: 16,
        ..DeviceAttributes::default()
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

pub(super) fn of_rnic(gdma: &Gdma, offered: &Capabilities) -> Result<DeviceAttributes> {
    let large_pages = if gdma.has_large_pages() {
        LARGE_PAGE_SIZES
    } else {
        0
    };
    // The larger OOB of a kernel RC send takes the room of one SGE.
    let (send_sges, fast_pages) = match offered.send_sges {
        sges if !has_kernel_rc(offered.features) => (sges, 0),
        0 | 1 => return Err(EPROTO),
        sges => (sges.wrapping_sub(1).min(rc::MAX_SGES), page_list::MAX_PAGES),
    };
    Ok(DeviceAttributes {
        page_sizes: BASIC_PAGE_SIZES | large_pages,
        qps: offered.qps,
        send_sges,
        fast_pages,
        receive_sges: offered.receive_sges,
        cqs: offered.cqs,
        memory_regions: offered.memory_regions,
        memory_windows: offered.memory_windows,
        pds: offered.pds,
        inbound_reads_per_qp: offered.inbound_reads,
        outbound_reads_per_qp: offered.outbound_reads,
        ..common(
            gdma,
            offered.requester_send_size,
            offered.requester_receive_size,
        )?
    })
}

/// The firmware does not tell all limits of the Ethernet function. The others are fixed.
pub(super) fn of_ethernet(gdma: &Gdma, offered: &Resources) -> Result<DeviceAttributes> {
    Ok(DeviceAttributes {
        qps: offered.send_queues.min(offered.receive_queues),
        send_sges: MAX_RAW_SEND_SGES,
        receive_sges: MAX_RECEIVE_SGES,
        cqs: offered.cqs,
        memory_regions: offered.memory_regions,
        pds: 0x6000,
        raw_checksums: true,
        ..common(gdma, SZ_1M as u32, SZ_1M as u32)?
    })
}

/// Refuses a QP that is larger than the device says it can be.
pub(super) fn check_qp(limits: &DeviceAttributes, asked: &Capacities) -> Result {
    let fits = asked.sends.max(asked.receives) <= limits.requests_per_queue
        && asked.send_sges <= limits.send_sges
        && asked.receive_sges <= limits.receive_sges;
    fits.then_some(()).ok_or(EINVAL)
}
