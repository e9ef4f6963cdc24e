// SPDX-License-Identifier: GPL-2.0

//! Commands for the RDMA function as a whole: the adapter, its addresses, CQs and counters.

use core::fmt;

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::Handle;
use crate::hw::av::{reversed, IpVersion};

// `enum mana_ib_command_code`.
const MANA_IB_GET_ADAPTER_CAP: u32 = 0x30001;
const MANA_IB_CREATE_ADAPTER: u32 = 0x30002;
const MANA_IB_DESTROY_ADAPTER: u32 = 0x30003;
const MANA_IB_CONFIG_IP_ADDR: u32 = 0x30004;
const MANA_IB_CONFIG_MAC_ADDR: u32 = 0x30005;
const MANA_IB_CREATE_CQ: u32 = 0x30008;
const MANA_IB_DESTROY_CQ: u32 = 0x30009;
const MANA_IB_QUERY_VF_COUNTERS: u32 = 0x30022;
const MANA_IB_QUERY_DEVICE_COUNTERS: u32 = 0x30023;

/// `struct mana_ib_query_adapter_caps_req`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct QueryAdapterCaps;
command!(QueryAdapterCaps = MANA_IB_GET_ADAPTER_CAP to OwnFunction -> AdapterCaps,
    reply_version: 4);

/// `struct mana_ib_query_adapter_caps_resp`. Sizes are in bytes.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct AdapterCaps {
    pub max_sq_id: u32,
    pub max_rq_id: u32,
    pub max_cq_id: u32,
    pub max_qp_count: u32,
    pub max_cq_count: u32,
    pub max_mr_count: u32,
    pub max_pd_count: u32,
    pub max_inbound_read_limit: u32,
    pub max_outbound_read_limit: u32,
    pub mw_count: u32,
    pub max_srq_count: u32,
    pub max_requester_sq_size: u32,
    pub max_responder_sq_size: u32,
    pub max_requester_rq_size: u32,
    pub max_responder_rq_size: u32,
    pub max_send_sge_count: u32,
    pub max_recv_sge_count: u32,
    pub max_inline_data_size: u32,
    pub feature_flags: Features,
}

/// The optional features of an RNIC (`enum mana_ib_adapter_features`).
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(transparent)]
pub struct Features(pub u64);

/// Defines a constant for each feature, and the list of their names.
macro_rules! features {
    ($($(#[$doc:meta])* $name:ident = $bit:literal,)*) => {
        impl Features {
            $($(#[$doc])* pub const $name: Self = Self(1 << $bit);)*

            const NAMES: &[(Self, &str)] = &[$((Self::$name, stringify!($name)),)*];
        }
    };
}

features! {
    /// The RNIC can report the failure of a QP with a CQE.
    CLIENT_ERROR_CQE = 4,
    /// The RNIC serves [`QueryDeviceCounters`].
    DEV_COUNTERS = 5,
    /// Each Ethernet port has an RDMA port, not only the first.
    MULTI_PORTS = 6,
    /// Fixed-size RC WQEs can carry the message sequence number.
    MSN_IN_WQE = 7,
    /// The page list of a fast registration must be marked as out-of-band data.
    PAGE_LIST_IS_OOB = 8,
    /// The RNIC accepts the WQEs of kernel RC and fast registration.
    EXTENDED_WQES = 9,
    /// The size of an RC SQ can be a power of two, without a trailer after the ring.
    POW2_RC_SQ = 14,
    /// Each port can have a GSI QP.
    MULTI_PORT_GSI = 15,
}

impl Features {
    /// Whether all features in `wanted` are offered.
    pub const fn has(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }

    /// The features that kernel RC needs and that are not offered, if there are any.
    pub fn missing_for_kernel_rc(self) -> Option<Self> {
        let missing = (Self::EXTENDED_WQES.0 | Self::POW2_RC_SQ.0) & !self.0;
        (missing != 0).then_some(Self(missing))
    }
}

/// The bits in hexadecimal, followed by the names of those that have one.
impl fmt::Debug for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)?;
        let mut offered = Self::NAMES.iter().filter(|(feature, _)| self.has(*feature));
        offered.try_for_each(|(_, name)| write!(f, " {name}"))
    }
}

/// Creates the adapter, which all other RNIC objects belong to (`mana_rnic_create_adapter_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateAdapter {
    notify_eq_id: u32,
    reserved: u32,
    feature_flags: u64,
}
command!(CreateAdapter = MANA_IB_CREATE_ADAPTER to OwnFunction -> Handle, version: 2);
creates!(CreateAdapter, min_reply_size_for_handle: 8, min_reply_size: 8,
    |_, handle| -> DestroyAdapter {
    DestroyAdapter(*handle)
});

