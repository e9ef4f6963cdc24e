// SPDX-License-Identifier: GPL-2.0

//! Guest memory, and the page lists through which the device sees it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::Arc;

use vm_memory::{Bytes, MmapRegion, VolatileMemory, VolatileSlice};

use crate::violations::Violations;

/// The device's own page size, whatever the guest's.
pub const PAGE_SIZE: u64 = 4096;

#[derive(Clone)]
struct Mapping {
    memory: Arc<MmapRegion>,
    /// The bytes of `memory` that are still mapped.
    part: Range<usize>,
    writable: bool,
}

/// What the guest lets the device reach, by bus address. Behind an IOMMU, that is only what the
/// guest's DMA API has mapped.
///
/// As on a bus, a stray access does not fail: a write is lost and a read gives zeros. Both are
/// violations.
pub struct GuestMemory {
    mappings: BTreeMap<u64, Mapping>,
    violations: Violations,
}

impl GuestMemory {
    pub fn new(violations: Violations) -> Self {
        Self {
            mappings: BTreeMap::new(),
            violations,
        }
    }

    pub fn map(&mut self, address: u64, memory: MmapRegion, writable: bool) {
        self.unmap(address..address + memory.len() as u64);
        let mapping = Mapping {
            part: 0..memory.len(),
            memory: Arc::new(memory),
            writable,
        };
        self.mappings.insert(address, mapping);
    }

    pub fn unmap(&mut self, range: Range<u64>) {
        self.split_at(range.start);
        self.split_at(range.end);
        while let Some((&address, _)) = self.mappings.range(range.clone()).next() {
            self.mappings.remove(&address);
        }
    }

    /// Makes two of the mapping that `address` is inside of, if there is one.
    fn split_at(&mut self, address: u64) {
        let Some((start, head)) = self.mappings.range_mut(..address).next_back() else {
            return;
        };
        let head_len = (address - start) as usize;
        if head_len < head.part.len() {
            let mut tail = head.clone();
            tail.part.start += head_len;
            head.part.end = tail.part.start;
            self.mappings.insert(address, tail);
        }
    }

    /// As much of `len` bytes at `address` as lies in one mapping.
    fn slice(&self, address: u64, len: usize, write: bool) -> Option<VolatileSlice<'_>> {
        let slice = self
            .mappings
            .range(..=address)
            .next_back()
            .and_then(|(start, mapping)| {
                let offset = (address - start) as usize;
                let room = mapping
                    .part
                    .len()
                    .checked_sub(offset)
                    .filter(|&room| room > 0)?;
                mapping
                    .memory
                    .get_slice(mapping.part.start + offset, len.min(room))
                    .ok()
                    .filter(|_| mapping.writable || !write)
            });
        if slice.is_none() {
            let access = if write { "write" } else { "read" };
            self.violations.report(format_args!(
                "DMA {access} at {address:#x}, which is not mapped for it"
            ));
        }
        slice
    }

    pub fn read(&self, mut address: u64, mut data: &mut [u8]) {
        while !data.is_empty() {
            let Some(slice) = self.slice(address, data.len(), false) else {
                return data.fill(0);
            };
            slice.copy_to(data);
            address += slice.len() as u64;
            data = &mut data[slice.len()..];
        }
    }

    pub fn write(&self, mut address: u64, mut data: &[u8]) {
        while !data.is_empty() {
            let Some(slice) = self.slice(address, data.len(), true) else {
                return;
            };
            slice.copy_from(data);
            address += slice.len() as u64;
            data = &data[slice.len()..];
        }
    }

    /// Writes a queue entry so that its last word, which has the owner bits, appears last and in
    /// one piece.
    pub fn publish<const N: usize>(&self, address: u64, words: &[u32; N]) {
        let Some(slice) = self.slice(address, N * 4, true) else {
            return;
        };
        for (index, word) in words.iter().enumerate() {
            slice
                .store(word.to_le(), index * 4, Ordering::Release)
                .expect("entries are aligned within a page");
        }
    }
}

/// A DMA region: a run of bytes over a list of equal pages.
pub struct Region {
    pub length: u64,
    /// Where the bytes start in the first page.
    pub offset: u64,
    pub page_size: u64,
    pub pages: Vec<u64>,
}

impl Region {
    /// One device page.
    pub fn page(address: u64) -> Self {
        Self {
            length: PAGE_SIZE,
            offset: 0,
            page_size: PAGE_SIZE,
            pages: vec![address],
        }
    }

    /// The number of pages that a complete region has.
    pub fn pages_needed(&self) -> u64 {
        self.offset
            .saturating_add(self.length)
            .div_ceil(self.page_size)
    }

    /// The bus address of byte `at`.
    pub fn address(&self, at: u64) -> u64 {
        let at = self.offset + at;
        self.pages[(at / self.page_size) as usize] + at % self.page_size
    }

    /// Splits `len` bytes from `at` at the page boundaries, into bus addresses and parts of a
    /// buffer.
    fn pieces(&self, at: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> + '_ {
        let mut done = 0;
        std::iter::from_fn(move || {
            (done < len).then(|| {
                let start = done;
                let address = self.address(at + start as u64);
                done = len.min(start + (self.page_size - address % self.page_size) as usize);
                (address, start..done)
            })
        })
    }

    pub fn read(&self, memory: &GuestMemory, at: u64, data: &mut [u8]) {
        for (address, part) in self.pieces(at, data.len()) {
            memory.read(address, &mut data[part]);
        }
    }

    pub fn write(&self, memory: &GuestMemory, at: u64, data: &[u8]) {
        for (address, part) in self.pieces(at, data.len()) {
            memory.write(address, &data[part]);
        }
    }
}
