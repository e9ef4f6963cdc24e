// SPDX-License-Identifier: GPL-2.0

//! Doorbell pages: the kernel's own, and those that processes map.

use gdma::{
    page::{DoorbellLayout, DEVICE_PAGE_SIZE},
    wire::doorbell::Register,
};
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::Arc,
};

use super::Gdma;
use crate::{bindings, rdma::context::IoPage};

impl Gdma {
    /// The index of the doorbell page that the kernel uses for this function.
    pub(crate) fn doorbell_index(&self) -> u32 {
        // SAFETY: By the invariant, the function is valid.
        unsafe { (*self.function).doorbell }
    }

    fn doorbell_layout(&self) -> DoorbellLayout {
        // SAFETY: By the invariant, the context is valid.
        unsafe {
            DoorbellLayout {
                first: (*self.context).db_page_off,
                stride: (*self.context).db_page_size,
                bar_size: (*self.context).bar0_size,
            }
        }
    }
}

/// The kernel's doorbell page.
///
/// # Invariants
///
/// `page` is the mapped start of [`DEVICE_PAGE_SIZE`] bytes of the BAR of `gdma`.
pub(crate) struct Doorbell {
    page: *mut c_void,
    gdma: Arc<Gdma>,
}

// SAFETY: Any thread may write to the registers.
unsafe impl Send for Doorbell {}
// SAFETY: Each doorbell is a single write.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    pub(crate) fn new(gdma: &Arc<Gdma>) -> Result<Self> {
        let offset = gdma
            .doorbell_layout()
            .offset(gdma.doorbell_index(), DEVICE_PAGE_SIZE)
            .ok_or(EPROTO)?;
        // SAFETY: By its invariant, the context is valid.
        let bar = unsafe { (*gdma.context).bar0_va };
        // INVARIANT: The page was just found to lie in the BAR, all of which is mapped.
        Ok(Self {
            page: bar.wrapping_byte_add(offset.try_into()?),
            gdma: gdma.clone(),
        })
    }
}

impl gdma::Doorbell for Doorbell {
    #[inline]
    fn ring(&self, register: Register, value: u64) {
        // After a reset, the queue's id may be another's.
        if !self.gdma.is_attached() {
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
/// `frame` is a host page in the BAR of `_gdma` that holds none of the kernel's doorbells, and lies
/// at or after the first doorbell.
pub(crate) struct UserDoorbell {
    frame: usize,
    _gdma: Arc<Gdma>,
}

impl UserDoorbell {
    /// The alignment to ask of the index of a page.
    pub(crate) const ALIGNMENT: u32 = DoorbellLayout::index_alignment(PAGE_SIZE as u32);

    /// Checks the page `index`, which the firmware has allocated.
    pub(crate) fn new(gdma: &Arc<Gdma>, index: u32) -> Result<Self> {
        let context = gdma.context;
        // SAFETY: By its invariant, the context is valid. The RNIC may be absent, or be getting its
        // doorbell just now, and the firmware does not give that one out twice.
        let (bar, reserved) = unsafe {
            let rnic = &raw const (*context).mana_ib;
            let rnic = if (*rnic).gdma_context.is_null() {
                gdma.function
            } else {
                rnic
            };
            let functions = [&raw const (*context).hwc, &raw const (*context).mana, rnic];
            (
                (*context).bar0_pa,
                functions.map(|function| (&raw const (*function).doorbell).read_volatile()),
            )
        };
        let offset = gdma
            .doorbell_layout()
            .mappable(index, PAGE_SIZE as u32, &reserved);
        let address = offset
            .and_then(|offset| bar.checked_add(offset))
            .ok_or(EPROTO)?;
        // INVARIANT: That is what `mappable` checks.
        Ok(Self {
            frame: (address >> PAGE_SHIFT).try_into()?,
            _gdma: gdma.clone(),
        })
    }

    /// The page, for `mmap`.
    pub(crate) fn page(&self) -> IoPage<'_> {
        // SAFETY: By the invariant, the page lies among the doorbells and has none of the kernel's.
        // That stays so until a reset or unbinding, and both first revoke all mappings.
        unsafe { IoPage::new(self.frame) }
    }
}
