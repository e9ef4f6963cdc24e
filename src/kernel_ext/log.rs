// SPDX-License-Identifier: GPL-2.0

//! Logging through dynamic debug, which the `kernel` crate's `pr_debug!` does not support.

use kernel::prelude::*;

use crate::bindings;

/// Logs why a request is refused, and returns `error`.
///
/// Any process can cause a refusal, so the message is off until dynamic debug turns it on.
#[cold]
pub(crate) fn refuse(error: Error, reason: &CStr) -> Error {
    // SAFETY: `reason` is a valid C string.
    unsafe { bindings::rs_log_refusal(error.to_errno(), reason.as_char_ptr()) };
    error
}
