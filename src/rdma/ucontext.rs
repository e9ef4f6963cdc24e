// SPDX-License-Identifier: GPL-2.0

//! User contexts, and the mapping of device memory into their processes.

use core::{marker::PhantomData, ptr};

use kernel::{error::to_result, prelude::*};

use super::{
    device::{begin_mmap, provider},
    object::{verb, UcontextObject},
    udata::Udata,
    Provider,
};
use crate::{bindings, kernel_ext::log::debug};

/// The state of a process that has opened the device.
pub(crate) trait Ucontext<P: Provider>: Sized + Send + Sync {
    fn alloc_ucontext(provider: &P, udata: Udata<'_, P>) -> Result<Self>;

    /// The page to map at page offset `pgoff`. The core unmaps it before it drops the context.
    fn mmap(&self, pgoff: usize) -> Result<IoPage<'_>>;
}

/// A page of device memory that a process may map, write-combined.
///
/// # Invariants
///
/// Throughout `'a`, `pfn` is device memory, and no write to it can harm the kernel.
pub(crate) struct IoPage<'a> {
    pfn: usize,
    _owner: PhantomData<&'a ()>,
}

impl IoPage<'_> {
    /// # Safety
    ///
    /// The page must meet the type invariant for as long as any [`Ucontext`] that returns it lives.
    pub(crate) unsafe fn new(pfn: usize) -> Self {
        Self {
            pfn,
            _owner: PhantomData,
        }
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn alloc_ucontext<P: Provider>(
    ucontext: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    verb("alloc_ucontext", || {
        // SAFETY: The core has set the device of the new context, and passes this verb's udata.
        let (provider, udata) = unsafe {
            let device = (*ucontext).device;
            (provider(device), Udata::without_ucontext(device, udata))
        };
        let data = P::Ucontext::alloc_ucontext(provider, udata.ok_or(EINVAL)?)?;
        // SAFETY: The core has allocated `size_ib_ucontext` bytes, and the context is not live yet.
        unsafe { UcontextObject::<P>::init(ucontext, data) };
        Ok(())
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn dealloc_ucontext<P: Provider>(
    ucontext: *mut bindings::ib_ucontext,
) {
    // SAFETY: The core passes a live context that is no longer used, and frees it next. `destroy`
    // cannot fail without udata.
    unsafe { UcontextObject::<P>::destroy(ucontext, ptr::null_mut()) };
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn mmap<P: Provider>(
    ucontext: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    verb("mmap", || {
        // SAFETY: The core passes a live context, and a valid VMA that is being set up.
        let (data, pgoff) = unsafe { (UcontextObject::<P>::data(ucontext), (*vma).vm_pgoff) };
        let pfn = data.mmap(pgoff)?.pfn;
        // SAFETY: The device of a live context is registered.
        unsafe { begin_mmap::<P>((*ucontext).device) }?;
        // SAFETY: By the invariant of `IoPage`, the process may write the page while the context
        // lives. The core checks the size of the VMA, and unmaps it when the device is removed.
        to_result(unsafe { bindings::rs_rdma_user_mmap_write_combined(ucontext, vma, pfn) })
            .inspect_err(|_| debug(fmt!("the mapping must be shared, and one page long")))
    })
}

/// The core only removes a device that processes have open if this operation exists.
pub(super) extern "C" fn disassociate_ucontext(_ucontext: *mut bindings::ib_ucontext) {}
