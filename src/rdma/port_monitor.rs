// SPDX-License-Identifier: GPL-2.0

//! Keeps the netdev, the GIDs and the state of each RoCE port up to date in the RDMA core.
//!
//! The core would take a port's events from the netdev that has its addresses. If that is a master,
//! its state is not the port's, and for a bond or a team the core sends no events at all.

use core::{
    marker::PhantomData,
    ptr,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use kernel::{error::to_result, prelude::*, sync::Arc, types::Opaque};

use super::{
    deferred::{new_deferred, Deferred, Job, Next},
    device::provider,
    gid,
    netdev::with_rtnl,
    query::Protocol,
    Provider,
};
use crate::bindings;

/// The notifications after which a port can have another netdev or state. Each is sent under RTNL.
const RELEVANT: [bindings::netdev_cmd; 6] = [
    bindings::NETDEV_UP,
    bindings::NETDEV_DOWN,
    bindings::NETDEV_CHANGE,
    bindings::NETDEV_CHANGEUPPER,
    bindings::NETDEV_CHANGELOWERSTATE,
    bindings::NETDEV_BONDING_FAILOVER,
];

pub(super) fn install(ops: &mut bindings::ib_device_ops) {
    ops.report_port_event = Some(report_port_event);
}

/// The core leaves port events to a driver that has this operation.
extern "C" fn report_port_event(
    _device: *mut bindings::ib_device,
    _netdev: *mut bindings::net_device,
    _event: c_ulong,
) {
}

struct RocePort {
    number: u32,
    gid_table_len: u16,
    /// The `enum ib_port_state` that the core knows, or `IB_PORT_NOP` if that is uncertain.
    /// RTNL orders all access.
    reported_state: AtomicU32,
}

/// The RoCE ports of a device.
///
/// # Invariants
///
/// `device` has a provider of type `P`, and outlives every call of a method.
struct Ports<P> {
    device: *mut bindings::ib_device,
    ports: KVec<RocePort>,
    _provider: PhantomData<P>,
}

// SAFETY: The core's functions and the provider's methods can be called from any thread.
unsafe impl<P: Provider> Send for Ports<P> {}
// SAFETY: They do their own locking.
unsafe impl<P: Provider> Sync for Ports<P> {}

impl<P: Provider> Ports<P> {
    fn provider(&self) -> &P {
        // SAFETY: By the invariant, the device has such a provider.
        unsafe { provider(self.device) }
    }

    /// Runs `work` if the device is registered, and keeps it so meanwhile.
    fn while_registered<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        // SAFETY: By the invariant, the device is valid.
        unsafe { bindings::rs_ib_device_try_get(self.device) }.then(|| {
            let result = work();
            // SAFETY: The reference was taken above.
            unsafe { bindings::ib_device_put(self.device) };
            result
        })
    }

    /// Gives `port` the netdev that the provider names. Returns whether it had another.
    fn set_netdev(&self, port: &RocePort) -> Result<bool> {
        let netdev = self.provider().netdev(port.number);
        let new = netdev.as_ref().map_or(ptr::null_mut(), |new| new.as_raw());
        // SAFETY: The device is valid, and each netdev is valid or null. The core takes a
        // reference of its own to the new one, and gives us one to the old one.
        unsafe {
            let old = bindings::ib_device_get_netdev(self.device, port.number);
            bindings::rs_dev_put(old);
            to_result(bindings::ib_device_set_netdev(
                self.device,
                new,
                port.number,
            ))?;
            Ok(old != new)
        }
    }

    fn state(&self, port: &RocePort) -> u32 {
        self.provider()
            .port_attributes(port.number)
            .map_or(bindings::IB_PORT_DOWN, |attributes| {
                attributes.link.port_state()
            })
    }

    /// Sends an event if the state of `port` has changed.
    fn report_state(&self, port: &RocePort) {
        let state = self.state(port);
        if state == port.reported_state.load(Relaxed) {
            return;
        }
        let event = bindings::ib_event {
            device: self.device,
            element: bindings::ib_event__bindgen_ty_1 {
                port_num: core::mem::ManuallyDrop::new(port.number),
            },
            event: match state {
                bindings::IB_PORT_ACTIVE => bindings::IB_EVENT_PORT_ACTIVE,
                _ => bindings::IB_EVENT_PORT_ERR,
            },
        };
        // SAFETY: The device is registered. The core copies the event, and delivers it before
        // unregistering ends.
        let sent = self.while_registered(|| unsafe { bindings::ib_dispatch_event(&event) });
        // While it registers the device, the core may read the state before or after the change.
        port.reported_state
            .store(sent.map_or(bindings::IB_PORT_NOP, |()| state), Relaxed);
    }
}

