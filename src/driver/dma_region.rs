// SPDX-License-Identifier: GPL-2.0

//! DMA regions: the lists of pages by which the firmware knows the memory of queues and MRs.

use gdma::{
    hw::{
        cmd::{
            memory::{CreateDmaRegion, DmaRegionAddPages},
            Command, Create, Handle,
        },
        page::{page_type, MANA_PAGE_SIZE},
    },
    platform::Ring as _,
};
use kernel::{prelude::*, sync::Arc};

use super::fw::{Firmware, FwObject};
use crate::{
    kernel_ext::{
        mm::{may_pin, memlock_limit},
        refuse,
    },
    mana::{CommandError, DmaMemory, GdmaDev, Ring},
    rdma::umem::Umem,
};

/// Host memory and its DMA region.
///
/// A queue or an MR that is created from the region consumes it. The device does no DMA through a
/// region until then, so the memory can be freed even if destroying the region fails.
pub(super) struct DmaRegion {
    /// `None` once the region has been consumed.
    fw_region: Option<(Handle, FwObject)>,
    memory: DmaMemory,
}

impl DmaRegion {
    /// The region for `umem`, which the current task has just pinned.
    pub(super) fn from_umem(fw: &Arc<Firmware>, umem: Umem) -> Result<Self> {
        // The core counts pinned memory for each process. Held memory outlives its process, so
        // without this check a user could hold ever more by starting new processes.
        let held = fw.mdev.held_bytes(umem.uid());
        if held != 0 && !may_pin(held.saturating_add(umem.pinned_bytes())) {
            let (bytes, limit) = (umem.pinned_bytes(), memlock_limit());
            return Err(refuse!(
                ENOMEM,
                "{bytes} bytes and the user's {held} held bytes are over RLIMIT_MEMLOCK, {limit}"
            ));
        }
        Self::new(fw, DmaMemory::User(Arc::new(umem, GFP_KERNEL)?))
    }

    pub(super) fn from_ring(fw: &Arc<Firmware>, ring: Ring) -> Result<Self> {
        Self::new(fw, DmaMemory::Kernel(ring))
    }

    fn new(fw: &Arc<Firmware>, memory: DmaMemory) -> Result<Self> {
        let mut region = Self {
            fw_region: None,
            memory,
        };
        region.ensure_fw_region(fw)?;
        Ok(region)
    }

    /// Creates the region in the firmware, unless it exists there.
    pub(super) fn ensure_fw_region(&mut self, fw: &Arc<Firmware>) -> Result {
        if self.fw_region.is_some() {
            return Ok(());
        }
        self.fw_region = Some(match &self.memory {
            DmaMemory::User(umem) => {
                let pages = umem.dma_blocks();
                let pages = &mut PageBatches::new(&fw.mdev, pages.len(), pages)?;
                create_dma_region(
                    fw,
                    pages,
                    umem.page_size(),
                    umem.dma_offset(),
                    umem.length(),
                )?
            }
            DmaMemory::Kernel(ring) => {
                let count = (ring.size() / MANA_PAGE_SIZE) as usize;
                let pages = &mut PageBatches::new(&fw.mdev, count, ring.dma_pages())?;
                create_dma_region(fw, pages, MANA_PAGE_SIZE.into(), 0, ring.size().into())?
            }
        });
        Ok(())
    }

    /// Fails if the memory is the kernel's.
    pub(super) fn umem(&self) -> Result<Arc<Umem>> {
        match &self.memory {
            DmaMemory::User(umem) => Ok(umem.clone()),
            DmaMemory::Kernel(_) => Err(EINVAL),
        }
    }

    /// The handle to put in the command for [`create_with_regions`].
    pub(super) fn handle(&self) -> Result<Handle> {
        Ok(self.fw_region.as_ref().ok_or(EINVAL)?.0)
    }
}

/// Sends a `command` that creates a queue, a QP or an MR from `regions`.
///
/// The new object consumes the regions, and keeps their memory alive. If the firmware refuses the
/// command, the regions are still the caller's.
pub(super) fn create_with_regions<C: Create>(
    fw: &Arc<Firmware>,
    command: &C,
    regions: &mut [&mut DmaRegion],
) -> Result<(C::Reply, FwObject)> {
    let mut memory = KVec::with_capacity(regions.len(), GFP_KERNEL)?;
    for region in regions.iter() {
        memory.push(region.memory.clone(), GFP_KERNEL)?;
    }
    let result = fw.create_with(command, &[], memory);
    // Without a reply the regions may have been consumed, and their handles given out again.
    if matches!(result, Ok(_) | Err(CommandError::Unanswered(_))) {
        let consumed = regions
            .iter_mut()
            .filter_map(|region| region.fw_region.take());
        consumed.for_each(|(_, object)| object.disown());
    }
    Ok(result?)
}

/// Creates the region for `length` bytes at `offset` in `pages`. That can take several commands.
fn create_dma_region(
    fw: &Arc<Firmware>,
    pages: &mut PageBatches<'_, impl Iterator<Item = u64>>,
    page_size: u64,
    offset: u64,
    length: u64,
) -> Result<(Handle, FwObject)> {
    let page_count = pages.remaining.try_into()?;
    let batch = pages.next_for::<CreateDmaRegion>()?;
    let command = CreateDmaRegion {
        length,
        offset_in_page: offset.try_into()?,
        gdma_page_type: page_type(page_size).ok_or(EINVAL)?,
        page_count,
        page_addr_list_len: batch.len().try_into()?,
    };
    let (handle, object) = fw.create_with(&command, batch.as_bytes(), KVec::new())?;
    // In other commands the handle 0 means "no region".
    if handle == Handle::default() {
        object.disown();
        return Err(fw.bad_reply(fmt!("a new DMA region has the handle 0")));
    }
    while pages.remaining != 0 {
        let batch = pages.next_for::<DmaRegionAddPages>()?;
        let command = DmaRegionAddPages::new(handle, batch.len().try_into()?);
        fw.mdev.send_with(&command, batch.as_bytes())?;
    }
    Ok((handle, object))
}

/// Most queues have no more pages than this, and so need no allocation for their list.
const FEW_PAGES: usize = 8;

/// Splits a list of page addresses into batches that each fit in one command.
struct PageBatches<'a, I> {
    mdev: &'a GdmaDev,
    pages: I,
    remaining: usize,
    few: [u64; FEW_PAGES],
    /// The buffer for more than [`FEW_PAGES`].
    many: Option<KVec<u64>>,
}

impl<'a, I: Iterator<Item = u64>> PageBatches<'a, I> {
    #[inline(always)]
    fn new(mdev: &'a GdmaDev, count: usize, pages: I) -> Result<Self> {
        let largest_batch = count.min(mdev.max_pages_after::<DmaRegionAddPages>());
        let many = (count > FEW_PAGES).then(|| KVec::zeroed(largest_batch, GFP_KERNEL));
        Ok(Self {
            mdev,
            pages,
            remaining: count,
            few: [0; FEW_PAGES],
            many: many.transpose()?,
        })
    }

    /// As many of the next pages as fit in a command `C`.
    fn next_for<C: Command>(&mut self) -> Result<&[u64]> {
        let count = self.mdev.max_pages_after::<C>().min(self.remaining);
        let buffer = self.many.as_deref_mut().unwrap_or(&mut self.few);
        let batch = buffer.get_mut(..count).filter(|_| count != 0);
        let batch = batch.ok_or(EINVAL)?;
        for address in batch.iter_mut() {
            *address = self.pages.next().ok_or(EINVAL)?;
        }
        self.remaining = self.remaining.saturating_sub(count);
        Ok(batch)
    }
}
