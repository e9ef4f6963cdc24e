// SPDX-License-Identifier: GPL-2.0

//! The module's tracepoints, which `trace/events.h` defines.
//!
//! The `kernel` crate's `declare_trace!` only reaches the tracepoints in its own bindings. So a
//! caller tests [`is_on`], and then calls into C, where each tracepoint has its own test.

#![expect(unsafe_code, reason = "tracepoints are defined in C")]

use core::ptr;

use gdma::hw::cmd::CommandInfo;
use kernel::{device::Device, prelude::*};

use crate::bindings;

/// Whether any of the tracepoints is on.
#[inline(always)]
pub(crate) fn is_on() -> bool {
    // SAFETY: This is `READ_ONCE` of an aligned integer that C changes with `WRITE_ONCE`.
    unsafe { (&raw const bindings::rs_trace_users).read_volatile() != 0 }
}

/// `Device` is a transparent wrapper of `struct device`.
fn as_raw(device: &Device) -> *const bindings::device {
    ptr::from_ref(device).cast()
}

fn errno<T>(result: &Result<T>) -> c_int {
    result.as_ref().map_or_else(|error| error.to_errno(), |_| 0)
}

#[cold]
pub(crate) fn command(device: &Device, info: &CommandInfo, body: &[u8]) {
    let (name, opcode) = (info.name, info.opcode);
    // SAFETY: The device is valid, and each of the other pointers is followed by its length.
    unsafe {
        bindings::rs_trace_command(
            as_raw(device),
            name.as_ptr(),
            name.len(),
            opcode,
            body.as_ptr(),
            body.len(),
        );
    }
}

#[cold]
pub(crate) fn reply(device: &Device, info: &CommandInfo, status: u32, body: Result<&[u8]>) {
    let (name, error, body) = (info.name, errno(&body), body.unwrap_or_default());
    // SAFETY: The device is valid, and each of the other pointers is followed by its length.
    unsafe {
        bindings::rs_trace_reply(
            as_raw(device),
            name.as_ptr(),
            name.len(),
            status,
            error,
            body.as_ptr(),
            body.len(),
        );
    }
}

/// The two states are values of `enum ib_qp_state`.
#[cold]
pub(crate) fn qp_state(
    device: &Device,
    qp_num: u32,
    [old, new]: [u32; 2],
    attr_mask: u32,
    result: Result,
) {
    // SAFETY: The device is valid.
    unsafe {
        bindings::rs_trace_qp_state(as_raw(device), qp_num, old, new, attr_mask, errno(&result));
    }
}
