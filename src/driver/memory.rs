// SPDX-License-Identifier: GPL-2.0

//! Memory that the device uses, and the DMA regions that describe it to the firmware.

use gdma::{
    command::{
        memory::{AddRegionPages, CreateRegion, DestroyRegion},
        Command, Handle, Status,
    },
    page::page_type,
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

use super::firmware::{Firmware, Object};
use crate::{
    mana::{CommandError, Gdma, Ring},
    rdma::umem::Umem,
};

/// A share in some memory. The last one releases it.
#[derive(Clone)]
pub(super) enum Memory {
    /// Pinned pages of a process.
    User(Arc<Umem>),
    /// A ring of the kernel.
    Kernel(Ring),
}

impl Memory {
    /// Keeps the memory for ever.
    pub(super) fn abandon(&self) {
        match self {
            Self::User(umem) => umem.abandon(),
            Self::Kernel(ring) => ring.abandon(),
        }
    }
}

/// A DMA region that no queue or key has taken over yet.
pub(super) struct Region {
    handle: Handle,
    object: Object<1>,
}

impl Region {
    /// Takes charge of the region `handle`, which describes `memory`.
    pub(super) fn adopt(firmware: &Arc<Firmware>, handle: Handle, memory: Memory) -> Self {
        Self {
            handle,
            object: firmware.own(DestroyRegion(handle), [memory]),
        }
    }

    /// Describes `umem` to the firmware.
    pub(super) fn create(firmware: &Arc<Firmware>, umem: &Arc<Umem>) -> Result<Self> {
        let span = (umem.offset(), umem.length());
        Self::of_pages(
            firmware,
            Memory::User(umem.clone()),
            umem.pages(),
            umem.page_size(),
            span,
        )
    }

    /// Describes `ring`, whose host pages are at `addresses`, to the firmware.
    pub(super) fn of_ring(
        firmware: &Arc<Firmware>,
        ring: &Ring,
        addresses: &[u64],
    ) -> Result<Self> {
        let span = (0, gdma::Ring::size(ring).into());
        Self::of_pages(
            firmware,
            Memory::Kernel(ring.clone()),
            addresses.iter().copied(),
            PAGE_SIZE as u64,
            span,
        )
    }

    /// Describes `length` bytes at `offset` in `pages`, in as many commands as that takes.
    fn of_pages(
        firmware: &Arc<Firmware>,
        memory: Memory,
        pages: impl ExactSizeIterator<Item = u64>,
        page_size: u64,
        (offset, length): (u64, u64),
    ) -> Result<Self> {
        let mut batches = Batches::new(&firmware.gdma, pages)?;
        let total_pages = batches.pages.len().try_into()?;
        let (page_type, offset) = (page_type(page_size).ok_or(EINVAL)?, offset.try_into()?);
        let handle = batches.send(|pages| CreateRegion {
            length,
            offset,
            page_type,
            total_pages,
            pages,
        })?;
        // Commands use zero for "no region".
        if handle == Handle::default() {
            return Err(EPROTO);
        }

        let region = Self::adopt(firmware, handle, memory);
        while batches.pages.len() != 0 {
            batches.send(|pages| AddRegionPages::new(handle, pages))?;
        }
        Ok(region)
    }

    pub(super) fn handle(&self) -> Handle {
        self.handle
    }

    /// Notes that a new object has taken the region over, and will destroy it.
    pub(super) fn taken_over(self) {
        self.object.disown();
    }

    /// Ends the region after a command that was to take it over has failed with `error`.
    ///
    /// Without an answer, an object that we cannot name may be using the memory, and the region's
    /// own name may be given out again.
    pub(super) fn give_up(self, error: CommandError) {
        if let CommandError::Unanswered(_) = error {
            self.object.strand();
        }
    }
}

/// Sends a list of pages, as many at a time as fit in a command.
struct Batches<'a, I> {
    gdma: &'a Gdma,
    pages: I,
    addresses: KVec<u64>,
}

impl<'a, I: ExactSizeIterator<Item = u64>> Batches<'a, I> {
    fn new(gdma: &'a Gdma, pages: I) -> Result<Self> {
        let most = pages.len().min(gdma.pages_after::<AddRegionPages>());
        Ok(Self {
            gdma,
            pages,
            addresses: KVec::zeroed(most, GFP_KERNEL)?,
        })
    }

    /// Sends the next pages, after the command that `body` makes from their number.
    fn send<C: Command>(&mut self, body: impl FnOnce(u32) -> C) -> Result<C::Reply> {
        let count = self.gdma.pages_after::<C>().min(self.pages.len());
        let addresses = self
            .addresses
            .get_mut(..count)
            .filter(|_| count != 0)
            .ok_or(EINVAL)?;
        for address in addresses.iter_mut() {
            *address = self.pages.next().ok_or(EINVAL)?;
        }

        let expected = match self.pages.len() {
            0 => Status::DONE,
            _ => Status::MORE_PAGES,
        };
        let body = body(count.try_into()?);
        let mut reply: C::Reply = zerocopy::FromZeros::new_zeroed();
        self.gdma.exchange(
            C::KIND,
            &[body.as_bytes(), addresses.as_bytes()],
            reply.as_mut_bytes(),
            expected,
        )?;
        Ok(reply)
    }
}
