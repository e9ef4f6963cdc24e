// SPDX-License-Identifier: GPL-2.0

//! The MANA device's formats, and the data path of kernel QPs and CQs.
//!
//! This crate does not depend on the kernel. It reaches memory and doorbells through a
//! [`Platform`](platform::Platform) and leaves locking to its caller, so the host tests run the
//! same source as the module.
//!
//! | To find | Read |
//! |---|---|
//! | How a send is written | `post/ud.rs`, `post/rc.rs` |
//! | How a receive is written | `post/recv.rs` |
//! | How a CQE becomes a work completion | `poll.rs`, then `poll/ud.rs` or `poll/rc.rs` |
//! | How a QP is flushed | `poll/flush.rs` |
//! | WQEs, CQEs, doorbells and error codes | `hw/` |
//! | The QP attributes that the firmware takes | `SetQpState` in `hw/cmd/qp.rs` |
//! | Other firmware commands | `hw/cmd/` |

// Kbuild adds `no_std` itself.
#![cfg_attr(not(kbuild), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_docs)]
// A panic in the kernel is a `BUG()`.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

#[cfg(target_endian = "big")]
compile_error!("the device's formats are declared with little-endian integers");

pub mod eq;
pub mod hw;
pub mod platform;
pub mod poll;
pub mod post;
pub mod throttle;
pub mod wc;
