// SPDX-License-Identifier: GPL-2.0

//! The lock of the data path, which verbs take in any context.
//!
//! It is `spin_lock_irqsave`. The `kernel` crate's `SpinLockIrq` counts how often interrupts were
//! disabled instead, which lets its guards be dropped in any order but takes more instructions.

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

/// A spinlock that an interrupt handler may take. It has no guard, so it is released in order.
///
/// A `SpinLockIrq` may be taken inside or around it. Its guard must not cross the edge of
/// [`Self::with`], or interrupts would come back on under a held lock and could deadlock.
///
/// # Invariants
///
/// `lock` is initialised, and `data` is only accessed while it is held.
#[pin_data]
pub(crate) struct IrqLock<T> {
    #[pin]
    lock: Opaque<bindings::spinlock_t>,
    data: UnsafeCell<T>,
}

// SAFETY: The lock belongs to no thread while it is free, which it is whenever it can be moved.
unsafe impl<T: Send> Send for IrqLock<T> {}
// SAFETY: The lock hands the data to one thread at a time.
unsafe impl<T: Send> Sync for IrqLock<T> {}

/// Makes an [`IrqLock`] with a lockdep class of its own.
macro_rules! new_irq_lock {
    ($data:expr, $name:literal) => {
        $crate::rdma::lock::IrqLock::new($data, $name, kernel::static_lock_class!())
    };
}
pub(crate) use new_irq_lock;

impl<T> IrqLock<T> {
    /// Use [`new_irq_lock`].
    pub(crate) fn new(
        data: T,
        name: &'static CStr,
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: The slot is valid for writes, and the name and the class are static.
            lock <- Opaque::ffi_init(|lock| unsafe { SpinLockBackend::init(lock, name.as_char_ptr(), class.as_ptr()) }),
            data: UnsafeCell::new(data),
        })
    }

    /// Runs `work` on the data, under the lock. What it returns is dropped outside.
    #[inline(always)]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: By the invariant, the lock is initialised.
        let flags = unsafe { bindings::rs_spin_lock_irqsave(self.lock.get()) };
        // SAFETY: We hold the lock, and the reference cannot outlive the call.
        let result = work(unsafe { &mut *self.data.get() });
        // SAFETY: We took the lock above, with these flags.
        unsafe { bindings::rs_spin_unlock_irqrestore(self.lock.get(), flags) };
        result
    }
}
