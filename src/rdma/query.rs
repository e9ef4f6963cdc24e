// SPDX-License-Identifier: GPL-2.0

//! The attributes of a device and of its ports.

use kernel::{error::from_result, impl_flags, prelude::*};

use super::{device::provider, object::no_udata_io, qp_attr::QpType, Provider};
use crate::bindings;

/// The default P_Key, with full membership.
pub(crate) const IB_DEFAULT_PKEY_FULL: u16 = bindings::IB_DEFAULT_PKEY_FULL as u16;

impl_flags!(
    /// The `device_cap_flags` of a device.
    #[derive(Clone, Copy, Default)]
    pub(crate) struct DeviceCapFlags(u64);

    /// `enum ib_device_cap_flags`.
    #[derive(Clone, Copy)]
    pub(crate) enum DeviceCapFlag {
        PortActiveEvent = bindings::IB_DEVICE_PORT_ACTIVE_EVENT as u64,
        SysImageGuid = bindings::IB_DEVICE_SYS_IMAGE_GUID as u64,
        RcRnrNakGen = bindings::IB_DEVICE_RC_RNR_NAK_GEN as u64,
        MemMgtExtensions = bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64,
    }
);

/// `struct ib_device_attr`, with the fields of its `rss_caps`.
#[derive(Clone, Copy, Default)]
pub(crate) struct DeviceAttr {
    /// In network order.
    pub(crate) sys_image_guid: [u8; 8],
    pub(crate) vendor_id: u32,
    pub(crate) vendor_part_id: u32,
    pub(crate) device_cap_flags: DeviceCapFlags,
    pub(crate) max_mr_size: u64,
    pub(crate) page_size_cap: u64,
    pub(crate) max_qp: u32,
    pub(crate) max_qp_wr: u32,
    pub(crate) max_send_sge: u32,
    pub(crate) max_recv_sge: u32,
    pub(crate) max_sge_rd: u32,
    pub(crate) max_cq: u32,
    pub(crate) max_cqe: u32,
    pub(crate) max_mr: u32,
    pub(crate) max_mw: u32,
    pub(crate) max_pd: u32,
    pub(crate) max_qp_rd_atom: u32,
    pub(crate) max_res_rd_atom: u32,
    pub(crate) max_qp_init_rd_atom: u32,
    pub(crate) max_ah: u32,
    pub(crate) max_fast_reg_page_list_len: u32,
    pub(crate) max_pkeys: u16,
    pub(crate) local_ca_ack_delay: u8,
    pub(crate) max_wq_type_rq: u32,
    /// The QP types that can use RSS.
    pub(crate) supported_qpts: &'static [QpType],
    pub(crate) max_rwq_indirection_tables: u32,
    pub(crate) max_rwq_indirection_table_size: u32,
    /// Whether `raw_packet_caps` has `IB_RAW_PACKET_CAP_IP_CSUM`.
    pub(crate) raw_packet_ip_csum: bool,
}

/// The protocol of a port, from which its `core_cap_flags` follow.
#[derive(Clone, Copy)]
pub(crate) enum PortProtocol {
    RawPacket,
    RoceV2 {
        gid_tbl_len: u16,
        /// Whether the port has a GSI QP, which MADs and the connection manager need.
        has_gsi: bool,
    },
}

/// `enum ib_port_phys_state`.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum PortPhysState {
    /// The port is enabled, but has no carrier.
    Polling = bindings::IB_PORT_PHYS_STATE_POLLING as u8,
    Disabled = bindings::IB_PORT_PHYS_STATE_DISABLED as u8,
    LinkUp = bindings::IB_PORT_PHYS_STATE_LINK_UP as u8,
}

/// The facts about an Ethernet port from which its `struct ib_port_attr` is filled in.
pub(crate) struct PortAttr {
    /// This must not change while the device is registered.
    pub(crate) protocol: PortProtocol,
    pub(crate) phys_state: PortPhysState,
    /// The netdev's MTU in bytes, which gives `active_mtu`.
    pub(crate) netdev_mtu: u32,
    /// The netdev's largest MTU in bytes, which gives `max_mtu`.
    pub(crate) netdev_max_mtu: u32,
    pub(crate) max_msg_sz: u32,
    pub(crate) pkey_tbl_len: u16,
}

