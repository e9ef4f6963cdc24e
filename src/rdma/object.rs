// SPDX-License-Identifier: GPL-2.0

//! The memory layout of verbs objects: the core's struct, followed by the driver's data.

use kernel::{
    error::{from_result, to_result},
    prelude::*,
    types::Opaque,
};

use super::Provider;
use crate::{
    bindings,
    kernel_ext::{log::debug, mm::NoIoScope, refuse, revocable::Revoker},
};

pub(super) type AhObject<P> = Object<bindings::ib_ah, <P as Provider>::Ah>;
pub(super) type CqObject<P> = ObjectWithHandler<bindings::ib_cq, <P as Provider>::Cq>;
pub(super) type DmObject<P> = Object<bindings::ib_dm, <P as Provider>::Dm>;
pub(super) type MrObject<P> = Object<bindings::ib_mr, <P as Provider>::Mr>;
pub(super) type MwObject<P> = Object<bindings::ib_mw, <P as Provider>::Mr>;
pub(super) type PdObject<P> = Object<bindings::ib_pd, <P as Provider>::Pd>;
pub(super) type QpObject<P> = ObjectWithHandler<bindings::ib_qp, <P as Provider>::Qp>;
pub(super) type UcontextObject<P> = Object<bindings::ib_ucontext, <P as Provider>::Ucontext>;
pub(super) type WqObject<P> = Object<bindings::ib_wq, <P as Provider>::Wq>;

type ObjectWithHandler<H, T> = Object<H, WithHandler<H, T>>;

/// The data of a CQ or QP, whose header has a handler that the driver calls.
pub(super) struct WithHandler<H, T> {
    /// This field comes first, so that handler calls stop before `data` is dropped.
    pub(super) revoker: Revoker<H>,
    pub(super) data: T,
}

/// A verbs object. The header `H`, such as `struct ib_pd`, belongs to the core.
///
/// An object is *live* from [`Self::init`] or [`Self::alloc`] until its data is dropped. Apart from
/// the object that is being created, the core passes only live objects to an operation, and keeps
/// them live until the operation returns. It never destroys an object whose creation failed.
#[repr(C)]
pub(super) struct Object<H, T> {
    header: Opaque<H>,
    data: T,
}

impl<H, T: Send + Sync> Object<H, T> {
    /// The size that the core must allocate, as given by `INIT_RDMA_OBJ_SIZE` in C.
    pub(super) const SIZE: usize = {
        assert!(align_of::<Self>() <= bindings::ARCH_KMALLOC_MINALIGN);
        size_of::<Self>()
    };

    /// Stores `data` in an object that the core has allocated, which makes the object live.
    ///
    /// # Safety
    ///
    /// `header` must point to a `kmalloc` allocation of [`Self::SIZE`] bytes that is not yet live.
    pub(super) unsafe fn init(header: *mut H, data: T) {
        // SAFETY: The allocation is large enough, and the assertion in `SIZE` shows that it is
        // aligned. Nothing else accesses the data of an object that is not live.
        unsafe { (&raw mut (*header.cast::<Self>()).data).write(data) };
    }

    /// # Safety
    ///
    /// `header` must point to an object of this type that is live throughout `'a`.
    #[inline]
    pub(super) unsafe fn data<'a>(header: *mut H) -> &'a T {
        // SAFETY: The data of a live object is initialised, and is never borrowed mutably.
        unsafe { &(*header.cast::<Self>()).data }
    }

    /// # Safety
    ///
    /// `header` must be null, or meet the requirements of [`Self::data`].
    #[inline]
    pub(super) unsafe fn data_or_none<'a>(header: *mut H) -> Option<&'a T> {
        // SAFETY: `header` is not null here, so the caller guarantees that the object is live.
        (!header.is_null()).then(|| unsafe { Self::data(header) })
    }

    /// The destroy operation for objects that the core allocates and frees.
    ///
    /// # Safety
    ///
    /// `header` must point to a live object of this type that is not in use, and that is not used
    /// again if this succeeds. `udata` must be null or valid.
    pub(super) unsafe extern "C" fn destroy(
        header: *mut H,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        from_result(|| {
            // SAFETY: The caller guarantees that `udata` is null or valid.
            unsafe { no_udata_io(udata) }?;
            // SAFETY: The data is initialised, and this is its last use.
            unsafe { (&raw mut (*header.cast::<Self>()).data).drop_in_place() };
            Ok(0)
        })
    }

    /// Allocates a live object with a zeroed header. The core leaves this to drivers for MRs, DMs
    /// and WQs.
    pub(super) fn alloc(data: T) -> Result<*mut H> {
        let header = Opaque::zeroed();
        Ok(KBox::into_raw(KBox::new(Self { header, data }, GFP_KERNEL)?).cast())
    }

    /// The destroy operation for objects from [`Self::alloc`].
    ///
    /// # Safety
    ///
    /// As for [`Self::destroy`], and `header` must come from [`Self::alloc`].
    pub(super) unsafe extern "C" fn free(header: *mut H, udata: *mut bindings::ib_udata) -> c_int {
        from_result(|| {
            // SAFETY: The caller guarantees that `udata` is null or valid.
            unsafe { no_udata_io(udata) }?;
            // SAFETY: The pointer came from `KBox::into_raw`, and this is its last use.
            drop(unsafe { KBox::from_raw(header.cast::<Self>()) });
            Ok(0)
        })
    }
}

/// For a verb without driver-specific data: refuses a non-zero request, and zeroes the response.
///
/// # Safety
///
/// `udata` must be null or valid.
pub(super) unsafe fn no_udata_io(udata: *mut bindings::ib_udata) -> Result {
    // SAFETY: The function accepts a null or valid pointer.
    to_result(unsafe { bindings::rs_ib_no_udata_io(udata) })
        .inspect_err(|_| debug(fmt!("the verb has driver data, and takes none")))
}

/// Like [`from_result`], and logs a failure of the verb `name`, which follows its reason.
pub(super) fn verb(name: &str, f: impl FnOnce() -> Result) -> c_int {
    from_result(|| f().map(|()| 0).map_err(|error| failed(name, error)))
}

/// Like [`verb`], for one that allocates memory, and that a kernel client may call.
///
/// Such a client may be reconnecting a disk, so reclaim must not wait for I/O on its behalf.
pub(super) fn create_verb(name: &str, is_kernel: bool, f: impl FnOnce() -> Result) -> c_int {
    let _noio = is_kernel.then(NoIoScope::new);
    verb(name, f)
}

/// Like [`verb`], for one that returns an object or an `ERR_PTR`.
pub(super) fn ptr_verb<H>(name: &str, f: impl FnOnce() -> Result<*mut H>) -> *mut H {
    f().unwrap_or_else(|error| failed(name, error).to_ptr())
}

fn failed(name: &str, error: Error) -> Error {
    refuse!(error, "{name} failed: {error:?}")
}
