// SPDX-License-Identifier: GPL-2.0

//! Completion queues: owner bits, and arming by index.

use std::collections::VecDeque;

use serde::Serialize;

use super::{Bell, Side, OWNER_LAPS, OWNER_SHIFT};
use crate::bits::bit;
use crate::dma::{GuestMemory, Region};

pub const CQE_SIZE: u64 = 64;
const HISTORY: usize = 8;

/// A CQE without its owner bits.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Cqe(pub [u32; 16]);

impl Cqe {
    /// A CQE of work queue `id` that starts with `words`.
    pub fn new(side: Side, id: u32, words: &[u32]) -> Self {
        let mut cqe = Self::default();
        cqe.0[15] = id | u32::from(side == Side::Send) << 24;
        cqe.0[..words.len()].copy_from_slice(words);
        cqe
    }

    pub fn side(&self) -> Side {
        if bit(self.0[15], 24) {
            Side::Send
        } else {
            Side::Recv
        }
    }
}

/// Whom a CQ serves.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CqOwner {
    Channel,
    Eth,
    Rdma,
}

/// A ring of CQEs. The device does not know what the driver has read, so it overwrites freely.
pub struct CompletionQueue {
    pub owner: CqOwner,
    pub eq: u32,
    pub bell: Bell,
    pub entries: u64,
    /// The last few entries, newest last.
    pub history: VecDeque<Cqe>,
    pub events: u64,
    pub dropped_doorbells: u64,
    /// How many of the next events are to be throttle events.
    pub throttled: u32,
    region: Region,
    /// The index of the next entry. It starts at `entries`, as the first lap is number 1.
    next: u64,
    /// The entry whose writing gives an event.
    armed_at: Option<u64>,
    /// The index in the last doorbell that counted.
    last_index: u64,
}

impl CompletionQueue {
    /// A ring over the first `size` bytes of `region`; `size` is a power of two.
    pub fn new(owner: CqOwner, region: Region, size: u32, eq: u32, doorbell_page: u32) -> Self {
        let entries = u64::from(size) / CQE_SIZE;
        Self {
            owner,
            eq,
            bell: Bell::new(doorbell_page),
            entries,
            history: VecDeque::new(),
            events: 0,
            dropped_doorbells: 0,
            throttled: 0,
            region,
            next: entries,
            armed_at: (owner == CqOwner::Channel).then_some(entries),
            last_index: entries - 1,
        }
    }

    pub fn written(&self) -> u64 {
        self.next - self.entries
    }

    pub fn is_armed(&self) -> bool {
        self.armed_at.is_some()
    }

    /// Writes the next entry, with the right owner bits unless others are given.
    pub fn push(&mut self, memory: &GuestMemory, cqe: Cqe, owner_bits: Option<u32>) {
        let owner_bits = owner_bits.unwrap_or((self.next / self.entries % OWNER_LAPS) as u32);
        let mut words = cqe.0;
        words[15] = words[15] & ((1 << OWNER_SHIFT) - 1) | owner_bits << OWNER_SHIFT;
        memory.publish(
            self.region.address(self.next % self.entries * CQE_SIZE),
            &words,
        );
        self.next += 1;
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(cqe);
    }

    /// Moves on by a whole ring without writing.
    pub fn skip_lap(&mut self) {
        self.next += self.entries;
    }

    /// Takes a doorbell. `strict` applies the rules about repeats and distance.
    pub fn ring(&mut self, index: u64, arm: bool, strict: bool) -> Result<(), String> {
        let span = self.entries * OWNER_LAPS;
        if index >= span {
            return Err(format!("index {index} is not reduced modulo {span}"));
        }
        let step = (index + span - self.last_index) % span;
        if strict && step == 0 {
            self.dropped_doorbells += 1;
            return Ok(());
        }
        if strict && step >= span / 2 {
            self.dropped_doorbells += 1;
            return Err(format!(
                "index {index} is 4 rings or more ahead of the last one, {}",
                self.last_index
            ));
        }
        self.last_index = index;

        // Half of all indices lie in the future. For the others the event is due at once.
        let ahead = (index + span - self.next % span) % span;
        self.armed_at = arm.then_some(if ahead < span / 2 {
            self.next + ahead
        } else {
            0
        });
        Ok(())
    }

    /// Whether an event is due. If so, the CQ is no longer armed.
    pub fn take_event(&mut self) -> bool {
        self.armed_at.take_if(|index| *index < self.next).is_some()
    }
}
