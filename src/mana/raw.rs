// SPDX-License-Identifier: GPL-2.0

//! The fields of mana.ko's `struct gdma_dev` and `struct gdma_context`.

use core::sync::atomic::{AtomicBool, Ordering};

use gdma::hw::page::MANA_PAGE_SIZE;
use kernel::{
    device::{Bound, Device},
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        rcu,
    },
};

use crate::bindings;

/// mana.ko sets `hwc_timeout` to this when it begins a reset.
pub(super) const TIMEOUT_IN_RESET_MS: u32 = 0;
/// mana.ko cuts `hwc_timeout` to this once any command has timed out.
pub(super) const CUT_TIMEOUT_MS: u32 = 1;

/// mana.ko's state for one function of the NIC.
///
/// # Invariants
///
/// mana.ko is bound to the PCI device, so `function`, `context`, the BAR and the Ethernet ports are
/// valid. While `attached` is set, so are the command channel and the interrupt vectors. The fields
/// that are read here without a lock do not change meanwhile, unless a comment says so.
pub(crate) struct RawGdmaDev {
    pub(super) function: *mut bindings::gdma_dev,
    pub(super) context: *mut bindings::gdma_context,
    attached: AtomicFlag,
    /// Implies `attached`. Every doorbell reads this, and the kernel's atomic is a call into C,
    /// which would add about 7 instructions to each post.
    rings_doorbells: AtomicBool,
}

impl RawGdmaDev {
    /// # Safety
    ///
    /// `function` must be set up by mana.ko, and the caller must uphold the type's invariant.
    pub(super) unsafe fn new(function: *mut bindings::gdma_dev) -> Self {
        Self {
            function,
            // SAFETY: A function that is set up has its context.
            context: unsafe { (*function).gdma_context },
            attached: AtomicFlag::new(true),
            rings_doorbells: AtomicBool::new(true),
        }
    }

    /// Whether mana.ko's command channel and interrupt vectors may be used.
    pub(super) fn is_attached(&self) -> bool {
        self.attached.load(Relaxed)
    }

    pub(super) fn set_detached(&self) {
        self.stop_doorbells();
        self.attached.store(false, Relaxed);
    }

    #[inline]
    pub(super) fn rings_doorbells(&self) -> bool {
        self.rings_doorbells.load(Ordering::Relaxed)
    }

    /// No doorbell is rung once this returns.
    pub(super) fn stop_doorbells(&self) {
        if self.rings_doorbells.swap(false, Ordering::Relaxed) {
            // Doorbells are rung under spinlocks.
            rcu::synchronize_rcu();
        }
    }

    /// The PCI device.
    pub(crate) fn device(&self) -> &Device<Bound> {
        // SAFETY: By the invariant, mana.ko is bound to the device for as long as `self` lives.
        unsafe { Device::from_raw((*self.context).dev) }
    }

    pub(crate) fn vendor_id(&self) -> Result<u16> {
        let pci: &kernel::pci::Device<Bound> = self.device().try_into()?;
        Ok(pci.vendor_id().as_raw())
    }

    /// The function's `struct gdma_dev_id`, which each of its commands carries.
    pub(super) fn dev_id(&self) -> u32 {
        // SAFETY: By the invariant, the function is valid. Both members of the union are integers.
        unsafe { *(*self.function).dev_id.__bindgen_anon_1.as_uint32 }
    }

    /// The [`Self::dev_id`] of the NIC's Ethernet function.
    pub(super) fn ethernet_dev_id(&self) -> u32 {
        // SAFETY: By the invariant, the context is valid. Both members of the union are integers.
        unsafe { *(*self.context).mana.dev_id.__bindgen_anon_1.as_uint32 }
    }

    pub(super) fn is_ethernet(&self) -> bool {
        self.dev_id() == self.ethernet_dev_id()
    }

    /// `gdma_dev_id::type`, the low half of the id.
    pub(crate) fn dev_type(&self) -> u16 {
        self.dev_id() as u16
    }

    /// The id of the PD that the function got when mana.ko registered it.
    pub(crate) fn pdid(&self) -> u32 {
        // SAFETY: By the invariant, the function is valid.
        unsafe { (*self.function).pdid }
    }

