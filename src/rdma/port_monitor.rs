// SPDX-License-Identifier: GPL-2.0

//! Keeps the netdev, the GID table and the state of each RoCE port up to date in the RDMA core.
//!
//! By default the core derives port events from the netdev that has the port's IP addresses. That
//! is wrong if the netdev is a master, whose state is not the port's. For a bond or a team, the
//! core sends no port events at all.

use core::{marker::PhantomData, mem::ManuallyDrop, ptr};

use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    time::Msecs,
    types::Opaque,
};

use super::{device::provider, gid::rebuild_gid_table, query::PortProtocol, Provider};
use crate::{
    bindings,
    kernel_ext::{
        netdev::with_rtnl,
        work::{new_owned_work, OwnedWork, WorkFunc},
    },
};

/// The events after which a port can have another netdev or state. All are sent with RTNL held.
const NETDEV_EVENTS: [bindings::netdev_cmd; 6] = [
    bindings::NETDEV_UP,
    bindings::NETDEV_DOWN,
    bindings::NETDEV_CHANGE,
    bindings::NETDEV_CHANGEUPPER,
    bindings::NETDEV_CHANGELOWERSTATE,
    bindings::NETDEV_BONDING_FAILOVER,
];

/// If this operation exists, the core sends no port events of its own.
pub(super) extern "C" fn report_port_event(
    _device: *mut bindings::ib_device,
    _ndev: *mut bindings::net_device,
    _event: c_ulong,
) {
}

struct RocePort {
    port_num: u32,
    gid_tbl_len: u16,
    /// The `enum ib_port_state` that the core has, or `IB_PORT_NOP` if that is not known. It is
    /// only accessed with RTNL held.
    reported_state: Atomic<u32>,
}

/// # Invariants
///
/// `device` is a device of `P`, and is valid whenever a method of this struct runs.
struct RocePorts<P> {
    device: *mut bindings::ib_device,
    ports: KVec<RocePort>,
    _provider: PhantomData<P>,
}

// SAFETY: `device` is only passed to the core and to the provider, which any thread may call.
unsafe impl<P: Provider> Send for RocePorts<P> {}
// SAFETY: The core does its own locking, and the provider is `Sync`.
unsafe impl<P: Provider> Sync for RocePorts<P> {}

impl<P: Provider> RocePorts<P> {
    fn provider(&self) -> &P {
        // SAFETY: By the type invariant, `device` is a valid device of `P`.
        unsafe { provider(self.device) }
    }

    /// Runs `f` if the device is registered, and keeps it registered until `f` returns.
    fn while_registered<R>(&self, f: impl FnOnce() -> R) -> Option<R> {
        // SAFETY: By the type invariant, the device is valid.
        unsafe { bindings::rs_ib_device_try_get(self.device) }.then(|| {
            let result = f();
            // SAFETY: `ib_device_try_get` took this reference above.
            unsafe { bindings::ib_device_put(self.device) };
            result
        })
    }

    /// Tells the core the result of [`Provider::get_netdev`]. Returns whether the netdev changed.
    fn set_netdev(&self, port: &RocePort) -> Result<bool> {
        let (device, ndev) = (self.device, self.provider().get_netdev(port.port_num));
        let new = ndev.as_ref().map_or(ptr::null_mut(), |new| new.as_raw());
        // SAFETY: The device is valid, and `old` and `new` are each null or valid. `old` comes with
        // a reference, and is only compared after that is put. The core takes its own on `new`.
        unsafe {
            let old = bindings::ib_device_get_netdev(device, port.port_num);
            bindings::rs_dev_put(old);
            to_result(bindings::ib_device_set_netdev(device, new, port.port_num))?;
            Ok(old != new)
        }
    }

    fn state(&self, port: &RocePort) -> u32 {
        let attr = self.provider().query_port(port.port_num);
        attr.map_or(bindings::IB_PORT_DOWN, |attr| attr.state())
    }

    /// Returns `None` if the device is not registered.
    fn dispatch_event(&self, event: bindings::ib_event_type, port_num: u32) -> Option<()> {
        let event = bindings::ib_event {
            device: self.device,
            element: bindings::ib_event__bindgen_ty_1 {
                port_num: ManuallyDrop::new(port_num),
            },
            event,
        };
        // SAFETY: The device is registered. The core copies the event, and delivers it before
        // `ib_unregister_device` returns.
        self.while_registered(|| unsafe { bindings::ib_dispatch_event(&event) })
    }

    /// Sends a port event if the state of `port` has changed.
    fn report_state(&self, port: &RocePort) {
        let state = self.state(port);
        if state == port.reported_state.load(Relaxed) {
            return;
        }
        let event = match state {
            bindings::IB_PORT_ACTIVE => bindings::IB_EVENT_PORT_ACTIVE,
            _ => bindings::IB_EVENT_PORT_ERR,
        };
        let sent = self.dispatch_event(event, port.port_num);
        // During registration no event can be sent, and the core may have read either state.
        let reported = sent.map_or(bindings::IB_PORT_NOP, |()| state);
        port.reported_state.store(reported, Relaxed);
    }
}

