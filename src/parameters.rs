// SPDX-License-Identifier: GPL-2.0

//! The module's parameters. `src/bindings/helpers.c` declares them, so that sysfs shows them.

#![expect(unsafe_code, reason = "this reads a C variable")]

/// Whether kernel clients may have RC QPs and fast registration.
pub(crate) fn kernel_rc() -> bool {
    // SAFETY: The parameter is read-only in sysfs, so it is only written before the module starts.
    unsafe { crate::bindings::rs_kernel_rc }
}
