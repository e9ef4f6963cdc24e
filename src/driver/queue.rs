// SPDX-License-Identifier: GPL-2.0

//! The one type of queue behind every EQ, CQ, WQ and QP, of the kernel or of a process.

use gdma::wire::QueueId;
use kernel::{prelude::*, sync::Arc};

use super::{device::Device, firmware::Firmware, limits::MAX_QUEUE_SIZE, memory::Region};
use crate::{kernel_ext::refuse, mana::Ring, rdma::udata::Udata};

/// The memory of a queue.
pub(super) struct Queue {
    /// Creating the queue in the firmware uses up its DMA region.
    pub(super) region: Region,
    /// The size in bytes.
    pub(super) size: u32,
}

impl Queue {
    /// A queue of `size` bytes at `address` in the calling process.
    pub(super) fn in_process(
        device: &Device,
        udata: &Udata<'_, Device>,
        address: u64,
        size: u32,
    ) -> Result<Self> {
        check_size(size)?;
        // A queue has to start at the start of a page.
        let umem = udata
            .user_range(address, size)
            .pin(device.attributes.page_size_cap, 0)?;
        let region = Region::of_umem(&device.firmware, umem)?;
        Ok(Self { region, size })
    }

    /// A queue of `size` bytes in the kernel, and the ring to reach them by.
    pub(super) fn in_kernel(firmware: &Arc<Firmware>, size: u32) -> Result<(Self, Ring)> {
        check_size(size)?;
        let ring = Ring::new(&firmware.mdev, size)?;
        let region = Region::of_ring(firmware, ring.clone())?;
        Ok((Self { region, size }, ring))
    }
}

fn check_size(size: u32) -> Result {
    if size > MAX_QUEUE_SIZE {
        return Err(refuse(EINVAL, c"a queue can have at most 128 MiB"));
    }
    Ok(())
}

/// Checks an id that the firmware has given to a queue.
pub(super) fn queue_id(id: u32) -> Result<QueueId> {
    QueueId::new(id)
        .ok_or_else(|| refuse(EPROTO, c"the firmware's queue id does not fit a doorbell"))
}
