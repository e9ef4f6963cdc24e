// SPDX-License-Identifier: GPL-2.0

//! User memory that is pinned and mapped for DMA.

use core::marker::PhantomData;

use kernel::{
    device::Device, error::from_err_ptr, page::PAGE_SIZE, prelude::*, sync::aref::ARef, task::Kuid,
};

use super::device::embedded_device;
use crate::{
    bindings,
    kernel_ext::{mm::memlock_limit, refuse},
};

/// A range of the calling process's address space or of a dma-buf. It is not pinned yet.
///
/// # Invariants
///
/// The current task runs a verb on `device` throughout `'a`, for the process that named the range.
pub(crate) struct UserRange<'a> {
    device: *mut bindings::ib_device,
    dmabuf_fd: Option<c_int>,
    start: u64,
    length: u64,
    access: c_int,
    _verb: PhantomData<&'a ()>,
}

impl UserRange<'_> {
    /// # Safety
    ///
    /// The caller must uphold the type invariant.
    pub(super) unsafe fn new(
        device: *mut bindings::ib_device,
        dmabuf_fd: Option<c_int>,
        start: u64,
        length: u64,
        access: u32,
    ) -> Self {
        Self {
            device,
            dmabuf_fd,
            start,
            length,
            access: access as c_int,
            _verb: PhantomData,
        }
    }

    pub(crate) fn is_dmabuf(&self) -> bool {
        self.dmabuf_fd.is_some()
    }

    /// Pins the range, and selects the largest page size in `pgsz_bitmap` that can describe it.
    ///
    /// The device will address the first byte as `iova`, which limits the choice of page size.
    pub(crate) fn pin(self, pgsz_bitmap: u64, iova: u64) -> Result<Umem> {
        let (start, length) = (self.start.try_into()?, self.length.try_into()?);
        let (device, pgsz_bitmap) = (self.device, pgsz_bitmap.try_into()?);
        // SAFETY: By the type invariant, the device is valid and the range refers to the current
        // task. An `ib_umem_dmabuf` starts with its `ib_umem`.
        let raw = from_err_ptr(unsafe {
            match self.dmabuf_fd {
                None => bindings::rs_ib_umem_get_va(device, start, length, self.access),
                Some(fd) => {
                    bindings::ib_umem_dmabuf_get_pinned(device, start, length, fd, self.access)
                        .cast()
                }
            }
        })
        .map_err(|error| self.explain(error))?;

        // INVARIANT: The umem is new. If no page size fits, it is dropped below without being used.
        let umem = Umem {
            raw,
            // SAFETY: The function writes `iova` to the umem, which nothing else can access yet.
            page_size: unsafe { bindings::ib_umem_find_best_pgsz(raw, pgsz_bitmap, iova) },
            uid: current!().uid(),
            // SAFETY: The device is registered, so both reference counts are above zero.
            _devices: unsafe {
                [embedded_device(device), (*device).dma_device].map(|raw| Device::get_device(raw))
            },
        };
        if !umem.page_size.is_power_of_two() {
            return Err(refuse!(
                EINVAL,
                "no page size in {pgsz_bitmap:#x} maps address {start:#x} at IOVA {iova:#x}"
            ));
        }
        Ok(umem)
    }

    /// Logs why the range could not be pinned.
    fn explain(&self, error: Error) -> Error {
        let (start, length) = (self.start, self.length);
        match self.dmabuf_fd {
            Some(fd) => refuse!(
                error,
                "cannot pin {length} bytes at {start:#x} in dma-buf {fd}"
            ),
            None if error == ENOMEM || error == EPERM => {
                let limit = memlock_limit();
                refuse!(
                    error,
                    "cannot pin {length} more bytes; RLIMIT_MEMLOCK is {limit}"
                )
            }
            None => refuse!(error, "cannot pin {length} bytes at address {start:#x}"),
        }
    }
}

/// A `struct ib_umem` and its page size. Dropping it unpins the memory, and may sleep.
///
/// # Invariants
///
/// The struct owns the umem `raw`, which is not modified until it is dropped. `page_size` is the
/// power of two that `ib_umem_find_best_pgsz` selected for the umem.
pub(crate) struct Umem {
    raw: *mut bindings::ib_umem,
    page_size: usize,
    uid: Kuid,
    /// `ib_umem_release` uses the `ib_device` and its DMA device.
    _devices: [ARef<Device>; 2],
}

// SAFETY: A umem holds a reference to its `mm_struct`, so any task can release it.
unsafe impl Send for Umem {}
// SAFETY: The methods that take `&self` only read the umem.
unsafe impl Sync for Umem {}

impl Umem {
    pub(super) fn as_raw(&self) -> *mut bindings::ib_umem {
        self.raw
    }

    pub(crate) fn length(&self) -> u64 {
        // SAFETY: By the type invariant, `raw` is valid.
        unsafe { (*self.raw).length as u64 }
    }

    /// The size of each of the [`Self::dma_blocks`].
    pub(crate) fn page_size(&self) -> u64 {
        self.page_size as u64
    }

    /// The offset of the memory in its first DMA block.
    pub(crate) fn dma_offset(&self) -> u64 {
        // SAFETY: By the type invariant, `raw` is valid and `page_size` was selected for it.
        unsafe { bindings::rs_ib_umem_dma_offset(self.raw, self.page_size) as u64 }
    }

    /// The DMA address of each block, as `rdma_umem_for_each_dma_block` gives them.
    pub(crate) fn dma_blocks(&self) -> impl ExactSizeIterator<Item = u64> + '_ {
        let mut iter = pin_init::zeroed();
        // SAFETY: By the type invariant, `raw` is valid and `page_size` was selected for it.
        let remaining = unsafe {
            bindings::rs_rdma_umem_block_iter_start(&mut iter, self.raw, self.page_size);
            bindings::rs_ib_umem_num_dma_blocks(self.raw, self.page_size)
        };
        // INVARIANT: `iter` was started on this umem above.
        DmaBlocks {
            iter,
            remaining,
            umem: self,
        }
    }

    /// The total size of the pinned host pages.
    pub(crate) fn pinned_bytes(&self) -> u64 {
        // SAFETY: By the type invariant, `raw` is valid.
        let (address, length) = unsafe { ((*self.raw).address, (*self.raw).length) };
        let pages = length
            .saturating_add(address % PAGE_SIZE)
            .div_ceil(PAGE_SIZE);
        pages.saturating_mul(PAGE_SIZE) as u64
    }

    /// The user who pinned the memory.
    pub(crate) fn uid(&self) -> Kuid {
        self.uid
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // `ib_umem_release` computes the number of pinned pages from `iova`, which
        // `ib_umem_find_best_pgsz` has overwritten with a value from user space. Unless it is
        // restored, a process could lower its own `pinned_vm` and pin memory without limit.
        // SAFETY: `self` owns the umem, and still holds references to its devices.
        unsafe {
            (*self.raw).iova = (*self.raw).address as u64;
            bindings::ib_umem_release(self.raw);
        }
    }
}

/// # Invariants
///
/// `iter` was started on the scatterlist of `umem`.
struct DmaBlocks<'a> {
    iter: bindings::ib_block_iter,
    remaining: usize,
    umem: &'a Umem,
}

impl Iterator for DmaBlocks<'_> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        self.remaining = self.remaining.checked_sub(1)?;
        // SAFETY: By the type invariant, `iter` walks the scatterlist of a umem that is borrowed.
        let found = unsafe { bindings::__rdma_block_iter_next(&mut self.iter) };
        found.then_some(self.iter.__dma_addr & self.umem.page_size().wrapping_neg())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for DmaBlocks<'_> {}
