// SPDX-License-Identifier: GPL-2.0

//! Posting, polling and arming: one scenario for each behaviour.

mod arming;
mod budget;
mod empty_hint;
mod errors;
mod gsi;
mod posting;
mod queues;
mod rc;
mod reports;
mod untrusted_device;

use crate::rig::Queue;

/// Three QPs, and the queues of the first.
const A: u32 = 4;
const B: u32 = 8;
const C: u32 = 12;
const SQ: Queue = Queue::send(A);
const RQ: Queue = Queue::receive(A);
