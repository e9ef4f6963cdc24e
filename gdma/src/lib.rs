// SPDX-License-Identifier: GPL-2.0

//! The MANA device's formats, and the engine that posts and completes kernel work requests.
//!
//! Nothing here knows the kernel. The engine reaches memory and doorbells through a [`Platform`]
//! and leaves locking to its caller, so host tests run the same source as the module.
//!
//! A request enters through a [`WorkQueue`], which writes it to the device's ring and records it
//! in a [`shadow`] queue. A [`CompletionQueue`] holds the other end of that record, and joins it
//! with the device's CQE to make the completion. The send side of an RC QP adds a [`Requester`]
//! to the one, and its [`Progress`] to the other.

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

#[path = "hw/cmd.rs"]
pub mod command;
#[path = "poll/ring.rs"]
mod cq;
mod eq;
#[path = "poll/flush.rs"]
mod flush_list;
#[path = "post/size.rs"]
mod geometry;
#[path = "poll/empty_hint.rs"]
mod lookout;
#[path = "wc.rs"]
mod outcome;
#[path = "hw/page.rs"]
pub mod page;
mod platform;
mod poll;
#[path = "poll/rc_ack.rs"]
mod progress;
#[path = "post/shadow_wqe.rs"]
mod record;
#[path = "post/rc.rs"]
mod requester;
#[path = "post/shadow.rs"]
pub mod shadow;
#[path = "poll/table.rs"]
mod table;
mod throttle;
#[path = "poll/completer.rs"]
mod tracker;
#[path = "hw.rs"]
pub mod wire;
#[path = "post.rs"]
mod work_queue;
#[path = "post/ring.rs"]
mod work_ring;

pub use cq::CqRing;
pub use eq::{EqRing, Event};
pub use geometry::Geometry;
pub use lookout::Lookout;
pub use outcome::{Outcome, Sink};
pub use platform::{CqeSlot, Doorbell, OutOfMemory, Platform, Ring, RingWords};
pub use poll::{Arming, CompletionQueue, CqStats, Room, Wake};
pub use progress::Progress;
pub use record::Operation;
pub use requester::Requester;
pub use throttle::{Check, ThrottleRecovery};
pub use tracker::{QueueStats, Role, Tracker};
pub use work_queue::{PostError, WorkQueue};
pub use work_ring::WorkRing;
