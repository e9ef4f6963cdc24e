// SPDX-License-Identifier: GPL-2.0

//! Event queues, and the EQE format.

use std::collections::VecDeque;

use super::{owner_bits, DoorbellState, OWNER_PASSES};
use crate::bits::{pack, BitField};
use crate::dma_region::DmaRegion;
use crate::guest_memory::GuestMemory;
use crate::objects::GdmaDevice;

const EQE_SIZE: u64 = 16;

/// A `struct gdma_eqe`, without its owner bits.
#[derive(Clone, Copy)]
pub struct Eqe {
    pub eqe_type: u8,
    pub details: [u32; 3],
    /// The bits of `eqe_info` between the type and the owner bits. Only a quirk sets them.
    pub reserved: u32,
}

impl Eqe {
    // `enum gdma_eqe_type`, without the prefix `GDMA_EQE_`.
    pub const COMPLETION: u8 = 3;
    pub const THROTTLE: u8 = 4;
    pub const TEST_EVENT: u8 = 64;
    pub const HWC_INIT_EQ_ID_DB: u8 = 129;
    pub const HWC_INIT_DATA: u8 = 130;
    pub const HWC_INIT_DONE: u8 = 131;
    pub const HWC_SOC_RECONFIG_DATA: u8 = 133;
    pub const HWC_SOC_SERVICE: u8 = 134;
    pub const HWC_RESET_REQUEST: u8 = 135;
    pub const RNIC_QP_FATAL: u8 = 176;

    /// In the details of a completion event.
    pub const CQ_ID: BitField = BitField::bits(0, 23, 0);

    // `union gdma_eqe_info`, the last word.
    const TYPE: BitField = BitField::bits(3, 7, 0);
    const INFO_RESERVED: BitField = BitField::bits(3, 28, 8);
    const OWNER_BITS: BitField = BitField::bits(3, 31, 29);

    pub fn new(eqe_type: u8, detail: u32) -> Self {
        Self {
            eqe_type,
            details: [detail, 0, 0],
            reserved: 0,
        }
    }

    pub fn is_completion_of(&self, cq_id: u32) -> bool {
        self.eqe_type == Self::COMPLETION && Self::CQ_ID.get(&self.details) == cq_id
    }

    fn to_words(self, owner_bits: u32) -> [u32; 4] {
        let mut words = pack(&[
            (Self::TYPE, self.eqe_type.into()),
            (Self::INFO_RESERVED, self.reserved),
            (Self::OWNER_BITS, owner_bits),
        ]);
        words[..self.details.len()].copy_from_slice(&self.details);
        words
    }
}

/// A ring of EQEs. It starts armed, and never overflows.
pub struct EventQueue {
    pub device: GdmaDevice,
    pub vector: usize,
    pub doorbell: DoorbellState,
    /// The EQEs that wait for room in the ring.
    pub backlog: VecDeque<Eqe>,
    region: DmaRegion,
    entries: u64,
    // Free-running indices. They start at `entries`, because the first pass is number 1.
    producer: u64,
    consumer: u64,
    armed: bool,
}

impl EventQueue {
    /// Creates an EQ that fills `region`, whose length must be a power of two.
    pub fn new(device: GdmaDevice, region: DmaRegion, vector: usize) -> Self {
        let entries = region.length / EQE_SIZE;
        Self {
            device,
            vector,
            doorbell: DoorbellState::new(device.doorbell_page()),
            backlog: VecDeque::new(),
            region,
            entries,
            producer: entries,
            consumer: entries,
            armed: true,
        }
    }

    /// `index` tells how far the driver has read.
    pub fn handle_doorbell(&mut self, index: u64, arm: bool) -> Result<(), String> {
        let index_modulus = self.entries * OWNER_PASSES;
        let consumer =
            self.consumer + (index + index_modulus - self.consumer % index_modulus) % index_modulus;
        if consumer > self.producer {
            return Err(format!("index {index} is past the last event"));
        }
        (self.consumer, self.armed) = (consumer, arm);
        Ok(())
    }

    /// Writes as much of the backlog as fits, and returns whether to raise the interrupt.
    pub fn write_backlog(&mut self, memory: &GuestMemory) -> bool {
        while self.producer - self.consumer < self.entries {
            let Some(eqe) = self.backlog.pop_front() else {
                break;
            };
            let address = self.region.address(self.producer % self.entries * EQE_SIZE);
            memory.write_entry(
                address,
                &eqe.to_words(owner_bits(self.producer, self.entries)),
            );
            self.producer += 1;
        }
        self.producer != self.consumer && std::mem::take(&mut self.armed)
    }
}
