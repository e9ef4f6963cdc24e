// SPDX-License-Identifier: GPL-2.0

//! Fast MRs, which are registered and invalidated by work requests. They were added after Linux
//! 7.3, whose headers therefore lack the formats here.

use serde_json::{json, Value};

use super::{access, Backing, Mr, MrTable, INITIAL_KEY_TAG, KEY_TAG_MASK, RKEY_BIT};
use crate::bits::{is_zero_outside, join_u64, le_value, le_words, BitField};
use crate::dma_region::{DmaRegion, MANA_PAGE_SIZE};
use crate::rdma::vendor_error;

/// The most pages whose list fits in 4 KiB together with the descriptor.
pub const MAX_FAST_REG_PAGES: u32 = 504;

/// A page list entry is the page's bus address, with `ENTRY_VALID` set.
const ENTRY_SIZE: usize = 8;
const ENTRY_VALID: u64 = 1;
const DESCRIPTOR_SIZE: usize = 64;

// The fields of the descriptor. All its other bits must be zero.
/// The page size is 4 KiB shifted left by this value.
const PAGE_TYPE: BitField = BitField::bits(1, 12, 8);
const ACCESS_FLAGS: BitField = BitField::bits(1, 23, 16);
const ADDRESSING: BitField = BitField::bits(1, 25, 24);
const IOVA_LOW: BitField = BitField::word(4);
const IOVA_HIGH: BitField = BitField::word(5);
const LENGTH_LOW: BitField = BitField::word(6);
const LENGTH_HIGH: BitField = BitField::word(7);
const DESCRIPTOR_FIELDS: &[BitField] = &[
    PAGE_TYPE,
    ACCESS_FLAGS,
    ADDRESSING,
    IOVA_LOW,
    IOVA_HIGH,
    LENGTH_LOW,
    LENGTH_HIGH,
];

const REQUIRED_ACCESS: u32 = access::LOCAL_READ | access::MAY_INVALIDATE | access::FAST_MR;
const VIRTUAL_ADDRESSING: u32 = 2;

/// The state that only a fast MR has.
#[derive(Clone, Copy)]
pub struct FastMrState {
    reserved_pages: u32,
    tag: u32,
}

/// The decoded buffer of a REG_MR, which holds a page list and then a descriptor.
pub struct Registration {
    access_flags: u32,
    iova: u64,
    region: DmaRegion,
}

impl Registration {
    pub fn is_valid_size(size: usize) -> bool {
        size % DESCRIPTOR_SIZE == 0 && (DESCRIPTOR_SIZE..=MANA_PAGE_SIZE as usize).contains(&size)
    }

    /// Decodes a buffer. The caller must have checked its size with [`Self::is_valid_size`].
    pub fn parse(buffer: &[u8]) -> Result<Self, &'static str> {
        let (list, descriptor) = buffer.split_at(buffer.len() - DESCRIPTOR_SIZE);
        let descriptor = le_words(descriptor);
        if !is_zero_outside(&descriptor, DESCRIPTOR_FIELDS) {
            return Err("the descriptor has reserved bits set");
        }
        let access_flags = ACCESS_FLAGS.get(&descriptor);
        if access_flags & REQUIRED_ACCESS != REQUIRED_ACCESS
            || ADDRESSING.get(&descriptor) != VIRTUAL_ADDRESSING
        {
            return Err("the descriptor lacks a standing right or virtual addressing");
        }

        let iova = join_u64(&descriptor, IOVA_HIGH, IOVA_LOW);
        let length = join_u64(&descriptor, LENGTH_HIGH, LENGTH_LOW);
        let page_size = MANA_PAGE_SIZE << PAGE_TYPE.get(&descriptor);
        let mut region = DmaRegion {
            length,
            offset_in_page: iova % page_size,
            page_size,
            pages: Vec::new(),
        };
        let needed = if length == 0 {
            0
        } else {
            region.pages_needed() as usize
        };
        // Allow one entry more than the length needs: when an MR is full, `ib_sg_to_pages` may have
        // listed a last page that it leaves out of the length.
        if ((needed + 1) * ENTRY_SIZE).next_multiple_of(DESCRIPTOR_SIZE) < list.len() {
            return Err("the descriptor does not follow the last page");
        }
        // Entries between the last page and the descriptor may be stale, so ignore them.
        let entries = list.chunks(ENTRY_SIZE).take(needed).map(le_value);
        region.pages = entries
            .map(|entry| (entry % page_size == ENTRY_VALID).then(|| entry - ENTRY_VALID))
            .collect::<Option<_>>()
            .ok_or("a page is not marked valid, or not aligned to its size")?;
        Ok(Self {
            access_flags,
            iova,
            region,
        })
    }
}

