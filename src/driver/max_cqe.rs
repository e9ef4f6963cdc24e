// SPDX-License-Identifier: GPL-2.0

//! The RNIC's `max_cqe`, and a guard against the way in which the RDMA core's CQ pool trusts it.
//!
//! The firmware reports no limit on the size of a CQ. The C driver reports `max_qp_wr`, which is
//! 2,048 and less than what iSER, RTRS, srpt and nvmet ask of `ib_cq_pool_get`.
//!
//! For a request above `max_cqe`, that function creates CQs of `max_cqe` entries until a create
//! fails, and keeps them all. A remote host can cause such a request, by asking nvmet for a deep
//! queue.

use gdma::hw::{cqe::CQE_SIZE, page::cq_ring_size};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use super::{fw_cq::FwCq, queue::Queue, rnic::Rnic};
use crate::{
    kernel_ext::refuse,
    rdma::{
        cq::{CqInitAttr, NUM_POLL_CONTEXTS},
        query::DeviceAttr,
    },
};

/// The sizes to try. The first holds the largest CQ that a client uses by default, that of SMC.
const TRIAL_SIZES: [u32; 4] = [32768, 16384, 8192, 4096];

/// The kernel's CQs of exactly `max_cqe` entries may have this many entries for each poll context,
/// which is 32 MiB.
const MAX_FULL_SIZE_ENTRIES: u32 = (32 << 20) / CQE_SIZE;

/// For each poll context, they may also be only one in this many of the device's CQs.
const FULL_SIZE_SHARE: u32 = 8;

/// The largest of [`TRIAL_SIZES`] for which the firmware creates a CQ, or else `at_least`.
pub(super) fn find_max_cqe(rnic: &Rnic, at_least: u32) -> u32 {
    let try_size = |cqe| {
        let (queue, _ring) = Queue::kernel(&rnic.fw, cq_ring_size(cqe).ok_or(EINVAL)?)?;
        FwCq::create(rnic, queue, 0, rnic.fw.mdev.doorbell_page())
    };
    TRIAL_SIZES
        .into_iter()
        .find(|&cqe| cqe > at_least && try_size(cqe).is_ok())
        .unwrap_or(at_least)
}

/// Counts the kernel's CQs of exactly `max_cqe` entries.
///
/// The pool keeps its poll contexts apart, so each has its own count. What a remote host makes
/// nvmet use up is then not missing for the NVMe host.
pub(super) struct FullSizeCqs([Atomic<u32>; NUM_POLL_CONTEXTS]);

impl FullSizeCqs {
    pub(super) fn new() -> Result<Arc<Self>> {
        let counts = [const { Atomic::new(0) }; NUM_POLL_CONTEXTS];
        Ok(Arc::new(Self(counts), GFP_KERNEL)?)
    }

    /// Counts a new CQ if it has the full size, and fails if there are too many of those.
    pub(super) fn admit(
        self: &Arc<Self>,
        limits: &DeviceAttr,
        attr: &CqInitAttr,
    ) -> Result<Option<FullSizeCq>> {
        let (poll_ctx, max_cqe) = (attr.poll_ctx, limits.max_cqe);
        let Some(count) = self.0.get(poll_ctx).filter(|_| attr.cqe == max_cqe) else {
            return Ok(None);
        };
        let earlier = count.fetch_add(1, Relaxed);
        let cq = FullSizeCq {
            cqs: self.clone(),
            poll_ctx,
        };
        let limit = MAX_FULL_SIZE_ENTRIES.checked_div(max_cqe).unwrap_or(0);
        if earlier >= limit.min(limits.max_cq / FULL_SIZE_SHARE).max(1) {
            return Err(refuse!(
                ENOSPC,
                "the kernel has {earlier} CQs of max_cqe entries; a client may want over {max_cqe}"
            ));
        }
        Ok(Some(cq))
    }
}

/// One CQ in the count of [`FullSizeCqs`].
pub(super) struct FullSizeCq {
    cqs: Arc<FullSizeCqs>,
    poll_ctx: usize,
}

impl Drop for FullSizeCq {
    fn drop(&mut self) {
        if let Some(count) = self.cqs.0.get(self.poll_ctx) {
            count.fetch_sub(1, Relaxed);
        }
    }
}
