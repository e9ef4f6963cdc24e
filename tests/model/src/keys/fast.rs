// SPDX-License-Identifier: GPL-2.0

//! Fast MRs, which work requests register and invalidate.

use serde_json::{json, Value};

use super::{Backing, Keys, Mr, FIRST_TAG, REMOTE_KEY, TAG};
use crate::bits::{bits, le, word};
use crate::dma::{Region, PAGE_SIZE};

/// As many as fill one page, with the descriptor.
pub const MAX_FAST_PAGES: u32 = 504;

const ENTRY_SIZE: usize = 8;
const ENTRY_VALID: u64 = 1;
const DESCRIPTOR_SIZE: usize = 64;
/// Local read, may be invalidated, fast MR.
const ALWAYS_SET: u32 = 0xc1;
const VIRTUAL_ADDRESSING: u32 = 2;

/// Vendor error codes.
mod code {
    pub const NO_KEY: u32 = 0x220;
    pub const TAG: u32 = 0x222;
    pub const PD: u32 = 0x223;
    pub const NOT_FAST: u32 = 0x224;
    pub const TOO_MANY_PAGES: u32 = 0x225;
    pub const TOO_FEW_PAGES: u32 = 0x226;
    pub const ILLEGAL: u32 = 0x227;
}

/// What only a fast MR has.
#[derive(Clone, Copy)]
pub struct Fast {
    reserved_pages: u32,
    tag: u32,
}

/// The buffer of a REG_MR: a list of pages, and a descriptor.
pub struct Registration {
    rights: u32,
    start: u64,
    region: Region,
}

impl Registration {
    /// Whether a buffer can have this size.
    pub fn fits(size: usize) -> bool {
        size % DESCRIPTOR_SIZE == 0 && (DESCRIPTOR_SIZE..=PAGE_SIZE as usize).contains(&size)
    }

    /// Decodes a buffer whose size [`fits`](Self::fits).
    pub fn parse(buffer: &[u8]) -> Result<Self, &'static str> {
        let (list, descriptor) = buffer.split_at(buffer.len() - DESCRIPTOR_SIZE);
        let options = word(descriptor, 1);
        let mut unused = [0, 2, 3].into_iter().chain(8..16);
        if options & !0x03ff_1f00 != 0 || unused.any(|index| word(descriptor, index) != 0) {
            return Err("the descriptor has reserved bits set");
        }
        let rights = bits(options, 23, 16);
        if rights & ALWAYS_SET != ALWAYS_SET || bits(options, 25, 24) != VIRTUAL_ADDRESSING {
            return Err("the descriptor lacks a standing right or virtual addressing");
        }

        let (start, length) = (le(&descriptor[16..24]), le(&descriptor[24..32]));
        let page_size = PAGE_SIZE << bits(options, 12, 8);
        let mut region = Region {
            length,
            offset: start % page_size,
            page_size,
            pages: Vec::new(),
        };
        let needed = if length == 0 {
            0
        } else {
            region.pages_needed() as usize
        };
        // If an MR fills up, `ib_sg_to_pages` may leave its last page out of the length.
        if ((needed + 1) * ENTRY_SIZE).next_multiple_of(DESCRIPTOR_SIZE) < list.len() {
            return Err("the descriptor does not follow the last page");
        }
        // What lies between the last page and the descriptor may be left from earlier.
        let entries = list.chunks(ENTRY_SIZE).take(needed).map(le);
        region.pages = entries
            .map(|entry| (entry % page_size == ENTRY_VALID).then(|| entry - ENTRY_VALID))
            .collect::<Option<_>>()
            .ok_or("a page is not marked valid, or not aligned to its size")?;
        Ok(Self {
            rights,
            start,
            region,
        })
    }
}

impl Mr {
    /// A fast MR that is not registered yet.
    pub fn fast(pd: u32, reserved_pages: u32) -> Self {
        Self {
            fast: Some(Fast {
                reserved_pages,
                tag: FIRST_TAG,
            }),
            ..Self::empty(pd, Backing::Free)
        }
    }

    fn is_free(&self) -> bool {
        matches!(self.backing, Backing::Free)
    }

    pub(super) fn is_registered_as(&self, key: u32) -> bool {
        !self.is_free() && self.fast.is_some_and(|fast| fast.tag == key & TAG)
    }
}

/// These take a local or a remote key, as kernel clients use both, and fail with a vendor code.
impl Keys {
    fn find_fast(&mut self, pd: u32, key: u32) -> Result<(&mut Mr, Fast), u32> {
        let first_key = key & !REMOTE_KEY & !TAG | FIRST_TAG;
        let mr = self.mrs.get_mut(&first_key).ok_or(code::NO_KEY)?;
        if mr.pd != pd {
            return Err(code::PD);
        }
        let fast = mr.fast.ok_or(code::NOT_FAST)?;
        Ok((mr, fast))
    }

    /// Registers a free MR, which takes the tag of `key`.
    pub fn register(&mut self, pd: u32, key: u32, registration: Registration) -> Result<(), u32> {
        let (mr, fast) = self.find_fast(pd, key)?;
        let Registration {
            rights,
            start,
            region,
        } = registration;
        if !mr.is_free() {
            return Err(code::ILLEGAL);
        }
        if region.pages.len() > fast.reserved_pages as usize {
            return Err(code::TOO_MANY_PAGES);
        }
        if region.length > 0 && (region.pages.len() as u64) < region.pages_needed() {
            return Err(code::TOO_FEW_PAGES);
        }
        *mr = Mr {
            pd,
            rights,
            start,
            length: region.length,
            backing: Backing::Pages(region),
            fast: Some(Fast {
                tag: key & TAG,
                ..fast
            }),
        };
        Ok(())
    }

    /// Frees an MR, which may be free already.
    pub fn invalidate(&mut self, pd: u32, key: u32) -> Result<(), u32> {
        let (mr, fast) = self.find_fast(pd, key)?;
        if fast.tag != key & TAG {
            return Err(code::TAG);
        }
        mr.backing = Backing::Free;
        Ok(())
    }

    /// The fast MRs as tests see them.
    pub fn describe_fast(&self) -> Value {
        let describe = |(key, mr): (&u32, &Mr)| {
            let fast = mr.fast?;
            let lkey = key & !TAG | fast.tag;
            let (page_size, pages) = match &mr.backing {
                Backing::Pages(region) => (region.page_size, region.pages.len()),
                _ => (0, 0),
            };
            Some(json!({
                "lkey": lkey, "rkey": lkey | REMOTE_KEY, "reserved": fast.reserved_pages,
                "registered": !mr.is_free(), "start": mr.start, "length": mr.length,
                "rights": mr.rights, "page_size": page_size, "pages": pages,
            }))
        };
        self.mrs.iter().filter_map(describe).collect()
    }
}
