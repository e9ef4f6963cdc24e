// SPDX-License-Identifier: GPL-2.0

//! GIDs, which on RoCE v2 are IP addresses.

use kernel::{error::from_result, prelude::*};

use super::{device::provider, Provider};
use crate::bindings;

/// A local address.
#[derive(Clone, Copy)]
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
    ops.add_gid = Some(change_gid::<P, true>);
    ops.del_gid = Some(change_gid::<P, false>);
}

/// # Safety
///
/// Only the RDMA core may call this, as `add_gid` or `del_gid` for a device of `P`.
unsafe extern "C" fn change_gid<P: Provider, const ADD: bool>(
    entry: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a valid entry of one of our devices.
        let (provider, gid) = unsafe { (provider::<P>((*entry).device), Gid::from_raw(entry)?) };
        if ADD {
            provider.add_gid(gid)?;
        } else {
            provider.remove_gid(gid)?;
        }
        Ok(0)
    })
}
