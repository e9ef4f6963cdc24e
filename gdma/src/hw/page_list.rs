// SPDX-License-Identifier: GPL-2.0

//! The buffer that an `IB_WR_REG_MR` points to: one entry for each page, then an MR descriptor.
//!
//! Indices and sizes here count 64-bit words.

use super::{cmd::memory::MrAccess, page, wqe::join_words};

/// The most pages in an MR. Their entries and the descriptor fill 4 KiB.
pub const MAX_PAGES: u32 = 504;

const DESCRIPTOR_WORDS: u32 = 8;
const PAGE_PRESENT: u64 = 1;

// The second 32-bit word of the descriptor.
const PAGE_TYPE_SHIFT: u32 = 8;
const PAGE_TYPE_MAX: u32 = 0x1f;
const ACCESS_SHIFT: u32 = 16;
const ACCESS_INVALIDATE: u32 = 1 << 6;
const ACCESS_FAST_MR: u32 = 1 << 7;
const VIRTUAL_ADDRESSING: u32 = 2 << 24;

/// The entry for the page at `dma_address`.
#[inline]
pub const fn entry(dma_address: u64) -> u64 {
    dma_address | PAGE_PRESENT
}

/// The index of the descriptor in a list of `pages` pages.
#[inline]
pub const fn descriptor_start(pages: u32) -> u32 {
    pages.wrapping_add(DESCRIPTOR_WORDS - 1) & !(DESCRIPTOR_WORDS - 1)
}

/// The size of a list of `pages` pages, with its descriptor.
#[inline]
pub const fn words(pages: u32) -> u32 {
    descriptor_start(pages).wrapping_add(DESCRIPTOR_WORDS)
}

/// The descriptor's encoding of `page_size`, if it has one.
#[inline]
pub fn page_type(page_size: u64) -> Option<u32> {
    page::page_type(page_size).filter(|&page_type| page_type <= PAGE_TYPE_MAX)
}

/// The descriptor of an MR, whose pages have this [`page_type`].
#[inline(always)]
pub fn descriptor(iova: u64, length: u64, page_type: u32, access: MrAccess) -> [u64; 8] {
    let access = access.bits() | ACCESS_INVALIDATE | ACCESS_FAST_MR;
    let flags = page_type << PAGE_TYPE_SHIFT | access << ACCESS_SHIFT | VIRTUAL_ADDRESSING;
    [join_words(0, flags), 0, iova, length, 0, 0, 0, 0]
}

/// The part of a scatterlist that an MR covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The DMA address of the first byte.
    pub iova: u64,
    /// In bytes.
    pub length: u64,
    /// The entries of the page list.
    pub pages: u32,
    /// How many segments are not covered to their end.
    pub segments_left: usize,
    /// Where the MR ends in the first of those.
    pub offset: u32,
}

/// Lists the pages of `segments`, which are DMA addresses and lengths, after their first `offset`
/// bytes. It stops at a gap within a page, and when `write` refuses an entry.
///
/// Returns `None` if the first segment is missing or shorter than `offset`.
#[inline(always)]
pub fn map(
    mut segments: impl ExactSizeIterator<Item = (u64, u32)>,
    offset: u32,
    page_size: u64,
    mut write: impl FnMut(u64) -> bool,
) -> Option<Mapping> {
    let within_page = page_size.wrapping_sub(1);
    let (mut address, length) = segments.next().filter(|&(_, length)| offset <= length)?;
    let (iova, mut end) = (
        address.wrapping_add(offset.into()),
        address.wrapping_add(length.into()),
    );
    let (mut page, mut pages) = (iova & !within_page, 0u32);
    // Each turn lists one page, and first moves to the segment that has it.
    let (is_cut, offset) = 'pages: loop {
        while page >= end {
            let Some((next, length)) = segments.next() else {
                break 'pages (false, 0);
            };
            if (next | end) & within_page == 0 {
                page = next;
            } else if next != end {
                break 'pages (true, 0);
            }
            (address, end) = (next, next.wrapping_add(length.into()));
        }
        if !write(entry(page)) {
            end = page;
            break (true, page.wrapping_sub(address) as u32);
        }
        (page, pages) = (page.wrapping_add(page_size), pages.wrapping_add(1));
    };
    let unused = (iova & within_page).wrapping_add(page.wrapping_sub(end));
    Some(Mapping {
        iova,
        length: page_size.wrapping_mul(pages.into()).wrapping_sub(unused),
        pages,
        segments_left: segments.len().wrapping_add(is_cut.into()),
        offset,
    })
}
