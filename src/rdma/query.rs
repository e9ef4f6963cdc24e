// SPDX-License-Identifier: GPL-2.0

//! What a device says of itself and of its ports.

use kernel::{
    error::{from_result, to_result},
    prelude::*,
};

use super::{device::provider, udata, Provider};
use crate::bindings;

/// The attributes of a device. Each number without a comment is the limit that it names.
#[derive(Clone, Copy, Default)]
pub(crate) struct DeviceAttributes {
    /// The PCI vendor.
    pub(crate) vendor: u32,
    /// The vendor's number for the part.
    pub(crate) part: u32,
    /// The page sizes that memory regions can use, one bit each.
    pub(crate) page_sizes: u64,
    pub(crate) qps: u32,
    pub(crate) requests_per_queue: u32,
    pub(crate) send_sges: u32,
    pub(crate) receive_sges: u32,
    pub(crate) cqs: u32,
    pub(crate) entries_per_cq: u32,
    pub(crate) memory_regions: u32,
    pub(crate) memory_windows: u32,
    pub(crate) pds: u32,
    pub(crate) inbound_reads_per_qp: u32,
    pub(crate) outbound_reads_per_qp: u32,
    /// The most pages in a fast registration, or 0 if there is none.
    pub(crate) fast_pages: u32,
    /// An acknowledgement takes at most 4.096 µs times two to this power.
    pub(crate) ack_delay: u8,
    /// RC QPs answer with an RNR NAK if they have no receive.
    pub(crate) rnr_naks: bool,
    /// The ports are RoCE ports, whose changes of state give events.
    pub(crate) port_events: bool,
    pub(crate) max_ah: u32,
    pub(crate) max_sge_rd: u32,
    /// Receive WQs, for raw packet QPs with RSS.
    pub(crate) max_wq: u32,
    pub(crate) max_rwq_indirection_table_size: u32,
    /// Raw packet QPs can fill in IP checksums.
    pub(crate) raw_checksums: bool,
}

/// What a port carries.
#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    /// Ethernet frames, from raw packet QPs.
    RawPacket,
    /// RoCE v2.
    Roce {
        /// The size of the GID table.
        gids: u16,
        /// The port has a GSI QP, and so connection management.
        managed: bool,
    },
}

/// Whether a port can carry packets.
#[derive(Clone, Copy)]
pub(crate) enum LinkState {
    /// It is turned off.
    Disabled,
    /// It is turned on, and has no link.
    NoCarrier,
    Up,
}

impl LinkState {
    /// The value of `enum ib_port_state`.
    pub(super) fn port_state(self) -> u32 {
        match self {
            Self::Disabled | Self::NoCarrier => bindings::IB_PORT_DOWN,
            Self::Up => bindings::IB_PORT_ACTIVE,
        }
    }

    fn phys_state(self) -> u8 {
        (match self {
            Self::Disabled => bindings::IB_PORT_PHYS_STATE_DISABLED,
            Self::NoCarrier => bindings::IB_PORT_PHYS_STATE_POLLING,
            Self::Up => bindings::IB_PORT_PHYS_STATE_LINK_UP,
        }) as u8
    }
}

/// The attributes of a port. It has a single P_Key, the default one.
pub(crate) struct PortAttributes {
    /// What it carries. This must not change.
    pub(crate) protocol: Protocol,
    pub(crate) link: LinkState,
    /// The MTU of its netdev.
    pub(crate) link_mtu: u32,
    /// The largest MTU that its netdev can be given.
    pub(crate) max_link_mtu: u32,
    /// The largest message in bytes.
    pub(crate) max_message: u32,
}

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.query_device = Some(query_device::<P>);
    ops.query_port = Some(query_port::<P>);
    ops.query_pkey = Some(query_pkey);
    ops.get_port_immutable = Some(get_port_immutable::<P>);
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn query_device<P: Provider>(
    device: *mut bindings::ib_device,
    out: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a valid device, valid or no udata, and zeroed attributes that
        // are ours to fill.
        let (attributes, guid, out) = unsafe {
            udata::expect_none(udata)?;
            (
                provider::<P>(device).attributes(),
                (*device).node_guid,
                &mut *out,
            )
        };
        // User space gets the limits as `int`.
        let limit = |value: u32| value.min(c_int::MAX.unsigned_abs());

        out.sys_image_guid = guid;
        out.vendor_id = attributes.vendor;
        out.vendor_part_id = attributes.part;
        out.device_cap_flags = bindings::IB_DEVICE_SYS_IMAGE_GUID as u64;
        out.max_mr_size = u64::MAX;
        out.page_size_cap = attributes.page_sizes;
        out.max_qp = limit(attributes.qps);
        out.max_qp_wr = limit(attributes.requests_per_queue);
        out.max_send_sge = limit(attributes.send_sges);
        out.max_recv_sge = limit(attributes.receive_sges);
        out.max_sge_rd = limit(attributes.max_sge_rd);
        out.max_cq = limit(attributes.cqs);
        out.max_cqe = limit(attributes.entries_per_cq);
        out.max_mr = limit(attributes.memory_regions);
        out.max_mw = limit(attributes.memory_windows);
        out.max_pd = limit(attributes.pds);
        out.max_qp_rd_atom = limit(attributes.inbound_reads_per_qp);
        out.max_res_rd_atom = limit(out.max_qp_rd_atom.saturating_mul(out.max_qp));
        out.max_qp_init_rd_atom = limit(attributes.outbound_reads_per_qp);
        out.max_ah = limit(attributes.max_ah);
        out.max_pkeys = 1;
        out.local_ca_ack_delay = attributes.ack_delay;
        if attributes.rnr_naks {
            out.device_cap_flags |= bindings::IB_DEVICE_RC_RNR_NAK_GEN as u64;
        }
        if attributes.port_events {
            out.device_cap_flags |= bindings::IB_DEVICE_PORT_ACTIVE_EVENT as u64;
        }
        if attributes.max_wq != 0 {
            out.max_wq_type_rq = limit(attributes.max_wq);
            out.rss_caps = bindings::ib_rss_caps {
                supported_qpts: 1 << bindings::IB_QPT_RAW_PACKET,
                // A table takes nothing from the device but its WQs.
                max_rwq_indirection_tables: out.max_wq_type_rq,
                max_rwq_indirection_table_size: attributes.max_rwq_indirection_table_size,
            };
        }
        if attributes.fast_pages != 0 {
            out.device_cap_flags |= bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64;
            out.max_fast_reg_page_list_len = attributes.fast_pages;
        }
        if attributes.raw_checksums {
            out.raw_packet_caps = bindings::IB_RAW_PACKET_CAP_IP_CSUM;
        }
        Ok(0)
    })
}

