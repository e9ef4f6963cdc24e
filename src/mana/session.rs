// SPDX-License-Identifier: GPL-2.0

//! One period in which a NIC's command channel is open: from mana.ko's probe or resume until its
//! next reset or removal.
//!
//! Closing the channel destroys every firmware object and stops all DMA, so held memory can be
//! released then. But mana.ko closes it only after it has unbound this driver, and notifies nobody.
//! A session therefore outlives the bindings of both functions, and ends when one of these is seen:
//!
//! - mana.ko's context shows a closed channel. In a reset that lasts 10 s.
//! - mana.ko is unbound from the PCI device.
//! - A function is probed after the session's Ethernet device has been removed.

use core::{marker::PhantomData, ptr};

use kernel::{
    device::Device,
    new_mutex,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, AtomicFlag, Relaxed, Release},
        rcu, Arc, Mutex,
    },
    time::Delta,
};

use super::{channel::Channel, held::HeldObjects};
use crate::{bindings, kernel_ext::work::WorkHandle};

/// How long a reset may take to close the channel. mana.ko waits up to 120 s for Ethernet sends.
pub(super) const CLOSE_TIMEOUT: Delta = Delta::from_secs(180);

/// The `struct device` of `device`, which is a transparent wrapper.
fn as_raw(device: &Device) -> *mut bindings::device {
    ptr::from_ref(device).cast_mut().cast()
}

/// The state that both functions of a NIC share until its command channel closes.
///
/// # Invariants
///
/// `context` is mana.ko's for `pci`. The session is closed before mana.ko's unbinding from `pci`
/// releases that device's lock.
#[pin_data(PinnedDrop)]
pub(super) struct ChannelSession {
    context: *mut bindings::gdma_context,
    pci: ARef<Device>,
    /// mana.ko adds this auxiliary device once for each set-up of the channel.
    ethernet_adev: ARef<Device>,
    closed: AtomicFlag,
    /// How many RDMA devices are being unregistered. That can go on after unbinding has returned.
    removals: Atomic<u32>,
    /// The next probe should wait for such a removal, so that it gets the same device name.
    delays_probe: AtomicFlag,
    /// `None` once the memory has been released.
    #[pin]
    pub(super) held: Mutex<Option<HeldObjects>>,
    #[pin]
    pub(super) channel: Mutex<Channel>,
    monitor: WorkHandle,
}

// SAFETY: The context belongs to no thread.
unsafe impl Send for ChannelSession {}
// SAFETY: The context is only read, under the PCI device's lock.
unsafe impl Sync for ChannelSession {}

impl ChannelSession {
    /// `monitor` is the work item that watches for the end of the session while memory is held.
    ///
    /// # Safety
    ///
    /// The caller must uphold the type's invariant.
    pub(super) unsafe fn new(
        context: *mut bindings::gdma_context,
        pci: &Device,
        ethernet_adev: &Device,
        monitor: WorkHandle,
    ) -> Result<Arc<Self>> {
        let channel = Channel::new()?;
        let session = pin_init!(Self {
                   context,
                   pci: pci.into(),
                   ethernet_adev: ethernet_adev.into(),
                   closed: AtomicFlag::new(false),
                   removals: Atomic::new(0),
        delays_probe: AtomicFlag::new(false),
                   held <- new_mutex!(Some(HeldObjects::default()), "ChannelSession::held"),
                   channel <- new_mutex!(channel, "ChannelSession::channel"),
                   monitor,
               });
        Arc::pin_init(session, GFP_KERNEL)
    }

    pub(super) fn belongs_to(&self, pci: &Device) -> bool {
        ptr::eq(&*self.pci, pci)
    }

    /// Whether mana.ko has removed the Ethernet device, which it does just before it closes the
    /// channel.
    pub(super) fn ethernet_adev_is_gone(&self) -> bool {
        // SAFETY: We hold a reference to the device.
        !unsafe { bindings::rs_device_is_registered(as_raw(&self.ethernet_adev)) }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }

