// SPDX-License-Identifier: GPL-2.0

//! The driver's details of an object, as `rdma -dd resource show` prints them.

use kernel::{
    error::{from_result, to_result},
    prelude::*,
};

use crate::bindings;

/// Takes named values.
///
/// # Invariants
///
/// `message` is a netlink message that only this writes to. `nest` is null or its last open nest.
pub(crate) struct Details {
    message: *mut bindings::sk_buff,
    nest: *mut bindings::nlattr,
}

impl Details {
    /// Adds a value.
    pub(crate) fn put(&mut self, name: &CStr, value: impl Into<u64>) -> Result {
        if self.nest.is_null() {
            // SAFETY: By the invariant, the message is ours to write.
            self.nest = unsafe {
                bindings::rs_nla_nest_start(self.message, bindings::RDMA_NLDEV_ATTR_DRIVER as c_int)
            };
            if self.nest.is_null() {
                return Err(EMSGSIZE);
            }
        }
        // SAFETY: The message is ours to write, and the name is a C string.
        to_result(unsafe {
            bindings::rdma_nl_put_driver_u64(self.message, name.as_char_ptr(), value.into())
        })
    }

    /// Runs `describe` for a `fill_res_*` operation. The core discards the entry if that fails.
    ///
    /// # Safety
    ///
    /// `message` must be a netlink message that nothing else writes to during the call.
    pub(super) unsafe fn fill(
        message: *mut bindings::sk_buff,
        describe: impl FnOnce(&mut Self) -> Result,
    ) -> c_int {
        from_result(|| {
            // INVARIANT: The caller vouches for the message.
            let mut details = Self {
                message,
                nest: core::ptr::null_mut(),
            };
            describe(&mut details)?;
            if !details.nest.is_null() {
                // SAFETY: By the invariant, this is the message's last open nest.
                unsafe { bindings::rs_nla_nest_end(details.message, details.nest) };
            }
            Ok(0)
        })
    }
}
