// SPDX-License-Identifier: GPL-2.0

//! A shared pointer to a C object, which the owner revokes before the object is freed.
//!
//! The `kernel` crate's `Revocable` waits for an RCU grace period, and lets its users overlap.

use core::ptr::NonNull;

use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};

/// A pointer that is used under a spinlock, so uses do not overlap and revoking waits for them.
///
/// # Invariants
///
/// While `ptr` is `Some`, it points to a valid `T`.
#[pin_data]
pub(crate) struct RevocablePtr<T> {
    #[pin]
    ptr: SpinLockIrq<Option<NonNull<T>>>,
}

// SAFETY: This type never dereferences the pointer. Code that does must justify that itself.
unsafe impl<T> Send for RevocablePtr<T> {}
// SAFETY: As for `Send`, and the lock protects the pointer itself.
unsafe impl<T> Sync for RevocablePtr<T> {}

impl<T> RevocablePtr<T> {
    /// Runs `f` unless the pointer has been revoked. The pointer is valid until `f` returns.
    pub(crate) fn with<R>(&self, f: impl FnOnce(*mut T) -> R) -> Option<R> {
        let guard = self.ptr.lock();
        guard.map(|ptr| f(ptr.as_ptr()))
    }
}

/// The owner of a [`RevocablePtr`]. Dropping it revokes the pointer.
pub(crate) struct Revoker<T>(Arc<RevocablePtr<T>>);

impl<T> Revoker<T> {
    /// # Safety
    ///
    /// `ptr` must stay valid until [`Self::revoke`] is called or the result is dropped.
    pub(crate) unsafe fn new(ptr: *mut T) -> Result<Self> {
        // INVARIANT: The caller keeps `ptr` valid until `revoke` replaces it with `None`.
        let init = pin_init!(RevocablePtr {
            ptr <- new_spinlock_irq!(NonNull::new(ptr), "RevocablePtr::ptr"),
        });
        Ok(Self(Arc::pin_init(init, GFP_KERNEL)?))
    }

    pub(crate) fn share(&self) -> Arc<RevocablePtr<T>> {
        self.0.clone()
    }

    /// Waits for a running [`RevocablePtr::with`], and makes later calls do nothing.
    pub(crate) fn revoke(&self) {
        *self.0.ptr.lock() = None;
    }
}

impl<T> Drop for Revoker<T> {
    fn drop(&mut self) {
        self.revoke();
    }
}