impl<P: Provider> Job for Ports<P> {
    fn run(&self) -> Next {
        self.while_registered(|| {
            for port in &self.ports {
                // SAFETY: The device is one of `P`, has this port, and stays registered.
                unsafe { gid::rebuild_table::<P>(self.device, port.number, port.gid_table_len) };
            }
        });
        Next::Done
    }
}

/// Watches the netdevs for a device.
///
/// # Invariants
///
/// `notifier` is on the netdev chain.
#[repr(C)]
pub(super) struct PortMonitor<P> {
    notifier: Opaque<bindings::notifier_block>,
    /// Rebuilding takes RTNL, which the notifier is called with.
    rebuild_gids: Deferred,
    ports: Arc<Ports<P>>,
}

impl<P: Provider> PortMonitor<P> {
    /// Gives each port its netdev. Call [`Self::update`] once the device is registered.
    ///
    /// # Safety
    ///
    /// `device` must have a provider of type `P`, and outlive the result.
    pub(super) unsafe fn new(device: *mut bindings::ib_device) -> Result<Pin<KBox<Self>>> {
        // SAFETY: The caller vouches for the device, whose number of ports is fixed.
        let (provider, count) = unsafe { (provider::<P>(device), (*device).phys_port_cnt) };
        let mut ports = KVec::new();
        for number in 1..=count {
            if let Protocol::Roce { gids, .. } = provider.port_attributes(number)?.protocol {
                let port = RocePort {
                    number,
                    gid_table_len: gids,
                    reported_state: AtomicU32::new(bindings::IB_PORT_NOP),
                };
                ports.push(port, GFP_KERNEL)?;
            }
        }
        // INVARIANT: Only the monitor and its work item use this, and dropping the monitor ends both.
        let ports = Ports {
            device,
            ports,
            _provider: PhantomData,
        };
        let ports = Arc::new(ports, GFP_KERNEL)?;
        let this = Self {
            notifier: Opaque::new(bindings::notifier_block {
                notifier_call: Some(Self::notify),
                ..pin_init::zeroed()
            }),
            rebuild_gids: new_deferred!(System, ports.clone())?,
            ports,
        };
        let this = KBox::pin(this, GFP_KERNEL)?;

        // SAFETY: The block is pinned, and `drop` takes it off the chain. After a failure, that
        // finds it missing and does nothing.
        to_result(unsafe { bindings::register_netdevice_notifier(this.notifier.get()) })?;
        with_rtnl(|| {
            this.ports.ports.iter().try_for_each(|port| {
                port.reported_state.store(this.ports.state(port), Relaxed);
                this.ports.set_netdev(port).map(drop)
            })
        })?;
        Ok(this)
    }

    /// Tells the core of what has changed while the device was being registered.
    pub(super) fn update(&self) {
        with_rtnl(|| self.update_locked());
    }

    fn update_locked(&self) {
        for port in &self.ports.ports {
            // Only the first call allocates, so this one cannot fail.
            if self.ports.while_registered(|| self.ports.set_netdev(port)) == Some(Ok(true)) {
                self.rebuild_gids.trigger().fire();
            }
            self.ports.report_state(port);
        }
    }

    /// # Safety
    ///
    /// `notifier` must be that of a monitor for `P`.
    unsafe extern "C" fn notify(
        notifier: *mut bindings::notifier_block,
        event: c_ulong,
        _info: *mut c_void,
    ) -> c_int {
        if RELEVANT
            .iter()
            .any(|&relevant| relevant as c_ulong == event)
        {
            // SAFETY: The block is the monitor's first field, and unregistering it waits for us.
            unsafe { &*notifier.cast::<Self>() }.update_locked();
        }
        bindings::NOTIFY_DONE as c_int
    }
}

impl<P> Drop for PortMonitor<P> {
    fn drop(&mut self) {
        // SAFETY: The block is valid, and has not moved since it was registered.
        unsafe { bindings::unregister_netdevice_notifier(self.notifier.get()) };
    }
}
