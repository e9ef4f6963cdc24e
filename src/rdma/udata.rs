// SPDX-License-Identifier: GPL-2.0

//! The driver-specific request and response of a verb from user space.

use core::ptr::NonNull;

use kernel::{error::to_result, prelude::*};
use zerocopy::Immutable;

use super::{object::UcontextObject, umem::UserRange, Provider};
use crate::{
    bindings,
    kernel_ext::{log::debug, refuse},
};

/// A `struct ib_udata`.
///
/// The device is registered with `uverbs_robust_udata`. So a verb must read the request and write
/// a response even if they are empty, which tells user space what the kernel has understood.
///
/// # Invariants
///
/// `raw` is the udata of a verb on `device` that the current task is running throughout `'a`.
pub(crate) struct Udata<'a, P: Provider> {
    raw: NonNull<bindings::ib_udata>,
    device: *mut bindings::ib_device,
    ucontext: Option<&'a P::Ucontext>,
}

impl<'a, P: Provider> Udata<'a, P> {
    /// Returns `None` if `raw` is null, as it is for a kernel client.
    ///
    /// # Safety
    ///
    /// As for [`Self::without_ucontext`], and the verb must not be `alloc_ucontext`.
    pub(super) unsafe fn from_raw(
        device: *mut bindings::ib_device,
        raw: *mut bindings::ib_udata,
    ) -> Option<Self> {
        // SAFETY: The caller upholds the type invariant. The udata of a verb is embedded in its
        // attribute bundle, whose context is null or live in every verb but `alloc_ucontext`.
        unsafe {
            let mut udata = Self::without_ucontext(device, raw)?;
            udata.ucontext = UcontextObject::<P>::data_or_none(bindings::rs_ib_udata_context(raw));
            Some(udata)
        }
    }

    /// # Safety
    ///
    /// Unless `raw` is null, the arguments must meet the type invariant for a device of `P`.
    pub(super) unsafe fn without_ucontext(
        device: *mut bindings::ib_device,
        raw: *mut bindings::ib_udata,
    ) -> Option<Self> {
        Some(Self {
            raw: NonNull::new(raw)?,
            device,
            ucontext: None,
        })
    }

    /// The context of the calling process.
    pub(crate) fn ucontext(&self) -> Result<&'a P::Ucontext> {
        self.ucontext
            .ok_or_else(|| refuse!(EINVAL, "the verb has no user context"))
    }

    /// Whether the process has sent no request.
    pub(crate) fn is_empty(&self) -> bool {
        self.inlen() == 0
    }

    fn inlen(&self) -> usize {
        // SAFETY: By the type invariant, `raw` is valid.
        unsafe { self.raw.as_ref() }.inlen
    }

    /// Reads the request, which must be at least `min_size` bytes long.
    ///
    /// A request that is shorter than `T` is padded with zeroes. In a longer request, the extra
    /// bytes must be zero.
    pub(crate) fn request<T: FromBytes + IntoBytes>(&self, min_size: usize) -> Result<T> {
        let mut request = T::new_zeroed();
        let (raw, buffer) = (self.raw.as_ptr(), request.as_mut_bytes().as_mut_ptr());
        // SAFETY: `raw` is valid, and the function writes at most the size of `T` to `buffer`.
        to_result(unsafe {
            bindings::_ib_copy_validate_udata_in(raw, buffer.cast(), size_of::<T>(), min_size)
        })
        .inspect_err(|_| {
            let (inlen, size) = (self.inlen(), size_of::<T>());
            debug(fmt!(
                "the request has {inlen} bytes: it needs {min_size}, and only zeroes after {size}"
            ));
        })?;
        Ok(request)
    }

    /// Writes as much of `response` as fits in the process's buffer, and zeroes the rest of it.
    pub(crate) fn respond(self, response: &(impl IntoBytes + Immutable)) -> Result {
        let (raw, bytes) = (self.raw.as_ptr(), response.as_bytes());
        // SAFETY: `raw` is valid, and the function reads at most `bytes.len()` bytes.
        to_result(unsafe { bindings::_ib_respond_udata(raw, bytes.as_ptr().cast(), bytes.len()) })
            .inspect_err(|_| debug(fmt!("the buffer for the response is not writable")))
    }

    /// A range of the calling process's memory, for the device to read and write.
    pub(crate) fn user_range(&self, addr: u64, length: u32) -> UserRange<'a> {
        let access = bindings::IB_ACCESS_LOCAL_WRITE;
        // SAFETY: By the type invariant, the current task runs a verb on `device` throughout `'a`.
        unsafe { UserRange::new(self.device, None, addr, length.into(), access) }
    }
}
