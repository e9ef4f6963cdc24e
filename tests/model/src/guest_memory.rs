// SPDX-License-Identifier: GPL-2.0

//! Guest memory, as the device reaches it by DMA.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::Arc;

use vm_memory::{Bytes, MmapRegion, VolatileMemory, VolatileSlice};

use crate::violations::Violations;

#[derive(Clone)]
struct Mapping {
    memory: Arc<MmapRegion>,
    /// The bytes of `memory` that are still mapped.
    mapped: Range<usize>,
    writable: bool,
}

/// The guest memory that the device may access, by bus address. With an IOMMU, that is only what
/// the guest's DMA API has mapped.
///
/// As on a real bus, an access to an unmapped address does not fail: a write is lost and a read
/// returns zeros. The model reports both as violations.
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
            mapped: 0..memory.len(),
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

    /// Splits the mapping that contains `address`, if any, in two at that address.
    fn split_at(&mut self, address: u64) {
        let Some((start, head)) = self.mappings.range_mut(..address).next_back() else {
            return;
        };
        let head_len = (address - start) as usize;
        if head_len < head.mapped.len() {
            let mut tail = head.clone();
            tail.mapped.start += head_len;
            head.mapped.end = tail.mapped.start;
            self.mappings.insert(address, tail);
        }
    }

    /// Returns up to `len` bytes at `address`, cut short at the end of their mapping.
    fn slice(&self, address: u64, len: usize, write: bool) -> Option<VolatileSlice<'_>> {
        let slice = self
            .mappings
            .range(..=address)
            .next_back()
            .and_then(|(start, mapping)| {
                let offset = (address - start) as usize;
                let available = mapping
                    .mapped
                    .len()
                    .checked_sub(offset)
                    .filter(|&available| available > 0)?;
                mapping
                    .memory
                    .get_slice(mapping.mapped.start + offset, len.min(available))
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

    /// Writes a CQE or EQE word by word, so that the guest sees the last word, which has the owner
    /// bits, only after the others.
    pub fn write_entry<const N: usize>(&self, address: u64, words: &[u32; N]) {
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
