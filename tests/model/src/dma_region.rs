// SPDX-License-Identifier: GPL-2.0

//! DMA regions: the page lists behind queues and MRs.

use std::ops::Range;

use crate::guest_memory::GuestMemory;

/// The device's page size, which is independent of the guest's.
pub const MANA_PAGE_SIZE: u64 = 4096;

/// A range of bytes that is spread over pages of equal size.
pub struct DmaRegion {
    pub length: u64,
    /// The offset of the first byte in the first page.
    pub offset_in_page: u64,
    pub page_size: u64,
    /// The bus address of each page.
    pub pages: Vec<u64>,
}

impl DmaRegion {
    pub fn single_page(address: u64) -> Self {
        Self {
            length: MANA_PAGE_SIZE,
            offset_in_page: 0,
            page_size: MANA_PAGE_SIZE,
            pages: vec![address],
        }
    }

    /// The number of pages that the region's offset and length span.
    pub fn pages_needed(&self) -> u64 {
        self.offset_in_page
            .saturating_add(self.length)
            .div_ceil(self.page_size)
    }

    /// The bus address of the byte at `offset` in the region.
    pub fn address(&self, offset: u64) -> u64 {
        let offset = self.offset_in_page + offset;
        self.pages[(offset / self.page_size) as usize] + offset % self.page_size
    }

    /// Splits an access at the page boundaries. Yields the bus address of each part, and the part's
    /// range in the caller's buffer.
    fn split_by_page(
        &self,
        offset: u64,
        len: usize,
    ) -> impl Iterator<Item = (u64, Range<usize>)> + '_ {
        let mut done = 0;
        std::iter::from_fn(move || {
            (done < len).then(|| {
                let start = done;
                let address = self.address(offset + start as u64);
                done = len.min(start + (self.page_size - address % self.page_size) as usize);
                (address, start..done)
            })
        })
    }

    pub fn read(&self, memory: &GuestMemory, offset: u64, data: &mut [u8]) {
        for (address, part) in self.split_by_page(offset, data.len()) {
            memory.read(address, &mut data[part]);
        }
    }

    pub fn write(&self, memory: &GuestMemory, offset: u64, data: &[u8]) {
        for (address, part) in self.split_by_page(offset, data.len()) {
            memory.write(address, &data[part]);
        }
    }
}
