// SPDX-License-Identifier: GPL-2.0

//! Page arithmetic. The device's page is always 4 KiB, whatever the host's is.

use super::cqe::CQE_SIZE;

/// The size of the device's page in bytes, and of its smallest ring.
pub const MANA_PAGE_SIZE: u32 = 4096;

/// The page sizes that every device accepts in a DMA region: 4 KiB to 2 MiB (`PAGE_SZ_BM`).
pub const BASIC_PAGE_SIZES: u64 = 0x003f_f000;

/// The page sizes that need `GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB`.
pub const LARGE_PAGE_SIZES: u64 = 0xc040_0000;

/// The `enum gdma_page_type` of pages of `size` bytes.
#[inline]
pub const fn page_type(size: u64) -> Option<u32> {
    if size.is_power_of_two() {
        size.trailing_zeros()
            .checked_sub(MANA_PAGE_SIZE.trailing_zeros())
    } else {
        None
    }
}

/// The size in bytes of a CQ ring with at least `cqe` entries.
pub fn cq_ring_size(cqe: u32) -> Option<u32> {
    let size = cqe.checked_mul(CQE_SIZE)?.checked_next_power_of_two()?;
    Some(size.max(MANA_PAGE_SIZE))
}

/// Where the doorbell pages lie in the device's BAR. All values are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct DoorbellLayout {
    /// The offset of page 0.
    pub db_page_off: u64,
    /// The distance between pages.
    pub db_page_size: u64,
    /// The size of the BAR.
    pub bar0_size: u64,
}

impl DoorbellLayout {
    /// The alignment to ask of a doorbell index, so that no two contexts share a host page.
    pub const fn index_alignment(host_page_size: u32) -> u32 {
        host_page_size / MANA_PAGE_SIZE
    }

    /// The offset of doorbell page `index`, if `length` bytes from there lie in the BAR.
    pub fn offset(&self, index: u32, length: u32) -> Option<u64> {
        let offset = self
            .db_page_size
            .checked_mul(index.into())?
            .checked_add(self.db_page_off)?;
        (offset.checked_add(length.into())? <= self.bar0_size).then_some(offset)
    }

    /// The offset of the host page that a process may map to reach doorbell page `index`.
    ///
    /// The host page must start with that doorbell page, and contain no page in `reserved`.
    pub fn mappable(&self, index: u32, host_page_size: u32, reserved: &[u32]) -> Option<u64> {
        let offset = self.offset(index, host_page_size)?;
        let page = offset..offset.checked_add(host_page_size.into())?;
        let has_reserved = reserved
            .iter()
            .filter_map(|&other| self.offset(other, 0))
            .any(|other| page.contains(&other));
        (offset.checked_rem(host_page_size.into())? == 0 && !has_reserved).then_some(offset)
    }
}
