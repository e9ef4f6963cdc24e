// SPDX-License-Identifier: GPL-2.0

//! What this crate needs from the kernel, or from a test.

use core::ops::{Deref, DerefMut};
#[cfg(not(loom))]
use core::sync::atomic::AtomicU64;
#[cfg(loom)]
use loom::sync::atomic::AtomicU64;

use crate::{
    hw::{cqe::CqeSlot, doorbell::DoorbellOffset, wqe::BasicUnit},
    wc::CqeReport,
};

/// An allocation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// The environment's types and its allocator.
///
/// Only constructors allocate. Posting, polling and arming neither allocate nor free.
pub trait Platform {
    /// Memory shared with the device.
    type Ring: Ring;
    /// The device's doorbell page.
    type Doorbell: Doorbell;
    /// Identifies the QP of a work completion.
    type QpRef;
    /// Where a CQ reports its failed and dropped CQEs.
    type CqLog;
    /// The `wr_id` of a work request. It is opaque here, so this crate cannot make one up.
    type WrId: Copy;
    /// An atomic variable that holds a [`Self::WrId`].
    type WrIdCell;
    /// A `T` on the heap.
    type Boxed<T>: DerefMut<Target = T>;
    /// A reference-counted `T`.
    type Shared<T>: Deref<Target = T> + Clone;
    /// An owned slice of `T`.
    type Array<T>: DerefMut<Target = [T]>;
    /// The slots of a shadow queue.
    type Slots;

    /// Reads `cell`, with relaxed ordering.
    fn load_wr_id(cell: &Self::WrIdCell) -> Self::WrId;

    /// Writes `cell`, with relaxed ordering.
    fn store_wr_id(cell: &Self::WrIdCell, wr_id: Self::WrId);

    /// Reports a CQE during a poll. `qp` is `None` if the CQ has no work queue with the CQE's id.
    fn report_cqe(log: &Self::CqLog, qp: Option<&Self::QpRef>, report: CqeReport);

    /// Moves `value` into a reference-counted allocation.
    fn share<T>(value: T) -> Result<Self::Shared<T>, OutOfMemory>;

    /// Allocates `len` elements.
    fn array<T>(len: usize, element: impl FnMut() -> T) -> Result<Self::Array<T>, OutOfMemory>;

    /// Allocates `mask + 1` slots, which is a power of two.
    fn slots(mask: u32) -> Result<Self::Slots, OutOfMemory>;

    /// The `wr_id` and the other word of the slot at `index & mask`.
    fn slot(slots: &Self::Slots, index: u32) -> (&Self::WrIdCell, &AtomicU64);
}

/// The memory of a work queue or a CQ. It starts out zeroed.
///
/// Offsets are in bytes. They may exceed the size, and are taken modulo the size.
pub trait Ring {
    /// The size in bytes: a power of two, and at least one CQE.
    fn size(&self) -> u32;

    /// Writes a part of a WQE.
    fn write(&self, offset: u32, unit: BasicUnit);

    /// Writes two units, at a multiple of their total size.
    fn write_aligned_pair(&self, offset: u32, units: [BasicUnit; 2]);

    /// Reads back a part of a WQE.
    fn read(&self, offset: u32) -> BasicUnit;

    /// The CQE at `offset`.
    fn cqe(&self, offset: u32) -> impl CqeSlot;
}

/// The memory of an EQ or of a user CQ, which the driver only reads.
pub trait RingReader {
    /// The size in bytes.
    fn size_in_bytes(&self) -> u32;

    /// Reads the word at `offset`, a multiple of 4 below the size, and then issues a read barrier.
    fn read_word(&self, offset: u32) -> u32;
}

/// A page of doorbell registers.
pub trait Doorbell {
    /// Writes `value` at `offset`, once all earlier writes to rings are visible to the device.
    fn ring(&self, offset: DoorbellOffset, value: u64);
}
