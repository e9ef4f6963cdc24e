// SPDX-License-Identifier: GPL-2.0

//! Memory that the device uses, and the DMA regions that describe it to the firmware.

use gdma::{
    command::{
        memory::{AddRegionPages, CreateRegion},
        Command, Create, Handle,
    },
    page::{page_type, DEVICE_PAGE_SIZE},
};
use kernel::{prelude::*, sync::Arc};

use super::firmware::{Firmware, Object};
use crate::{
    kernel_ext::{mm::may_pin, refuse},
    mana::{CommandError, DmaMemory, GdmaDev, Ring},
    rdma::umem::Umem,
};

/// Memory, and the DMA region that describes it until a queue or an MR takes that over.
///
/// The device does no DMA through a bare region, so that holds no memory back.
pub(super) struct Region {
    region: Option<(Handle, Object)>,
    memory: DmaMemory,
}

impl Region {
    /// Describes `umem`, which the current task has just pinned, to the firmware.
    pub(super) fn of_umem(firmware: &Arc<Firmware>, umem: Umem) -> Result<Self> {
        // The core's count ends with a process, so new processes could add to what is held for ever.
        let held = firmware.mdev.held_bytes(umem.uid());
        if held != 0 && !may_pin(held.saturating_add(umem.pinned_bytes())) {
            return Err(refuse(
                ENOMEM,
                c"with the user's memory that the device has not released, this is over RLIMIT_MEMLOCK",
            ));
        }
        let mut region = Self {
            region: None,
            memory: DmaMemory::User(Arc::new(umem, GFP_KERNEL)?),
        };
        region.renew(firmware)?;
        Ok(region)
    }

    /// Describes `ring` to the firmware.
    pub(super) fn of_ring(firmware: &Arc<Firmware>, ring: Ring) -> Result<Self> {
        let mut region = Self {
            region: None,
            memory: DmaMemory::Kernel(ring),
        };
        region.renew(firmware)?;
        Ok(region)
    }

    /// Makes a new DMA region, if an object has used up the last one.
    pub(super) fn renew(&mut self, firmware: &Arc<Firmware>) -> Result {
        if self.region.is_some() {
            return Ok(());
        }
        self.region = Some(match &self.memory {
            DmaMemory::User(umem) => {
                let (pages, span) = (umem.dma_blocks(), (umem.dma_offset(), umem.length()));
                let pages = Batches::new(&firmware.mdev, pages.len(), pages)?;
                create_region(firmware, pages, umem.page_size(), span)?
            }
            DmaMemory::Kernel(ring) => {
                let size = gdma::Ring::size(ring);
                let count = (size / DEVICE_PAGE_SIZE) as usize;
                let pages = Batches::new(&firmware.mdev, count, ring.dma_pages())?;
                create_region(firmware, pages, DEVICE_PAGE_SIZE.into(), (0, size.into()))?
            }
        });
        Ok(())
    }

    /// The memory, if it is that of a process.
    pub(super) fn umem(&self) -> Result<Arc<Umem>> {
        match &self.memory {
            DmaMemory::User(umem) => Ok(umem.clone()),
            DmaMemory::Kernel(_) => Err(EINVAL),
        }
    }

    /// The DMA region, for the command that is to take it over.
    pub(super) fn handle(&self) -> Result<Handle> {
        self.region
            .as_ref()
            .map(|(handle, _)| *handle)
            .ok_or(EINVAL)
    }
}

/// Sends a `command` that creates an object from `regions`, and takes their DMA regions over.
pub(super) fn create_on<C: Create, const N: usize>(
    firmware: &Arc<Firmware>,
    command: &C,
    regions: [&mut Region; N],
) -> Result<(C::Reply, Object<N>)> {
    let memory = regions.each_ref().map(|region| region.memory.clone());
    let result = firmware.create_with(command, &[], memory);
    // Without an answer the regions may have been used up, and their handles given out again.
    if matches!(result, Ok(_) | Err(CommandError::Unanswered(_))) {
        for (_, object) in regions
            .into_iter()
            .filter_map(|region| region.region.take())
        {
            object.disown();
        }
    }
    Ok(result?)
}

/// Describes `length` bytes at `offset` in `pages`, in as many commands as that takes.
fn create_region(
    firmware: &Arc<Firmware>,
    mut pages: Batches<'_, impl Iterator<Item = u64>>,
    page_size: u64,
    (offset, length): (u64, u64),
) -> Result<(Handle, Object)> {
    let total_pages = pages.left.try_into()?;
    let first = pages.next::<CreateRegion>()?;
    let command = CreateRegion {
        length,
        offset: offset.try_into()?,
        page_type: page_type(page_size).ok_or(EINVAL)?,
        total_pages,
        pages: first.len().try_into()?,
    };
    let (handle, object) = firmware.create_with(&command, first.as_bytes(), [])?;
    // Commands use zero for "no region".
    if handle == Handle::default() {
        object.disown();
        return Err(refuse(EPROTO, c"the firmware has named a DMA region 0"));
    }
    while pages.left != 0 {
        let more = pages.next::<AddRegionPages>()?;
        let command = AddRegionPages::new(handle, more.len().try_into()?);
        firmware.mdev.send_with(&command, more.as_bytes())?;
    }
    Ok((handle, object))
}

/// A list of pages, as many at a time as fit in a command.
struct Batches<'a, I> {
    mdev: &'a GdmaDev,
    pages: I,
    left: usize,
    addresses: KVec<u64>,
}

impl<'a, I: Iterator<Item = u64>> Batches<'a, I> {
    fn new(mdev: &'a GdmaDev, count: usize, pages: I) -> Result<Self> {
        let most = count.min(mdev.max_pages_after::<AddRegionPages>());
        Ok(Self {
            mdev,
            pages,
            left: count,
            addresses: KVec::zeroed(most, GFP_KERNEL)?,
        })
    }

    /// The next pages that fit after the body of a `C`.
    fn next<C: Command>(&mut self) -> Result<&[u64]> {
        let count = self.mdev.max_pages_after::<C>().min(self.left);
        let addresses = (self.addresses.get_mut(..count))
            .filter(|_| count != 0)
            .ok_or(EINVAL)?;
        for address in addresses.iter_mut() {
            *address = self.pages.next().ok_or(EINVAL)?;
        }
        self.left = self.left.saturating_sub(count);
        Ok(addresses)
    }
}
