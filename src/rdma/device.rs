// SPDX-License-Identifier: GPL-2.0

//! Registration of a device with the RDMA core.

use core::ptr::NonNull;

use kernel::{device::Device, error::to_result, prelude::*};

use super::{
    ah, context, counters, cq, fast_mr, gid, mr,
    object::Object,
    pd,
    port_monitor::{self, PortMonitor},
    qp, query, wq, Provider,
};
use crate::bindings;

type DeviceObject<P> = Object<bindings::rs_ib_device, DeviceData<P>>;

struct DeviceData<P> {
    provider: P,
    mappings: context::Mappings,
}

/// What the core must know of a device before it can ask.
pub(crate) struct Identity {
    /// The name, with `%d` where the core is to put a number.
    pub(crate) name: &'static CStr,
    /// The node GUID, in network order.
    pub(crate) guid: [u8; 8],
    /// The number of ports.
    pub(crate) ports: u32,
    /// The number of completion vectors.
    pub(crate) vectors: u16,
    /// Whether the verbs for memory on the device are offered.
    pub(crate) device_memory: bool,
}

/// The provider of a device.
///
/// # Safety
///
/// `device` must belong to an [`Allocation`] for `P` that lasts throughout `'a`. That holds for
/// the device of each operation that the core calls, for the length of the call.
#[inline]
pub(super) unsafe fn provider<'a, P: Provider>(device: *mut bindings::ib_device) -> &'a P {
    // SAFETY: By the invariant of `Allocation`, the device starts a live `DeviceObject<P>`.
    &unsafe { DeviceObject::<P>::data(device.cast()) }.provider
}

/// What processes have mapped of a device.
///
/// # Safety
///
/// As for [`provider`].
pub(super) unsafe fn mappings<'a, P: Provider>(
    device: *mut bindings::ib_device,
) -> &'a context::Mappings {
    // SAFETY: By the invariant of `Allocation`, the device starts a live `DeviceObject<P>`.
    &unsafe { DeviceObject::<P>::data(device.cast()) }.mappings
}

/// An `ib_device` and its provider.
///
/// # Invariants
///
/// The pointer comes from `ib_alloc_device`, and starts a live [`DeviceObject<P>`].
struct Allocation<P: Provider>(NonNull<DeviceObject<P>>);

impl<P: Provider> Allocation<P> {
    fn new(provider: P) -> Result<Self> {
        // SAFETY: The size covers an `ib_device`, which the object starts with.
        let device = unsafe { bindings::rs_ib_alloc_device(DeviceObject::<P>::SIZE) };
        let object = NonNull::new(device.cast()).ok_or(ENOMEM)?;
        let data = DeviceData {
            provider,
            mappings: context::Mappings::default(),
        };
        // SAFETY: The allocation is new, and of that size.
        unsafe { DeviceObject::init(device.cast(), data) };
        // INVARIANT: The object was just made live.
        Ok(Self(object))
    }

    fn as_raw(&self) -> *mut bindings::ib_device {
        self.0.as_ptr().cast()
    }

    fn provider(&self) -> &P {
        // SAFETY: The reference borrows from this allocation.
        unsafe { provider(self.as_raw()) }
    }
}

impl<P: Provider> Drop for Allocation<P> {
    fn drop(&mut self) {
        // SAFETY: The device is not registered, or no longer, so the core calls no operation and
        // this is the provider's last use. We own the reference that `ib_dealloc_device` drops.
        unsafe {
            DeviceObject::<P>::destroy(self.as_raw().cast(), core::ptr::null_mut());
            bindings::ib_dealloc_device(self.as_raw());
        }
    }
}

/// A device that the RDMA core and its clients use. Dropping it waits until they have let go.
///
/// # Invariants
///
/// The device is registered, with the operations of `P`.
pub(crate) struct Registration<P: Provider> {
    // It uses the device, so it goes first.
    _monitor: Pin<KBox<PortMonitor<P>>>,
    device: Allocation<P>,
}

// SAFETY: A device can be unregistered and freed from any thread, and `P` is `Send`.
unsafe impl<P: Provider> Send for Registration<P> {}

