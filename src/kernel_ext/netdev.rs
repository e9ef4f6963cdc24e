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

/// Runs `f` with the RTNL lock held. This may sleep.
pub(crate) fn with_rtnl<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: The function has no preconditions.
    unsafe { bindings::rtnl_lock() };
    let result = f();
    // SAFETY: This task took the lock above.
    unsafe { bindings::rtnl_unlock() };
    result
}

/// A `struct net_device`.
///
/// # Invariants
///
/// The wrapped `net_device` is valid.
#[repr(transparent)]
pub(crate) struct NetDevice(Opaque<bindings::net_device>);

impl NetDevice {
    /// # Safety
    ///
    /// `netdev` must be valid throughout `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw<'a>(netdev: NonNull<bindings::net_device>) -> &'a Self {
        // SAFETY: The type is transparent, and the caller upholds its invariant.
        unsafe { netdev.cast().as_ref() }
    }

    #[inline]
    pub(crate) fn mtu(&self) -> u32 {
        // The data path reads this, so the field is accessed without a call to a C helper.
        let offset = bindings::RS_NETDEV_MTU_OFFSET as usize;
        // SAFETY: The netdev is valid, and its `mtu` is a `u32` that C also reads with `READ_ONCE`.
        unsafe { self.as_raw().byte_add(offset).cast::<u32>().read_volatile() }
    }

    pub(crate) fn max_mtu(&self) -> u32 {
        // SAFETY: The netdev is valid.
        unsafe { bindings::rs_netdev_max_mtu(self.0.get()) }
    }

    /// The Ethernet address.
    pub(crate) fn dev_addr(&self) -> [u8; 6] {
        // SAFETY: `dev_addr` points at `MAX_ADDR_LEN` bytes for the life of the netdev.
        unsafe {
            bindings::rs_netdev_address(self.0.get())
                .cast::<[u8; 6]>()
                .read_volatile()
        }
    }

    /// Whether the netdev is administratively up.
    pub(crate) fn is_running(&self) -> bool {
        // SAFETY: The netdev is valid.
        unsafe { bindings::rs_netif_running(self.as_raw()) }
    }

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

    /// The link type, as in `ip link add type KIND`. It is empty for a NIC and for netvsc.
    pub(crate) fn kind(&self) -> &CStr {
        // SAFETY: The string is a constant in the netdev's driver. The driver cannot be unloaded
        // before the netdev is unregistered, and unregistering waits for all references.
        unsafe { CStr::from_char_ptr(bindings::rs_netdev_kind(self.as_raw())) }
    }

    /// The active slave, if this is a bond in a mode that has one.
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
        // SAFETY: The netdev is valid. RCU keeps its lower devices and their list valid for `'a`.
        core::iter::from_fn(move || unsafe {
            let next = bindings::rs_netdev_next_lower_rcu(self.as_raw(), &mut cursor);
            NonNull::new(next).map(|next| Self::from_raw(next))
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

/// A counted reference to a [`NetDevice`]. Unregistering the netdev waits until it is dropped.
///
/// This is not an `ARef`, because each reference to a netdev has a tracker.
///
/// # Invariants
///
/// The struct owns a reference to `netdev`, which `tracker` records.
pub(crate) struct NetDeviceRef {
    netdev: NonNull<bindings::net_device>,
    tracker: bindings::netdevice_tracker,
}

impl NetDeviceRef {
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
        let mut tracker = pin_init::zeroed();
        // SAFETY: The netdev is valid, and the result takes over the reference that is taken here.
        unsafe {
            bindings::rs_netdev_hold(netdev.as_raw(), &mut tracker);
            Self::from_raw(NonNull::from(netdev).cast(), tracker)
        }
    }
}

impl Deref for NetDeviceRef {
    type Target = NetDevice;

    fn deref(&self) -> &NetDevice {
        // SAFETY: By the type invariant, `self` holds a reference, which keeps the netdev valid.
        unsafe { NetDevice::from_raw(self.netdev) }
    }
}

impl Drop for NetDeviceRef {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, `self` owns the reference that this drops.
        unsafe { bindings::rs_netdev_put(self.netdev.as_ptr(), &mut self.tracker) };
    }
}