/// The largest `enum ib_mtu` whose packets fit in `link_mtu` with their headers.
fn roce_mtu(link_mtu: u32) -> u32 {
    // SAFETY: The function only computes.
    let mtu = unsafe { bindings::rs_iboe_get_mtu(link_mtu.try_into().unwrap_or(c_int::MAX)) };
    mtu.max(bindings::IB_MTU_256)
}

/// The InfiniBand lanes that stand for a speed in Mb/s, as for other RoCE devices.
///
/// `ib_get_eth_speed` would give the speed of a master netdev, and none for a raw packet port.
fn width_and_speed(mbps: Option<u32>) -> (u8, u16) {
    use bindings::*;
    let (width, speed) = match mbps {
        // There is no value for an unknown speed, so that shows as the lowest.
        None | Some(..=1_000) => (IB_WIDTH_1X, IB_SPEED_SDR),
        Some(1_001..=10_000) => (IB_WIDTH_1X, IB_SPEED_FDR10),
        Some(10_001..=20_000) => (IB_WIDTH_4X, IB_SPEED_DDR),
        Some(20_001..=25_000) => (IB_WIDTH_1X, IB_SPEED_EDR),
        Some(25_001..=40_000) => (IB_WIDTH_4X, IB_SPEED_FDR10),
        Some(40_001..=50_000) => (IB_WIDTH_2X, IB_SPEED_EDR),
        Some(50_001..=100_000) => (IB_WIDTH_4X, IB_SPEED_EDR),
        Some(100_001..=200_000) => (IB_WIDTH_4X, IB_SPEED_HDR),
        Some(_) => (IB_WIDTH_4X, IB_SPEED_NDR),
    };
    (width as u8, speed as u16)
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn query_port<P: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    out: *mut bindings::ib_port_attr,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a valid device, and zeroed attributes that are ours to fill.
        let (provider, out) = unsafe { (provider::<P>(device), &mut *out) };
        let attributes = provider.port_attributes(port)?;

        out.state = attributes.link.port_state();
        out.phys_state = attributes.link.phys_state();
        out.max_mtu = roce_mtu(attributes.max_link_mtu);
        out.active_mtu = roce_mtu(attributes.link_mtu);
        (out.active_width, out.active_speed) = width_and_speed(provider.port_speed(port));
        out.max_msg_sz = attributes.max_message;
        out.pkey_tbl_len = 1;
        if let Protocol::Roce { gids, managed } = attributes.protocol {
            out.gid_tbl_len = gids.into();
            out.set_ip_gids(1);
            if managed {
                out.port_cap_flags = bindings::IB_PORT_CM_SUP;
            }
        }
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn get_port_immutable<P: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    out: *mut bindings::ib_port_immutable,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a valid device, and a zeroed struct that is ours to fill. Zero
        // is valid for all port attributes.
        let (protocol, attributes, out) = unsafe {
            let mut attributes: bindings::ib_port_attr = core::mem::zeroed();
            to_result(bindings::ib_query_port(device, port, &mut attributes))?;
            (
                provider::<P>(device).port_attributes(port)?.protocol,
                attributes,
                &mut *out,
            )
        };
        out.pkey_tbl_len = attributes.pkey_tbl_len.into();
        out.gid_tbl_len = attributes.gid_tbl_len;
        (out.core_cap_flags, out.max_mad_size) = match protocol {
            Protocol::RawPacket => (bindings::RDMA_CORE_PORT_RAW_PACKET, 0),
            Protocol::Roce { managed: true, .. } => (
                bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
                bindings::IB_MGMT_MAD_SIZE,
            ),
            Protocol::Roce { managed: false, .. } => (
                bindings::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP | bindings::RDMA_CORE_CAP_ETH_AH,
                0,
            ),
        };
        Ok(0)
    })
}

/// # Safety
///
/// `out` must be valid for writes.
unsafe extern "C" fn query_pkey(
    _device: *mut bindings::ib_device,
    _port: u32,
    index: u16,
    out: *mut u16,
) -> c_int {
    if index != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: The caller vouches for `out`.
    unsafe { out.write(bindings::IB_DEFAULT_PKEY_FULL as u16) };
    0
}
