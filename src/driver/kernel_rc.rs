// SPDX-License-Identifier: GPL-2.0

//! Whether kernel clients get RC QPs and fast registration, and why.

use gdma::hw::cmd::rnic::{AdapterCaps, Features};
use kernel::fmt;

#[derive(Clone, Copy)]
pub(super) enum KernelRc {
    On,
    /// The module was loaded with `kernel_rc=0`.
    TurnedOff,
    /// The firmware does not offer these features.
    Lacks(Features),
    /// The larger OOB of a kernel RC send takes the room of one SGE, and no other would be left.
    TooFewSges,
}

impl KernelRc {
    pub(super) fn new(caps: &AdapterCaps) -> Self {
        match caps.feature_flags.missing_for_kernel_rc() {
            Some(missing) => Self::Lacks(missing),
            None if caps.max_send_sge_count < 2 => Self::TooFewSges,
            None if crate::parameters::kernel_rc() => Self::On,
            None => Self::TurnedOff,
        }
    }
}

impl fmt::Display for KernelRc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::On => f.write_str("on"),
            Self::TurnedOff => f.write_str("off, because of kernel_rc=0"),
            Self::Lacks(missing) => write!(f, "off, because the firmware lacks {missing:?}"),
            Self::TooFewSges => f.write_str("off, because the firmware has fewer than 2 send SGEs"),
        }
    }
}
