// SPDX-License-Identifier: GPL-2.0

//! The pages of a fast-registration region, in the buffer that the device reads them from.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use gdma::wire::{page_list, wqe::Sge};
use kernel::{dma::Coherent, page::PAGE_SIZE, prelude::*};

use super::{device::Device, mr::rights};
use crate::{
    mana::write_word,
    rdma::{mr::AccessFlag, send_wr::RegWr},
};

const WORDS: usize = PAGE_SIZE / size_of::<u64>();

/// A list of pages. A client maps and registers a region from one thread at a time.
pub(super) struct PageList {
    buffer: Coherent<[u64; WORDS]>,
    len: AtomicU32,
    capacity: u32,
    page_sizes: u64,
}

impl PageList {
    /// A list with room for `capacity` pages.
    pub(super) fn new(device: &Device, capacity: u32) -> Result<Self> {
        if !device.has_kernel_rc() {
            return Err(EOPNOTSUPP);
        }
        if !(1..=device.attributes.max_fast_reg_page_list_len).contains(&capacity) {
            return Err(EINVAL);
        }
        Ok(Self {
            buffer: Coherent::zeroed(device.firmware.mdev.device(), GFP_KERNEL)?,
            len: AtomicU32::new(0),
            capacity,
            page_sizes: device.attributes.page_size_cap,
        })
    }

    /// Starts a list of pages of `page_size` bytes.
    pub(super) fn clear(&self, page_size: u64) -> Result {
        self.len.store(0, Relaxed);
        let is_known = page_size.is_power_of_two() && page_size & self.page_sizes != 0;
        is_known.then_some(()).ok_or(EINVAL)
    }

    #[inline]
    pub(super) fn add(&self, address: u64) -> Result {
        let len = self.len.load(Relaxed);
        if len >= self.capacity {
            return Err(ENOMEM);
        }
        self.len.store(len.wrapping_add(1), Relaxed);
        write_word(&self.buffer, len, page_list::entry(address))
    }

    /// Ends the list with the descriptor for `request`. Returns the buffer, as `dma_key` shows it.
    #[inline]
    pub(super) fn seal(&self, request: &RegWr<'_, Device>, dma_key: u32) -> Result<Sge> {
        // The descriptor always has virtual addresses.
        let rights =
            rights(request.access).filter(|_| !request.access.contains(AccessFlag::ZeroBased));
        let descriptor = page_list::descriptor(
            request.iova,
            request.length,
            request.page_size,
            rights.ok_or(EINVAL)?,
        );
        let len = self.len.load(Relaxed);
        let places = page_list::descriptor_start(len)..page_list::words(len);
        for (index, word) in places.zip(descriptor.filter(|_| len != 0).ok_or(EINVAL)?) {
            write_word(&self.buffer, index, word)?;
        }
        Ok(Sge {
            address: self.buffer.dma_address(),
            key: dma_key,
            length: page_list::words(len).wrapping_mul(size_of::<u64>() as u32),
        })
    }
}
