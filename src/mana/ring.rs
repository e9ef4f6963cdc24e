// SPDX-License-Identifier: GPL-2.0

//! Rings in kernel memory. mana.ko allocates those that it can, and this module reads and writes them.

use core::{
    marker::PhantomData,
    ptr::NonNull,
    sync::atomic::{compiler_fence, AtomicBool, Ordering},
};

use gdma::{
    command::{memory::CreateRegion, Handle},
    page::DEVICE_PAGE_SIZE,
    wire::{
        cqe::CQE_SIZE,
        wqe::{Unit, UNIT_SIZE},
    },
    CqeSlot,
};
use kernel::{
    error::to_result,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{
        barrier::{dma_mb, Read},
        Arc, UniqueArc,
    },
};

use super::{CoherentPage, Gdma};
use crate::bindings;

enum Backing {
    Queue(NonNull<bindings::gdma_queue>),
    Pages(KVVec<CoherentPage>),
}

/// # Invariants
///
/// This owns `backing`. If that is a queue, mana.ko made it for `gdma`, and it no longer names a
/// DMA region.
struct Allocation {
    backing: Backing,
    /// The start of each host page, whether or not the ring is contiguous.
    pages: KVVec<*mut u8>,
    abandoned: AtomicBool,
    gdma: Arc<Gdma>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match (&mut self.backing, *self.abandoned.get_mut()) {
            // SAFETY: By the invariant, the queue is ours and its context is valid.
            (Backing::Queue(queue), false) => unsafe {
                bindings::mana_gd_destroy_queue(self.gdma.context, queue.as_ptr());
            },
            (Backing::Pages(pages), true) => pages.iter_mut().for_each(CoherentPage::abandon),
            _ => {}
        }
    }
}

