// SPDX-License-Identifier: GPL-2.0

//! Network devices, and the tie between a port and its netdev.

use core::{ops::Deref, ptr::NonNull};

use kernel::{error::to_result, prelude::*, types::Opaque};

use super::{device::provider, Provider};
use crate::bindings;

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

    /// Whether the device is running and has a carrier.
    pub(crate) fn is_up(&self) -> bool {
        // SAFETY: The netdev is valid.
        unsafe { bindings::rs_netif_is_up(self.0.get()) }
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

/// Keeps each port of a device tied to the netdev that its provider names.
///
/// # Invariants
///
/// `notifier` is on the netdev chain, and `device` outlives this.
#[repr(C)]
pub(super) struct Follower {
    notifier: Opaque<bindings::notifier_block>,
    device: *mut bindings::ib_device,
}

impl Follower {
    /// Ties the ports of `device` now, and again after each change.
    ///
    /// # Safety
    ///
    /// `device` must have a provider of type `P`, and outlive the result.
    pub(super) unsafe fn new<P: Provider>(
        device: *mut bindings::ib_device,
    ) -> Result<Pin<KBox<Self>>> {
        let notifier = Opaque::new(bindings::notifier_block {
            notifier_call: Some(Self::notify::<P>),
            ..pin_init::zeroed()
        });
        let this = KBox::pin(Self { notifier, device }, GFP_KERNEL)?;

        // SAFETY: The block is pinned, and `drop` takes it off the chain. After a failure, that
        // finds it missing and does nothing.
        to_result(unsafe { bindings::register_netdevice_notifier(this.notifier.get()) })?;

        // The lock keeps a change from being overwritten with what was true before it.
        // SAFETY: The caller vouches for the provider.
        let tied = with_rtnl(|| unsafe { this.tie_ports::<P>() });
        tied.map(|()| this)
    }

    /// # Safety
    ///
    /// The device's provider must be a `P`.
    unsafe fn tie_ports<P: Provider>(&self) -> Result {
        // SAFETY: The device outlives `self`, and its number of ports is fixed.
        let (provider, ports) =
            unsafe { (provider::<P>(self.device), (*self.device).phys_port_cnt) };
        for port in 1..=ports {
            if let Some(netdev) = provider.netdev(port) {
                // SAFETY: Both devices are valid. The core takes a reference of its own.
                to_result(unsafe {
                    bindings::ib_device_set_netdev(self.device, netdev.0.get(), port)
                })?;
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `notifier` must be that of a follower made for `P`.
    unsafe extern "C" fn notify<P: Provider>(
        notifier: *mut bindings::notifier_block,
        event: c_ulong,
        _info: *mut c_void,
    ) -> c_int {
        if event == bindings::NETDEV_CHANGEUPPER as c_ulong {
            // SAFETY: The block is the follower's first field, and unregistering it waits for us.
            // Only the first tie allocates, so there is no failure to report.
            let _ = unsafe { (*notifier.cast::<Self>()).tie_ports::<P>() };
        }
        bindings::NOTIFY_DONE as c_int
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        // SAFETY: The block is valid, and has not moved since it was registered.
        unsafe { bindings::unregister_netdevice_notifier(self.notifier.get()) };
    }
}
