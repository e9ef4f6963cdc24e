// SPDX-License-Identifier: GPL-2.0

//! Telling that a CQ is empty without taking its lock.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{cq::Lap, CompletionQueue, CqeSlot, Platform, Ring};

/// Watches the one word that changes when the device writes a CQ's next entry.
///
/// Its answer can be out of date only while another CPU holds the lock, which is as if the caller
/// had polled just before that CPU. Arming takes the lock, so no wake-up depends on this.
pub struct Lookout<P: Platform> {
    ring: P::Ring,
    /// The lap that last wrote the next entry, above the entry's position. Or [`Self::BUSY`].
    vacancy: AtomicU64,
}

impl<P: Platform> Lookout<P> {
    /// No entry has this position.
    const BUSY: u64 = 1;

    /// A lookout on `ring`, which is that of the CQ that it will be updated from.
    pub fn new(ring: P::Ring) -> Self {
        Self {
            ring,
            vacancy: AtomicU64::new(Self::BUSY),
        }
    }

    /// Sends polls to the lock, until the next [`Self::update`].
    ///
    /// Call one of the two under the CQ's lock after each poll and each flush. This one is cheaper,
    /// and loses little after a poll that found something, as the next is likely to as well.
    #[inline]
    pub fn dismiss(&self) {
        self.vacancy.store(Self::BUSY, Relaxed);
    }

    /// Catches up with `cq`, under its lock.
    #[inline]
    pub fn update(&self, cq: &CompletionQueue<P>) {
        let vacancy = cq.idle_while().map_or(Self::BUSY, |(position, lap)| {
            u64::from(lap.0) << u32::BITS | u64::from(position)
        });
        self.vacancy.store(vacancy, Relaxed);
    }

    /// Whether a poll would find nothing. If not, the caller has to take the lock and poll.
    #[inline]
    pub fn is_idle(&self) -> bool {
        let vacancy = self.vacancy.load(Relaxed);
        let (position, lap) = (vacancy as u32, Lap((vacancy >> u32::BITS) as u32));
        vacancy != Self::BUSY && lap.wrote(self.ring.cqe(position).trailer())
    }
}