/// Coherent memory that is shared with the device. Dropping the last clone may sleep.
///
/// The memory is only ever accessed with volatile reads and writes, never through a reference.
///
/// # Invariants
///
/// `mask` is one less than the ring's size, which is a power of two and at least
/// [`DEVICE_PAGE_SIZE`]. `pages` is the start of `allocation.pages`, which covers the ring.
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
    /// Whether [`Self::allocate`] can serve `size`. mana.ko lists a ring's pages in a single command.
    pub(crate) fn fits_one_command(gdma: &Gdma, size: u32) -> bool {
        (size / DEVICE_PAGE_SIZE) as usize <= gdma.pages_after::<CreateRegion>()
    }

    /// Allocates `size` zeroed bytes, and a DMA region for them that `adopt` is to take charge of.
    pub(crate) fn allocate<R>(
        gdma: &Arc<Gdma>,
        size: u32,
        adopt: impl FnOnce(Self, Handle) -> R,
    ) -> Result<R> {
        // mana.ko would allocate the pages before it finds out.
        if !Self::fits_one_command(gdma, size) {
            return Err(EINVAL);
        }
        // Once there is a region, nothing may fail before `adopt` has it.
        let mut pages = KVVec::from_elem(core::ptr::null_mut(), page_count(size)?, GFP_KERNEL)?;
        let allocation = UniqueArc::new_uninit(GFP_KERNEL)?;

        // SAFETY: The spec holds only integers and nullable pointers, for which zero is valid.
        let mut spec: bindings::gdma_queue_spec = unsafe { core::mem::zeroed() };
        // The firmware is not told the type, and this one keeps mana.ko away from the CQ table.
        spec.type_ = bindings::GDMA_SQ;
        spec.queue_size = size;
        let mut queue = core::ptr::null_mut();
        // SAFETY: All three pointers are valid.
        to_result(unsafe {
            bindings::mana_gd_create_mana_wq_cq(gdma.function, &spec, &mut queue)
        })?;
        let queue = NonNull::new(queue).ok_or(ENOMEM)?;

        // SAFETY: The queue is new, so nothing else uses it.
        let memory = unsafe { &mut (*queue.as_ptr()).mem_info };
        let region = Handle(core::mem::take(&mut memory.dma_region_handle));
        for (index, page) in pages.iter_mut().enumerate() {
            *page = if memory.nr_pages == 0 {
                memory
                    .virt_addr
                    .cast::<u8>()
                    .wrapping_add(index << PAGE_SHIFT)
            } else {
                // SAFETY: A scattered ring lists one address for each of its host pages.
                unsafe { memory.pages_va.add(index).read().cast() }
            };
        }

        // INVARIANT: The pages are filled in, and the region was taken.
        let allocation: Arc<_> = allocation
            .write(Allocation {
                backing: Backing::Queue(queue),
                pages,
                abandoned: AtomicBool::new(false),
                gdma: gdma.clone(),
            })
            .into();
        // SAFETY: The list was made for `size`.
        Ok(adopt(unsafe { Self::over(allocation, size) }, region))
    }

    /// Allocates `size` zeroed bytes. Also returns the DMA address of each host page, for a region.
    pub(crate) fn allocate_pages(gdma: &Arc<Gdma>, size: u32) -> Result<(Self, KVVec<u64>)> {
        let count = page_count(size)?;
        let mut owned = KVVec::with_capacity(count, GFP_KERNEL)?;
        let mut pages = KVVec::with_capacity(count, GFP_KERNEL)?;
        let mut addresses = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            let page = CoherentPage::new(gdma)?;
            pages.push(page.start(), GFP_KERNEL)?;
            addresses.push(page.address(), GFP_KERNEL)?;
            owned.push(page, GFP_KERNEL)?;
        }
        // INVARIANT: The pages move into the allocation.
        let allocation = Allocation {
            backing: Backing::Pages(owned),
            pages,
            abandoned: AtomicBool::new(false),
            gdma: gdma.clone(),
        };
        let allocation = Arc::new(allocation, GFP_KERNEL)?;
        // SAFETY: The list was made for `size`.
        Ok((unsafe { Self::over(allocation, size) }, addresses))
    }

    /// # Safety
    ///
    /// `allocation` must list as many pages as [`page_count`] gives for `size`.
    unsafe fn over(allocation: Arc<Allocation>, size: u32) -> Self {
        // INVARIANT: `page_count` has checked the size.
        Self {
            pages: allocation.pages.as_ptr(),
            mask: size.wrapping_sub(1),
            allocation,
        }
    }

    /// Keeps the memory for ever, because the device may still use it.
    pub(crate) fn abandon(&self) {
        self.allocation.abandoned.store(true, Ordering::Relaxed);
    }

    /// The queue that mana.ko made, which lasts as long as the ring. Null if it made none.
    #[cfg(kunit)]
    pub(crate) fn queue(&self) -> *mut bindings::gdma_queue {
        match self.allocation.backing {
            Backing::Queue(queue) => queue.as_ptr(),
            Backing::Pages(_) => core::ptr::null_mut(),
        }
    }

    /// The block of `SIZE` bytes that holds `position`. It is aligned to its size.
    #[inline]
    fn block<const SIZE: u32>(&self, position: u32) -> *mut u8 {
        const { assert!(SIZE.is_power_of_two() && SIZE <= DEVICE_PAGE_SIZE) };
        let offset = (position & self.mask & SIZE.wrapping_neg()) as usize;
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

/// The number of host pages in a ring of `size` bytes, if a ring can have that size.
fn page_count(size: u32) -> Result<usize> {
    if !size.is_power_of_two() || size < DEVICE_PAGE_SIZE {
        return Err(EINVAL);
    }
    Ok((size as usize).div_ceil(PAGE_SIZE))
}

impl gdma::Ring for Ring {
    #[inline]
    fn size(&self) -> u32 {
        self.mask.wrapping_add(1)
    }

    #[inline]
    fn write(&self, position: u32, unit: Unit) {
        let block = self.block::<UNIT_SIZE>(position).cast::<u64>();
        for (index, word) in unit.into_iter().enumerate() {
            // SAFETY: The block is aligned, and as large as a unit.
            unsafe { block.add(index).write_volatile(word) };
        }
    }

    #[inline]
    fn cqe(&self, position: u32) -> impl CqeSlot {
        Cqe {
            words: self.block::<CQE_SIZE>(position).cast(),
            _ring: PhantomData,
        }
    }
}

impl gdma::RingWords for Ring {
    fn bytes(&self) -> u32 {
        gdma::Ring::size(self)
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

/// The index of a CQE's last word.
const TRAILER: usize = CQE_SIZE as usize / size_of::<u32>() - 1;

impl CqeSlot for Cqe<'_> {
    #[inline]
    fn trailer(&self) -> u32 {
        // SAFETY: By the invariant, the word is valid.
        unsafe { self.words.add(TRAILER).read_volatile() }
    }

    #[inline]
    fn body<const N: usize>(&self) -> [u32; N] {
        const { assert!(N <= TRAILER) };
        // On x86 a DMA read barrier only binds the compiler, and is not worth a call.
        if cfg!(CONFIG_X86) {
            compiler_fence(Ordering::Acquire);
        } else {
            dma_mb(Read);
        }
        // SAFETY: By the invariant, the words are valid: a body is shorter than a CQE.
        core::array::from_fn(|index| unsafe { self.words.add(index).read_volatile() })
    }
}
