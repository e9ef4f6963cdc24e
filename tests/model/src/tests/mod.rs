// SPDX-License-Identifier: GPL-2.0

//! The model's own tests. They show that its checks fire and its faults work.
//!
//! That it speaks the real protocol is shown elsewhere, by the C driver in a guest.

mod channel;
mod commands;
mod connected;
mod datagrams;
mod ethernet;
mod fast_mrs;
mod faults;
mod gsi;
mod guest;
mod kernel_driver;
mod kernel_errors;
mod kernel_rc;
mod noise;
mod offloads;
mod quirks;
mod rings;
mod verbs;
