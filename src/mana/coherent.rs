// SPDX-License-Identifier: GPL-2.0

//! Single pages of coherent memory.

use core::ptr::NonNull;

use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

use super::Gdma;
use crate::bindings;

/// A zeroed host page that is shared with the device. Dropping it may sleep.
///
/// It is only ever accessed with volatile reads and writes, never through a reference.
///
/// # Invariants
///
/// This owns a coherent allocation of [`PAGE_SIZE`] bytes for the device of `gdma`, which the CPU
/// has at `start` and the device at `address`.
pub(crate) struct CoherentPage {
    start: NonNull<u8>,
    address: u64,
    gdma: Arc<Gdma>,
}

// SAFETY: The memory belongs to no thread, and any thread can free it.
unsafe impl Send for CoherentPage {}
// SAFETY: Nothing is assumed of its contents.
unsafe impl Sync for CoherentPage {}

impl CoherentPage {
    pub(crate) fn new(gdma: &Arc<Gdma>) -> Result<Self> {
        let mut address = 0;
        // SAFETY: By its invariant, the context is valid, and its device does DMA.
        let start = unsafe {
            bindings::dma_alloc_attrs(
                (*gdma.context).dev,
                PAGE_SIZE,
                &mut address,
                bindings::GFP_KERNEL,
                0,
            )
        };
        // INVARIANT: The page was just allocated so.
        Ok(Self {
            start: NonNull::new(start.cast()).ok_or(ENOMEM)?,
            address,
            gdma: gdma.clone(),
        })
    }

    /// The DMA address.
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    /// Writes the 64-bit word number `index`, if the page has one.
    #[inline]
    pub(crate) fn write(&self, index: u32, word: u64) -> Result {
        if index as usize >= const { PAGE_SIZE / size_of::<u64>() } {
            return Err(EINVAL);
        }
        // SAFETY: The word lies in the page, which by the invariant is valid and aligned.
        unsafe {
            self.start
                .cast::<u64>()
                .add(index as usize)
                .write_volatile(word)
        };
        Ok(())
    }
}

impl Drop for CoherentPage {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the allocation is ours and was made with these arguments.
        unsafe {
            bindings::dma_free_attrs(
                (*self.gdma.context).dev,
                PAGE_SIZE,
                self.start.as_ptr().cast(),
                self.address,
                0,
            )
        };
    }
}
