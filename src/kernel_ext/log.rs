// SPDX-License-Identifier: GPL-2.0

//! Dynamic debug and rate limits, which the `kernel` crate's logging macros lack.

use kernel::{fmt, prelude::*, types::Opaque};

use crate::bindings;

/// Logs `message` if dynamic debug is on for the module. The `kernel` crate's `pr_debug!` is
/// switched at compile time, not by dynamic debug.
#[cold]
pub(crate) fn debug(message: fmt::Arguments<'_>) {
    // SAFETY: `%pA` takes a pointer to a `fmt::Arguments`.
    unsafe { bindings::rs_log_debug(c"%pA".as_char_ptr(), &raw const message) };
}

/// Logs why a request is refused, and evaluates to `$error`.
///
/// Any process can cause a refusal, so the message is off until dynamic debug turns it on.
macro_rules! refuse {
    ($error:expr, $($message:tt)+) => {{
        $crate::kernel_ext::log::debug(::kernel::prelude::fmt!($($message)+));
        $error
    }};
}
pub(crate) use refuse;

/// The kernel's default rate limit, which is 10 lines in 5 seconds.
#[pin_data]
pub(crate) struct RateLimit {
    #[pin]
    state: Opaque<bindings::ratelimit_state>,
}

// SAFETY: The state belongs to no thread.
unsafe impl Send for RateLimit {}
// SAFETY: `___ratelimit` does its own locking.
unsafe impl Sync for RateLimit {}

impl RateLimit {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `ffi_init` passes a pointer that is valid for writes.
            state <- Opaque::ffi_init(|state| unsafe { bindings::rs_ratelimit_init(state) }),
        })
    }

    /// Whether another line may be logged. This works in any context.
    pub(crate) fn allows(&self) -> bool {
        // SAFETY: `new` has initialised the state, and the name is a static C string.
        unsafe { bindings::___ratelimit(self.state.get(), c"mana_ib".as_char_ptr()) != 0 }
    }
}
