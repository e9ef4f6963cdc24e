// SPDX-License-Identifier: GPL-2.0

//! The buffer of a fast registration: the addresses of the pages, and then a descriptor.
//!
//! Places and sizes count 64-bit words.

use super::wqe::pair;
use crate::{command::memory::Rights, page::page_type};

/// The most pages in a region. With the descriptor, they fill a page of the device.
pub const MAX_PAGES: u32 = 504;

const DESCRIPTOR_WORDS: u32 = 8;

const PRESENT: u64 = 1;
const PAGE_TYPES: u32 = 32;
const MAY_BE_INVALIDATED: u32 = 1 << 6;
const FAST: u32 = 1 << 7;
const VIRTUAL_ADDRESSING: u32 = 2;

/// The word that stands for the page at the DMA address `address`.
#[inline]
pub const fn entry(address: u64) -> u64 {
    address | PRESENT
}

/// Where the descriptor starts after `pages` entries.
#[inline]
pub const fn descriptor_start(pages: u32) -> u32 {
    pages.saturating_add(DESCRIPTOR_WORDS - 1) & !(DESCRIPTOR_WORDS - 1)
}

/// The size of a list of `pages` pages, with its descriptor.
#[inline]
pub const fn words(pages: u32) -> u32 {
    descriptor_start(pages).saturating_add(DESCRIPTOR_WORDS)
}

/// Describes `length` bytes that are seen at `address`, if pages can have `page_size` bytes.
#[inline]
pub fn descriptor(address: u64, length: u64, page_size: u64, rights: Rights) -> Option<[u64; 8]> {
    let page_type = page_type(page_size).filter(|&code| code < PAGE_TYPES)?;
    let access = rights.bits() | MAY_BE_INVALIDATED | FAST;
    let settings = page_type << 8 | access << 16 | VIRTUAL_ADDRESSING << 24;
    Some([pair(0, settings), 0, address, length, 0, 0, 0, 0])
}
