// SPDX-License-Identifier: GPL-2.0

//! Memory management settings of the current task.

use kernel::types::NotThreadSafe;

use crate::bindings;

/// While this lives, the task's allocations start no I/O, which could be waiting for that task.
pub(crate) struct NoIoScope {
    saved_flags: u32,
    _not_send: NotThreadSafe,
}

impl NoIoScope {
    pub(crate) fn new() -> Self {
        Self {
            // SAFETY: The function only sets a flag of the current task.
            saved_flags: unsafe { bindings::rs_memalloc_noio_save() },
            _not_send: NotThreadSafe,
        }
    }
}

impl Drop for NoIoScope {
    fn drop(&mut self) {
        // SAFETY: The function only clears a flag of the current task, which is the one that set it.
        unsafe { bindings::rs_memalloc_noio_restore(self.saved_flags) };
    }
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
