// SPDX-License-Identifier: GPL-2.0

//! GIDs, which on RoCE v2 are IP addresses.

use core::ptr::NonNull;

use kernel::{error::from_err_ptr, prelude::*, sync::rcu};

use super::{device::provider, object::verb, Provider};
use crate::{
    bindings,
    kernel_ext::{
        netdev::{NetDevice, NetDeviceRef},
        refuse,
    },
};

/// A local GID.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Gid {
    /// The address, in network order. An IPv4 address is in its IPv4-mapped form.
    pub(crate) raw: [u8; 16],
    pub(crate) is_ipv6: bool,
}

impl Gid {
    /// # Safety
    ///
    /// `attr` must be null or a valid entry of a GID table.
    pub(super) unsafe fn from_raw(attr: *const bindings::ib_gid_attr) -> Result<Self> {
        if attr.is_null() {
            return Err(refuse!(EINVAL, "the address has no source GID"));
        }
        // SAFETY: The entry is valid, and its type never changes.
        let is_ipv6 = match unsafe { bindings::rs_rdma_gid_attr_network_type(attr) } {
            bindings::RDMA_NETWORK_IPV4 => false,
            bindings::RDMA_NETWORK_IPV6 => true,
            other => {
                return Err(refuse!(
                    EINVAL,
                    "network type {other} is not that of RoCE v2"
                ))
            }
        };
        // SAFETY: The entry is valid, and its GID never changes. The union holds only integers.
        let raw = unsafe { *(*attr).gid.raw };
        Ok(Self { raw, is_ipv6 })
    }
}

/// Updates the GID table of a port whose netdev has been replaced. This takes the RTNL lock.
///
/// The core only follows the events of a port's current netdev, so it would never delete the GIDs
/// of the previous netdev.
///
/// # Safety
///
/// `device` must be a device of `P` that stays registered, and `port_num` must be one of its ports.
pub(super) unsafe fn rebuild_gid_table<P: Provider>(
    device: *mut bindings::ib_device,
    port_num: u32,
    gid_tbl_len: u16,
) {
    // SAFETY: The caller guarantees that the device and the port are valid, and `stale` holds a
    // reference to its netdev.
    unsafe {
        for index in 0..gid_tbl_len {
            let stale = netdev_of_gid(device, port_num, index)
                .filter(|ndev| !provider::<P>(device).supports_gids_of(port_num, ndev));
            if let Some(stale) = stale {
                bindings::roce_del_all_netdev_gids(device, port_num, stale.as_raw());
            }
        }
        bindings::rdma_roce_rescan_port(device, port_num);
    }
}

/// The netdev of a GID table entry, or `None` if the entry is empty.
///
/// # Safety
///
/// `device` must stay registered.
unsafe fn netdev_of_gid(
    device: *mut bindings::ib_device,
    port_num: u32,
    index: u16,
) -> Option<NetDeviceRef> {
    // SAFETY: The core checks the port and the index. `attr` is valid until it is put. RCU keeps
    // the netdev valid until `NetDeviceRef::from` has taken a reference.
    unsafe {
        let attr = bindings::rdma_get_gid_attr(device, port_num, index.into());
        let attr = from_err_ptr(attr.cast_mut()).ok()?;
        let rcu = rcu::read_lock();
        let ndev = from_err_ptr(bindings::rdma_read_gid_attr_ndev_rcu(attr))
            .ok()
            .and_then(NonNull::new)
            .map(|ndev| NetDeviceRef::from(NetDevice::from_raw(ndev)));
        drop(rcu);
        bindings::rdma_put_gid_attr(attr);
        ndev
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn add_gid<P: Provider>(
    attr: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The core passes a valid entry of a device of `P`. It holds a reference to the entry's
    // netdev, and it holds the table's lock, so the entry does not change.
    verb("add_gid", || unsafe {
        let ndev = NetDevice::from_raw(NonNull::new((*attr).ndev).ok_or(EINVAL)?);
        provider::<P>((*attr).device).add_gid((*attr).port_num, ndev, Gid::from_raw(attr)?)?;
        Ok(())
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn del_gid<P: Provider>(
    attr: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The core passes a valid entry of a device of `P`.
    verb("del_gid", || unsafe {
        provider::<P>((*attr).device).del_gid(Gid::from_raw(attr)?)?;
        Ok(())
    })
}
