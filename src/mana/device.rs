// SPDX-License-Identifier: GPL-2.0

//! A bound function of the NIC.

use core::{
    ptr::NonNull,
    sync::atomic::{AtomicBool, Ordering},
};

use kernel::{
    device::{Bound, Device},
    new_mutex,
    prelude::*,
    sync::{rcu, Arc, Completion, Mutex},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

use super::{
    interrupt::Hook,
    session::{Session, CLOSE_TIMEOUT},
    sessions::Sessions,
};
use crate::{
    bindings,
    rdma::netdev::{NetDevice, NetDeviceRef},
};

/// How often [`Gdma::wait_until_stopped`] tries.
const STOP_PERIOD: Delta = Delta::from_millis(100);

/// Completes when dropped.
struct Release(Arc<Completion>);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.complete_all();
    }
}

/// Waits, when dropped, until the [`Gdma`] that was given this completion is gone.
pub(super) struct Lease(pub(super) Arc<Completion>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.wait_for_completion();
    }
}

/// A function of the NIC, and the DMA engine (GDMA) behind it.
///
/// # Invariants
///
/// mana.ko is bound to the PCI device, so `function`, `context`, the BAR and the Ethernet ports are
/// valid. While `attached` is set, so are the command channel and the interrupt vectors. The fields
/// that this module reads without a lock are fixed meanwhile, except where it says otherwise.
#[pin_data]
pub(crate) struct Gdma {
    pub(super) function: *mut bindings::gdma_dev,
    pub(super) context: *mut bindings::gdma_context,
    pub(super) session: Arc<Session>,
    pub(super) max_request_size: usize,
    attached: AtomicBool,
    /// A reset can detach the function, and so will not wait for a verb that waits for the reset.
    supervised: AtomicBool,
    given_up: AtomicBool,
    #[pin]
    pub(super) hooks: Mutex<KVec<Hook>>,
    /// If a resume fails, mana.ko frees its Ethernet function without the PCI device's lock. It
    /// waits for these references first.
    _netdevs: KVec<NetDeviceRef>,
    // Unbinding goes on once this is dropped, so it comes last.
    _release: Release,
}

// SAFETY: mana.ko's functions can be called from any thread.
unsafe impl Send for Gdma {}
// SAFETY: They do their own locking, and our own state is under locks.
unsafe impl Sync for Gdma {}

impl Gdma {
    /// # Safety
    ///
    /// `bound` must be a bound auxiliary device of mana.ko. If this succeeds, then until `released`
    /// completes, the device must stay bound or the function be [detached](Self::detach).
    pub(crate) unsafe fn new(
        bound: *mut bindings::mana_adev,
        released: Arc<Completion>,
    ) -> Result<Arc<Self>> {
        // SAFETY: A bound device has its function, and that has its context and its channel.
        // mana.ko notes the Ethernet device only after its probe, but before it adds the other one,
        // and keeps both while it is bound to the PCI device.
        let (function, context, session, max_request_size) = unsafe {
            let function = (*bound).mdev;
            let context = (*function).gdma_context;
            let ethernet = match function == &raw mut (*context).mana {
                true => &raw mut (*bound).adev,
                false => (*context).mana.adev,
            };
            if ethernet.is_null() || (*context).mana.driver_data.is_null() {
                return Err(ENODEV);
            }
            let pci = Device::from_raw((*context).dev);
            let session = Sessions::join(context, pci, Device::from_raw(&raw mut (*ethernet).dev))?;
            let channel = (*context)
                .hwc
                .driver_data
                .cast::<bindings::hw_channel_context>();
            (
                function,
                context,
                session,
                (*channel).max_req_msg_size as usize,
            )
        };
        let mut netdevs = KVec::new();
        // SAFETY: The Ethernet function is set up, and its ports are fixed while a function is bound.
        let ports =
            unsafe { &(*(*context).mana.driver_data.cast::<bindings::mana_context>()).ports };
        for netdev in ports.iter().copied().filter_map(NonNull::new) {
            // SAFETY: As above.
            netdevs.push(unsafe { NetDevice::from_raw(netdev) }.into(), GFP_KERNEL)?;
        }
        // INVARIANT: mana.ko sets all of it up before it adds either auxiliary device, and removes
        // both before it tears any of it down.
        let gdma = pin_init!(Self {
            function,
            context,
            session,
            max_request_size,
            attached: AtomicBool::new(true),
            supervised: AtomicBool::new(false),
            given_up: AtomicBool::new(false),
            hooks <- new_mutex!(KVec::new(), "Gdma::hooks"),
            _netdevs: netdevs,
            _release: Release(released),
        });
        Arc::pin_init(gdma, GFP_KERNEL)
    }