    /// The index of the doorbell page that the kernel uses for this function.
    pub(crate) fn doorbell_page(&self) -> u32 {
        // SAFETY: By the invariant, the function is valid.
        unsafe { (*self.function).doorbell }
    }

    /// The number of completion vectors that the device and the CPUs allow.
    pub(crate) fn num_comp_vectors(&self) -> u16 {
        // SAFETY: By the invariant, the context is valid.
        let queues = unsafe { (*self.context).max_num_queues };
        queues.try_into().unwrap_or(u16::MAX)
    }

    /// The Ethernet driver's state.
    pub(super) fn mana_context(&self) -> *mut bindings::mana_context {
        // SAFETY: By the invariant, the context is valid.
        unsafe { (*self.context).mana.driver_data.cast() }
    }

    /// The number of Ethernet ports.
    pub(crate) fn num_ports(&self) -> u16 {
        // SAFETY: By the invariant, the Ethernet function is set up.
        unsafe { (*self.mana_context()).num_ports }
    }

    /// Whether DMA regions can have the [`LARGE_PAGE_SIZES`](gdma::hw::page::LARGE_PAGE_SIZES).
    pub(crate) fn has_large_pages(&self) -> bool {
        // SAFETY: By the invariant, the context is valid.
        unsafe { (*self.context).pf_cap_flags1 & bindings::RS_GDMA_CAP_LARGE_PAGES != 0 }
    }

    /// The most bytes that one streaming DMA mapping can have.
    pub(crate) fn dma_max_mapping_size(&self) -> u32 {
        // SAFETY: By the invariant, the context and its PCI device are valid.
        let size = unsafe { bindings::dma_max_mapping_size((*self.context).dev) };
        size.try_into().unwrap_or(u32::MAX)
    }

    /// Whether a bounce buffer has the same offset in its page as the original buffer.
    ///
    /// Only mana.ko can set that DMA mask, before it maps anything. swiotlb reads the mask again
    /// for each copy, so a later change would misplace the data of Ethernet's live mappings.
    pub(crate) fn dma_keeps_page_offsets(&self) -> bool {
        // SAFETY: By the invariant, the context and its PCI device are valid.
        let mask = unsafe { bindings::rs_dma_get_min_align_mask((*self.context).dev) };
        mask >= MANA_PAGE_SIZE - 1
    }

    /// mana.ko's command channel. The pointer is valid only while the function is attached.
    pub(super) fn hwc(&self) -> *mut bindings::hw_channel_context {
        // SAFETY: By the invariant, the context is valid.
        unsafe { (*self.context).hwc.driver_data.cast() }
    }

    /// How long mana.ko waits for the reply to a command, in milliseconds.
    pub(super) fn hwc_timeout(&self) -> u32 {
        let _rcu = rcu::read_lock();
        if !self.is_attached() {
            return TIMEOUT_IN_RESET_MS;
        }
        // SAFETY: Detaching waits for a grace period, so the channel is valid. mana.ko changes this
        // field without a lock, hence the volatile read.
        unsafe { (&raw const (*self.hwc()).hwc_timeout).read_volatile() }
    }

    /// Whether mana.ko has begun to reset the device, and no longer waits for replies.
    pub(crate) fn is_resetting(&self) -> bool {
        self.hwc_timeout() == TIMEOUT_IN_RESET_MS
    }

    /// Whether the device is being reset, or has not answered since a command timed out.
    pub(super) fn is_unresponsive(&self) -> bool {
        self.hwc_timeout() <= CUT_TIMEOUT_MS
    }

    /// Whether mana.ko is removing its auxiliary devices, after which it closes the channel.
    pub(super) fn is_removing_adevs(&self) -> bool {
        // SAFETY: By the invariant, the context is valid. mana.ko sets this flag without a lock,
        // hence the volatile read.
        unsafe { (&raw const (*self.context).mana_ib.rdma_teardown).read_volatile() }
    }

    /// Has mana.ko service or reset the device, as for an EQE of `eqe_type`. Does not sleep.
    pub(crate) fn request_service(&self, eqe_type: u8) {
        let _rcu = rcu::read_lock();
        if self.is_attached() {
            // SAFETY: Detaching waits for a grace period, so the context and its vectors are valid.
            unsafe { bindings::rs_mana_request_service(self.context, eqe_type) };
        }
    }
}
