// SPDX-License-Identifier: GPL-2.0

//! Commands for the RDMA function as a whole: the adapter, its addresses, CQs and counters.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::Handle;
use crate::wire::address::{reversed, IpVersion};

/// Asks what the RNIC can do.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct QueryCapabilities;
command!(QueryCapabilities = 0x30001 to Function -> Capabilities, reply_version: 4);

/// The reply to [`QueryCapabilities`]. Sizes are in bytes, and all else is a count.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
#[expect(missing_docs, reason = "each field is the limit that it names")]
pub struct Capabilities {
    highest_ids: [u32; 3],
    pub qps: u32,
    pub cqs: u32,
    pub memory_regions: u32,
    pub pds: u32,
    pub inbound_reads: u32,
    pub outbound_reads: u32,
    pub memory_windows: u32,
    shared_receive_queues: u32,
    pub requester_send_size: u32,
    responder_send_size: u32,
    pub requester_receive_size: u32,
    responder_receive_size: u32,
    pub send_sges: u32,
    pub receive_sges: u32,
    inline_size: u32,
    pub features: Features,
}

/// The optional abilities of an RNIC.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes)]
#[repr(transparent)]
pub struct Features(pub u64);

impl Features {
    /// It can report the failure of a QP with a CQE.
    pub const ERROR_CQES: Self = Self(1 << 4);
    /// It serves [`QueryDeviceCounters`].
    pub const DEVICE_COUNTERS: Self = Self(1 << 5);
    /// It has a port for each Ethernet port, not only for the first.
    pub const ALL_PORTS: Self = Self(1 << 6);
    /// An RC send queue of fixed-size WQEs can have the message sequence number in them.
    pub const MSN_IN_WQE: Self = Self(1 << 7);
    /// The page list of a fast registration is to be marked as out-of-band data.
    pub const PAGE_LIST_IS_OOB: Self = Self(1 << 8);
    /// It takes the extended WQE format, and with it fast registration.
    pub const EXTENDED_WQES: Self = Self(1 << 9);
    /// An RC send queue can be a power of two in size, with no trailer.
    pub const PLAIN_SEND_RING: Self = Self(1 << 14);
    /// It has a GSI QP on each port.
    pub const GSI_ON_EACH_PORT: Self = Self(1 << 15);

    /// Whether all of `wanted` are there.
    pub const fn has(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }
}

/// Creates the adapter, which all other RNIC objects belong to.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateAdapter {
    event_queue: u32,
    reserved: u32,
    requests: u64,
}
command!(CreateAdapter = 0x30002 to Function -> Handle, version: 2);
creates!(CreateAdapter, handle_end: 8, reply_end: 8, |_, handle| -> DestroyAdapter {
    DestroyAdapter(*handle)
});

impl CreateAdapter {
    const WANT_ERROR_CQES: u64 = 1 << 1;

    /// An adapter that reports fatal errors on `event_queue`, and uses what `offered` allows.
    pub const fn new(event_queue: u32, offered: Features) -> Self {
        Self {
            event_queue,
            reserved: 0,
            requests: if offered.has(Features::ERROR_CQES) {
                Self::WANT_ERROR_CQES
            } else {
                0
            },
        }
    }
}

/// Destroys the adapter.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyAdapter(pub Handle);
command!(DestroyAdapter = 0x30003 to Function -> ());
destroys!(DestroyAdapter, Adapter, |it| it.0);

/// What to do with an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressChange {
    /// Start using it.
    Add = 1,
    /// Stop using it.
    Remove = 2,
}

/// Changes the adapter's IP addresses.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct ConfigureIp {
    adapter: Handle,
    change: u32,
    version: u32,
    address: [u8; 16],
}
command!(ConfigureIp = 0x30004 to Function -> ());

impl ConfigureIp {
    /// Adds or removes `gid`.
    pub fn new(adapter: Handle, change: AddressChange, version: IpVersion, gid: [u8; 16]) -> Self {
        Self {
            adapter,
            change: change as u32,
            version: version as u32,
            address: reversed(gid),
        }
    }
}

/// Changes the adapter's MAC addresses.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct ConfigureMac {
    adapter: Handle,
    change: u32,
    address: [u8; 6],
    reserved: [u8; 6],
}
command!(ConfigureMac = 0x30005 to Function -> ());

impl ConfigureMac {
    /// Adds or removes `mac`.
    pub fn new(adapter: Handle, change: AddressChange, mac: [u8; 6]) -> Self {
        Self {
            adapter,
            change: change as u32,
            address: reversed(mac),
            reserved: [0; 6],
        }
    }
}

/// Creates a CQ.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateCq {
    /// The adapter.
    pub adapter: Handle,
    /// The DMA region of the ring, which the CQ takes over.
    pub region: Handle,
    /// The EQ for its completion events.
    pub event_queue: u32,
    /// The doorbell page that may arm it.
    pub doorbell: u32,
}
command!(CreateCq = 0x30008 to Function -> CqCreated);
creates!(CreateCq, handle_end: 8, reply_end: 12, |command, reply| -> DestroyCq {
    DestroyCq(command.adapter, reply.handle)
});

/// The reply to [`CreateCq`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct CqCreated {
    /// The new CQ.
    pub handle: Handle,
    /// Its queue id.
    pub id: u32,
    reserved: u32,
}

/// Destroys a CQ: the adapter, then the CQ.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyCq(pub Handle, pub Handle);
command!(DestroyCq = 0x30009 to Function -> ());
destroys!(DestroyCq, Cq, |it| it.1);

/// Reads the adapter's transport counters.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct QueryPortCounters(pub Handle);
command!(QueryPortCounters = 0x30022 to Function -> [u64; 34], reply_version: 2);

/// Reads the congestion counters of the whole device. Words 2 and 7 are reserved.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct QueryDeviceCounters(pub Handle);
command!(QueryDeviceCounters = 0x30023 to Function -> [u32; 8]);
