// SPDX-License-Identifier: GPL-2.0

//! A bound function of the NIC.

use kernel::{
    device::Device,
    new_mutex,
    prelude::*,
    sync::{rcu, Arc, Completion, Mutex},
};

use super::channel::Buffers;
use crate::bindings;

/// Completes when dropped.
struct Release(Arc<Completion>);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.complete_all();
    }
}

/// A function of the NIC, and the DMA engine (GDMA) behind it.
///
/// # Invariants
///
/// `function` and `context` are valid and set up, and so are the command channel,
/// the BAR and the Ethernet ports that they point to. The fields that this module reads without a
/// lock are fixed meanwhile, except where it says otherwise.
#[pin_data(PinnedDrop)]
pub(crate) struct Gdma {
    pub(super) function: *mut bindings::gdma_dev,
    pub(super) context: *mut bindings::gdma_context,
    #[pin]
    pub(super) buffers: Mutex<Buffers>,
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
    /// `function` must belong to a bound auxiliary device of mana.ko. If this succeeds, the device
    /// must stay bound until `released` completes.
    pub(crate) unsafe fn new(
        function: *mut bindings::gdma_dev,
        released: Arc<Completion>,
    ) -> Result<Arc<Self>> {
        // SAFETY: A bound function has its context.
        let context = unsafe { (*function).gdma_context };
        // SAFETY: As above.
        if unsafe { (*context).mana.driver_data }.is_null() {
            return Err(ENODEV);
        }
        let buffers = Buffers::new()?;
        // INVARIANT: mana.ko sets all of it up before it adds either auxiliary device, and removes
        // both before it tears any of it down.
        let gdma = pin_init!(Self {
            function,
            context,
            buffers <- new_mutex!(buffers, "Gdma::buffers"),
            _release: Release(released),
        });
        Arc::pin_init(gdma, GFP_KERNEL)
    }

    /// The PCI device.
    pub(crate) fn device(&self) -> &Device {
        // SAFETY: The device is the parent of the bound one, so it outlives `self`.
        unsafe { Device::from_raw((*self.context).dev) }
    }

    /// The PCI vendor.
    pub(crate) fn vendor(&self) -> Result<u16> {
        let pci: &kernel::pci::Device = self.device().try_into()?;
        Ok(pci.vendor_id().as_raw())
    }

    /// The function's id, which its commands carry.
    pub(super) fn id(&self) -> u32 {
        // SAFETY: By the invariant, the function is valid. Both members of the union are plain.
        unsafe { *(*self.function).dev_id.__bindgen_anon_1.as_uint32 }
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

#[pinned_drop]
impl PinnedDrop for Gdma {
    fn drop(self: Pin<&mut Self>) {
        // The interrupt handler runs under RCU. It may be copying a late reply into our buffer.
        rcu::synchronize_rcu();
    }
}
