// SPDX-License-Identifier: GPL-2.0

//! Calls from the provider to the consumer of a CQ or a QP.

use core::ptr::NonNull;

use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};

/// A way to reach the handlers in an object's header `H`, for as long as it has any.
///
/// Handlers run under the lock. So no two overlap, and revoking waits for the one that runs.
///
/// # Invariants
///
/// While the pointer is there, it is valid.
#[pin_data]
pub(crate) struct Upcall<H> {
    #[pin]
    header: SpinLockIrq<Option<NonNull<H>>>,
}

// SAFETY: The core lets handlers be called from any context.
unsafe impl<H> Send for Upcall<H> {}
// SAFETY: As above, and the pointer is only used under the lock.
unsafe impl<H> Sync for Upcall<H> {}

impl<H> Upcall<H> {
    /// Runs `call` on the header, unless it was revoked. The header is valid until `call` returns.
    pub(crate) fn with(&self, call: impl FnOnce(*mut H)) {
        let header = self.header.lock();
        if let Some(header) = *header {
            call(header.as_ptr());
        }
    }
}

/// Revokes an [`Upcall`] when dropped.
pub(crate) struct Grant<H>(Arc<Upcall<H>>);

impl<H> Grant<H> {
    /// # Safety
    ///
    /// `header` must stay valid until the grant is revoked or dropped.
    pub(crate) unsafe fn new(header: *mut H) -> Result<Self> {
        // INVARIANT: The caller keeps the pointer valid until `revoke` removes it.
        let upcall = pin_init!(Upcall { header <- new_spinlock_irq!(NonNull::new(header), "Upcall::header") });
        Ok(Self(Arc::pin_init(upcall, GFP_KERNEL)?))
    }

    pub(crate) fn upcall(&self) -> Arc<Upcall<H>> {
        self.0.clone()
    }

    /// Waits for a running handler, and lets no other start.
    pub(crate) fn revoke(&self) {
        *self.0.header.lock() = None;
    }
}

impl<H> Drop for Grant<H> {
    fn drop(&mut self) {
        self.revoke();
    }
}

/// The data of an object with handlers. They stop before the data is dropped.
pub(crate) struct WithUpcall<H, T> {
    pub(crate) grant: Grant<H>,
    pub(crate) data: T,
}
