// SPDX-License-Identifier: GPL-2.0

//! The Ethernet ports, and taking one over for raw packets.

use core::ptr::NonNull;

use gdma::command::{ethernet::HASH_KEY_SIZE, Handle};
use kernel::{error::to_result, prelude::*, sync::Arc};

use super::Gdma;
use crate::{
    bindings,
    rdma::netdev::{with_rtnl, NetDevice, NetDeviceRef},
};

/// How often [`Vport::stop_reception`] tries.
const STOP_ATTEMPTS: u32 = 3;

impl Gdma {
    /// The number of Ethernet ports.
    pub(crate) fn ports(&self) -> u16 {
        // SAFETY: By the invariant, the Ethernet function is set up.
        unsafe { (*self.ethernet()).num_ports }
    }

    fn ethernet(&self) -> *mut bindings::mana_context {
        // SAFETY: By the invariant, the context is valid.
        unsafe { (*self.context).mana.driver_data.cast() }
    }
}

/// An Ethernet port.
///
/// # Invariants
///
/// `netdev` is that of port `index` of `gdma`, counted from 0.
#[derive(Clone)]
pub(crate) struct Port {
    netdev: NonNull<bindings::net_device>,
    index: u32,
    gdma: Arc<Gdma>,
}

// SAFETY: A netdev belongs to no thread.
unsafe impl Send for Port {}
// SAFETY: A port only reads, or calls functions that do their own locking.
unsafe impl Sync for Port {}

impl Port {
    /// The port `number`, counted from 1 as in verbs.
    pub(crate) fn new(gdma: &Arc<Gdma>, number: u32) -> Result<Self> {
        let index = number
            .checked_sub(1)
            .filter(|&index| index < gdma.ports().into())
            .ok_or(EINVAL)?;
        // SAFETY: By its invariant, the Ethernet function is set up and its ports are fixed.
        let netdevs = unsafe { &(*gdma.ethernet()).ports };
        Ok(Self {
            netdev: netdevs
                .get(index as usize)
                .copied()
                .and_then(NonNull::new)
                .ok_or(ENODEV)?,
            index,
            gdma: gdma.clone(),
        })
    }

    /// The number, counted from 1.
    pub(crate) fn number(&self) -> u32 {
        self.index.saturating_add(1)
    }

    /// The port's own netdev.
    #[inline]
    pub(crate) fn netdev(&self) -> &NetDevice {
        // SAFETY: The netdev lasts as long as `gdma`.
        unsafe { NetDevice::from_raw(self.netdev) }
    }

    /// The netdev that has the port's IP addresses: its master, such as netvsc, or else its own.
    pub(crate) fn primary_netdev(&self) -> Option<NetDeviceRef> {
        // SAFETY: The Ethernet function is set up and has this port. The call takes a reference
        // that it records in the tracker, for which zero is a valid start.
        unsafe {
            let mut tracker = core::mem::zeroed();
            let netdev =
                bindings::mana_get_primary_netdev(self.gdma.ethernet(), self.index, &mut tracker);
            Some(NetDeviceRef::from_raw(NonNull::new(netdev)?, tracker))
        }
    }

    /// The address that the firmware gave the port.
    pub(crate) fn mac(&self) -> [u8; 6] {
        // SAFETY: The context lasts as long as the netdev. mana.ko stores the address again, with no
        // lock of ours, whenever it sets the port up.
        unsafe { (&raw const (*self.context()).mac_addr).read_volatile() }
    }

    fn context(&self) -> *mut bindings::mana_port_context {
        // SAFETY: The netdev is valid.
        unsafe { bindings::rs_netdev_priv(self.netdev.as_ptr()) }.cast()
    }
}

/// The sole use of a port, which keeps the Ethernet driver from bringing it up.
///
/// # Invariants
///
/// `mana_cfg_vport` has succeeded for the port, and was not undone. So mana.ko leaves the port's
/// send offset alone.
pub(super) struct Claim(Port);

impl Drop for Claim {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the port is ours.
        unsafe { bindings::mana_uncfg_vport(self.0.context()) };
    }
}

/// A port that is taken over for raw packets.
pub(crate) struct Vport {
    claim: Claim,
    queues: u16,
    handle: Handle,
}

impl Vport {
    /// Gives `port` to the PD `pd_number` and the doorbell page `doorbell`, if it is not in use.
    pub(crate) fn claim(port: Port, pd_number: u32, doorbell: u32) -> Result<Self> {
        // Only the Ethernet function is never detached, so only it may send commands through mana.ko.
        if port.gdma.id() != port.gdma.ethernet_id() {
            return Err(EOPNOTSUPP);
        }
        // Without the lock, this could win the port while mana.ko sets it up anew for a new MTU.
        with_rtnl(|| Self::claim_locked(port, pd_number, doorbell))
    }

    fn claim_locked(port: Port, pd_number: u32, doorbell: u32) -> Result<Self> {
        let context = port.context();
        // SAFETY: The port's context is valid.
        to_result(unsafe { bindings::mana_cfg_vport(context, pd_number, doorbell, true) })?;
        // INVARIANT: That has just succeeded.
        let claim = Claim(port);
        // SAFETY: The context is valid, and RTNL keeps mana.ko from setting the port up anew.
        let (queues, handle) = unsafe { ((*context).num_queues, (*context).port_handle) };
        Ok(Self {
            claim,
            queues: queues.try_into()?,
            handle: Handle(handle),
        })
    }

    /// The port.
    pub(crate) fn port(&self) -> &Port {
        &self.claim.0
    }

    /// The firmware's name for the vport.
    pub(crate) fn handle(&self) -> Handle {
        self.handle
    }

    /// What a sender puts in its WQEs to name the vport.
    pub(crate) fn send_offset(&self) -> u16 {
        // SAFETY: The context is valid, and the claim keeps the offset fixed.
        unsafe { (*self.port().context()).tx_vp_offset }
    }

    /// The number of queues that the netdev is set to, and so of the EQs that the port gets.
    pub(crate) fn queues(&self) -> u16 {
        self.queues
    }

    /// Stops packets from going to any WQ object. mana.ko logs a failure.
    pub(crate) fn stop_reception(&self) -> Result {
        // SAFETY: The context is valid, and the port is ours.
        let stop = || to_result(unsafe { bindings::mana_disable_vport_rx(self.port().context()) });
        let mut result = stop();
        // The command can be repeated safely. It needs memory, which a dying process may not get.
        for _ in 1..STOP_ATTEMPTS {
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