impl<P: Provider> WorkFunc for RocePorts<P> {
    fn run(&self) -> Option<Msecs> {
        self.while_registered(|| {
            for port in &self.ports {
                // SAFETY: The device belongs to `P`, has this port, and stays registered.
                unsafe { rebuild_gid_table::<P>(self.device, port.port_num, port.gid_tbl_len) };
            }
        });
        None
    }
}

struct DeviceFatal<P>(Arc<RocePorts<P>>);

impl<P: Provider> WorkFunc for DeviceFatal<P> {
    fn run(&self) -> Option<Msecs> {
        let roce = &*self.0;
        for port in &roce.ports {
            with_rtnl(|| roce.while_registered(|| roce.set_netdev(port)));
        }
        roce.run();
        roce.dispatch_event(bindings::IB_EVENT_DEVICE_FATAL, 0);
        None
    }
}

/// The netdev notifier of a device.
///
/// # Invariants
///
/// `notifier` is registered on the netdev notifier chain.
#[repr(C)]
pub(super) struct PortMonitor<P> {
    notifier: Opaque<bindings::notifier_block>,
    /// This needs a work item, because it takes RTNL and the notifier runs with RTNL held.
    rebuild_gid_tables: OwnedWork,
    pub(super) device_fatal: OwnedWork,
    roce: Arc<RocePorts<P>>,
}

impl<P: Provider> PortMonitor<P> {
    /// Sets the netdev of each port. Call [`Self::update`] once the device is registered.
    ///
    /// # Safety
    ///
    /// `device` must be a device of `P` that outlives the result.
    pub(super) unsafe fn new(device: *mut bindings::ib_device) -> Result<Pin<KBox<Self>>> {
        // SAFETY: The caller guarantees that the device is valid. Its port count never changes.
        let (provider, port_cnt) = unsafe { (provider::<P>(device), (*device).phys_port_cnt) };
        let mut ports = KVec::new();
        for port_num in 1..=port_cnt {
            let protocol = provider.query_port(port_num)?.protocol;
            if let PortProtocol::RoceV2 { gid_tbl_len, .. } = protocol {
                let port = RocePort {
                    port_num,
                    gid_tbl_len,
                    reported_state: Atomic::new(bindings::IB_PORT_NOP),
                };
                ports.push(port, GFP_KERNEL)?;
            }
        }
        // INVARIANT: Only the notifier and the work items use `roce`. Dropping the monitor stops
        // them, and the device outlives the monitor.
        let roce = RocePorts {
            device,
            ports,
            _provider: PhantomData,
        };
        let roce = Arc::new(roce, GFP_KERNEL)?;
        let this = Self {
            notifier: Opaque::new(bindings::notifier_block {
                notifier_call: Some(Self::notifier_call),
                ..pin_init::zeroed()
            }),
            rebuild_gid_tables: new_owned_work!(System, roce.clone())?,
            device_fatal: new_owned_work!(
                System,
                Arc::new(DeviceFatal(roce.clone()), GFP_KERNEL)?
            )?,
            roce,
        };
        let this = KBox::pin(this, GFP_KERNEL)?;

        // SAFETY: The notifier is pinned, and `drop` unregisters it. If registering fails, `drop`
        // does not find the notifier on the chain and does nothing.
        to_result(unsafe { bindings::register_netdevice_notifier(this.notifier.get()) })?;
        with_rtnl(|| {
            this.roce.ports.iter().try_for_each(|port| {
                port.reported_state.store(this.roce.state(port), Relaxed);
                this.roce.set_netdev(port).map(drop)
            })
        })?;
        Ok(this)
    }

    /// Reports the changes that happened while the device was being registered.
    pub(super) fn update(&self) {
        with_rtnl(|| self.update_locked());
    }

    fn update_locked(&self) {
        for port in &self.roce.ports {
            // `ib_device_set_netdev` only allocates on its first call, so it cannot fail here.
            if self.roce.while_registered(|| self.roce.set_netdev(port)) == Some(Ok(true)) {
                self.rebuild_gid_tables.handle().schedule();
            }
            self.roce.report_state(port);
        }
    }

    /// # Safety
    ///
    /// `notifier` must be the registered notifier of a `PortMonitor<P>`.
    unsafe extern "C" fn notifier_call(
        notifier: *mut bindings::notifier_block,
        event: c_ulong,
        _info: *mut c_void,
    ) -> c_int {
        if NETDEV_EVENTS.iter().any(|&known| known as c_ulong == event) {
            // SAFETY: `notifier` is at offset 0 of a monitor, whose destructor waits for this call.
            unsafe { &*notifier.cast::<Self>() }.update_locked();
        }
        bindings::NOTIFY_DONE as c_int
    }
}

impl<P> Drop for PortMonitor<P> {
    fn drop(&mut self) {
        // SAFETY: The notifier is valid, and has not moved since it was registered.
        unsafe { bindings::unregister_netdevice_notifier(self.notifier.get()) };
    }
}
