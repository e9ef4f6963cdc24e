// SPDX-License-Identifier: GPL-2.0

//! The layout of every verbs object: the core's struct, then the provider's data.

use kernel::{error::from_result, prelude::*, types::Opaque};

use crate::bindings;

/// A verbs object whose header `H` belongs to the core.
///
/// An object is *live* from [`Self::init`] or [`Self::allocate`] until its data is dropped. The
/// core passes only live objects to operations, save the one being created. It does not destroy an
/// object while an operation uses it, nor one whose creation failed.
#[repr(C)]
pub(super) struct Object<H, T> {
    header: Opaque<H>,
    data: T,
}

impl<H, T: Send + Sync> Object<H, T> {
    /// The size for the core to allocate.
    pub(super) const SIZE: usize = {
        assert!(align_of::<Self>() <= bindings::ARCH_KMALLOC_MINALIGN);
        size_of::<Self>()
    };

    /// Makes an object that the core allocated live.
    ///
    /// # Safety
    ///
    /// `header` must start an allocation of [`Self::SIZE`] bytes whose data nothing else uses.
    pub(super) unsafe fn init(header: *mut H, data: T) {
        // SAFETY: By the caller's promise and the assertion in `SIZE`, the field is in bounds,
        // aligned and ours to write.
        unsafe { (&raw mut (*header.cast::<Self>()).data).write(data) };
    }

    /// The data of an object.
    ///
    /// # Safety
    ///
    /// `header` must start an object of this type that is live throughout `'a`.
    #[inline]
    pub(super) unsafe fn data<'a>(header: *mut H) -> &'a T {
        // SAFETY: The data of a live object is initialised, and is only ever shared.
        unsafe { &(*header.cast::<Self>()).data }
    }

    /// The data of an object that the core may have left out.
    ///
    /// # Safety
    ///
    /// `header` must be null, or as for [`Self::data`].
    #[inline]
    pub(super) unsafe fn optional<'a>(header: *mut H) -> Option<&'a T> {
        // SAFETY: The pointer is not null, so the caller vouches for it.
        (!header.is_null()).then(|| unsafe { Self::data(header) })
    }

    /// A destroy operation for objects that the core allocates, and then frees itself.
    ///
    /// # Safety
    ///
    /// `header` must start a live object of this type that nothing else uses or will use, unless
    /// this fails. `udata` must be null or valid.
    pub(super) unsafe extern "C" fn destroy(
        header: *mut H,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        from_result(|| {
            // SAFETY: The caller vouches for `udata`.
            unsafe { super::udata::expect_none(udata) }?;
            // SAFETY: The data is initialised, and this is its last use.
            unsafe { (&raw mut (*header.cast::<Self>()).data).drop_in_place() };
            Ok(0)
        })
    }

    /// Allocates a live object with a zeroed header, for the kinds that the driver allocates.
    pub(super) fn allocate(data: T) -> Result<*mut H> {
        let header = Opaque::zeroed();
        Ok(KBox::into_raw(KBox::new(Self { header, data }, GFP_KERNEL)?).cast())
    }

    /// A destroy operation for objects from [`Self::allocate`].
    ///
    /// # Safety
    ///
    /// As for [`Self::destroy`], and `header` must come from [`Self::allocate`].
    pub(super) unsafe extern "C" fn free(header: *mut H, udata: *mut bindings::ib_udata) -> c_int {
        from_result(|| {
            // SAFETY: The caller vouches for `udata`.
            unsafe { super::udata::expect_none(udata) }?;
            // SAFETY: The pointer came from `KBox::into_raw`, and this is its last use.
            drop(unsafe { KBox::from_raw(header.cast::<Self>()) });
            Ok(0)
        })
    }
}

/// Runs an operation that returns an object or an `ERR_PTR`.
pub(super) fn pointer_from_result<H>(operation: impl FnOnce() -> Result<*mut H>) -> *mut H {
    operation().unwrap_or_else(Error::to_ptr)
}
