// SPDX-License-Identifier: GPL-2.0

//! Each behaviour of the engine, as a story.

mod arming;
mod budget;
mod distrust;
mod errors;
mod gsi;
mod lookout;
mod posting;
mod queues;
mod reliable;

use crate::rig::Queue;

/// Three QPs, and the queues of the first.
const A: u32 = 4;
const B: u32 = 8;
const C: u32 = 12;
const SQ: Queue = Queue::send(A);
const RQ: Queue = Queue::receive(A);