impl<P: Provider> Registration<P> {
    /// Registers `provider` as a child of `parent`, which also does its DMA.
    pub(crate) fn new(parent: &Device, identity: Identity, provider: P) -> Result<Self> {
        // The core uses the name as a format, with one number to print.
        let stem = identity.name.to_bytes().strip_suffix(b"%d").ok_or(EINVAL)?;
        if stem.contains(&b'%') || identity.ports == 0 || identity.vectors == 0 {
            return Err(EINVAL);
        }

        let ops = operations(&provider, &identity)?;
        let device = Allocation::new(provider)?;
        let raw = device.as_raw();
        // `Device` is a transparent wrapper.
        let parent = core::ptr::from_ref(parent)
            .cast::<bindings::device>()
            .cast_mut();

        // SAFETY: Nothing else knows of the device yet. It starts an `rs_ib_device`, as the
        // trampolines expect. The core copies the table.
        unsafe {
            bindings::ib_set_device_ops(raw, &*ops);
            bindings::rs_ib_set_enum_ops(raw);
            (*raw.cast::<bindings::rs_ib_device>()).req_notify_cq = Some(cq::req_notify_cq::<P>);
            (*raw.cast::<bindings::rs_ib_device>()).alloc_mr = Some(fast_mr::alloc_mr::<P>);
            (*raw).node_type = bindings::RDMA_NODE_IB_CA as u8;
            (*raw).node_guid = u64::from_ne_bytes(identity.guid);
            (*raw).phys_port_cnt = identity.ports;
            (*raw).num_comp_vectors = identity.vectors.into();
            (*as_device(raw)).parent = parent;
        }

        // SAFETY: The monitor is dropped before `device`, both here and as a field.
        let monitor = unsafe { PortMonitor::new(raw) }?;

        // SAFETY: The device is set up, the name was checked, and `parent` is valid. The core
        // holds `parent` while the device is registered.
        to_result(unsafe {
            bindings::ib_register_device(raw, identity.name.as_char_ptr(), parent)
        })?;
        monitor.update();

        // INVARIANT: The device was just registered.
        Ok(Self {
            _monitor: monitor,
            device,
        })
    }

    /// The provider.
    pub(crate) fn provider(&self) -> &P {
        self.device.provider()
    }

    /// Takes the device's pages away from all processes, for good.
    pub(crate) fn revoke_mappings(&self) {
        let raw = self.device.as_raw();
        // SAFETY: By the invariant, the device is registered, and these are its mappings.
        unsafe { mappings::<P>(raw).revoke(raw) };
    }

    /// The device in the driver model, for log messages.
    pub(crate) fn device(&self) -> &Device {
        // SAFETY: The allocation holds a reference to the device for as long as `self` lives.
        unsafe { Device::from_raw(as_device(self.device.as_raw())) }
    }
}

impl<P: Provider> Drop for Registration<P> {
    fn drop(&mut self) {
        // The core destroys a process's queues before it takes the process's doorbell page away.
        self.revoke_mappings();
        // SAFETY: By the invariant, the device is registered.
        unsafe { bindings::ib_unregister_device(self.device.as_raw()) };
    }
}

/// The `struct device` in an `ib_device`.
///
/// # Safety
///
/// `device` must be valid.
pub(super) unsafe fn as_device(device: *mut bindings::ib_device) -> *mut bindings::device {
    // SAFETY: The field is in bounds. Both members of its union start with a `struct device`.
    unsafe { (&raw mut (*device).__bindgen_anon_1).cast() }
}

/// The table of operations. It is too large for the stack.
fn operations<P: Provider>(
    provider: &P,
    identity: &Identity,
) -> Result<KBox<bindings::ib_device_ops>> {
    // SAFETY: The table holds only integers and nullable pointers, for which zero is valid.
    let mut ops: KBox<bindings::ib_device_ops> =
        unsafe { KBox::new_uninit(GFP_KERNEL | __GFP_ZERO)?.assume_init() };
    ops.owner = kernel::module::this_module::<crate::LocalModule>().as_ptr();
    ops.driver_id = P::DRIVER_ID;
    ops.uverbs_abi_ver = P::ABI_VERSION;
    ops.set_uverbs_robust_udata(1);

    ah::install::<P>(&mut ops);
    context::install::<P>(&mut ops);
    counters::install(&mut ops, provider);
    cq::install::<P>(&mut ops);
    fast_mr::install::<P>(&mut ops);
    gid::install::<P>(&mut ops);
    mr::install::<P>(&mut ops, identity.device_memory);
    pd::install::<P>(&mut ops);
    port_monitor::install(&mut ops);
    qp::install::<P>(&mut ops);
    query::install::<P>(&mut ops);
    wq::install::<P>(&mut ops);
    Ok(ops)
}
