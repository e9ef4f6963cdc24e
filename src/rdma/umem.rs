// SPDX-License-Identifier: GPL-2.0

//! Memory of a process, pinned and mapped for DMA.

use core::marker::PhantomData;

use kernel::{device::Device, error::from_err_ptr, page::PAGE_SIZE, prelude::*, sync::aref::ARef};

use super::device::as_device;
use crate::bindings;

/// A range that the caller of a verb has named, and that is not pinned yet.
///
/// # Invariants
///
/// The current task runs a verb on `device` throughout `'a`, on behalf of the range's owner.
pub(crate) struct UserMemory<'a> {
    device: *mut bindings::ib_device,
    dma_buf: Option<c_int>,
    start: u64,
    length: u64,
    access: c_int,
    _call: PhantomData<&'a ()>,
}

impl UserMemory<'_> {
    /// A range of the address space, or of the dma-buf with the given file descriptor.
    ///
    /// # Safety
    ///
    /// The caller must uphold the type's invariant.
    pub(super) unsafe fn new(
        device: *mut bindings::ib_device,
        dma_buf: Option<c_int>,
        start: u64,
        length: u64,
        access: c_int,
    ) -> Self {
        Self {
            device,
            dma_buf,
            start,
            length,
            access,
            _call: PhantomData,
        }
    }

    /// Whether the range is part of a dma-buf.
    pub(crate) fn is_dma_buf(&self) -> bool {
        self.dma_buf.is_some()
    }

    /// Pins the range, and splits it into the largest of `page_sizes` that fits.
    ///
    /// The device will see the first byte at `address`, which decides where pages can start.
    pub(crate) fn pin(self, page_sizes: u64, address: u64) -> Result<Umem> {
        let (start, length) = (self.start.try_into()?, self.length.try_into()?);
        let page_sizes = page_sizes.try_into()?;
        // SAFETY: By the invariant, the device is valid and the current task owns the range. An
        // `ib_umem_dmabuf` starts with its `ib_umem`.
        let raw = from_err_ptr(unsafe {
            match self.dma_buf {
                None => bindings::rs_ib_umem_get_va(self.device, start, length, self.access),
                Some(fd) => {
                    bindings::ib_umem_dmabuf_get_pinned(self.device, start, length, fd, self.access)
                        .cast()
                }
            }
        })?;

        // INVARIANT: The umem is ours. Without a page size it is dropped below.
        let umem = Umem {
            raw,
            // SAFETY: Nothing else has the umem, in which this notes the address.
            page_size: unsafe { bindings::ib_umem_find_best_pgsz(raw, page_sizes, address) },
            // SAFETY: The function has no requirements.
            uid: unsafe { bindings::rs_current_uid() },
            // SAFETY: The device is registered, so both have a reference to add to.
            _devices: unsafe {
                [as_device(self.device), (*self.device).dma_device]
                    .map(|raw| Device::get_device(raw))
            },
        };
        if umem.page_size.is_power_of_two() {
            Ok(umem)
        } else {
            Err(EINVAL)
        }
    }
}

/// Pinned memory, as a list of equal pages. Dropping it unpins the memory, and may sleep.
///
/// # Invariants
///
/// `raw` is a umem that this owns and that nothing changes. `page_size` is a power of two that
/// `ib_umem_find_best_pgsz` chose for it.
pub(crate) struct Umem {
    raw: *mut bindings::ib_umem,
    page_size: usize,
    uid: u32,
    /// Releasing the umem uses the `ib_device`, and the device that does its DMA.
    _devices: [ARef<Device>; 2],
}

// SAFETY: A umem remembers its address space, so any task can release it.
unsafe impl Send for Umem {}
// SAFETY: Shared access only reads the umem.
unsafe impl Sync for Umem {}

impl Umem {
    pub(super) fn as_raw(&self) -> *mut bindings::ib_umem {
        self.raw
    }

    /// The length in bytes.
    pub(crate) fn length(&self) -> u64 {
        // SAFETY: By the invariant, `raw` is valid.
        unsafe { (*self.raw).length as u64 }
    }

    /// The size of a page in bytes.
    pub(crate) fn page_size(&self) -> u64 {
        self.page_size as u64
    }

    /// Where the memory starts in its first page.
    pub(crate) fn offset(&self) -> u64 {
        // SAFETY: By the invariant, the umem is valid and the page size suits it.
        unsafe { bindings::rs_ib_umem_dma_offset(self.raw, self.page_size) as u64 }
    }

    /// The DMA addresses of the pages.
    pub(crate) fn pages(&self) -> Pages<'_> {
        // SAFETY: By the invariant, the umem is valid and the page size suits it. The iterator is
        // integers and a pointer, for which zero is valid.
        unsafe {
            let mut raw = core::mem::zeroed();
            bindings::rs_rdma_umem_block_iter_start(&mut raw, self.raw, self.page_size);
            Pages {
                raw,
                left: bindings::rs_ib_umem_num_dma_blocks(self.raw, self.page_size),
                umem: self,
            }
        }
    }

    /// The size of the host pages that it pins.
    pub(crate) fn pinned_bytes(&self) -> u64 {
        // SAFETY: By the invariant, `raw` is valid.
        let offset = unsafe { (*self.raw).address } % PAGE_SIZE;
        let pages = self
            .length()
            .saturating_add(offset as u64)
            .div_ceil(PAGE_SIZE as u64);
        pages.saturating_mul(PAGE_SIZE as u64)
    }

    /// The user who pinned it.
    pub(crate) fn uid(&self) -> u32 {
        self.uid
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // The core counts the pinned pages from `iova`, which choosing a page size has changed.
        // Unless it is put back, a process could lower its own count, and pin without limit.
        // SAFETY: We own the umem, and still hold its devices.
        unsafe {
            (*self.raw).iova = (*self.raw).address as u64;
            bindings::ib_umem_release(self.raw);
        }
    }
}

/// Whether `RLIMIT_MEMLOCK` or a capability lets the current task pin `bytes`.
pub(crate) fn may_pin(bytes: u64) -> bool {
    // SAFETY: The function has no requirements.
    unsafe { bindings::rs_may_lock_memory(bytes) }
}

/// The DMA addresses of the pages of a [`Umem`].
///
/// # Invariants
///
/// `raw` was started on `umem`.
pub(crate) struct Pages<'a> {
    raw: bindings::ib_block_iter,
    left: usize,
    umem: &'a Umem,
}

impl Iterator for Pages<'_> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        self.left = self.left.checked_sub(1)?;
        // SAFETY: By the invariant, the iterator walks the scatterlist of a umem that we borrow.
        let found = unsafe { bindings::__rdma_block_iter_next(&mut self.raw) };
        found.then_some(self.raw.__dma_addr & self.umem.page_size().wrapping_neg())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Pages<'_> {}
