// SPDX-License-Identifier: GPL-2.0

//! Lets `poll_cq` return from an empty CQ without taking the CQ's lock.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{ring::OwnerBits, CompletionQueue};
use crate::{
    hw::{cqe::CqeSlot, wqe::join_words},
    platform::{Platform, Ring},
};

/// Remembers where the device will write the next CQE, and watches the owner bits there.
///
/// The answer can be out of date only while another CPU holds the lock, which is the same as having
/// polled just before that CPU. Arming takes the lock, so no completion event depends on the hint.
pub struct EmptyHint<P: Platform> {
    memory: P::Ring,
    /// The offset of the next CQE and its owner bits while it is unwritten, or [`Self::INVALID`].
    next_cqe: AtomicU64,
}

impl<P: Platform> EmptyHint<P> {
    /// No CQE has this offset.
    const INVALID: u64 = 1;

    /// `memory` must be the ring of the CQ that is passed to [`Self::update`].
    pub fn new(memory: P::Ring) -> Self {
        let next_cqe = AtomicU64::new(Self::INVALID);
        Self { memory, next_cqe }
    }

    /// Makes polls take the lock, until the next [`Self::update`].
    ///
    /// After each poll and each flush, call one of these two under the CQ's lock. This one is
    /// cheaper, and suits a poll that found completions, as the next is likely to find some too.
    #[inline]
    pub fn invalidate(&self) {
        self.next_cqe.store(Self::INVALID, Relaxed);
    }

    /// Sets the hint from `cq`. It stays invalid while there is an overrun or a flush to report.
    #[inline]
    pub fn update(&self, cq: &CompletionQueue<P>) {
        if cq.ring.overrun || !cq.tables.flush_list.is_empty() {
            return self.invalidate();
        }
        let (offset, OwnerBits(owner_bits)) = cq.ring.next_cqe_while_empty();
        self.next_cqe.store(join_words(offset, owner_bits), Relaxed);
    }

    /// Whether a poll would find nothing. Otherwise the caller has to take the lock and poll.
    #[inline]
    pub fn is_empty(&self) -> bool {
        let next_cqe = self.next_cqe.load(Relaxed);
        let (offset, owner_bits) = (next_cqe as u32, OwnerBits((next_cqe >> u32::BITS) as u32));
        next_cqe != Self::INVALID && owner_bits.matches(self.memory.cqe(offset).cqe_info())
    }
}