impl CreateAdapter {
    const CLIENT_ERROR_CQE_REQUEST: u64 = 1 << 1;

    /// An adapter that reports fatal events on `notify_eq_id`, and uses error CQEs if offered.
    pub const fn new(notify_eq_id: u32, offered: Features) -> Self {
        Self {
            notify_eq_id,
            reserved: 0,
            feature_flags: if offered.has(Features::CLIENT_ERROR_CQE) {
                Self::CLIENT_ERROR_CQE_REQUEST
            } else {
                0
            },
        }
    }
}

/// `struct mana_rnic_destroy_adapter_req`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyAdapter(pub Handle);
command!(DestroyAdapter = MANA_IB_DESTROY_ADAPTER to OwnFunction -> ());
destroys!(DestroyAdapter, Adapter, |it| it.0);

/// `enum mana_ib_addr_op`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddrOp {
    Add = 1,
    Remove = 2,
}

/// Adds or removes a GID (`struct mana_rnic_config_addr_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct ConfigIpAddr {
    adapter: Handle,
    op: u32,
    sgid_type: u32,
    ip_addr: [u8; 16],
}
command!(ConfigIpAddr = MANA_IB_CONFIG_IP_ADDR to OwnFunction -> ());

impl ConfigIpAddr {
    pub fn new(adapter: Handle, op: AddrOp, ip_version: IpVersion, gid: [u8; 16]) -> Self {
        Self {
            adapter,
            op: op as u32,
            sgid_type: ip_version as u32,
            ip_addr: reversed(gid),
        }
    }
}

/// Adds or removes a MAC address (`struct mana_rnic_config_mac_addr_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct ConfigMacAddr {
    adapter: Handle,
    op: u32,
    mac_addr: [u8; 6],
    reserved: [u8; 6],
}
command!(ConfigMacAddr = MANA_IB_CONFIG_MAC_ADDR to OwnFunction -> ());

impl ConfigMacAddr {
    pub fn new(adapter: Handle, op: AddrOp, mac: [u8; 6]) -> Self {
        Self {
            adapter,
            op: op as u32,
            mac_addr: reversed(mac),
            reserved: [0; 6],
        }
    }
}

/// `struct mana_rnic_create_cq_req`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateCq {
    pub adapter: Handle,
    /// The DMA region of the ring, which the CQ takes over.
    pub gdma_region: Handle,
    pub eq_id: u32,
    /// The doorbell page that may arm the CQ.
    pub doorbell_page: u32,
}
command!(CreateCq = MANA_IB_CREATE_CQ to OwnFunction -> CqCreated);
creates!(CreateCq, min_reply_size_for_handle: 8, min_reply_size: 12, |command, reply| -> DestroyCq {
    DestroyCq(command.adapter, reply.handle)
});

/// `struct mana_rnic_create_cq_resp`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct CqCreated {
    pub handle: Handle,
    pub cq_id: u32,
    reserved: u32,
}

/// Destroys a CQ, given the adapter and the CQ (`struct mana_rnic_destroy_cq_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyCq(pub Handle, pub Handle);
command!(DestroyCq = MANA_IB_DESTROY_CQ to OwnFunction -> ());
destroys!(DestroyCq, Cq, |it| it.1);

/// Reads the adapter's transport counters (`struct mana_rnic_query_vf_cntrs_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct QueryVfCounters(pub Handle);
command!(QueryVfCounters = MANA_IB_QUERY_VF_COUNTERS to OwnFunction -> [u64; 34],
    reply_version: 2);

/// Reads the congestion counters of the whole device (`struct mana_rnic_query_device_cntrs_req`).
/// Words 2 and 7 of the reply are reserved.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct QueryDeviceCounters(pub Handle);
command!(QueryDeviceCounters = MANA_IB_QUERY_DEVICE_COUNTERS to OwnFunction -> [u32; 8]);
