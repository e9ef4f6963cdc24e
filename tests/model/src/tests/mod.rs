// SPDX-License-Identifier: GPL-2.0

//! The model's own tests. They show that its checks report violations and that its faults work.
//!
//! They do not show that the model speaks the real protocol. The suites that run the C driver in a
//! guest do that.

mod commands;
mod control_ops;
mod corrupt_input;
mod ethernet;
mod fast_mrs;
mod gsi;
mod hwc;
mod kernel_rc;
mod kernel_rc_errors;
mod offloads;
mod queues;
mod quirks;
mod support;
mod ud;
mod user_rc;
