// SPDX-License-Identifier: GPL-2.0

//! The one type of queue behind every CQ, WQ and QP, of the kernel or of a process.

use gdma::{
    command::{Command, Handle},
    wire::QueueId,
};
use kernel::{prelude::*, sync::Arc};

use super::{
    device::Device,
    firmware::Firmware,
    limits::MAX_QUEUE_SIZE,
    memory::{Memory, Region},
};
use crate::{
    mana::{CommandError, Ring},
    rdma::udata::Udata,
};

/// The memory of a queue, its DMA region and its id.
///
/// Creating the queue in the firmware uses up the region and yields the id.
pub(super) struct Queue {
    region: Option<Region>,
    memory: Memory,
    size: u32,
    id: Option<QueueId>,
}

impl Queue {
    /// A queue of `size` bytes at `address` in the calling process.
    pub(super) fn in_process(
        device: &Device,
        udata: &Udata<'_, Device>,
        address: u64,
        size: u32,
    ) -> Result<Self> {
        if size > MAX_QUEUE_SIZE {
            return Err(EINVAL);
        }
        // A queue has to start at the start of a page.
        let umem = udata
            .memory(address, size)
            .pin(device.attributes.page_sizes, 0)?;
        let umem = Arc::new(umem, GFP_KERNEL)?;
        Ok(Self {
            region: Some(Region::create(&device.firmware, &umem)?),
            memory: Memory::User(umem),
            size,
            id: None,
        })
    }

    /// A queue of `size` bytes in the kernel, and the ring to reach them by.
    pub(super) fn in_kernel(firmware: &Arc<Firmware>, size: u32) -> Result<(Self, Ring)> {
        let (gdma, wrap) = (&firmware.gdma, |ring: Ring, region| {
            let queue = Self {
                region: Some(region),
                memory: Memory::Kernel(ring.clone()),
                size,
                id: None,
            };
            (queue, ring)
        });
        if size > MAX_QUEUE_SIZE {
            Err(EINVAL)
        } else if Ring::fits_one_command(gdma, size) {
            Ring::allocate(gdma, size, |ring, region| {
                let region = Region::adopt(firmware, region, Memory::Kernel(ring.clone()));
                wrap(ring, region)
            })
        } else {
            let (ring, addresses) = Ring::allocate_pages(gdma, size)?;
            let region = Region::of_ring(firmware, &ring, &addresses)?;
            Ok(wrap(ring, region))
        }
    }

    /// The size in bytes.
    pub(super) fn size(&self) -> u32 {
        self.size
    }

    /// The DMA region, for the command that creates the queue.
    pub(super) fn region(&self) -> Result<Handle> {
        self.region.as_ref().map(Region::handle).ok_or(EINVAL)
    }

    /// Gives a process's queue a new region, if an earlier object has used up the last one.
    pub(super) fn renew(&mut self, firmware: &Arc<Firmware>) -> Result {
        if let (None, Memory::User(umem)) = (&self.region, &self.memory) {
            self.region = Some(Region::create(firmware, umem)?);
        }
        Ok(())
    }

    /// Notes that the firmware has created the queue as `id`. Returns the memory that it now uses.
    pub(super) fn created(&mut self, id: u32) -> Memory {
        if let Some(region) = self.region.take() {
            region.taken_over();
        }
        self.id = QueueId::new(id);
        self.memory.clone()
    }

    /// Notes that the command to create the queue has failed with `error`.
    pub(super) fn not_created(&mut self, error: CommandError) {
        if let Some(region) = self.region.take() {
            region.give_up(error);
        }
    }

    /// The id, if the firmware has given a valid one.
    pub(super) fn id(&self) -> Result<QueueId> {
        self.id.ok_or(EPROTO)
    }
}

/// Sends a `command` that creates an object from the regions of `queues`.
pub(super) fn create_on<'a, C: Command>(
    firmware: &Firmware,
    command: &C,
    queues: impl IntoIterator<Item = &'a mut Queue>,
) -> Result<C::Reply> {
    firmware.gdma.send(command).map_err(|error| {
        for queue in queues {
            queue.not_created(error);
        }
        error.into()
    })
}
