// SPDX-License-Identifier: GPL-2.0

//! The driver's own part of a verb from user space.

use core::{marker::PhantomData, ptr::NonNull};

use kernel::{error::to_result, prelude::*};
use zerocopy::Immutable;

use super::{context::ContextObject, umem::UserMemory, Provider};
use crate::bindings;

/// The request and the response buffer of the calling process.
///
/// A verb that gets one must read the request and write a response, so that user space can tell
/// what the kernel understood.
///
/// # Invariants
///
/// `raw` is the udata of a verb on `device` that the current task runs throughout `'a`. The
/// device's provider is a `P`, and the process's context is live.
pub(crate) struct Udata<'a, P> {
    raw: NonNull<bindings::ib_udata>,
    device: *mut bindings::ib_device,
    _call: PhantomData<&'a P>,
}

impl<'a, P: Provider> Udata<'a, P> {
    /// Wraps `raw`, which is null for a caller in the kernel.
    ///
    /// # Safety
    ///
    /// Unless `raw` is null, the arguments must meet the type's invariants.
    pub(super) unsafe fn from_raw(
        device: *mut bindings::ib_device,
        raw: *mut bindings::ib_udata,
    ) -> Option<Self> {
        Some(Self {
            raw: NonNull::new(raw)?,
            device,
            _call: PhantomData,
        })
    }

    /// The caller's context.
    pub(crate) fn context(&self) -> Result<&'a P::Context> {
        // SAFETY: A verb's udata lies in its attribute bundle, whose context is null or live.
        unsafe { ContextObject::<P>::optional(bindings::rs_ib_udata_context(self.raw.as_ptr())) }
            .ok_or(EINVAL)
    }

    /// Whether the caller sent no request.
    pub(crate) fn is_empty(&self) -> bool {
        // SAFETY: By the invariant, `raw` is valid.
        unsafe { self.raw.as_ref() }.inlen == 0
    }

    /// Reads the request, of which the first `required` bytes must be there.
    ///
    /// What an older caller leaves out reads as zero. What a newer one adds must be zero.
    pub(crate) fn request<T: FromBytes + IntoBytes>(&self, required: usize) -> Result<T> {
        let mut request = T::new_zeroed();
        let bytes = request.as_mut_bytes();
        // SAFETY: `raw` is valid, and the function writes at most the given number of bytes.
        to_result(unsafe {
            bindings::_ib_copy_validate_udata_in(
                self.raw.as_ptr(),
                bytes.as_mut_ptr().cast(),
                bytes.len(),
                required,
            )
        })?;
        Ok(request)
    }

    /// Writes as much of `response` as the caller has room for, and zeroes the rest of that room.
    pub(crate) fn respond(self, response: &(impl IntoBytes + Immutable)) -> Result {
        // SAFETY: By the invariant, `raw` is valid.
        unsafe { respond(self.raw.as_ptr(), response.as_bytes()) }
    }

    /// `length` bytes of the caller's memory at `address`, for the device to read and write.
    pub(crate) fn memory(&self, address: u64, length: u32) -> UserMemory<'a> {
        let access = bindings::IB_ACCESS_LOCAL_WRITE as c_int;
        // SAFETY: By the invariant, the current task is the caller, in a verb on `device`.
        unsafe { UserMemory::new(self.device, None, address, length.into(), access) }
    }
}

/// # Safety
///
/// `udata` must be valid.
pub(super) unsafe fn respond(udata: *mut bindings::ib_udata, response: &[u8]) -> Result {
    // SAFETY: `udata` is valid, and the function reads at most the given number of bytes.
    to_result(unsafe {
        bindings::_ib_respond_udata(udata, response.as_ptr().cast(), response.len())
    })
}

/// Serves a verb that has no part for the driver: refuses a request, and zeroes the response.
///
/// # Safety
///
/// `udata` must be null or valid.
pub(super) unsafe fn expect_none(udata: *mut bindings::ib_udata) -> Result {
    // SAFETY: The function takes null too.
    to_result(unsafe { bindings::rs_ib_no_udata_io(udata) })
}
