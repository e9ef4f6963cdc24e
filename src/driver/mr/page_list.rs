// SPDX-License-Identifier: GPL-2.0

//! Fast registration: `map_mr_sg` fills a page list, and the device reads it for `IB_WR_REG_MR`.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use gdma::hw::{page_list, wqe::GdmaSge};
use kernel::{dma::Coherent, page::PAGE_SIZE, prelude::*};

use super::{mr_access, supported_access};
use crate::{
    driver::device::Device,
    kernel_ext::refuse,
    mana::WordWriter,
    rdma::{
        mr::AccessFlag,
        send_wr::RegWr,
        sg_list::{Mapped, SgList},
    },
};

const BUFFER_WORDS: usize = PAGE_SIZE / size_of::<u64>();

/// The pages of one MR. A client maps and registers an MR from one thread at a time.
pub(crate) struct PageList {
    buffer: Coherent<[u64; BUFFER_WORDS]>,
    /// The `kernel` crate's atomic is a call into C, which the data path avoids.
    len: AtomicU32,
    page_type: AtomicU32,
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
            page_type: AtomicU32::new(0),
            max_num_sg,
            page_size_cap: device.attr.page_size_cap,
        })
    }

    /// Replaces the pages with those of `sg_list`, as far as they fit and have no gap.
    #[inline]
    pub(super) fn map(
        &self,
        sg_list: SgList<'_>,
        sg_offset: u32,
        page_size: u64,
    ) -> Result<Mapped> {
        self.len.store(0, Relaxed);
        let page_type = page_list::page_type(page_size)
            .filter(|_| page_size & self.page_size_cap != 0)
            .ok_or_else(|| refuse_page_size(page_size, self.page_size_cap))?;
        self.page_type.store(page_type, Relaxed);
        let mut entries = WordWriter::new(&self.buffer, 0, self.max_num_sg);
        let write = |entry| entries.write([entry]);
        let mapping = page_list::map(sg_list, sg_offset, page_size, write)
            .ok_or_else(|| refuse_sg_offset(sg_offset))?;
        self.len.store(mapping.pages, Relaxed);
        Ok(Mapped {
            iova: mapping.iova,
            length: mapping.length,
            entries_left: mapping.segments_left,
            sg_offset: mapping.offset,
        })
    }

    /// Writes the MR descriptor for `wr` after the pages. Returns the SGE for the whole list.
    #[inline(always)]
    pub(crate) fn finish(&self, wr: &RegWr<'_, Device>, local_dma_lkey: u32) -> Option<GdmaSge> {
        // The descriptor has no encoding for a zero-based MR.
        if !supported_access().contains_all(wr.access) || wr.access.contains(AccessFlag::ZeroBased)
        {
            return None;
        }
        let page_type = self.page_type.load(Relaxed);
        let descriptor = page_list::descriptor(wr.iova, wr.length, page_type, mr_access(wr.access));
        let len = self.len.load(Relaxed);
        let mut words = WordWriter::new(&self.buffer, page_list::descriptor_start(len), u32::MAX);
        if len == 0 || !words.write(descriptor) {
            return None;
        }
        Some(GdmaSge {
            address: self.buffer.dma_address(),
            mem_key: local_dma_lkey,
            size: page_list::words(len).wrapping_mul(size_of::<u64>() as u32),
        })
    }
}

#[cold]
#[inline(never)]
fn refuse_sg_offset(sg_offset: u32) -> Error {
    refuse!(
        EINVAL,
        "the scatterlist is empty, or sg_offset {sg_offset} is beyond its first entry"
    )
}

#[cold]
#[inline(never)]
fn refuse_page_size(page_size: u64, supported: u64) -> Error {
    refuse!(
        EINVAL,
        "page size {page_size:#x} is not one of {supported:#x}"
    )
}
