// SPDX-License-Identifier: GPL-2.0

//! Reading the pinned memory of a process, from any context.

use core::ptr;

use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

use super::umem::Umem;
use crate::bindings;

/// Reads a [`Umem`], and keeps it pinned. The process and the device may write it at any time.
///
/// # Invariants
///
/// Each element of `pages` is the kernel virtual address of a page that `_umem` keeps pinned.
pub(crate) struct UmemReader {
    pages: KVVec<*mut c_void>,
    /// The offset of the umem in its first page.
    start: usize,
    _umem: Arc<Umem>,
}

// SAFETY: The pages are in the kernel's direct map, which every thread shares.
unsafe impl Send for UmemReader {}
// SAFETY: Shared access only makes volatile reads.
unsafe impl Sync for UmemReader {}

impl UmemReader {
    /// Fails for a dma-buf, which may have no pages.
    pub(crate) fn new(umem: Arc<Umem>) -> Result<Self> {
        let raw = umem.as_raw();
        // SAFETY: By the invariant of `Umem`, `raw` is valid and is not modified.
        let (address, length) = unsafe { ((*raw).address, (*raw).length) };
        let start = address % PAGE_SIZE;
        let count = start.saturating_add(length).div_ceil(PAGE_SIZE);
        let mut pages = KVVec::from_elem(ptr::null_mut(), count, GFP_KERNEL)?;
        // SAFETY: The umem is valid, and `pages` has room for `count` addresses.
        if unsafe { bindings::rs_ib_umem_page_addresses(raw, pages.as_mut_ptr(), count) } != count {
            return Err(EINVAL);
        }
        // INVARIANT: The call above has filled in every element of `pages`.
        Ok(Self {
            pages,
            start,
            _umem: umem,
        })
    }

    /// Reads the aligned word that contains the byte at `offset`, or 0 beyond the last page.
    pub(crate) fn read_u32(&self, offset: u32) -> u32 {
        let position = self.start.saturating_add(offset as usize) & !3;
        self.pages.get(position / PAGE_SIZE).map_or(0, |page| {
            // SAFETY: By the type invariant, the page is mapped and pinned. The word is aligned, so
            // it lies inside the page. A concurrent write cannot make a `u32` invalid.
            unsafe {
                page.byte_add(position % PAGE_SIZE)
                    .cast::<u32>()
                    .read_volatile()
            }
        })
    }
}
