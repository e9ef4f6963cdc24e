// SPDX-License-Identifier: GPL-2.0

//! Small blocks of coherent memory for the device to read.

use core::{marker::PhantomData, ptr::NonNull};

use kernel::{prelude::*, sync::Arc};
use zerocopy::Immutable;

use super::Gdma;
use crate::bindings;

/// A pool of blocks that each hold a `T`.
///
/// # Invariants
///
/// This owns `raw`, a pool of the device of `_gdma` whose blocks are [`Self::BLOCK`] bytes long
/// and aligned to that.
pub(crate) struct Pool<T> {
    raw: NonNull<bindings::dma_pool>,
    _gdma: Arc<Gdma>,
    _values: PhantomData<fn(T)>,
}

// SAFETY: Any thread can use or destroy a pool.
unsafe impl<T> Send for Pool<T> {}
// SAFETY: A pool has its own lock.
unsafe impl<T> Sync for Pool<T> {}

impl<T: IntoBytes + Immutable> Pool<T> {
    const BLOCK: usize = size_of::<T>().next_power_of_two();

    pub(crate) fn new(gdma: &Arc<Gdma>, name: &CStr) -> Result<Arc<Self>> {
        // SAFETY: The device is valid and does DMA. The pool copies the name.
        let raw = unsafe {
            let device = (*gdma.context).dev;
            bindings::dma_pool_create_node(
                name.as_char_ptr(),
                device,
                Self::BLOCK,
                Self::BLOCK,
                0,
                bindings::NUMA_NO_NODE,
            )
        };
        // INVARIANT: The pool was just made so.
        let pool = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _gdma: gdma.clone(),
            _values: PhantomData,
        };
        Ok(Arc::new(pool, GFP_KERNEL)?)
    }

    /// Puts `value` where the device can read it. This does not sleep.
    pub(crate) fn store(self: &Arc<Self>, value: T) -> Result<PoolBlock<T>> {
        let mut address = 0;
        // SAFETY: By the invariant, the pool is valid.
        let block = unsafe {
            bindings::dma_pool_alloc(
                self.raw.as_ptr(),
                bindings::GFP_ATOMIC | bindings::__GFP_ZERO,
                &mut address,
            )
        };
        let block = NonNull::new(block).ok_or(ENOMEM)?;
        // SAFETY: The block is new, and at least as large and as aligned as a `T`.
        unsafe { block.cast::<T>().write_volatile(value) };
        // INVARIANT: The block was just allocated from this pool.
        Ok(PoolBlock {
            block,
            address,
            pool: self.clone(),
        })
    }
}

impl<T> Drop for Pool<T> {
    fn drop(&mut self) {
        // SAFETY: We own the pool. Each block holds a reference to us, so none is left.
        unsafe { bindings::dma_pool_destroy(self.raw.as_ptr()) };
    }
}

/// A block of a [`Pool`]. Dropping it does not sleep while something else holds the pool.
///
/// # Invariants
///
/// This owns the block of `pool` at `block`, whose DMA address is `address`.
pub(crate) struct PoolBlock<T> {
    block: NonNull<c_void>,
    address: u64,
    pool: Arc<Pool<T>>,
}

// SAFETY: Any thread can free the block.
unsafe impl<T> Send for PoolBlock<T> {}
// SAFETY: Shared access does not touch the block.
unsafe impl<T> Sync for PoolBlock<T> {}

impl<T> PoolBlock<T> {
    /// The DMA address.
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.address
    }
}

impl<T> Drop for PoolBlock<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the block is ours and from this pool.
        unsafe {
            bindings::dma_pool_free(self.pool.raw.as_ptr(), self.block.as_ptr(), self.address)
        };
    }
}
