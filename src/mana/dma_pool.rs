// SPDX-License-Identifier: GPL-2.0

//! Small blocks of coherent memory for the device to read.

use core::{marker::PhantomData, ptr::NonNull};

use kernel::{prelude::*, sync::Arc};
use zerocopy::Immutable;

use super::device::GdmaDev;
use crate::bindings;

/// A pool of blocks that each hold a `T`.
///
/// # Invariants
///
/// This owns `raw`, a pool of the device of `_mdev` whose blocks are [`Self::BLOCK_SIZE`] bytes
/// long and aligned to that.
pub(crate) struct DmaPool<T> {
    raw: NonNull<bindings::dma_pool>,
    _mdev: Arc<GdmaDev>,
    _values: PhantomData<fn(T)>,
}

// SAFETY: Any thread can use or destroy a pool.
unsafe impl<T> Send for DmaPool<T> {}
// SAFETY: A pool has its own lock.
unsafe impl<T> Sync for DmaPool<T> {}

impl<T: IntoBytes + Immutable> DmaPool<T> {
    const BLOCK_SIZE: usize = size_of::<T>().next_power_of_two();

    pub(crate) fn new(mdev: &Arc<GdmaDev>, name: &CStr) -> Result<Arc<Self>> {
        // SAFETY: The device is valid and does DMA. The pool copies the name.
        let raw = unsafe {
            let device = (*mdev.context).dev;
            bindings::dma_pool_create_node(
                name.as_char_ptr(),
                device,
                Self::BLOCK_SIZE,
                Self::BLOCK_SIZE,
                0,
                bindings::NUMA_NO_NODE,
            )
        };
        // INVARIANT: The pool was just created with that size and alignment.
        let pool = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _mdev: mdev.clone(),
            _values: PhantomData,
        };
        Ok(Arc::new(pool, GFP_KERNEL)?)
    }

    /// Allocates a block and writes `value` to it. Does not sleep.
    pub(crate) fn store(self: &Arc<Self>, value: T) -> Result<DmaPoolBlock<T>> {
        let mut dma_address = 0;
        // SAFETY: By the invariant, the pool is valid.
        let block = unsafe {
            bindings::dma_pool_alloc(
                self.raw.as_ptr(),
                bindings::GFP_ATOMIC | bindings::__GFP_ZERO,
                &mut dma_address,
            )
        };
        let block = NonNull::new(block).ok_or(ENOMEM)?;
        // SAFETY: The block is new, and at least as large and as aligned as a `T`.
        unsafe { block.cast::<T>().write_volatile(value) };
        // INVARIANT: The block was just allocated from this pool.
        Ok(DmaPoolBlock {
            block,
            dma_address,
            pool: self.clone(),
        })
    }
}

impl<T> Drop for DmaPool<T> {
    fn drop(&mut self) {
        // SAFETY: We own the pool. Each block holds a reference to `self`, so no block is left.
        unsafe { bindings::dma_pool_destroy(self.raw.as_ptr()) };
    }
}

/// A block of a [`DmaPool`]. Dropping it sleeps only if it has the last reference to the pool.
///
/// # Invariants
///
/// This owns the block of `pool` at `block`, whose DMA address is `dma_address`.
pub(crate) struct DmaPoolBlock<T> {
    block: NonNull<c_void>,
    dma_address: u64,
    pool: Arc<DmaPool<T>>,
}

// SAFETY: Any thread can free the block.
unsafe impl<T> Send for DmaPoolBlock<T> {}
// SAFETY: Shared access does not touch the block.
unsafe impl<T> Sync for DmaPoolBlock<T> {}

impl<T> DmaPoolBlock<T> {
    #[inline]
    pub(crate) fn dma_address(&self) -> u64 {
        self.dma_address
    }
}

impl<T> Drop for DmaPoolBlock<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the block is ours and from this pool.
        unsafe {
            bindings::dma_pool_free(
                self.pool.raw.as_ptr(),
                self.block.as_ptr(),
                self.dma_address,
            )
        };
    }
}
