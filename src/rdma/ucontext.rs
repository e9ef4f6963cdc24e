// SPDX-License-Identifier: GPL-2.0

//! User contexts, and the page of registers that each may map.

use core::{
    marker::PhantomData,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

use kernel::{
    error::{from_result, to_result},
    prelude::*,
};
use zerocopy::Immutable;

use super::{
    device::{mappings, provider},
    object::Object,
    refuse, udata, Provider,
};
use crate::bindings;

/// A process's opening of the device.
pub(crate) trait Context<P>: Sized + Send + Sync {
    /// The driver's response to the opening.
    type Response: IntoBytes + Immutable;

    /// Opens the device.
    fn open(provider: &P) -> Result<(Self, Self::Response)>;

    /// The page that the process gets when it maps offset 0. The core unmaps it before it drops
    /// the context.
    fn page(&self) -> IoPage<'_>;
}

/// A page of device memory that a process may write to.
///
/// # Invariants
///
/// Throughout `'a`, the page belongs to a device and holds nothing that the kernel relies on.
pub(crate) struct IoPage<'a> {
    frame: usize,
    _owner: PhantomData<&'a ()>,
}

impl IoPage<'_> {
    /// The page with the given frame number.
    ///
    /// # Safety
    ///
    /// The page must meet the type's invariant, and go on doing so for as long as any context
    /// that returns it lives.
    pub(crate) unsafe fn new(frame: usize) -> Self {
        Self {
            frame,
            _owner: PhantomData,
        }
    }
}

/// Whether processes have mapped pages of a device, and whether they still may.
#[derive(Default)]
pub(super) struct Mappings(AtomicU8);

impl Mappings {
    const USED: u8 = 1 << 0;
    const REVOKED: u8 = 1 << 1;

    /// Notes a new mapping, unless none is allowed any more.
    fn add(&self) -> Result {
        if self.0.fetch_or(Self::USED, Relaxed) & Self::REVOKED != 0 {
            return Err(refuse(EIO, c"the device is being removed"));
        }
        Ok(())
    }

    /// Replaces each mapping with plain memory, and allows no new one.
    ///
    /// # Safety
    ///
    /// `device` must be the registered device that these belong to.
    pub(super) unsafe fn revoke(&self, device: *mut bindings::ib_device) {
        if self.0.fetch_or(Self::REVOKED, Relaxed) == Self::USED {
            // SAFETY: A process has mapped a page, so uverbs has its data for the device. The
            // function waits for an `mmap` that is under way.
            unsafe { bindings::rdma_user_mmap_disassociate(device) };
        }
    }
}

pub(super) type ContextObject<P> = Object<bindings::ib_ucontext, <P as Provider>::Context>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ucontext = ContextObject::<P>::SIZE;
    ops.alloc_ucontext = Some(alloc_ucontext::<P>);
    ops.dealloc_ucontext = Some(dealloc_ucontext::<P>);
    ops.mmap = Some(mmap::<P>);
    ops.disassociate_ucontext = Some(disassociate_ucontext);
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn alloc_ucontext<P: Provider>(
    context: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes valid udata. With a size of zero, the function writes nothing
        // and only checks that the request is empty.
        to_result(unsafe {
            bindings::_ib_copy_validate_udata_in(udata, core::ptr::null_mut(), 0, 0)
        })?;
        // SAFETY: The core passes a new object with its device set.
        let (data, response) = P::Context::open(unsafe { provider((*context).device) })?;
        // SAFETY: The udata is valid. The core allocated the object with the size that `install`
        // gave.
        unsafe {
            udata::respond(udata, response.as_bytes())?;
            ContextObject::<P>::init(context, data);
        }
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn dealloc_ucontext<P: Provider>(context: *mut bindings::ib_ucontext) {
    // SAFETY: The core passes a live object that it is about to free. Without udata, this cannot
    // fail.
    unsafe { ContextObject::<P>::destroy(context, core::ptr::null_mut()) };
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn mmap<P: Provider>(
    context: *mut bindings::ib_ucontext,
    area: *mut bindings::vm_area_struct,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a live context, and an area that is being set up.
        let (data, offset) = unsafe { (ContextObject::<P>::data(context), (*area).vm_pgoff) };
        if offset != 0 {
            return Err(EINVAL);
        }
        // SAFETY: The context's device is one of `P`, and lasts throughout the call.
        unsafe { mappings::<P>((*context).device) }.add()?;
        let page = data.page();
        // SAFETY: By its invariant, the page is fit for user space while the context lives. The
        // core checks the area's size, and revokes the mapping when the device goes.
        to_result(unsafe {
            bindings::rs_rdma_user_mmap_write_combined(context, area, page.frame)
        })?;
        Ok(0)
    })
}

/// The core does all the work. Having this operation lets it remove a device that is in use.
extern "C" fn disassociate_ucontext(_context: *mut bindings::ib_ucontext) {}