impl PortAttr {
    /// The `enum ib_port_state`. An Ethernet port is active whenever its link is up.
    pub(super) fn state(&self) -> u32 {
        match self.phys_state {
            PortPhysState::LinkUp => bindings::IB_PORT_ACTIVE,
            PortPhysState::Polling | PortPhysState::Disabled => bindings::IB_PORT_DOWN,
        }
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn query_device<P: Provider>(
    device: *mut bindings::ib_device,
    out: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a device of `P`, null or valid udata, and a zeroed struct that
        // only this call accesses.
        let (attr, out) = unsafe {
            no_udata_io(udata)?;
            (provider::<P>(device).query_device(), &mut *out)
        };
        // User space gets the limits as `int`, where a larger value would be negative.
        let limit = |value: u32| value.min(c_int::MAX.unsigned_abs());

        out.sys_image_guid = u64::from_ne_bytes(attr.sys_image_guid);
        out.vendor_id = attr.vendor_id;
        out.vendor_part_id = attr.vendor_part_id;
        out.device_cap_flags = attr.device_cap_flags.into();
        out.max_mr_size = attr.max_mr_size;
        out.page_size_cap = attr.page_size_cap;
        out.max_qp = limit(attr.max_qp);
        out.max_qp_wr = limit(attr.max_qp_wr);
        out.max_send_sge = limit(attr.max_send_sge);
        out.max_recv_sge = limit(attr.max_recv_sge);
        out.max_sge_rd = limit(attr.max_sge_rd);
        out.max_cq = limit(attr.max_cq);
        out.max_cqe = limit(attr.max_cqe);
        out.max_mr = limit(attr.max_mr);
        out.max_mw = limit(attr.max_mw);
        out.max_pd = limit(attr.max_pd);
        out.max_qp_rd_atom = limit(attr.max_qp_rd_atom);
        out.max_res_rd_atom = limit(attr.max_res_rd_atom);
        out.max_qp_init_rd_atom = limit(attr.max_qp_init_rd_atom);
        out.max_ah = limit(attr.max_ah);
        out.max_fast_reg_page_list_len = attr.max_fast_reg_page_list_len;
        out.max_pkeys = attr.max_pkeys;
        out.local_ca_ack_delay = attr.local_ca_ack_delay;
        out.max_wq_type_rq = limit(attr.max_wq_type_rq);
        for &qp_type in attr.supported_qpts {
            out.rss_caps.supported_qpts |= 1 << qp_type as u32;
        }
        out.rss_caps.max_rwq_indirection_tables = limit(attr.max_rwq_indirection_tables);
        out.rss_caps.max_rwq_indirection_table_size = attr.max_rwq_indirection_table_size;
        if attr.raw_packet_ip_csum {
            out.raw_packet_caps = bindings::IB_RAW_PACKET_CAP_IP_CSUM;
        }
        Ok(0)
    })
}

/// The largest `enum ib_mtu` whose packets fit in `netdev_mtu` with their RoCE headers.
fn roce_mtu(netdev_mtu: u32) -> u32 {
    // SAFETY: The function has no preconditions.
    let mtu = unsafe { bindings::rs_iboe_get_mtu(netdev_mtu.try_into().unwrap_or(c_int::MAX)) };
    mtu.max(bindings::IB_MTU_256)
}

/// The `active_width` and `active_speed` that RoCE devices report for a link speed in Mb/s.
///
/// `ib_get_eth_speed` is no use here: it would report the speed of a master netdev, and nothing for
/// a raw packet port.
fn width_and_speed(mbps: Option<u32>) -> (u8, u16) {
    use bindings::*;
    let (width, speed) = match mbps {
        // There is no value for an unknown speed, so it is reported as the lowest.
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
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn query_port<P: Provider>(
    device: *mut bindings::ib_device,
    port_num: u32,
    out: *mut bindings::ib_port_attr,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a device of `P`, and a zeroed struct that only this call uses.
        let (provider, out) = unsafe { (provider::<P>(device), &mut *out) };
        let attr = provider.query_port(port_num)?;

        out.state = attr.state();
        out.phys_state = attr.phys_state as u8;
        out.max_mtu = roce_mtu(attr.netdev_max_mtu);
        out.active_mtu = roce_mtu(attr.netdev_mtu);
        (out.active_width, out.active_speed) = width_and_speed(provider.port_speed(port_num));
        out.max_msg_sz = attr.max_msg_sz;
        out.pkey_tbl_len = attr.pkey_tbl_len;
        if let PortProtocol::RoceV2 {
            gid_tbl_len,
            has_gsi,
        } = attr.protocol
        {
            out.gid_tbl_len = gid_tbl_len.into();
            out.set_ip_gids(1);
            if has_gsi {
                out.port_cap_flags = bindings::IB_PORT_CM_SUP;
            }
        }
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn get_port_immutable<P: Provider>(
    device: *mut bindings::ib_device,
    port_num: u32,
    out: *mut bindings::ib_port_immutable,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a device of `P`, and a zeroed struct that only this call uses.
        let (provider, out) = unsafe { (provider::<P>(device), &mut *out) };
        let attr = provider.query_port(port_num)?;

        out.pkey_tbl_len = attr.pkey_tbl_len.into();
        let PortProtocol::RoceV2 {
            gid_tbl_len,
            has_gsi,
        } = attr.protocol
        else {
            out.core_cap_flags = bindings::RDMA_CORE_PORT_RAW_PACKET;
            return Ok(0);
        };
        out.gid_tbl_len = gid_tbl_len.into();
        if has_gsi {
            out.core_cap_flags = bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP;
            out.max_mad_size = bindings::IB_MGMT_MAD_SIZE;
        } else {
            out.core_cap_flags =
                bindings::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP | bindings::RDMA_CORE_CAP_ETH_AH;
        }
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn query_pkey<P: Provider>(
    device: *mut bindings::ib_device,
    _port_num: u32,
    index: u16,
    pkey: *mut u16,
) -> c_int {
    // SAFETY: The core passes a device of `P`, and `pkey` is valid for writes.
    from_result(|| unsafe {
        pkey.write(provider::<P>(device).query_pkey(index)?);
        Ok(0)
    })
}
