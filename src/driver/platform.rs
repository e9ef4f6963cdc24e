// SPDX-License-Identifier: GPL-2.0

//! Connects the `gdma` crate to the kernel: its types, its allocator and its errors.

use core::sync::atomic::AtomicU64;

use gdma::{
    hw::wqe::GdmaSge,
    platform::{OutOfMemory, Platform},
    wc::CqeReport,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};

use super::cqe_log::report_cqe;
use crate::{
    kernel_ext::{work::WorkHandle, wrapping_array::WrappingArray},
    mana::{Doorbell, GdmaDev, Ring},
    rdma::{
        wc::QpPointer,
        wr::{AtomicWrId, Sge, WrId, WrSlot},
    },
};

/// The [`Platform`] of the module. The host tests have another.
pub(crate) struct Kernel;

impl Platform for Kernel {
    type Ring = Ring;
    type Doorbell = Doorbell;
    type QpRef = QpRef;
    type CqLog = Arc<GdmaDev>;
    type WrId = WrId;
    type WrIdCell = AtomicWrId;
    type Boxed<T> = KBox<T>;
    type Shared<T> = Arc<T>;
    type Array<T> = KVVec<T>;
    type Slots = WrappingArray<WrSlot>;

    #[inline(always)]
    fn load_wr_id(cell: &AtomicWrId) -> WrId {
        cell.load()
    }

    #[inline(always)]
    fn store_wr_id(cell: &AtomicWrId, wr_id: WrId) {
        cell.store(wr_id);
    }

    fn report_cqe(mdev: &Arc<GdmaDev>, qp: Option<&QpRef>, report: CqeReport) {
        report_cqe(&mdev.log, qp.map(|qp| qp.qp_num), report);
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

    fn slots(mask: u32) -> Result<Self::Slots, OutOfMemory> {
        WrappingArray::zeroed(mask).map_err(|_| OutOfMemory)
    }

    #[inline(always)]
    fn slot(slots: &Self::Slots, index: u32) -> (&AtomicWrId, &AtomicU64) {
        let slot = slots.at(index);
        (&slot.wr_id, &slot.data)
    }
}

/// What a CQ knows about the QP of a work queue.
#[derive(Clone)]
pub(crate) struct QpRef {
    pub(super) qp: QpPointer,
    pub(super) qp_num: u32,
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
