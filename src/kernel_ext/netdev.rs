// SPDX-License-Identifier: GPL-2.0

//! Network devices.

use core::{
    ops::Deref,
    ptr::{self, NonNull},
};

use kernel::{prelude::*, sync::rcu, types::Opaque};

use crate::bindings;

/// The kinds of netdev that add a header to the frames that they pass down.
const ENCAPSULATING: [&CStr; 6] = [c"vlan", c"vxlan", c"macsec", c"hsr", c"batadv", c"amt"];

/// Runs `work` under the lock that all changes to netdevs take. This sleeps.
pub(crate) fn with_rtnl<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: The function has no requirements.
    unsafe { bindings::rtnl_lock() };
    let result = work();
    // SAFETY: This task took the lock above.
    unsafe { bindings::rtnl_unlock() };
    result
}

/// A network device.
///
/// # Invariants
///
/// The `net_device` is valid.
#[repr(transparent)]
pub(crate) struct NetDevice(Opaque<bindings::net_device>);

impl NetDevice {
    /// Borrows a netdev.
    ///
    /// # Safety
    ///
    /// `netdev` must be valid throughout `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw<'a>(netdev: NonNull<bindings::net_device>) -> &'a Self {
        // SAFETY: The type is transparent, and the caller upholds its invariant.
        unsafe { netdev.cast().as_ref() }
    }

    /// The largest payload of a frame, as it is set now.
    #[inline]
    pub(crate) fn mtu(&self) -> u32 {
        let field = self
            .0
            .get()
            .wrapping_byte_add(bindings::RS_NETDEV_MTU_OFFSET as usize);
        // SAFETY: The netdev is valid, and has a 32-bit MTU there, which C reads without a lock too.
        unsafe { field.cast::<u32>().read_volatile() }
    }

    /// The largest MTU that can be set.
    pub(crate) fn max_mtu(&self) -> u32 {
        // SAFETY: The netdev is valid.
        unsafe { bindings::rs_netdev_max_mtu(self.0.get()) }
    }

    /// The Ethernet address.
    pub(crate) fn address(&self) -> [u8; 6] {
        // SAFETY: `dev_addr` points at `MAX_ADDR_LEN` bytes for the life of the netdev.
        unsafe {
            bindings::rs_netdev_address(self.0.get())
                .cast::<[u8; 6]>()
                .read_volatile()
        }
    }

    /// Whether the device has been set up, as by `ip link set up`.
    pub(crate) fn is_running(&self) -> bool {
        // SAFETY: The netdev is valid.
        unsafe { bindings::rs_netif_running(self.as_raw()) }
    }

    /// Whether the device has a link.
    pub(crate) fn has_carrier(&self) -> bool {
        // SAFETY: The netdev is valid.
        unsafe { bindings::rs_netif_carrier_ok(self.as_raw()) }
    }

    /// The speed in Mb/s, if it is known. This takes the RTNL lock.
    pub(crate) fn speed(&self) -> Option<u32> {
        // SAFETY: The netdev is valid, and the lock is held.
        let speed = with_rtnl(|| unsafe { bindings::rs_netdev_speed(self.as_raw()) });
        (speed != 0).then_some(speed)
    }

    /// The type that `ip link add` knows the device by. It is empty for a NIC and for netvsc.
    pub(crate) fn kind(&self) -> &CStr {
        // SAFETY: The string is a constant of the module that implements the netdev. That cannot
        // unload before the netdev is unregistered, which waits for every borrower.
        unsafe { CStr::from_char_ptr(bindings::rs_netdev_kind(self.as_raw())) }
    }

    /// The slave that has all the traffic, if this is a bond that uses one at a time.
    pub(crate) fn active_slave<'a>(&'a self, _rcu: &'a rcu::Guard) -> Option<&'a Self> {
        // SAFETY: The netdev is valid, and RCU keeps its slave valid throughout `'a`.
        unsafe {
            NonNull::new(bindings::rs_bond_active_slave_rcu(self.as_raw()))
                .map(|slave| Self::from_raw(slave))
        }
    }

    /// Whether this is `lower`, or passes its frames down to `lower` with no further header.
    ///
    /// The kernel stacks at most 8 netdevs, which bounds the recursion.
    pub(crate) fn sends_plain_frames_on(&self, lower: &Self, rcu: &rcu::Guard) -> bool {
        !ENCAPSULATING.contains(&self.kind())
            && (self == lower
                || self
                    .lower_devices(rcu)
                    .any(|next| next.sends_plain_frames_on(lower, rcu)))
    }

    fn lower_devices<'a>(&'a self, _rcu: &'a rcu::Guard) -> impl Iterator<Item = &'a Self> {
        let mut cursor = ptr::null_mut();
        // SAFETY: The netdev is valid. RCU keeps its list and the devices on it valid for `'a`.
        core::iter::from_fn(move || unsafe {
            NonNull::new(bindings::rs_netdev_next_lower_rcu(
                self.as_raw(),
                &mut cursor,
            ))
            .map(|next| Self::from_raw(next))
        })
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }
}

impl PartialEq for NetDevice {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

/// A counted reference to a [`NetDevice`]. Unregistering the netdev waits for it.
///
/// # Invariants
///
/// This owns the reference to `netdev` that `tracker` records.
pub(crate) struct NetDeviceRef {
    netdev: NonNull<bindings::net_device>,
    tracker: bindings::netdevice_tracker,
}

impl NetDeviceRef {
    /// Takes over a reference.
    ///
    /// # Safety
    ///
    /// The caller must own a reference from `netdev_hold(netdev, &tracker)`, and gives it up.
    pub(crate) unsafe fn from_raw(
        netdev: NonNull<bindings::net_device>,
        tracker: bindings::netdevice_tracker,
    ) -> Self {
        Self { netdev, tracker }
    }
}

impl From<&NetDevice> for NetDeviceRef {
    fn from(netdev: &NetDevice) -> Self {
        // SAFETY: The netdev is valid, and zero is a valid start for a tracker. The reference
        // that this takes goes to the result.
        unsafe {
            let mut tracker = core::mem::zeroed();
            bindings::rs_netdev_hold(netdev.as_raw(), &mut tracker);
            Self::from_raw(NonNull::from(netdev).cast(), tracker)
        }
    }
}

impl Deref for NetDeviceRef {
    type Target = NetDevice;

    fn deref(&self) -> &NetDevice {
        // SAFETY: Our reference keeps the netdev valid.
        unsafe { NetDevice::from_raw(self.netdev) }
    }
}

impl Drop for NetDeviceRef {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the reference is ours to drop.
        unsafe { bindings::rs_netdev_put(self.netdev.as_ptr(), &mut self.tracker) };
    }
}
