// SPDX-License-Identifier: GPL-2.0

//! Work items that are cancelled when their owner is dropped.
//!
//! The `kernel` crate can neither cancel a work item nor allocate a workqueue.

use core::ptr;

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, LockClassKey,
    },
    time::{msecs_to_jiffies, Msecs},
    types::Opaque,
};

use crate::bindings;

const ANY_CPU: c_int = bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int;

static RECLAIM_WORKQUEUE: Atomic<*mut bindings::workqueue_struct> = Atomic::new(ptr::null_mut());

/// The owner of the workqueue that [`Workqueue::Reclaim`] selects.
pub(crate) struct ReclaimWorkqueue(());

impl ReclaimWorkqueue {
    /// # Safety
    ///
    /// The module must call this exactly once, before it creates any [`OwnedWork`], and must drop
    /// the result after the last [`OwnedWork`].
    pub(crate) unsafe fn new() -> Result<Self> {
        // SAFETY: The function has no preconditions.
        let workqueue = unsafe { bindings::rs_alloc_reclaim_workqueue() };
        if workqueue.is_null() {
            return Err(ENOMEM);
        }
        RECLAIM_WORKQUEUE.store(workqueue, Relaxed);
        Ok(Self(()))
    }
}

impl Drop for ReclaimWorkqueue {
    fn drop(&mut self) {
        // SAFETY: `new` allocated the workqueue, and its caller guarantees that no work is left.
        unsafe { bindings::destroy_workqueue(RECLAIM_WORKQUEUE.load(Relaxed)) };
    }
}

/// The workqueue that a work item runs on.
#[derive(Clone, Copy)]
pub(crate) enum Workqueue {
    /// `system_dfl_wq`, which needs free memory to start a worker.
    System,
    /// A `WQ_MEM_RECLAIM` workqueue, for work that storage clients wait for while they write pages
    /// out. Such work must not allocate.
    Reclaim,
}

/// The function of a work item.
pub(crate) trait WorkFunc: Send + Sync {
    /// Runs in process context, and never concurrently for one [`OwnedWork`]. Returns the delay
    /// after which to run again, or `None` to wait until the work is scheduled.
    fn run(&self) -> Option<Msecs>;
}

/// # Invariants
///
/// `work` is initialised with [`Self::run`] as its function. Until `work` is disabled, an
/// [`OwnedWork`] holds a reference to this struct and `workqueue` is valid.
#[pin_data]
#[repr(C)]
struct WorkInner {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    workqueue: *mut bindings::workqueue_struct,
    func: Arc<dyn WorkFunc>,
}

// SAFETY: `work` and `workqueue` are only passed to workqueue functions, which any thread may call.
unsafe impl Send for WorkInner {}
// SAFETY: Those functions do their own locking, and `func` is `Sync`.
unsafe impl Sync for WorkInner {}

impl WorkInner {
    /// # Safety
    ///
    /// Only the workqueue may call this, with the `work` of a `WorkInner`.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: `work` is at offset 0 of a `WorkInner`. Its `OwnedWork` keeps that alive, because
        // dropping the `OwnedWork` waits for this function.
        let this = unsafe { &*work.cast::<Self>() };
        if let Some(delay) = this.func.run() {
            this.schedule_delayed(delay);
        }
    }

    fn schedule_delayed(&self, delay: Msecs) {
        let delay = msecs_to_jiffies(delay);
        // SAFETY: By the type invariant, the work is initialised, and the workqueue is valid unless
        // the work is disabled. For disabled work the function does not use the workqueue.
        unsafe { bindings::queue_delayed_work_on(ANY_CPU, self.workqueue, self.work.get(), delay) };
    }
}

/// A work item. Dropping it waits for a running [`WorkFunc::run`], and prevents further runs.
pub(crate) struct OwnedWork(Arc<WorkInner>);

/// Creates an [`OwnedWork`] with a lockdep class of its own, so that it may wait for other work.
macro_rules! new_owned_work {
    ($workqueue:ident, $func:expr) => {
        $crate::kernel_ext::work::OwnedWork::new(
            $crate::kernel_ext::work::Workqueue::$workqueue,
            $func,
            kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_owned_work;

impl OwnedWork {
    /// Use [`new_owned_work`] instead.
    pub(crate) fn new(
        workqueue: Workqueue,
        func: Arc<dyn WorkFunc>,
        class: Pin<&'static LockClassKey>,
    ) -> Result<Self> {
        let workqueue = match workqueue {
            // SAFETY: The variable is set before any module is loaded, and never changes.
            Workqueue::System => unsafe { bindings::system_dfl_wq },
            Workqueue::Reclaim => RECLAIM_WORKQUEUE.load(Relaxed),
        };
        // INVARIANT: The work is initialised here, and `drop` disables it. Both workqueues outlive
        // every `OwnedWork`.
        let inner = pin_init!(WorkInner {
            // SAFETY: `slot` is valid for writes, and `class` is static.
            work <- Opaque::ffi_init(|slot| unsafe {
                bindings::rs_init_delayed_work(slot, Some(WorkInner::run), class.as_ptr())
            }),
            workqueue,
            func,
        });
        Ok(Self(Arc::pin_init(inner, GFP_KERNEL)?))
    }

    pub(crate) fn handle(&self) -> WorkHandle {
        WorkHandle(self.0.clone())
    }
}

impl Drop for OwnedWork {
    fn drop(&mut self) {
        // SAFETY: By the invariant of `WorkInner`, the work is initialised.
        unsafe { bindings::disable_delayed_work_sync(self.0.work.get()) };
    }
}

/// Schedules an [`OwnedWork`] from any context. It does nothing once the `OwnedWork` is dropped.
#[derive(Clone)]
pub(crate) struct WorkHandle(Arc<WorkInner>);

impl WorkHandle {
    /// Schedules the work at once, even if it is running or is pending with a delay.
    pub(crate) fn schedule(&self) {
        // SAFETY: By the invariant of `WorkInner`, the work is initialised, and the workqueue is
        // valid unless the work is disabled. For disabled work the function does not use it.
        unsafe { bindings::mod_delayed_work_on(ANY_CPU, self.0.workqueue, self.0.work.get(), 0) };
    }

    /// Schedules the work after `delay`, unless it is already pending.
    pub(crate) fn schedule_delayed(&self, delay: Msecs) {
        self.0.schedule_delayed(delay);
    }
}
