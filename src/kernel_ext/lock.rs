// SPDX-License-Identifier: GPL-2.0

//! A spinlock that is taken with `spin_lock_irqsave`, for the data path.
//!
//! The `kernel` crate's `SpinLockIrq` counts how often interrupts were disabled, so that its guards
//! can be dropped in any order. That takes more instructions.

use core::cell::UnsafeCell;

use kernel::{
    prelude::*,
    sync::{
        lock::{spinlock::SpinLockBackend, Backend},
        LockClassKey,
    },
    types::Opaque,
};

use crate::bindings;

/// A spinlock for any context. It has no guard, so nested locks are always released in order.
///
/// A `SpinLockIrq` may be taken inside or around [`Self::with`], but its guard must not be moved
/// into or out of the closure. That would enable interrupts while one of the locks is held.
///
/// # Invariants
///
/// `lock` is initialised, and `data` is only accessed while `lock` is held.
#[pin_data]
pub(crate) struct IrqSaveLock<T> {
    #[pin]
    lock: Opaque<bindings::spinlock_t>,
    data: UnsafeCell<T>,
}

// SAFETY: The lock can only be sent while it is not borrowed, so no thread holds it. `T` is `Send`.
unsafe impl<T: Send> Send for IrqSaveLock<T> {}
// SAFETY: The lock gives the data to one thread at a time, which only needs `T` to be `Send`.
unsafe impl<T: Send> Sync for IrqSaveLock<T> {}

/// Creates an [`IrqSaveLock`] initialiser with a lockdep class of its own.
macro_rules! new_irqsave_lock {
    ($data:expr, $name:literal) => {
        $crate::kernel_ext::lock::IrqSaveLock::new($data, $name, kernel::static_lock_class!())
    };
}
pub(crate) use new_irqsave_lock;

impl<T> IrqSaveLock<T> {
    /// Use [`new_irqsave_lock`] instead.
    pub(crate) fn new(
        data: T,
        name: &'static CStr,
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and `name` and `class` are static.
            lock <- Opaque::ffi_init(|slot| unsafe {
                SpinLockBackend::init(slot, name.as_char_ptr(), class.as_ptr())
            }),
            data: UnsafeCell::new(data),
        })
    }

    /// Runs `f` on the data with the lock held. The result of `f` is dropped after unlocking.
    #[inline(always)]
    pub(crate) fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: By the type invariant, the lock is initialised.
        let flags = unsafe { bindings::rs_spin_lock_irqsave(self.lock.get()) };
        // SAFETY: The lock is held, and `f` cannot keep the reference after it returns.
        let result = f(unsafe { &mut *self.data.get() });
        // SAFETY: The lock was taken above, and that call returned `flags`.
        unsafe { bindings::rs_spin_unlock_irqrestore(self.lock.get(), flags) };
        result
    }
}