impl Mr {
    /// A fast MR that is not registered yet.
    pub fn fast(pd: u32, reserved_pages: u32) -> Self {
        Self {
            fast: Some(FastMrState {
                reserved_pages,
                tag: INITIAL_KEY_TAG,
            }),
            ..Self::empty(pd, Backing::Unregistered)
        }
    }

    fn is_unregistered(&self) -> bool {
        matches!(self.backing, Backing::Unregistered)
    }

    pub(super) fn is_registered_as(&self, key: u32) -> bool {
        !self.is_unregistered() && self.fast.is_some_and(|fast| fast.tag == key & KEY_TAG_MASK)
    }
}

/// These methods accept an lkey or an rkey, because kernel clients use both. They fail with a
/// vendor error code.
impl MrTable {
    fn find_fast(&mut self, pd: u32, key: u32) -> Result<(&mut Mr, FastMrState), u32> {
        let initial_lkey = key & !RKEY_BIT & !KEY_TAG_MASK | INITIAL_KEY_TAG;
        let mr = self
            .mrs
            .get_mut(&initial_lkey)
            .ok_or(vendor_error::KEY_NOT_FOUND)?;
        if mr.pd != pd {
            return Err(vendor_error::KEY_PD_MISMATCH);
        }
        let fast = mr.fast.ok_or(vendor_error::KEY_NOT_FAST_MR)?;
        Ok((mr, fast))
    }

    /// Registers an unregistered MR, which takes over the tag of `key`.
    pub fn register(&mut self, pd: u32, key: u32, registration: Registration) -> Result<(), u32> {
        let (mr, fast) = self.find_fast(pd, key)?;
        let Registration {
            access_flags,
            iova,
            region,
        } = registration;
        if !mr.is_unregistered() {
            return Err(vendor_error::KEY_ILLEGAL_COMMAND);
        }
        if region.pages.len() > fast.reserved_pages as usize {
            return Err(vendor_error::KEY_TOO_MANY_PAGES);
        }
        if region.length > 0 && (region.pages.len() as u64) < region.pages_needed() {
            return Err(vendor_error::KEY_TOO_FEW_PAGES);
        }
        *mr = Mr {
            fast: Some(FastMrState {
                tag: key & KEY_TAG_MASK,
                ..fast
            }),
            ..Mr::with_pages(pd, access_flags, iova, region)
        };
        Ok(())
    }

    /// Invalidates a fast MR or a type 2 window. It is no error if the MR is not registered, or the
    /// window is not bound.
    pub fn invalidate(&mut self, pd: u32, key: u32) -> Result<(), u32> {
        let is_own_window =
            |mr: &Mr| mr.pd == pd && matches!(mr.backing, Backing::Window { is_type_2: true });
        if self.mrs.get(&(key & !RKEY_BIT)).is_some_and(is_own_window) {
            return Ok(());
        }
        let (mr, fast) = self.find_fast(pd, key)?;
        if fast.tag != key & KEY_TAG_MASK {
            return Err(vendor_error::KEY_TAG_MISMATCH);
        }
        mr.backing = Backing::Unregistered;
        Ok(())
    }

    /// The result of the `fast_mrs` op.
    pub fn describe_fast_mrs(&self) -> Value {
        let describe = |(key, mr): (&u32, &Mr)| {
            let fast = mr.fast?;
            let lkey = key & !KEY_TAG_MASK | fast.tag;
            let (page_size, pages) = match &mr.backing {
                Backing::Pages(region) => (region.page_size, region.pages.len()),
                _ => (0, 0),
            };
            Some(json!({
                "lkey": lkey, "rkey": lkey | RKEY_BIT, "reserved": fast.reserved_pages,
                "registered": !mr.is_unregistered(), "start": mr.iova, "length": mr.length,
                "rights": mr.access_flags, "page_size": page_size, "pages": pages,
            }))
        };
        self.mrs.iter().filter_map(describe).collect()
    }
}
