// SPDX-License-Identifier: GPL-2.0

//! The scatterlist of `ib_map_mr_sg`.
//!
//! The core's `ib_sg_to_pages` makes an indirect call for each page, and the `kernel` crate's
//! iterator three calls for each entry. With the former, a page costs 84 instructions.

use core::marker::PhantomData;

use kernel::prelude::*;

use crate::bindings;

/// Yields the DMA address and the length of each entry.
///
/// # Invariants
///
/// `next` starts `left` DMA-mapped entries, which are valid throughout `'a`. It may be a link to
/// the first of them.
pub(crate) struct SgList<'a> {
    next: *const bindings::scatterlist,
    left: usize,
    _list: PhantomData<&'a bindings::scatterlist>,
}

impl SgList<'_> {
    /// # Safety
    ///
    /// The arguments must meet the type invariant.
    #[inline]
    pub(super) unsafe fn new(sg: *const bindings::scatterlist, sg_nents: c_int) -> Self {
        Self {
            next: sg,
            left: sg_nents.try_into().unwrap_or(0),
            _list: PhantomData,
        }
    }
}

impl Iterator for SgList<'_> {
    type Item = (u64, u32);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        // SAFETY: By the invariant, `next` is an entry, or a link as `sg_chain` makes it.
        let entry = unsafe {
            let page_link = (*self.next).page_link;
            if page_link & bindings::SG_CHAIN as usize != 0 {
                // This keeps the rare case a branch, which is cheaper than a conditional move.
                core::hint::black_box(());
                self.next = (page_link & !(bindings::SG_PAGE_LINK_MASK as usize)) as *const _;
            }
            &*self.next
        };
        // INVARIANT: What follows an entry that is not the last is an entry or a link.
        self.next = self.next.wrapping_add(1);
        #[cfg(CONFIG_NEED_SG_DMA_LENGTH)]
        let length = entry.dma_length;
        #[cfg(not(CONFIG_NEED_SG_DMA_LENGTH))]
        let length = entry.length;
        Some((entry.dma_address, length))
    }

    #[inline(always)]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for SgList<'_> {
    #[inline(always)]
    fn len(&self) -> usize {
        self.left
    }
}

/// What `ib_map_mr_sg` has mapped.
pub(crate) struct Mapped {
    pub(crate) iova: u64,
    pub(crate) length: u64,
    /// How many entries are not mapped to their end.
    pub(crate) entries_left: usize,
    /// Where a further MR has to start, in the first of those.
    pub(crate) sg_offset: u32,
}