    /// The PCI device.
    pub(crate) fn device(&self) -> &Device<Bound> {
        // SAFETY: By the invariant, mana.ko is bound to the device for as long as `self` lives.
        unsafe { Device::from_raw((*self.context).dev) }
    }

    /// Whether mana.ko's command channel, interrupts and doorbells may be used.
    #[inline]
    pub(super) fn is_attached(&self) -> bool {
        self.attached.load(Ordering::Relaxed)
    }

    /// Ends all use of what a reset frees. The caller must hold the PCI device's lock from now until
    /// `self` is gone, before it lets unbinding return.
    pub(super) fn detach(&self) {
        {
            let _no_command_is_running = self.session.channel.lock();
            self.attached.store(false, Ordering::Relaxed);
        }
        self.hooks.lock().clear();
        rcu::synchronize_rcu();
    }

    /// Whether mana.ko is removing its auxiliary devices, after which it closes the channel.
    pub(super) fn is_suspending(&self) -> bool {
        // SAFETY: By the invariant, the context is valid. mana.ko sets this flag without a lock.
        unsafe { (&raw const (*self.context).mana_ib.rdma_teardown).read_volatile() }
    }

    pub(super) fn set_supervised(&self) {
        self.supervised.store(true, Ordering::Relaxed);
    }

    /// Counts a silent device as stopped, because unbinding cannot wait until that is certain.
    pub(super) fn give_up(&self) {
        self.given_up.store(true, Ordering::Relaxed);
        dev_warn!(
            self.device(),
            "mana_ib: the device does not answer, so its requests end unconfirmed\n"
        );
    }

    /// Whether every QP has stopped, or has to be treated so.
    pub(crate) fn has_stopped(&self) -> bool {
        self.session.is_closed() || self.given_up.load(Ordering::Relaxed)
    }

    /// Calls `stop` until it returns true, or until the whole device has stopped.
    pub(crate) fn wait_until_stopped(&self, mut stop: impl FnMut() -> bool) {
        let start = Instant::<Monotonic>::now();
        while !self.has_stopped() && !stop() {
            if !self.supervised.load(Ordering::Relaxed) || start.elapsed() >= CLOSE_TIMEOUT {
                dev_warn!(
                    self.device(),
                    "mana_ib: a QP is destroyed although it may still be running\n"
                );
                return;
            }
            fsleep(STOP_PERIOD);
        }
    }

    /// The PCI vendor.
    pub(crate) fn vendor(&self) -> Result<u16> {
        let pci: &kernel::pci::Device<Bound> = self.device().try_into()?;
        Ok(pci.vendor_id().as_raw())
    }

    /// The function's id, which its commands carry.
    pub(super) fn id(&self) -> u32 {
        // SAFETY: By the invariant, the function is valid. Both members of the union are plain.
        unsafe { *(*self.function).dev_id.__bindgen_anon_1.as_uint32 }
    }

    /// The id of the Ethernet function.
    pub(super) fn ethernet_id(&self) -> u32 {
        // SAFETY: By the invariant, the context is valid. Both members of the union are plain.
        unsafe { *(*self.context).mana.dev_id.__bindgen_anon_1.as_uint32 }
    }

    /// The function's type, which is the low half of its id.
    pub(crate) fn function_type(&self) -> u16 {
        self.id() as u16
    }

    /// The number of completion vectors that the device and the CPUs allow.
    pub(crate) fn vectors(&self) -> u16 {
        // SAFETY: By the invariant, the context is valid.
        unsafe { (*self.context).max_num_queues }
            .try_into()
            .unwrap_or(u16::MAX)
    }

    /// Whether DMA regions can have the [`LARGE_PAGE_SIZES`](gdma::page::LARGE_PAGE_SIZES).
    pub(crate) fn has_large_pages(&self) -> bool {
        // SAFETY: By the invariant, the context is valid.
        let capabilities = unsafe { (*self.context).pf_cap_flags1 };
        capabilities & bindings::RS_GDMA_CAP_LARGE_PAGES != 0
    }
}
