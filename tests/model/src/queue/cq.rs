// SPDX-License-Identifier: GPL-2.0

//! Completion queues: the CQE format, owner bits, and arming at an index.

use std::collections::VecDeque;

use serde::Serialize;

use super::wq::WqType;
use super::{owner_bits, DoorbellState, OWNER_PASSES};
use crate::bits::{pack, BitField};
use crate::dma_region::DmaRegion;
use crate::guest_memory::GuestMemory;

pub const CQE_SIZE: u64 = 64;
pub const CQE_WORDS: usize = CQE_SIZE as usize / 4;
const HISTORY_LEN: usize = 8;

/// A `struct gdma_cqe`. [`CompletionQueue::push`] adds the owner bits.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Cqe(pub [u32; CQE_WORDS]);

impl Cqe {
    // `cqe_info`, the last word. The format of the words before it depends on the CQ's owner.
    pub const WQ_NUM: BitField = BitField::bits(15, 23, 0);
    const IS_SQ: BitField = BitField::bit(15, 24);
    pub const INFO_RESERVED: BitField = BitField::bits(15, 28, 25);
    pub const OWNER_BITS: BitField = BitField::bits(15, 31, 29);

    /// Builds a CQE for a work queue. Fields that are not in `values` are zero.
    pub fn new(wq_type: WqType, wq_id: u32, values: &[(BitField, u32)]) -> Self {
        let mut words = pack(values);
        Self::WQ_NUM.set(&mut words, wq_id);
        Self::IS_SQ.set(&mut words, (wq_type == WqType::Send).into());
        Self(words)
    }

    /// Builds a CQE that starts with `words`. A full 16 words replace the work queue's id too.
    pub fn from_words(wq_type: WqType, wq_id: u32, words: &[u32]) -> Self {
        let mut cqe = Self::new(wq_type, wq_id, &[]);
        cqe.0[..words.len()].copy_from_slice(words);
        cqe
    }

    pub fn wq_type(&self) -> WqType {
        if Self::IS_SQ.is_set(&self.0) {
            WqType::Send
        } else {
            WqType::Recv
        }
    }
}

/// The part of the device that writes to a CQ.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CqOwner {
    #[serde(rename = "channel")]
    Hwc,
    Eth,
    Rdma,
}

/// A ring of CQEs. The device does not know how far the driver has read, so it overwrites old
/// entries without a check.
pub struct CompletionQueue {
    pub owner: CqOwner,
    pub eq_id: u32,
    pub doorbell: DoorbellState,
    pub entries: u64,
    /// The last few CQEs, newest last.
    pub history: VecDeque<Cqe>,
    /// The number of completion events so far.
    pub events: u64,
    pub dropped_doorbells: u64,
    /// How many of the next completion events are replaced by throttle events.
    pub throttled_events: u32,
    region: DmaRegion,
    /// The free-running index of the next CQE. It starts at `entries`, because the first pass is
    /// number 1.
    next_index: u64,
    /// The CQ sends an event once the CQE with this free-running index is written.
    armed_at: Option<u64>,
    /// The index in the last doorbell that was not dropped.
    last_doorbell_index: u64,
}

impl CompletionQueue {
    /// Creates a CQ in the first `size` bytes of `region`. `size` must be a power of two.
    pub fn new(
        owner: CqOwner,
        region: DmaRegion,
        size: u32,
        eq_id: u32,
        doorbell_page: u32,
    ) -> Self {
        let entries = u64::from(size) / CQE_SIZE;
        Self {
            owner,
            eq_id,
            doorbell: DoorbellState::new(doorbell_page),
            entries,
            history: VecDeque::new(),
            events: 0,
            dropped_doorbells: 0,
            throttled_events: 0,
            region,
            next_index: entries,
            armed_at: (owner == CqOwner::Hwc).then_some(entries),
            last_doorbell_index: entries - 1,
        }
    }

    pub fn written(&self) -> u64 {
        self.next_index - self.entries
    }

    pub fn is_armed(&self) -> bool {
        self.armed_at.is_some()
    }

    /// Writes the next CQE. A test can force wrong owner bits.
    pub fn push(&mut self, memory: &GuestMemory, cqe: Cqe, forced_owner_bits: Option<u32>) {
        let owner = forced_owner_bits.unwrap_or(owner_bits(self.next_index, self.entries));
        let mut words = cqe.0;
        Cqe::OWNER_BITS.set(&mut words, owner);
        memory.write_entry(
            self.region
                .address(self.next_index % self.entries * CQE_SIZE),
            &words,
        );
        self.next_index += 1;
        if self.history.len() == HISTORY_LEN {
            self.history.pop_front();
        }
        self.history.push_back(cqe);
    }

    /// Skips a whole pass through the ring, so that the next CQE looks like an overrun.
    pub fn skip_pass(&mut self) {
        self.next_index += self.entries;
    }

    /// With `strict`, drops a doorbell that repeats the last index, and refuses one that is four
    /// passes or more ahead of it.
    pub fn handle_doorbell(&mut self, index: u64, arm: bool, strict: bool) -> Result<(), String> {
        let index_modulus = self.entries * OWNER_PASSES;
        if index >= index_modulus {
            return Err(format!(
                "index {index} is not reduced modulo {index_modulus}"
            ));
        }
        let step = (index + index_modulus - self.last_doorbell_index) % index_modulus;
        if strict && step == 0 {
            self.dropped_doorbells += 1;
            return Ok(());
        }
        if strict && step >= index_modulus / 2 {
            self.dropped_doorbells += 1;
            return Err(format!(
                "index {index} is 4 rings or more ahead of the last one, {}",
                self.last_doorbell_index
            ));
        }
        self.last_doorbell_index = index;

        // An index less than four passes ahead of the next CQE is in the future. Any other names a
        // CQE that is already written, so the event is due at once.
        let ahead = (index + index_modulus - self.next_index % index_modulus) % index_modulus;
        self.armed_at = arm.then_some(if ahead < index_modulus / 2 {
            self.next_index + ahead
        } else {
            0
        });
        Ok(())
    }

    /// Returns whether a completion event is due, and disarms the CQ if so.
    pub fn take_event(&mut self) -> bool {
        self.armed_at
            .take_if(|index| *index < self.next_index)
            .is_some()
    }
}
