// SPDX-License-Identifier: GPL-2.0

//! `struct ib_device`, and the way from it to the [`Provider`].

use core::{marker::PhantomData, mem::ManuallyDrop, ptr};

use kernel::{
    device::Device,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

use super::{allocation::Allocation, object::Object, Provider};
use crate::{bindings, kernel_ext::refuse};

type DeviceObject<P> = Object<bindings::rs_ib_device, DeviceData<P>>;

struct DeviceData<P> {
    provider: P,
    /// One of the three constants below.
    mmap_state: Atomic<u32>,
}

const NEVER_MAPPED: u32 = 0;
const MAPPED: u32 = 1;
const REVOKED: u32 = 2;

/// # Safety
///
/// `device` must belong to an [`OwnedDevice<P>`] that lives throughout `'a`. During an operation,
/// that is true of the device of every object that the core passes.
#[inline]
pub(super) unsafe fn provider<'a, P: Provider>(device: *mut bindings::ib_device) -> &'a P {
    // SAFETY: By the invariant of `OwnedDevice`, `device` points to a live `DeviceObject<P>`.
    &unsafe { DeviceObject::<P>::data(device.cast()) }.provider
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

/// An allocated `ib_device` and its provider. It must be unregistered before it is dropped.
///
/// # Invariants
///
/// `allocation` holds a live [`DeviceObject<P>`].
pub(super) struct OwnedDevice<P: Provider> {
    allocation: ManuallyDrop<Allocation>,
    _provider: PhantomData<P>,
}

impl<P: Provider> OwnedDevice<P> {
    pub(super) fn new(provider: P, dma_device: &Device) -> Result<Self> {
        // SAFETY: The object starts with an `rs_ib_device`, and is unregistered before its drop.
        let allocation = unsafe { Allocation::new(DeviceObject::<P>::SIZE, dma_device) }?;
        let data = DeviceData {
            provider,
            mmap_state: Atomic::new(NEVER_MAPPED),
        };
        // SAFETY: The allocation is new, and has `SIZE` bytes.
        unsafe { DeviceObject::init(allocation.as_raw().cast(), data) };
        // INVARIANT: `init` has made the object live.
        Ok(Self {
            allocation: ManuallyDrop::new(allocation),
            _provider: PhantomData,
        })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.allocation.as_raw()
    }

    pub(super) fn device(&self) -> &Device {
        self.allocation.device()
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
        self.allocation.wait_for_clients();
        // SAFETY: The device is not registered, so a client can at most still destroy its objects,
        // which does not use the provider. `allocation` is not used again.
        unsafe {
            DeviceObject::<P>::destroy(self.as_raw().cast(), ptr::null_mut());
            ManuallyDrop::take(&mut self.allocation).free_or_keep();
        }
    }
}
