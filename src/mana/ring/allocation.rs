// SPDX-License-Identifier: GPL-2.0

//! The coherent memory of a ring, and the table of its pages.

use core::ptr::null_mut;

use gdma::hw::page::MANA_PAGE_SIZE;
use kernel::{alloc::flags::__GFP_NOWARN, dma::Coherent, page::PAGE_SIZE, prelude::*};

use crate::mana::raw::RawGdmaDev;

enum Blocks {
    Whole(Coherent<[u8]>),
    /// One for each host page, if memory is too fragmented for the whole ring.
    Pages(KVVec<Coherent<[u8]>>),
}

impl Blocks {
    fn new(mdev: &RawGdmaDev, size: u32, page_count: usize) -> Result<Self> {
        match Coherent::zeroed_slice(mdev.device(), size as usize, GFP_KERNEL | __GFP_NOWARN) {
            Ok(whole) => return Ok(Self::Whole(whole)),
            Err(error) if page_count == 1 => return Err(error),
            Err(_) => {}
        }
        let mut pages = KVVec::with_capacity(page_count, GFP_KERNEL)?;
        for _ in 0..page_count {
            pages.push(
                Coherent::zeroed_slice(mdev.device(), PAGE_SIZE, GFP_KERNEL)?,
                GFP_KERNEL,
            )?;
        }
        Ok(Self::Pages(pages))
    }

    fn as_slice(&self) -> &[Coherent<[u8]>] {
        match self {
            Self::Whole(whole) => core::slice::from_ref(whole),
            Self::Pages(pages) => pages,
        }
    }
}

/// Most rings have so few pages that their table needs no allocation of its own.
const FEW_PAGES: usize = 4;

enum PageTable {
    Few([*mut u8; FEW_PAGES]),
    Many(KVVec<*mut u8>),
}

impl PageTable {
    /// Lists the `page_count` host pages of `blocks`.
    fn new(blocks: &Blocks, page_count: usize) -> Result<Self> {
        let mut table = match page_count {
            ..=FEW_PAGES => Self::Few([null_mut(); FEW_PAGES]),
            _ => Self::Many(KVVec::from_elem(null_mut(), page_count, GFP_KERNEL)?),
        };
        let entries: &mut [_] = match &mut table {
            Self::Few(few) => few,
            Self::Many(many) => many,
        };
        let mut entries = entries.iter_mut();
        for block in blocks.as_slice() {
            for offset in (0..block.size()).step_by(PAGE_SIZE) {
                *entries.next().ok_or(EINVAL)? =
                    block.as_mut_ptr().cast::<u8>().wrapping_add(offset);
            }
        }
        Ok(table)
    }

    fn as_slice(&self) -> &[*mut u8] {
        match self {
            Self::Few(few) => few,
            Self::Many(many) => many,
        }
    }
}

/// # Invariants
///
/// `pages` begins with the start of each host page of `blocks`.
pub(super) struct Allocation {
    blocks: Blocks,
    pages: PageTable,
}

impl Allocation {
    /// Allocates `size` zeroed bytes. Fails unless that is a power of two and at least one page of
    /// the device.
    #[inline]
    pub(super) fn new(mdev: &RawGdmaDev, size: u32) -> Result<Self> {
        if !size.is_power_of_two() || size < MANA_PAGE_SIZE {
            return Err(EINVAL);
        }
        let page_count = (size as usize).div_ceil(PAGE_SIZE);
        let blocks = Blocks::new(mdev, size, page_count)?;
        // INVARIANT: The table is made from these blocks.
        let pages = PageTable::new(&blocks, page_count)?;
        Ok(Self { blocks, pages })
    }

    pub(super) fn blocks(&self) -> &[Coherent<[u8]>] {
        self.blocks.as_slice()
    }

    /// The CPU address of each host page. Null pointers may follow.
    pub(super) fn pages(&self) -> &[*mut u8] {
        self.pages.as_slice()
    }
}
