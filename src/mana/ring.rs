// SPDX-License-Identifier: GPL-2.0

//! The memory of the kernel's queues.
//!
//! A ring holds no pointer into mana.ko, so it can outlive unbinding if the device may still write
//! it.

mod allocation;

use core::{
    marker::PhantomData,
    sync::atomic::{compiler_fence, Ordering},
};

use gdma::hw::{
    cqe::{CqeSlot, CQE_SIZE},
    page::MANA_PAGE_SIZE,
    wqe::{BasicUnit, BU_SIZE},
};
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{
        barrier::{dma_mb, Read},
        Arc,
    },
};

use super::raw::RawGdmaDev;
use allocation::Allocation;

/// Coherent memory that is shared with the device. Dropping the last clone may sleep.
///
/// The memory is only ever accessed with volatile reads and writes, never through a reference.
///
/// # Invariants
///
/// `mask` is one less than the ring's size, which is a power of two and at least
/// [`MANA_PAGE_SIZE`]. `pages` is the start of `allocation.pages()`, which covers the ring.
#[derive(Clone)]
pub(crate) struct Ring {
    pages: *const *mut u8,
    mask: u32,
    allocation: Arc<Allocation>,
}

// SAFETY: The memory belongs to no thread, and any thread can free it.
unsafe impl Send for Ring {}
// SAFETY: The device writes the memory at any time, so nothing is assumed of its contents.
unsafe impl Sync for Ring {}

impl Ring {
    /// Allocates `size` zeroed bytes.
    pub(crate) fn new(mdev: &RawGdmaDev, size: u32) -> Result<Self> {
        let allocation = Arc::new(Allocation::new(mdev, size)?, GFP_KERNEL)?;
        // INVARIANT: `Allocation::new` has checked the size, and the table no longer moves.
        Ok(Self {
            pages: allocation.pages().as_ptr(),
            mask: size.wrapping_sub(1),
            allocation,
        })
    }

    /// The DMA address of each [`MANA_PAGE_SIZE`] bytes.
    pub(crate) fn dma_pages(&self) -> impl Iterator<Item = u64> + '_ {
        self.allocation.blocks().iter().flat_map(|block| {
            let offsets = (0..block.size() as u64).step_by(MANA_PAGE_SIZE as usize);
            offsets.map(|offset| block.dma_address().wrapping_add(offset))
        })
    }

    /// The CPU address of each host page, and whether the pages were allocated one by one.
    #[cfg(kunit)]
    pub(crate) fn layout(&self) -> (&[*mut u8], bool) {
        let count = (self.mask as usize / PAGE_SIZE).wrapping_add(1);
        let pages = self.allocation.pages().get(..count);
        (
            pages.unwrap_or_default(),
            self.allocation.blocks().len() > 1,
        )
    }

    /// Writes as many of `words` as fit to the block at `offset`.
    #[inline(always)]
    fn write_block<const SIZE: u32>(&self, offset: u32, words: &[u64]) {
        let block = self.block::<SIZE>(offset).cast::<u64>();
        for (index, &word) in words
            .iter()
            .take(const { SIZE as usize / size_of::<u64>() })
            .enumerate()
        {
            // SAFETY: The block is aligned, and the word is inside it.
            unsafe { block.add(index).write_volatile(word) };
        }
    }

    /// The block of `SIZE` bytes that holds `offset`. It is aligned to its size.
    #[inline]
    fn block<const SIZE: u32>(&self, offset: u32) -> *mut u8 {
        const { assert!(SIZE.is_power_of_two() && SIZE <= MANA_PAGE_SIZE) };
        let offset = (offset & self.mask & SIZE.wrapping_neg()) as usize;
        // SAFETY: The offset is inside the ring, so by the invariant its page is in the table. An
        // aligned block no larger than the smallest ring or page crosses the end of neither.
        unsafe {
            self.pages
                .add(offset >> PAGE_SHIFT)
                .read()
                .add(offset % PAGE_SIZE)
        }
    }
}

impl gdma::platform::Ring for Ring {
    #[inline]
    fn size(&self) -> u32 {
        self.mask.wrapping_add(1)
    }

    #[inline]
    fn write(&self, offset: u32, unit: BasicUnit) {
        self.write_block::<BU_SIZE>(offset, &unit);
    }

    #[inline]
    fn write_aligned_pair(&self, offset: u32, units: [BasicUnit; 2]) {
        self.write_block::<{ 2 * BU_SIZE }>(offset, units.as_flattened());
    }

    fn read(&self, offset: u32) -> BasicUnit {
        let block = self.block::<BU_SIZE>(offset).cast::<u64>();
        // SAFETY: The block is aligned, and as large as a unit.
        core::array::from_fn(|index| unsafe { block.add(index).read_volatile() })
    }

    #[inline]
    fn cqe(&self, offset: u32) -> impl CqeSlot {
        Cqe {
            words: self.block::<CQE_SIZE>(offset).cast(),
            _ring: PhantomData,
        }
    }
}

impl gdma::platform::RingReader for Ring {
    fn size_in_bytes(&self) -> u32 {
        gdma::platform::Ring::size(self)
    }

    fn read_word(&self, offset: u32) -> u32 {
        // SAFETY: The block is aligned, and as large as a word.
        let word = unsafe { self.block::<4>(offset).cast::<u32>().read_volatile() };
        dma_mb(Read);
        word
    }
}

/// # Invariants
///
/// `words` is an aligned block of [`CQE_SIZE`] bytes in a ring that lives throughout `'a`.
struct Cqe<'a> {
    words: *const u32,
    _ring: PhantomData<&'a Ring>,
}

/// The index of `cqe_info`, the last word of a CQE.
const CQE_INFO: usize = CQE_SIZE as usize / size_of::<u32>() - 1;

impl CqeSlot for Cqe<'_> {
    #[inline]
    fn cqe_info(&self) -> u32 {
        // SAFETY: By the invariant, the word is valid.
        unsafe { self.words.add(CQE_INFO).read_volatile() }
    }

    #[inline]
    fn cqe_data<const N: usize>(&self) -> [u32; N] {
        const { assert!(N <= CQE_INFO) };
        // On x86 `dma_rmb` is only a compiler barrier, but the kernel crate makes a call for it.
        if cfg!(CONFIG_X86) {
            compiler_fence(Ordering::Acquire);
        } else {
            dma_mb(Read);
        }
        // SAFETY: By the invariant, the words are valid: they all come before `cqe_info`.
        core::array::from_fn(|index| unsafe { self.words.add(index).read_volatile() })
    }
}
