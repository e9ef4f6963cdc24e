// SPDX-License-Identifier: GPL-2.0

//! The buffer that an `IB_WR_REG_MR` points to: one entry for each page, then an MR descriptor.
//!
//! Indices and sizes here count 64-bit words.

use super::{cmd::memory::MrAccess, page::page_type, wqe::join_words};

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
    pages.saturating_add(DESCRIPTOR_WORDS - 1) & !(DESCRIPTOR_WORDS - 1)
}

/// The size of a list of `pages` pages, with its descriptor.
#[inline]
pub const fn words(pages: u32) -> u32 {
    descriptor_start(pages).saturating_add(DESCRIPTOR_WORDS)
}

/// The descriptor of an MR. Returns `None` if `page_size` has no encoding.
#[inline]
pub fn descriptor(iova: u64, length: u64, page_size: u64, access: MrAccess) -> Option<[u64; 8]> {
    let page_type = page_type(page_size).filter(|&page_type| page_type <= PAGE_TYPE_MAX)?;
    let access = access.bits() | ACCESS_INVALIDATE | ACCESS_FAST_MR;
    let flags = page_type << PAGE_TYPE_SHIFT | access << ACCESS_SHIFT | VIRTUAL_ADDRESSING;
    Some([join_words(0, flags), 0, iova, length, 0, 0, 0, 0])
}
