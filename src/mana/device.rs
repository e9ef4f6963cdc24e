// SPDX-License-Identifier: GPL-2.0

//! A bound function of the NIC.

use core::sync::atomic::{AtomicBool, Ordering};

use kernel::{
    device::{Bound, Device},
    prelude::*,
    sync::{Arc, Completion},
};

use super::{session::Session, sessions::Sessions};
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
pub(crate) struct Gdma {
    pub(super) function: *mut bindings::gdma_dev,
    pub(super) context: *mut bindings::gdma_context,
    pub(super) session: Arc<Session>,
    pub(super) max_request_size: usize,
    attached: AtomicBool,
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
    /// `bound` must be a bound auxiliary device of mana.ko. If this succeeds, the device must stay
    /// bound until `released` completes.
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
        // INVARIANT: mana.ko sets all of it up before it adds either auxiliary device, and removes
        // both before it tears any of it down.
        let gdma = Self {
            function,
            context,
            session,
            max_request_size,
            attached: AtomicBool::new(true),
            _release: Release(released),
        };
        Ok(Arc::new(gdma, GFP_KERNEL)?)
    }

    /// The PCI device.
    pub(crate) fn device(&self) -> &Device<Bound> {
        // SAFETY: By the invariant, mana.ko is bound to the device for as long as `self` lives.
        unsafe { Device::from_raw((*self.context).dev) }
    }

    /// Whether mana.ko's command channel, interrupts and doorbells may be used.
    pub(super) fn is_attached(&self) -> bool {
        self.attached.load(Ordering::Relaxed)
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
