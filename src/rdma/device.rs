// SPDX-License-Identifier: GPL-2.0

//! `struct ib_device`, and the way from it to the [`Provider`].

use core::ptr::{self, NonNull};

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed},
    time::{delay::fsleep, Delta},
};

use super::{object::Object, Provider};
use crate::{bindings, kernel_ext::refuse};

type DeviceObject<P> = Object<bindings::rs_ib_device, DeviceData<P>>;

struct DeviceData<P> {
    provider: P,
    /// One of the three constants below.
    mmap_state: Atomic<u32>,
    num_pds: Atomic<u32>,
}

const NEVER_MAPPED: u32 = 0;
const MAPPED: u32 = 1;
const REVOKED: u32 = 2;

const PD_POLL_PERIOD: Delta = Delta::from_millis(20);

/// # Safety
///
/// `device` must belong to an [`OwnedDevice<P>`] that lives throughout `'a`. During an operation,
/// that is true of the device of every object that the core passes.
#[inline]
pub(super) unsafe fn provider<'a, P: Provider>(device: *mut bindings::ib_device) -> &'a P {
    // SAFETY: By the invariant of `OwnedDevice`, `device` points to a live `DeviceObject<P>`.
    &unsafe { DeviceObject::<P>::data(device.cast()) }.provider
}

/// The count of the live PDs of `device`, which is not freed until that is 0.
///
/// # Safety
///
/// As for [`provider`].
pub(super) unsafe fn num_pds<'a, P: Provider>(device: *mut bindings::ib_device) -> &'a Atomic<u32> {
    // SAFETY: By the invariant of `OwnedDevice`, `device` points to a live `DeviceObject<P>`.
    &unsafe { DeviceObject::<P>::data(device.cast()) }.num_pds
}

/// Records that a process is about to map device memory. Fails once mappings have been revoked.
///
/// # Safety
///
/// As for [`provider`], for the duration of the call.
pub(super) unsafe fn begin_mmap<P: Provider>(device: *mut bindings::ib_device) -> Result {
    // SAFETY: By the invariant of `OwnedDevice`, `device` points to a live `DeviceObject<P>`.
    let data = unsafe { DeviceObject::<P>::data(device.cast()) };
    if data.mmap_state.cmpxchg(NEVER_MAPPED, MAPPED, Relaxed) == Err(REVOKED) {
        return Err(refuse!(EIO, "the device is being removed"));
    }
    Ok(())
}

/// The `struct device` that is embedded in `device`.
///
/// # Safety
///
/// `device` must be valid.
pub(super) unsafe fn embedded_device(device: *mut bindings::ib_device) -> *mut bindings::device {
    // SAFETY: The field is in bounds. Both members of its union start with a `struct device`.
    unsafe { (&raw mut (*device).__bindgen_anon_1).cast() }
}

/// An allocated `ib_device` and its provider. It must be unregistered before it is dropped.
///
/// # Invariants
///
/// The pointer comes from `ib_alloc_device`, and points to a live [`DeviceObject<P>`].
pub(super) struct OwnedDevice<P: Provider>(NonNull<DeviceObject<P>>);

impl<P: Provider> OwnedDevice<P> {
    pub(super) fn new(provider: P) -> Result<Self> {
        // SAFETY: The object starts with an `ib_device`, so the size is large enough for one.
        let device = unsafe { bindings::rs_ib_alloc_device(DeviceObject::<P>::SIZE) };
        let object = NonNull::new(device.cast()).ok_or(ENOMEM)?;
        let data = DeviceData {
            provider,
            mmap_state: Atomic::new(NEVER_MAPPED),
            num_pds: Atomic::new(0),
        };
        // SAFETY: The allocation is new, and has `SIZE` bytes.
        unsafe { DeviceObject::init(device.cast(), data) };
        // INVARIANT: `init` has made the object live.
        Ok(Self(object))
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.0.as_ptr().cast()
    }

    /// RDS frees its PD only after the device is unregistered, and uses the device for that.
    fn wait_for_pds(&self) {
        // SAFETY: `self` outlives the reference.
        let num_pds = unsafe { num_pds::<P>(self.as_raw()) };
        if num_pds.load(Acquire) == 0 {
            return;
        }
        while num_pds.load(Acquire) != 0 {
            fsleep(PD_POLL_PERIOD);
        }
        // The task that has lowered the count still uses the device, but not beyond its next sleep.
        // SAFETY: This context can sleep.
        unsafe { bindings::rs_synchronize_rcu_tasks() };
    }

    /// Replaces all user mappings of device memory with ordinary pages, and refuses new mappings.
    ///
    /// # Safety
    ///
    /// The device must be registered.
    pub(super) unsafe fn revoke_mappings(&self) {
        // SAFETY: By the type invariant, the object is live.
        let data = unsafe { DeviceObject::<P>::data(self.as_raw().cast()) };
        if data.mmap_state.xchg(REVOKED, Relaxed) == MAPPED {
            // SAFETY: The function needs uverbs to be attached to the device. It is, because a
            // process has called `mmap` and the device is still registered. The function also
            // waits for an `mmap` that is in progress.
            unsafe { bindings::rdma_user_mmap_disassociate(self.as_raw()) };
        }
    }
}

impl<P: Provider> Drop for OwnedDevice<P> {
    fn drop(&mut self) {
        self.wait_for_pds();
        // SAFETY: The device is not registered and has no PD, so the core calls no operation and this
        // is the last use of the provider. `self` owns the reference that `ib_dealloc_device` drops.
        unsafe {
            DeviceObject::<P>::destroy(self.as_raw().cast(), ptr::null_mut());
            bindings::ib_dealloc_device(self.as_raw());
        }
    }
}
