// SPDX-License-Identifier: GPL-2.0

//! A timer that an interrupt handler can start.
//!
//! Starting the `kernel` crate's `HrTimer` returns a handle whose destructor waits for the
//! callback, so an interrupt handler cannot restart an `HrTimer`.

use core::ops::Deref;

use kernel::{prelude::*, static_lock_class, time::Msecs, types::Opaque};

use crate::bindings;

/// The function of a [`Timer`].
pub(crate) trait TimerCallback: Send + Sync {
    /// Runs in soft interrupt context. Returns the delay after which to run again, if any.
    fn expired(&self) -> Option<Msecs>;
}

/// A `T` with a timer.
///
/// Dropping it waits for the callback, so do not drop it in the callback or in an interrupt.
///
/// # Invariants
///
/// `timer` is initialised with [`Self::run`], and is shut down before `data` is dropped.
#[pin_data(PinnedDrop)]
#[repr(C)]
pub(crate) struct Timer<T: TimerCallback> {
    #[pin]
    timer: Opaque<bindings::timer_list>,
    #[pin]
    data: T,
}

// SAFETY: `timer` is only passed to timer functions, which any thread may call. `T` is `Send`.
unsafe impl<T: TimerCallback> Send for Timer<T> {}
// SAFETY: Those functions do their own locking, and `T` is `Sync`.
unsafe impl<T: TimerCallback> Sync for Timer<T> {}

impl<T: TimerCallback> Timer<T> {
    /// Creates a timer that is not yet started.
    pub(crate) fn new(data: impl PinInit<T>) -> impl PinInit<Self> {
        let (name, class) = (c"Timer".as_char_ptr(), static_lock_class!());
        // INVARIANT: The timer is initialised here, and `drop` shuts it down.
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and `name` and `class` are static.
            timer <- Opaque::ffi_init(|slot| unsafe {
                bindings::timer_init_key(slot, Some(Self::run), 0, name, class.as_ptr())
            }),
            data <- data,
        })
    }

    /// Runs the callback after `delay`, unless it is already due earlier. Works in any context.
    pub(crate) fn start(&self, delay: Msecs) {
        // SAFETY: By the type invariant, the timer is initialised. After shutdown this is a no-op.
        unsafe { bindings::rs_timer_reduce_ms(self.timer.get(), delay) };
    }

    /// # Safety
    ///
    /// Only the timer core may call this, on the `timer` of a `Timer<T>`.
    unsafe extern "C" fn run(timer: *mut bindings::timer_list) {
        // SAFETY: `timer` is at offset 0 of a `Timer<T>`, whose destructor waits for this function.
        let this = unsafe { &*timer.cast::<Self>() };
        if let Some(delay) = this.data.expired() {
            this.start(delay);
        }
    }
}

impl<T: TimerCallback> Deref for Timer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data
    }
}

#[pinned_drop]
impl<T: TimerCallback> PinnedDrop for Timer<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the type invariant, the timer is initialised.
        unsafe { bindings::timer_shutdown_sync(self.timer.get()) };
    }
}
