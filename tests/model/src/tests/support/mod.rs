// SPDX-License-Identifier: GPL-2.0

//! Minimal drivers, with which the tests operate the model.

pub mod frames;
pub mod guest;
pub mod hw;
pub mod kernel_rc;
pub mod rnic;
