// SPDX-License-Identifier: GPL-2.0

//! What the engine needs from its surroundings.

use core::ops::{Deref, DerefMut};

use crate::{
    shadow::Slot,
    wire::{doorbell::Register, wqe::Unit},
};

/// An allocation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// The types that tie the engine to a kernel or to a test.
///
/// Only constructors allocate. Posting, polling and arming neither allocate nor free.
pub trait Platform {
    /// Memory shared with the device.
    type Ring: Ring;
    /// The device's doorbell page.
    type Doorbell: Doorbell;
    /// Tells a [`Sink`](crate::Sink) which QP a completion belongs to.
    type Owner;
    /// A `T` on the heap.
    type Boxed<T>: DerefMut<Target = T>;
    /// A reference-counted `T`.
    type Shared<T>: Deref<Target = T> + Clone;
    /// An owned slice of `T`.
    type Array<T>: DerefMut<Target = [T]>;

    /// Moves `value` into a shared allocation.
    fn share<T>(value: T) -> Result<Self::Shared<T>, OutOfMemory>;

    /// Allocates `len` elements.
    fn array<T>(len: usize, element: impl FnMut() -> T) -> Result<Self::Array<T>, OutOfMemory>;

    /// Allocates `len` slots for a shadow queue. A platform can save writing each.
    fn shadow_slots(len: usize) -> Result<Self::Array<Slot>, OutOfMemory> {
        Self::array(len, Slot::default)
    }
}

/// A ring that the device reads or writes. It starts out zeroed.
///
/// Positions count bytes and run freely; the ring reduces them to its size.
pub trait Ring {
    /// The size in bytes: a power of two, and at least one CQE.
    fn size(&self) -> u32;

    /// Writes the basic unit at `position`.
    fn write(&self, position: u32, unit: Unit);

    /// Reads back the basic unit at `position`.
    fn read(&self, position: u32) -> Unit;

    /// The CQE at `position`.
    fn cqe(&self, position: u32) -> impl CqeSlot;
}

/// A place in a [`Ring`] where the device writes a CQE.
pub trait CqeSlot {
    /// Reads the last word, which holds the owner bits.
    fn trailer(&self) -> u32;

    /// Reads the first `N` words, of at most 15. The reads are ordered after an earlier [`Self::trailer`].
    fn body<const N: usize>(&self) -> [u32; N];
}

/// A ring that the device writes, read one word at a time.
pub trait RingWords {
    /// The size in bytes.
    fn bytes(&self) -> u32;

    /// Reads the word at `offset`, a multiple of 4 inside the ring. Later reads are ordered after it.
    fn read_word(&self, offset: u32) -> u32;
}

/// A page of doorbell registers.
pub trait Doorbell {
    /// Writes `value` to `register`, once all earlier writes to rings are visible to the device.
    fn ring(&self, register: Register, value: u64);
}
