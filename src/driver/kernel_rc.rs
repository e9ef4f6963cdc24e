// SPDX-License-Identifier: GPL-2.0

//! Whether kernel clients get RC QPs and fast registration, and why.

use gdma::hw::cmd::rnic::Features;
use kernel::fmt;

#[derive(Clone, Copy)]
pub(super) enum KernelRc {
    On,
    /// The C driver of this kernel lacks kernel RC, so it is only offered with `kernel_rc=1`.
    NotAskedFor,
    /// The firmware does not offer these features.
    Lacks(Features),
}

impl KernelRc {
    pub(super) fn new(features: Features) -> Self {
        match features.missing_for_kernel_rc() {
            Some(missing) => Self::Lacks(missing),
            None if crate::module_parameters::kernel_rc.value() => Self::On,
            None => Self::NotAskedFor,
        }
    }
}

impl fmt::Display for KernelRc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::On => f.write_str("on"),
            Self::NotAskedFor => f.write_str("off, because of kernel_rc=0"),
            Self::Lacks(missing) => write!(f, "off, because the firmware lacks {missing:?}"),
        }
    }
}
