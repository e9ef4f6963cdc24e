// SPDX-License-Identifier: GPL-2.0

//! GIDs, which on RoCE v2 are IP addresses.

use core::ptr::NonNull;

use kernel::{
    error::{from_err_ptr, from_result},
    prelude::*,
    sync::rcu,
};

use super::{
    device::provider,
    netdev::{NetDevice, NetDeviceRef},
    refuse, Provider,
};
use crate::bindings;

/// A local address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Gid {
    /// The address, in network order. An IPv4 address is in its IPv4-mapped form.
    pub(crate) bytes: [u8; 16],
    /// Packets from it are IPv6, not IPv4.
    pub(crate) is_ipv6: bool,
}

impl Gid {
    /// Reads an entry of the GID table.
    ///
    /// # Safety
    ///
    /// `entry` must be null or valid.
    pub(super) unsafe fn from_raw(entry: *const bindings::ib_gid_attr) -> Result<Self> {
        if entry.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: The entry is valid, and its address and type never change.
        let (bytes, network) = unsafe {
            (
                *(*entry).gid.raw,
                bindings::rs_rdma_gid_attr_network_type(entry),
            )
        };
        let is_ipv6 = match network {
            bindings::RDMA_NETWORK_IPV4 => false,
            bindings::RDMA_NETWORK_IPV6 => true,
            _ => return Err(EINVAL),
        };
        Ok(Self { bytes, is_ipv6 })
    }
}

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.add_gid = Some(add_gid::<P>);
    ops.del_gid = Some(del_gid::<P>);
}

/// Whether the addresses of `netdev` can be GIDs of `port`.
///
/// The core offers those of every netdev above the port's. But a [`Route`](super::ah::Route) has
/// no VLAN tag or tunnel, so a packet from such an address would leave on the wrong network.
fn is_usable(provider: &impl Provider, port: u32, netdev: &NetDevice) -> bool {
    provider
        .netdev(port)
        .is_some_and(|own| netdev.sends_plain_frames_on(&own, &rcu::read_lock()))
}

/// Makes the GID table of a port match its netdev, after that has been replaced.
///
/// The core only follows events of the port's current netdev, so by itself it would keep the
/// addresses of the last one for ever. This takes the RTNL lock.
///
/// # Safety
///
/// `device` must be a device of `P` that stays registered, and `port` one of its ports.
pub(super) unsafe fn rebuild_table<P: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    table_len: u16,
) {
    // SAFETY: The caller vouches for the device and the port.
    unsafe {
        for index in 0..table_len {
            let stale = netdev_of_entry(device, port, index)
                .filter(|netdev| !is_usable(provider::<P>(device), port, netdev));
            if let Some(netdev) = stale {
                bindings::roce_del_all_netdev_gids(device, port, netdev.as_raw());
            }
        }
        bindings::rdma_roce_rescan_port(device, port);
    }
}

/// The netdev of an entry of the GID table, unless the entry is empty.
///
/// # Safety
///
/// `device` must stay registered.
unsafe fn netdev_of_entry(
    device: *mut bindings::ib_device,
    port: u32,
    index: u16,
) -> Option<NetDeviceRef> {
    // SAFETY: The core checks the port and the index. The entry is valid until it is put, and RCU
    // keeps the entry's reference to its netdev until we have our own.
    unsafe {
        let entry = bindings::rdma_get_gid_attr(device, port, index.into());
        let entry = from_err_ptr(entry.cast_mut()).ok()?;
        let rcu = rcu::read_lock();
        let netdev = from_err_ptr(bindings::rdma_read_gid_attr_ndev_rcu(entry))
            .ok()
            .and_then(NonNull::new)
            .map(|netdev| NetDeviceRef::from(NetDevice::from_raw(netdev)));
        drop(rcu);
        bindings::rdma_put_gid_attr(entry);
        netdev
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn add_gid<P: Provider>(
    entry: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a valid entry of one of our devices. It holds a reference to the
        // entry's netdev, and the table's lock, without which the entry does not change.
        let (provider, port, netdev, gid) = unsafe {
            (
                provider::<P>((*entry).device),
                (*entry).port_num,
                NetDevice::from_raw(NonNull::new((*entry).ndev).ok_or(EINVAL)?),
                Gid::from_raw(entry)?,
            )
        };
        if !is_usable(provider, port, netdev) {
            return Err(refuse(
                EOPNOTSUPP,
                c"GID is on a VLAN, a tunnel or another port",
            ));
        }
        provider.add_gid(gid).map(|()| 0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn del_gid<P: Provider>(
    entry: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a valid entry of one of our devices.
        let (provider, gid) = unsafe { (provider::<P>((*entry).device), Gid::from_raw(entry)?) };
        provider.remove_gid(gid).map(|()| 0)
    })
}
