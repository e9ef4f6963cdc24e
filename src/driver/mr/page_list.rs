// SPDX-License-Identifier: GPL-2.0

//! Fast registration: `map_mr_sg` fills a page list, and the device reads it for `IB_WR_REG_MR`.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use gdma::hw::{page_list, wqe::GdmaSge};
use kernel::{dma::Coherent, page::PAGE_SIZE, prelude::*};

use super::mr_access;
use crate::{
    driver::device::Device,
    kernel_ext::refuse,
    mana::write_word,
    rdma::{mr::AccessFlag, send_wr::RegWr},
};

const BUFFER_WORDS: usize = PAGE_SIZE / size_of::<u64>();

/// The pages of one MR. A client maps and registers an MR from one thread at a time.
pub(crate) struct PageList {
    buffer: Coherent<[u64; BUFFER_WORDS]>,
    /// The `kernel` crate's atomic is a call into C, which would add 24 instructions to each page.
    len: AtomicU32,
    max_num_sg: u32,
    page_size_cap: u64,
}

impl PageList {
    pub(super) fn new(device: &Device, max_num_sg: u32) -> Result<Self> {
        device.require_kernel_rc()?;
        let limit = device.attr.max_fast_reg_page_list_len;
        if !(1..=limit).contains(&max_num_sg) {
            return Err(refuse!(
                EINVAL,
                "max_num_sg {max_num_sg} is not within 1 to {limit}"
            ));
        }
        Ok(Self {
            buffer: Coherent::zeroed(device.fw.mdev.device(), GFP_KERNEL)?,
            len: AtomicU32::new(0),
            max_num_sg,
            page_size_cap: device.attr.page_size_cap,
        })
    }

    /// Empties the list. Fails if the device does not support `page_size`.
    pub(super) fn clear(&self, page_size: u64) -> Result {
        self.len.store(0, Relaxed);
        let supported = self.page_size_cap;
        if !page_size.is_power_of_two() || page_size & supported == 0 {
            return Err(refuse!(
                EINVAL,
                "page size {page_size:#x} is not one of {supported:#x}"
            ));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn push(&self, dma_address: u64) -> Result {
        let len = self.len.load(Relaxed);
        if len >= self.max_num_sg {
            return Err(ENOMEM);
        }
        self.len.store(len.wrapping_add(1), Relaxed);
        write_word(&self.buffer, len, page_list::entry(dma_address))
    }

    /// Writes the MR descriptor for `wr` after the pages. Returns the SGE for the whole list.
    #[inline]
    pub(crate) fn finish(&self, wr: &RegWr<'_, Device>, local_dma_lkey: u32) -> Option<GdmaSge> {
        // The descriptor has no encoding for a zero-based MR.
        let access = mr_access(wr.access).filter(|_| !wr.access.contains(AccessFlag::ZeroBased));

        let descriptor = page_list::descriptor(wr.iova, wr.length, wr.page_size, access?);
        let len = self.len.load(Relaxed);
        let indices = page_list::descriptor_start(len)..page_list::words(len);
        for (index, word) in indices.zip(descriptor.filter(|_| len != 0)?) {
            write_word(&self.buffer, index, word).ok()?;
        }
        Some(GdmaSge {
            address: self.buffer.dma_address(),
            mem_key: local_dma_lkey,
            size: page_list::words(len).wrapping_mul(size_of::<u64>() as u32),
        })
    }
}
