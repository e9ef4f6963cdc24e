// SPDX-License-Identifier: GPL-2.0

//! The Ethernet ports, and taking one over for raw packets.

use core::ptr::NonNull;

use gdma::hw::cmd::{ethernet::HASH_KEY_SIZE, Handle};
use kernel::{error::to_result, prelude::*, sync::Arc};

use super::device::GdmaDev;
use crate::{
    bindings,
    kernel_ext::{
        netdev::{with_rtnl, NetDevice, NetDeviceRef},
        refuse,
    },
};

/// How often [`Vport::disable_rx`] tries.
const DISABLE_RX_ATTEMPTS: u32 = 3;

/// An Ethernet port.
///
/// # Invariants
///
/// `netdev` is that of port `index` of `mdev`, counted from 0.
#[derive(Clone)]
pub(crate) struct Port {
    netdev: NonNull<bindings::net_device>,
    index: u32,
    mdev: Arc<GdmaDev>,
}

// SAFETY: A netdev belongs to no thread.
unsafe impl Send for Port {}
// SAFETY: A port only reads, or calls functions that do their own locking.
unsafe impl Sync for Port {}

impl Port {
    /// `port_num` counts from 1, as in verbs.
    pub(crate) fn new(mdev: &Arc<GdmaDev>, port_num: u32) -> Result<Self> {
        let num_ports = mdev.num_ports();
        let index = port_num
            .checked_sub(1)
            .filter(|&index| index < num_ports.into())
            .ok_or_else(|| refuse!(EINVAL, "port {port_num} is not within 1 to {num_ports}"))?;
        // SAFETY: By its invariant, the Ethernet function is set up and its ports are fixed.
        let netdevs = unsafe { &(*mdev.mana_context()).ports };
        Ok(Self {
            netdev: netdevs
                .get(index as usize)
                .copied()
                .and_then(NonNull::new)
                .ok_or_else(|| refuse!(ENODEV, "port {port_num} has no netdev"))?,
            index,
            mdev: mdev.clone(),
        })
    }

    pub(crate) fn port_num(&self) -> u32 {
        self.index.saturating_add(1)
    }

    /// The port's own netdev.
    #[inline]
    pub(crate) fn netdev(&self) -> &NetDevice {
        // SAFETY: The netdev lasts as long as `mdev`.
        unsafe { NetDevice::from_raw(self.netdev) }
    }

    /// The netdev that has the port's IP addresses: its master, such as netvsc, or else its own.
    pub(crate) fn primary_netdev(&self) -> Option<NetDeviceRef> {
        // SAFETY: The Ethernet function is set up and has this port. The call takes a reference
        // that it records in the tracker, for which zero is a valid start.
        unsafe {
            let mut tracker = pin_init::zeroed();
            let netdev = bindings::mana_get_primary_netdev(
                self.mdev.mana_context(),
                self.index,
                &mut tracker,
            );
            Some(NetDeviceRef::from_raw(NonNull::new(netdev)?, tracker))
        }
    }

    /// The permanent address, which the firmware gave the port.
    pub(crate) fn mac_addr(&self) -> [u8; 6] {
        // SAFETY: The context lasts as long as the netdev. mana.ko stores the address again, with
        // no lock of ours, whenever it sets the port up.
        unsafe { (&raw const (*self.context()).mac_addr).read_volatile() }
    }

    fn context(&self) -> *mut bindings::mana_port_context {
        // SAFETY: The netdev is valid.
        unsafe { bindings::rs_netdev_priv(self.netdev.as_ptr()) }.cast()
    }
}

/// A port that we have configured, so that the Ethernet driver cannot bring it up.
///
/// # Invariants
///
/// `mana_cfg_vport` has succeeded for the port, and was not undone. So mana.ko does not change the
/// port's `tx_vp_offset`.
pub(super) struct ConfiguredPort(Port);

impl Drop for ConfiguredPort {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the port is ours.
        unsafe { bindings::mana_uncfg_vport(self.0.context()) };
    }
}

/// A port that is taken over for raw packets.
pub(crate) struct Vport {
    port: ConfiguredPort,
    num_queues: u16,
    handle: Handle,
}

impl Vport {
    /// Gives `port` to the PD `pdn` and the doorbell page `doorbell`, if it is not in use.
    pub(crate) fn configure(port: Port, pdn: u32, doorbell: u32) -> Result<Self> {
        // mana.ko sends these commands itself, which a detached function must not cause. Only the
        // Ethernet function is never detached.
        if !port.mdev.is_ethernet() {
            return Err(refuse!(EOPNOTSUPP, "only the Ethernet device has vports"));
        }
        // mana.ko gives a port up briefly when its MTU changes. RTNL keeps us from taking it then.
        with_rtnl(|| Self::configure_locked(port, pdn, doorbell))
    }

    fn configure_locked(port: Port, pdn: u32, doorbell: u32) -> Result<Self> {
        let context = port.context();
        // SAFETY: The port's context is valid.
        let result = to_result(unsafe { bindings::mana_cfg_vport(context, pdn, doorbell, true) });
        if result == Err(EBUSY) {
            let port_num = port.port_num();
            return Err(refuse!(
                EBUSY,
                "port {port_num} is in use: its netdev is up, or another PD has it"
            ));
        }
        result?;
        // INVARIANT: That has just succeeded.
        let port = ConfiguredPort(port);
        // SAFETY: The context is valid, and RTNL keeps mana.ko from setting the port up anew.
        let (num_queues, handle) = unsafe { ((*context).num_queues, (*context).port_handle) };
        Ok(Self {
            port,
            num_queues: num_queues.try_into()?,
            handle: Handle(handle),
        })
    }

    pub(crate) fn port(&self) -> &Port {
        &self.port.0
    }

    pub(crate) fn handle(&self) -> Handle {
        self.handle
    }

    /// Identifies the vport in a send WQE.
    pub(crate) fn tx_vp_offset(&self) -> u16 {
        // SAFETY: The context is valid, and the offset is fixed while the port is ours.
        unsafe { (*self.port().context()).tx_vp_offset }
    }

    /// The netdev's number of channels, which is also the number of EQs that the vport gets.
    pub(crate) fn num_queues(&self) -> u16 {
        self.num_queues
    }

    /// Stops packets from going to any WQ object. mana.ko logs a failure.
    pub(crate) fn disable_rx(&self) -> Result {
        // SAFETY: The context is valid, and the port is ours.
        let stop = || to_result(unsafe { bindings::mana_disable_vport_rx(self.port().context()) });
        let mut result = stop();
        // mana.ko allocates the command, which can fail in a dying process. Repeating it is safe.
        for _ in 1..DISABLE_RX_ATTEMPTS {
            if result.is_err_and(|error| error != ETIMEDOUT) {
                result = stop();
            }
        }
        result
    }
}

/// The system's random key for receive-side scaling.
pub(crate) fn default_hash_key() -> [u8; HASH_KEY_SIZE] {
    let mut key = [0; HASH_KEY_SIZE];
    // SAFETY: The buffer has that length, which is no more than that of the system's key.
    unsafe { bindings::netdev_rss_key_fill(key.as_mut_ptr().cast(), key.len()) };
    key
}
