// SPDX-License-Identifier: GPL-2.0

//! Doorbell pages: the kernel's own, and those that processes map.

use gdma::hw::{
    doorbell::DoorbellOffset,
    page::{DoorbellLayout, MANA_PAGE_SIZE},
};
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::Arc,
};

use super::device::GdmaDev;
use crate::{bindings, rdma::ucontext::IoPage};

fn layout(mdev: &GdmaDev) -> DoorbellLayout {
    // SAFETY: By the invariant of `RawGdmaDev`, the context is valid.
    unsafe {
        DoorbellLayout {
            db_page_off: (*mdev.context).db_page_off,
            db_page_size: (*mdev.context).db_page_size,
            bar0_size: (*mdev.context).bar0_size,
        }
    }
}

/// The kernel's doorbell page.
///
/// # Invariants
///
/// `page` is the mapped start of [`MANA_PAGE_SIZE`] bytes of the BAR of `mdev`.
pub(crate) struct Doorbell {
    page: *mut c_void,
    mdev: Arc<GdmaDev>,
}

// SAFETY: Any thread may write to the registers.
unsafe impl Send for Doorbell {}
// SAFETY: Each doorbell is a single write.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    pub(crate) fn new(mdev: &Arc<GdmaDev>) -> Result<Self> {
        let index = mdev.doorbell_page();
        let offset = layout(mdev).offset(index, MANA_PAGE_SIZE).ok_or_else(|| {
            mdev.log.bad_reply(fmt!(
                "the kernel's doorbell page {index} is outside the BAR"
            ))
        })?;
        // SAFETY: By its invariant, the context is valid.
        let bar = unsafe { (*mdev.context).bar0_va };
        // INVARIANT: The page was just found to lie in the BAR, all of which is mapped.
        Ok(Self {
            page: bar.wrapping_byte_add(offset.try_into()?),
            mdev: mdev.clone(),
        })
    }
}

impl gdma::platform::Doorbell for Doorbell {
    #[inline]
    fn ring(&self, register: DoorbellOffset, value: u64) {
        // After a reset, the firmware may have given the queue's id to another queue.
        if !self.mdev.rings_doorbells() {
            return;
        }
        // SAFETY: By the invariant, the page is mapped, and every register lies in it.
        unsafe {
            bindings::rs_ring_doorbell(value, self.page.wrapping_byte_add(register as usize))
        };
    }
}

/// A doorbell page that a process may map.
///
/// # Invariants
///
/// `pfn` is a host page in the BAR of `_mdev` that holds none of the kernel's doorbells, and lies
/// at or after the first doorbell.
pub(crate) struct UserDoorbell {
    pfn: usize,
    _mdev: Arc<GdmaDev>,
}

impl UserDoorbell {
    /// The firmware must align a process's doorbell index to this, so that it gets a whole host
    /// page.
    pub(crate) const ALIGNMENT: u32 = DoorbellLayout::index_alignment(PAGE_SIZE as u32);

    /// Checks the page `index`, which the firmware has allocated.
    pub(crate) fn new(mdev: &Arc<GdmaDev>, index: u32) -> Result<Self> {
        let context = mdev.context;
        // SAFETY: By its invariant, the context is valid. mana.ko may be storing the RNIC's
        // doorbell just now. Missing it is harmless, since the firmware does not give a page out
        // twice.
        let (bar, reserved) = unsafe {
            let rnic = &raw const (*context).mana_ib;
            let rnic = if (*rnic).gdma_context.is_null() {
                mdev.function
            } else {
                rnic
            };
            let functions = [&raw const (*context).hwc, &raw const (*context).mana, rnic];
            (
                (*context).bar0_pa,
                functions.map(|function| (&raw const (*function).doorbell).read_volatile()),
            )
        };
        let offset = layout(mdev).mappable(index, PAGE_SIZE as u32, &reserved);
        let address = offset
            .and_then(|offset| bar.checked_add(offset))
            .ok_or_else(|| {
                mdev.log.bad_reply(fmt!(
                    "doorbell page {index} is outside the BAR, or the kernel's"
                ))
            })?;
        // INVARIANT: `mappable` has checked the page's place, and that it is not `reserved`.
        Ok(Self {
            pfn: (address >> PAGE_SHIFT).try_into()?,
            _mdev: mdev.clone(),
        })
    }

    /// The page, for `mmap`.
    pub(crate) fn page(&self) -> IoPage<'_> {
        // SAFETY: By the invariant, the page lies among the doorbells and has none of the kernel's.
        // That stays so until a reset or unbinding, and both first revoke all mappings.
        unsafe { IoPage::new(self.pfn) }
    }
}
