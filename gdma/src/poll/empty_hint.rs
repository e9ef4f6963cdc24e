// SPDX-License-Identifier: GPL-2.0

//! Lets `poll_cq` return from an empty CQ without taking the CQ's lock.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::ring::NextCqe;
use crate::platform::Platform;

/// Remembers where the device will write the next CQE, and watches the owner bits there.
///
/// The answer can be out of date only while another CPU holds the lock, which is the same as having
/// polled just before that CPU. Arming takes the lock, so no completion event depends on the hint.
pub struct EmptyHint<P: Platform> {
    memory: P::Ring,
    next_cqe: AtomicU64,
}

impl<P: Platform> EmptyHint<P> {
    /// `memory` must be the ring of the CQ.
    pub fn new(memory: P::Ring) -> Self {
        let next_cqe = AtomicU64::new(NextCqe::UNKNOWN.0);
        Self { memory, next_cqe }
    }

    /// Makes the next poll take the lock. After a flush, call it under that lock.
    #[inline]
    pub fn invalidate(&self) {
        self.set(NextCqe::UNKNOWN);
    }

    #[inline]
    pub(super) fn set(&self, next_cqe: NextCqe) {
        self.next_cqe.store(next_cqe.0, Relaxed);
    }

    /// Whether a poll would find nothing. Otherwise the caller has to take the lock and poll.
    #[inline]
    pub fn is_empty(&self) -> bool {
        NextCqe(self.next_cqe.load(Relaxed)).is_unwritten(&self.memory)
    }
}
