// SPDX-License-Identifier: GPL-2.0

//! The memory of an EQ, a CQ or a work queue, whether it is the kernel's or a process's.

use gdma::hw::QueueId;
use kernel::{prelude::*, sync::Arc};

use super::{dma_region::DmaRegion, fw::Firmware, limits::MAX_QUEUE_SIZE};
use crate::{kernel_ext::refuse, mana::Ring, rdma::umem::UserRange};

/// `struct mana_ib_queue` in the C driver.
pub(super) struct Queue {
    pub(super) region: DmaRegion,
    /// The size in bytes.
    pub(super) size: u32,
}

impl Queue {
    /// Pins `range`, which has `size` bytes, with one of the page sizes in `pgsz_bitmap`.
    pub(super) fn user(
        fw: &Arc<Firmware>,
        range: UserRange<'_>,
        size: u32,
        pgsz_bitmap: u64,
    ) -> Result<Self> {
        check_size(size)?;
        // A queue must start at the start of a page, which the IOVA 0 ensures.
        let region = DmaRegion::from_umem(fw, range.pin(pgsz_bitmap, 0)?)?;
        Ok(Self { region, size })
    }

    /// Allocates `size` bytes. The driver reads and writes them through the [`Ring`].
    pub(super) fn kernel(fw: &Arc<Firmware>, size: u32) -> Result<(Self, Ring)> {
        check_size(size)?;
        let ring = Ring::new(&fw.mdev, size)?;
        let region = DmaRegion::from_ring(fw, ring.clone())?;
        Ok((Self { region, size }, ring))
    }
}

fn check_size(size: u32) -> Result {
    if size > MAX_QUEUE_SIZE {
        return Err(refuse!(
            EINVAL,
            "a queue of {size} bytes is over the limit of {MAX_QUEUE_SIZE}"
        ));
    }
    Ok(())
}

/// Checks an id that the firmware has given to a queue.
pub(super) fn queue_id(fw: &Firmware, id: u32) -> Result<QueueId> {
    QueueId::new(id).ok_or_else(|| fw.bad_reply(fmt!("queue id {id:#x} does not fit a doorbell")))
}
