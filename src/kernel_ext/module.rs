// SPDX-License-Identifier: GPL-2.0

//! A counted reference to this module.

use crate::bindings;

/// While this lives, `rmmod` is refused.
///
/// Dropping it lets unloading begin, so the module's exit must wait for the code that drops it.
pub(crate) struct ModuleRef(());

impl ModuleRef {
    /// Returns `None` if the module is already being unloaded.
    pub(crate) fn try_get() -> Option<Self> {
        // SAFETY: The module is valid while its code runs.
        unsafe { bindings::try_module_get(this_module()) }.then(|| Self(()))
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: `try_get` has taken this reference.
        unsafe { bindings::module_put(this_module()) };
    }
}

fn this_module() -> *mut bindings::module {
    kernel::module::this_module::<crate::LocalModule>().as_ptr()
}
