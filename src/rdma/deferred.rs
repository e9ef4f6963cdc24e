// SPDX-License-Identifier: GPL-2.0

//! Work that a verb or an interrupt puts off.
//!
//! A verb may not call a consumer's handler, and the data path may not sleep, so both need work
//! items. Unlike those of the `kernel` crate, these can be cancelled, which destroy verbs need.

use kernel::{prelude::*, static_lock_class, sync::Arc, types::Opaque};

use crate::bindings;

/// Something to do later, in a context that may sleep.
pub(crate) trait Job: Send + Sync {
    /// Does it. Two runs for one [`Deferred`] never overlap.
    fn run(&self);
}

/// # Invariants
///
/// `work` is initialised with [`Self::run`]. It is pending or running only while the [`Deferred`]
/// that shares this lives.
#[pin_data]
#[repr(C)]
struct Item {
    #[pin]
    work: Opaque<bindings::work_struct>,
    job: Arc<dyn Job>,
}

// SAFETY: The workqueue API serialises all access to `work`, from any thread.
unsafe impl Send for Item {}
// SAFETY: As above, and the job is `Sync`.
unsafe impl Sync for Item {}

impl Item {
    /// # Safety
    ///
    /// Only the workqueue may call this, on the work of an `Item`.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: `work` is the item's first field. By the invariant, a `Deferred` holds the item.
        unsafe { &*work.cast::<Self>() }.job.run();
    }
}

/// Owns a work item. Dropping it waits for the job, and keeps it from running again.
pub(crate) struct Deferred(Arc<Item>);

impl Deferred {
    /// Makes a work item that runs `job`.
    pub(crate) fn new(job: Arc<dyn Job>) -> Result<Self> {
        let class = static_lock_class!();
        // INVARIANT: The work is initialised here, and `drop` disables it.
        let item = pin_init!(Item {
            // SAFETY: The slot is valid for writes, and the name and the class are static.
            work <- Opaque::ffi_init(|work| unsafe {
                bindings::init_work_with_key(work, Some(Item::run), false, c"Deferred".as_char_ptr(), class.as_ptr())
            }),
            job,
        });
        Ok(Self(Arc::pin_init(item, GFP_KERNEL)?))
    }

    /// A way to start the job.
    pub(crate) fn trigger(&self) -> Trigger {
        Trigger(self.0.clone())
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the work is initialised.
        unsafe { bindings::disable_work_sync(self.0.work.get()) };
    }
}

/// Starts the job of a [`Deferred`], from any context.
#[derive(Clone)]
pub(crate) struct Trigger(Arc<Item>);

impl Trigger {
    /// Has the job run at least once from now on, unless its [`Deferred`] is dropped first.
    pub(crate) fn fire(&self) {
        let any_cpu = bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int;
        // SAFETY: The work is initialised, and the system's queue is set up before any module.
        // INVARIANT: Once the `Deferred` is dropped, the work is disabled and this does nothing.
        unsafe { bindings::queue_work_on(any_cpu, bindings::system_dfl_wq, self.0.work.get()) };
    }
}
