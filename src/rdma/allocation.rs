// SPDX-License-Identifier: GPL-2.0

//! The memory of a `struct ib_device`, which stays for as long as a client keeps a PD on it.
//!
//! A client should destroy its objects before `ib_unregister_device` returns. RDS does so later,
//! from a work item or when its last socket with an MR is closed. It then uses the `ib_device`, its
//! DMA device, and this module's `dereg_mr` and `dealloc_pd`.

use core::ptr::NonNull;

use kernel::{
    device::Device,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic},
        global_lock,
    },
    time::{delay::fsleep, Delta, Instant, Monotonic},
    InPlaceModule,
};

use crate::bindings;

/// How long unregistering waits for a client's PDs.
const RELEASE_TIMEOUT: Delta = Delta::from_secs(3);

const POLL_PERIOD: Delta = Delta::from_millis(20);

global_lock! {
    // SAFETY: `Module::init` initialises it, before any device exists.
    pub(super) unsafe(uninit) static KEPT: Mutex<KVec<Allocation>> = KVec::new();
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

/// The count of the live PDs of `device`.
///
/// # Safety
///
/// `device` must belong to an [`Allocation`] that lives throughout `'a`.
pub(super) unsafe fn num_pds<'a>(device: *mut bindings::ib_device) -> &'a Atomic<u32> {
    // SAFETY: By the invariant of `Allocation`, this is an `rs_ib_device`. Only this function gives
    // access to the field.
    unsafe { Atomic::from_ptr(&raw mut (*device.cast::<bindings::rs_ib_device>()).num_pds) }
}

/// An allocated device. Dropping it waits until the device has no PD.
///
/// # Invariants
///
/// `raw` comes from `ib_alloc_device`, and starts with an `rs_ib_device`.
pub(super) struct Allocation {
    raw: NonNull<bindings::ib_device>,
    /// Whether it had PDs when it was no longer registered.
    had_late_pds: bool,
    _dma_device: ARef<Device>,
}

// SAFETY: Any thread can read the count of PDs, and free the device.
unsafe impl Send for Allocation {}

impl Allocation {
    /// Allocates `size` zeroed bytes.
    ///
    /// # Safety
    ///
    /// `size` must be at least that of an `rs_ib_device`. The device must not be registered when
    /// the result is dropped.
    pub(super) unsafe fn new(size: usize, dma_device: &Device) -> Result<Self> {
        // A device keeps its name until it is freed.
        KEPT.lock().retain(|kept| kept.has_pds());
        // SAFETY: The caller guarantees that the size is large enough.
        let raw = unsafe { bindings::rs_ib_alloc_device(size) };
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            had_late_pds: false,
            _dma_device: dma_device.into(),
        })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.raw.as_ptr()
    }

    pub(super) fn device(&self) -> &Device {
        // SAFETY: The result borrows `self`, which holds a reference to the device.
        unsafe { Device::from_raw(embedded_device(self.as_raw())) }
    }

    /// Gives clients a few seconds to destroy the PDs of the unregistered device.
    pub(super) fn wait_for_clients(&mut self) {
        self.had_late_pds = self.has_pds();
        let start = Instant::<Monotonic>::now();
        while self.has_pds() && start.elapsed() < RELEASE_TIMEOUT {
            fsleep(POLL_PERIOD);
        }
    }

    /// Frees the device or, if it has PDs, keeps it until a later probe or the module's unloading.
    pub(super) fn free_or_keep(self) {
        if self.has_pds() {
            dev_warn!(
                self.device(),
                "mana_ib: a client such as RDS still has a PD, so rmmod waits until it frees that\n"
            );
            // Without memory for the list, `self` is dropped, and so waits here.
            let _ = KEPT.lock().push(self, GFP_KERNEL);
        }
    }

    fn has_pds(&self) -> bool {
        // SAFETY: `self` outlives the reference.
        unsafe { num_pds(self.as_raw()) }.load(Acquire) != 0
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        while self.has_pds() {
            fsleep(POLL_PERIOD);
        }
        if self.had_late_pds {
            // After `dealloc_pd` has lowered the count, its task still runs this module's code and
            // uses the device. It does not sleep until it has done so.
            // SAFETY: This context can sleep.
            unsafe { bindings::rs_synchronize_rcu_tasks() };
        }
        // SAFETY: The device is not registered, and `self` owns the reference that this drops.
        unsafe { bindings::ib_dealloc_device(self.as_raw()) };
    }
}

struct FreeKeptDevices;

impl Drop for FreeKeptDevices {
    fn drop(&mut self) {
        let _freed_after_unlocking = core::mem::take(&mut *KEPT.lock());
    }
}

/// The module `M`, which registers RDMA devices. Only the `module!` macro may make one.
#[pin_data]
pub(crate) struct Module<M> {
    #[pin]
    _inner: M,
    _kept_devices: FreeKeptDevices,
}

impl<M: InPlaceModule> InPlaceModule for Module<M> {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        // SAFETY: There is one module, and nothing has used the lock.
        unsafe { KEPT.init() };
        try_pin_init!(Self {
            _kept_devices: FreeKeptDevices,
            _inner <- M::init(module),
        })
    }
}
