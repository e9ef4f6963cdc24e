// SPDX-License-Identifier: GPL-2.0

//! Reasons for refused requests.

use kernel::prelude::*;

use crate::bindings;

/// Logs `reason` and returns `error`.
///
/// Any process can cause a refusal, so the message is off until dynamic debug turns it on.
#[cold]
pub(crate) fn refuse(error: Error, reason: &CStr) -> Error {
    // SAFETY: The string is valid and ends with a NUL.
    unsafe { bindings::rs_log_refusal(error.to_errno(), reason.as_char_ptr()) };
    error
}
