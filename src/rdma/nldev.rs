// SPDX-License-Identifier: GPL-2.0

//! Driver-specific attributes of a resource, as `rdma -dd resource show` prints them.

use kernel::{
    error::{from_result, to_result},
    prelude::*,
};

use crate::bindings;

/// The netlink entry of a resource, which a `fill_res_*_entry` operation adds attributes to.
///
/// # Invariants
///
/// `msg` is a netlink message that only this struct writes to. `nest` is null, or is the
/// innermost open nest of `msg`.
pub(crate) struct ResEntry {
    msg: *mut bindings::sk_buff,
    nest: *mut bindings::nlattr,
}

impl ResEntry {
    pub(crate) fn put_driver_u64(&mut self, name: &CStr, value: impl Into<u64>) -> Result {
        if self.nest.is_null() {
            // SAFETY: By the type invariant, nothing else writes to the message.
            self.nest = unsafe {
                bindings::rs_nla_nest_start(self.msg, bindings::RDMA_NLDEV_ATTR_DRIVER as c_int)
            };
            if self.nest.is_null() {
                return Err(EMSGSIZE);
            }
        }
        // SAFETY: Nothing else writes to the message, and `name` is a C string.
        to_result(unsafe {
            bindings::rdma_nl_put_driver_u64(self.msg, name.as_char_ptr(), value.into())
        })
    }

    /// Runs `fill` on `msg`, and returns 0 or an errno. The core discards the entry on failure.
    ///
    /// # Safety
    ///
    /// `msg` must be a netlink message that nothing else writes to during the call.
    pub(super) unsafe fn with(
        msg: *mut bindings::sk_buff,
        fill: impl FnOnce(&mut Self) -> Result,
    ) -> c_int {
        from_result(|| {
            // INVARIANT: The caller guarantees exclusive access to `msg`.
            let mut entry = Self {
                msg,
                nest: core::ptr::null_mut(),
            };
            fill(&mut entry)?;
            if !entry.nest.is_null() {
                // SAFETY: By the type invariant, `nest` is the innermost open nest of `msg`.
                unsafe { bindings::rs_nla_nest_end(entry.msg, entry.nest) };
            }
            Ok(0)
        })
    }
}
