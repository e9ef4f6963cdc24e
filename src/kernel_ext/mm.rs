// SPDX-License-Identifier: GPL-2.0

//! Memory management settings of the current task.

use crate::bindings;

/// Runs `f` so that its allocations start no I/O, which could be waiting for the caller.
pub(crate) fn with_memalloc_noio<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: The function only sets a flag of the current task.
    let flags = unsafe { bindings::rs_memalloc_noio_save() };
    let result = f();
    // SAFETY: This task saved `flags` above.
    unsafe { bindings::rs_memalloc_noio_restore(flags) };
    result
}

/// Whether `RLIMIT_MEMLOCK` or `CAP_IPC_LOCK` allows the current task to pin `bytes`.
pub(crate) fn may_pin(bytes: u64) -> bool {
    // SAFETY: The function has no preconditions.
    unsafe { bindings::rs_may_lock_memory(bytes) }
}

/// The current task's `RLIMIT_MEMLOCK`, in bytes.
pub(crate) fn memlock_limit() -> usize {
    // SAFETY: The function has no preconditions.
    unsafe { bindings::rs_memlock_limit() }
}
