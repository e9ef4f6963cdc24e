// SPDX-License-Identifier: GPL-2.0

//! A timer that an interrupt handler can start.
//!
//! Starting the `kernel` crate's `HrTimer` gives a handle that waits for the callback when it is
//! dropped, so it cannot be started again from an interrupt.

use core::ops::Deref;

use kernel::{prelude::*, static_lock_class, time::Msecs, types::Opaque};

use crate::bindings;

/// What a [`Timer`] runs.
pub(crate) trait TimerCallback: Send + Sync {
    /// Runs in soft interrupt context. Returns the delay after which to run again, if any.
    fn expired(&self) -> Option<Msecs>;
}

/// A `T` with a timer. Dropping it waits for the callback, so not from there or from an interrupt.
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

// SAFETY: The timer API serialises all access to `timer`, from any thread, and `T` is `Send`.
unsafe impl<T: TimerCallback> Send for Timer<T> {}
// SAFETY: As above, and `T` is `Sync`.
unsafe impl<T: TimerCallback> Sync for Timer<T> {}

impl<T: TimerCallback> Timer<T> {
    /// Makes a timer that is not running.
    pub(crate) fn new(data: impl PinInit<T>) -> impl PinInit<Self> {
        let class = static_lock_class!();
        // INVARIANT: The timer is initialised here, and `drop` shuts it down.
        pin_init!(Self {
            // SAFETY: The slot is valid for writes, and the name and the class are static.
            timer <- Opaque::ffi_init(|timer| unsafe {
                bindings::timer_init_key(timer, Some(Self::run), 0, c"Timer".as_char_ptr(), class.as_ptr())
            }),
            data <- data,
        })
    }

    /// Has the callback run after `delay`, or sooner if it was due sooner. Works in any context.
    pub(crate) fn start(&self, delay: Msecs) {
        // SAFETY: By the invariant, the timer is initialised. This does nothing once it is shut down.
        unsafe { bindings::rs_timer_reduce_ms(self.timer.get(), delay) };
    }

    /// # Safety
    ///
    /// Only the timer core may call this, on the `timer` of a `Timer<T>`.
    unsafe extern "C" fn run(timer: *mut bindings::timer_list) {
        // SAFETY: `timer` is the first field. By the invariant, dropping waits for this call.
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
        // SAFETY: By the invariant, the timer is initialised.
        unsafe { bindings::timer_shutdown_sync(self.timer.get()) };
    }
}