    pub(super) fn has_removals(&self) -> bool {
        self.removals.load(Acquire) != 0
    }

    pub(super) fn begin_removal(&self) {
        self.removals.add(1, Relaxed);
    }

    pub(super) fn end_removal(&self) {
        self.removals.fetch_sub(1, Release);
        self.wake_monitor();
    }

    pub(super) fn delays_probe(&self) -> bool {
        self.delays_probe.load(Acquire)
    }

    pub(super) fn set_delays_probe(&self, delays_probe: bool) {
        self.delays_probe.store(delays_probe, Release);
    }

    /// Notes that the channel is closed. The monitor then calls [`Self::release_held`].
    pub(super) fn close(&self) {
        self.closed.store(true, Release);
        self.wake_monitor();
    }

    /// Releases the held memory, if the channel is closed. Unpinning can wait for I/O.
    pub(super) fn release_held(&self) {
        let _released_after_unlocking = self.held.lock().take_if(|_| self.is_closed());
    }

    /// Whether the channel is closed, and the held memory has been released.
    pub(super) fn is_released(&self) -> bool {
        self.is_closed() && self.held.lock().is_none()
    }

    /// Leaks the held memory if the channel is still open, because the module is being unloaded.
    pub(super) fn leak_held(&self) {
        self.release_held();
        if let Some(held) = self.held.lock().take().filter(HeldObjects::has_memory) {
            dev_warn!(
                &*self.pci,
                "mana_ib: the device may still write to some buffers, so they are never released\n"
            );
            held.leak();
        }
    }

    /// Whether the session is closed. This looks at mana.ko only if the PCI device's lock is free.
    pub(super) fn detect_close(&self) -> bool {
        self.is_closed()
            || self.ethernet_adev_is_gone()
                && self.try_lock_pci().is_some_and(|pci| pci.detect_close())
    }

    pub(super) fn wake_monitor(&self) {
        self.monitor.schedule();
    }

    /// Whether memory is held, or may be about to be.
    pub(super) fn holds_memory(&self) -> bool {
        // Do not wait: the lock is held throughout a command, which can take a minute to time out.
        (self.held.try_lock()).is_none_or(|held| held.as_ref().is_some_and(HeldObjects::has_memory))
    }

    /// Takes the PCI device's lock, if it is free. Probe, removal, suspend and shutdown hold it.
    /// A reset does not.
    pub(super) fn try_lock_pci(&self) -> Option<PciLockGuard<'_>> {
        // SAFETY: We hold a reference to the device.
        let locked = unsafe { bindings::rs_device_trylock(as_raw(&self.pci)) };
        // INVARIANT: The lock was just taken.
        locked.then(|| PciLockGuard {
            session: self,
            _not_send: PhantomData,
        })
    }
}

#[pinned_drop]
impl PinnedDrop for ChannelSession {
    fn drop(self: Pin<&mut Self>) {
        // mana.ko's interrupt handler runs under RCU, and may be copying a late reply into our
        // buffer.
        rcu::synchronize_rcu();
    }
}

/// Keeps mana.ko from being bound to the PCI device or unbound from it.
///
/// # Invariants
///
/// This task holds the lock of the session's PCI device.
pub(super) struct PciLockGuard<'a> {
    session: &'a ChannelSession,
    _not_send: PhantomData<*mut ()>,
}

impl PciLockGuard<'_> {
    /// Closes the session if mana.ko has closed the channel. Returns whether it is closed.
    fn detect_close(&self) -> bool {
        let session = self.session;
        if !session.is_closed() && session.ethernet_adev_is_gone() {
            // SAFETY: The session is open and we hold the lock, so by the invariants mana.ko is
            // still bound and its context is valid. It clears this field when it closes the
            // channel.
            if unsafe { (&raw const (*session.context).max_num_cqs).read_volatile() } == 0 {
                session.close();
            }
        }
        session.is_closed()
    }
}

impl Drop for PciLockGuard<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariant, this task holds the lock.
        unsafe { bindings::rs_device_unlock(as_raw(&self.session.pci)) };
    }
}
