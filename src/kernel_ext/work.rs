// SPDX-License-Identifier: GPL-2.0

//! Work that a verb or an interrupt puts off.
//!
//! A verb may not call a consumer's handler, and the data path may not sleep, so both need work
//! items. Unlike those of the `kernel` crate, these can be cancelled, which destroy verbs need.

use core::{
    ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

use kernel::{
    prelude::*,
    sync::{Arc, LockClassKey},
    time::{msecs_to_jiffies, Msecs},
    types::Opaque,
};

use crate::bindings;

const ANY_CPU: c_int = bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int;

/// The workqueue of [`ReclaimQueue`].
static RECLAIM_QUEUE: AtomicPtr<bindings::workqueue_struct> = AtomicPtr::new(ptr::null_mut());

/// Owns the workqueue behind [`Queue::Reclaim`].
pub(crate) struct ReclaimQueue(());

impl ReclaimQueue {
    /// # Safety
    ///
    /// The module must make exactly one, before its first [`Deferred`], and drop it after the last.
    pub(crate) unsafe fn new() -> Result<Self> {
        // SAFETY: The function has no requirements.
        let queue = unsafe { bindings::rs_alloc_reclaim_workqueue() };
        if queue.is_null() {
            return Err(ENOMEM);
        }
        RECLAIM_QUEUE.store(queue, Relaxed);
        Ok(Self(()))
    }
}

impl Drop for ReclaimQueue {
    fn drop(&mut self) {
        // SAFETY: `new` made the queue, and its caller has promised that nothing uses it now.
        unsafe { bindings::destroy_workqueue(RECLAIM_QUEUE.load(Relaxed)) };
    }
}

/// Where a job runs.
#[derive(Clone, Copy)]
pub(crate) enum Queue {
    /// On the system's workqueue, which needs free memory to start a worker.
    System,
    /// On a workqueue with a rescuer, for jobs that storage clients wait for while they write
    /// pages out. Such a job must not allocate.
    Reclaim,
}

/// Runs `work` so that its allocations wait for no I/O, which may itself be waiting for the caller.
pub(crate) fn without_io<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: The function only sets a flag of the current task.
    let flags = unsafe { bindings::rs_memalloc_noio_save() };
    let result = work();
    // SAFETY: The flags are those that this task saved above.
    unsafe { bindings::rs_memalloc_noio_restore(flags) };
    result
}

/// Something to do later, in a context that may sleep.
pub(crate) trait Job: Send + Sync {
    /// Does it. Two runs for one [`Deferred`] never overlap.
    fn run(&self) -> Next;
}

/// Whether a [`Job`] wants another run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    /// Only when it is triggered again.
    Done,
    /// After this many milliseconds at the latest.
    After(Msecs),
}

/// # Invariants
///
/// `work` is initialised with [`Self::run`]. It is pending or running only while the [`Deferred`]
/// that shares this lives, and `queue` is valid for at least as long.
#[pin_data]
#[repr(C)]
struct Item {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    queue: *mut bindings::workqueue_struct,
    job: Arc<dyn Job>,
}

// SAFETY: The workqueue API serialises all access to `work` and `queue`, from any thread.
unsafe impl Send for Item {}
// SAFETY: As above, and the job is `Sync`.
unsafe impl Sync for Item {}

impl Item {
    /// # Safety
    ///
    /// Only the workqueue may call this, on the work of an `Item`.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: `work` starts the item's first field. By the invariant, a `Deferred` holds the item.
        let item = unsafe { &*work.cast::<Self>() };
        if let Next::After(delay) = item.job.run() {
            item.queue_after(delay);
        }
    }

    /// Work that is pending already stays as it is.
    fn queue_after(&self, delay: Msecs) {
        let delay = msecs_to_jiffies(delay);
        // SAFETY: The work is initialised. The queue is valid unless the work is disabled.
        // INVARIANT: Once the `Deferred` is dropped, the work is disabled and this does nothing.
        unsafe { bindings::queue_delayed_work_on(ANY_CPU, self.queue, self.work.get(), delay) };
    }
}

/// Owns a work item. Dropping it waits for the job, and keeps it from running again.
pub(crate) struct Deferred(Arc<Item>);

/// Makes a [`Deferred`] with a lockdep class of its own, since one job may wait for another.
macro_rules! new_deferred {
    ($queue:ident, $job:expr) => {
        $crate::rdma::deferred::Deferred::new(
            $crate::rdma::deferred::Queue::$queue,
            $job,
            kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_deferred;

impl Deferred {
    /// Use [`new_deferred`].
    pub(crate) fn new(
        queue: Queue,
        job: Arc<dyn Job>,
        class: Pin<&'static LockClassKey>,
    ) -> Result<Self> {
        let queue = match queue {
            // SAFETY: The system's queue is set up before any module, and never changes.
            Queue::System => unsafe { bindings::system_dfl_wq },
            Queue::Reclaim => RECLAIM_QUEUE.load(Relaxed),
        };
        // INVARIANT: The work is initialised here, and `drop` disables it. The module's
        // `ReclaimQueue` outlives every `Deferred`.
        let item = pin_init!(Item {
            // SAFETY: The slot is valid for writes, and the class is static.
            work <- Opaque::ffi_init(|work| unsafe {
                bindings::rs_init_delayed_work(work, Some(Item::run), class.as_ptr())
            }),
            queue,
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
        unsafe { bindings::disable_delayed_work_sync(self.0.work.get()) };
    }
}

/// Starts the job of a [`Deferred`], from any context.
#[derive(Clone)]
pub(crate) struct Trigger(Arc<Item>);

impl Trigger {
    /// Has the job run at least once from now on, unless its [`Deferred`] is dropped first.
    pub(crate) fn fire(&self) {
        // SAFETY: The work is initialised. The queue is valid unless the work is disabled.
        // INVARIANT: Once the `Deferred` is dropped, the work is disabled and this does nothing.
        unsafe { bindings::mod_delayed_work_on(ANY_CPU, self.0.queue, self.0.work.get(), 0) };
    }

    /// As [`Self::fire`], but the job may wait for `delay` milliseconds.
    pub(crate) fn fire_after(&self, delay: Msecs) {
        self.0.queue_after(delay);
    }
}
