// SPDX-License-Identifier: GPL-2.0

//! Connects the `gdma` crate to the kernel: its types, its allocator and its errors.

use gdma::{
    hw::wqe::{GdmaSge, WqeFlags},
    platform::{OutOfMemory, Platform},
    post::PostError,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};

use crate::{
    kernel_ext::work::WorkHandle,
    mana::{Doorbell, Ring},
    rdma::{
        send_wr::{SendFlag, SendFlags},
        wc::QpPointer,
        wr::{AtomicWrId, Sge, WrId},
    },
};

/// The [`Platform`] of the module. The host tests have another.
pub(crate) struct Kernel;

impl Platform for Kernel {
    type Ring = Ring;
    type Doorbell = Doorbell;
    type QpRef = QpRef;
    type WrId = WrId;
    type WrIdCell = AtomicWrId;
    type Boxed<T> = KBox<T>;
    type Shared<T> = Arc<T>;
    type Array<T> = KVVec<T>;

    #[inline(always)]
    fn load_wr_id(cell: &AtomicWrId) -> WrId {
        cell.load()
    }

    #[inline(always)]
    fn store_wr_id(cell: &AtomicWrId, wr_id: WrId) {
        cell.store(wr_id);
    }

    fn share<T>(value: T) -> Result<Arc<T>, OutOfMemory> {
        Arc::new(value, GFP_KERNEL).map_err(|_| OutOfMemory)
    }

    fn array<T>(len: usize, mut element: impl FnMut() -> T) -> Result<KVVec<T>, OutOfMemory> {
        let mut array = KVVec::with_capacity(len, GFP_KERNEL).map_err(|_| OutOfMemory)?;
        for _ in 0..len {
            array
                .push_within_capacity(element())
                .map_err(|_| OutOfMemory)?;
        }
        Ok(array)
    }
}

/// What a CQ knows about the QP of a work queue.
#[derive(Clone)]
pub(crate) struct QpRef {
    pub(super) qp: QpPointer,
    pub(super) error: Arc<QpErrorSignal>,
}

/// Reports the failure of a kernel QP from a context that cannot sleep, such as a poll.
pub(super) struct QpErrorSignal {
    /// The QP's `failed` flag.
    pub(super) failed: Arc<AtomicFlag>,
    /// The QP's work item, which is in `qp/kernel/error.rs`.
    pub(super) work: WorkHandle,
}

impl QpErrorSignal {
    #[cold]
    pub(super) fn raise(&self) {
        self.failed.store(true, Relaxed);
        self.work.schedule();
    }
}

/// This cannot be a `From`, because both types belong to other crates.
pub(super) fn enomem(_: OutOfMemory) -> Error {
    ENOMEM
}

/// The errno of `post_send` or `post_recv`.
#[inline]
pub(super) fn post_errno(error: PostError) -> Error {
    match error {
        PostError::Full => ENOMEM,
        PostError::TooManySges | PostError::TooLong => EINVAL,
    }
}

/// Fails for `IB_SEND_INLINE`, because every QP has a `max_inline_data` of 0.
#[inline(always)]
pub(super) fn wqe_flags(send_flags: SendFlags) -> Result<WqeFlags> {
    if send_flags.contains(SendFlag::Inline) {
        return Err(EINVAL);
    }
    Ok(WqeFlags::new(
        send_flags.contains(SendFlag::Fence),
        send_flags.contains(SendFlag::Signaled),
        send_flags.contains(SendFlag::Solicited),
    ))
}

impl From<Sge> for GdmaSge {
    #[inline]
    fn from(sge: Sge) -> Self {
        Self {
            address: sge.addr,
            mem_key: sge.lkey,
            size: sge.length,
        }
    }
}
