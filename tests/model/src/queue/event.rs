// SPDX-License-Identifier: GPL-2.0

//! Event queues.

use std::collections::VecDeque;

use super::{Bell, OWNER_LAPS, OWNER_SHIFT};
use crate::bits::bits;
use crate::dma::{GuestMemory, Region};
use crate::objects::Device;

const EQE_SIZE: u64 = 16;

/// An EQE without its owner bits.
#[derive(Clone, Copy)]
pub struct Event {
    pub kind: u8,
    pub details: [u32; 3],
    /// Further bits of the word that has the type.
    pub reserved: u32,
}

impl Event {
    pub const COMPLETION: u8 = 3;
    pub const THROTTLE: u8 = 4;
    pub const TEST: u8 = 64;
    pub const CHANNEL_IDS: u8 = 129;
    pub const CHANNEL_DATA: u8 = 130;
    pub const CHANNEL_READY: u8 = 131;
    pub const RECONFIGURE: u8 = 133;
    pub const SERVICE: u8 = 134;
    pub const RESET_REQUEST: u8 = 135;
    pub const QP_FATAL: u8 = 176;

    pub fn new(kind: u8, detail: u32) -> Self {
        Self {
            kind,
            details: [detail, 0, 0],
            reserved: 0,
        }
    }

    pub fn is_completion_of(&self, cq_id: u32) -> bool {
        self.kind == Self::COMPLETION && bits(self.details[0], 23, 0) == cq_id
    }
}

/// A ring of EQEs. It starts armed, and never overflows: events wait for room.
pub struct EventQueue {
    pub device: Device,
    pub vector: usize,
    pub bell: Bell,
    pub waiting: VecDeque<Event>,
    region: Region,
    entries: u64,
    next: u64,
    consumer: u64,
    armed: bool,
}

impl EventQueue {
    /// A ring over all of `region`, whose length is a power of two.
    pub fn new(device: Device, region: Region, vector: usize) -> Self {
        let entries = region.length / EQE_SIZE;
        Self {
            device,
            vector,
            bell: Bell::new(device.doorbell_page()),
            waiting: VecDeque::new(),
            region,
            entries,
            next: entries,
            consumer: entries,
            armed: true,
        }
    }

    /// Takes a doorbell, which says how far the driver has read.
    pub fn ring(&mut self, index: u64, arm: bool) -> Result<(), String> {
        let span = self.entries * OWNER_LAPS;
        let consumer = self.consumer + (index + span - self.consumer % span) % span;
        if consumer > self.next {
            return Err(format!("index {index} is past the last event"));
        }
        (self.consumer, self.armed) = (consumer, arm);
        Ok(())
    }

    /// Writes the waiting events that fit, and returns whether to interrupt.
    pub fn flush(&mut self, memory: &GuestMemory) -> bool {
        while self.next - self.consumer < self.entries {
            let Some(Event {
                kind,
                details: [a, b, c],
                reserved,
            }) = self.waiting.pop_front()
            else {
                break;
            };
            let lap = (self.next / self.entries % OWNER_LAPS) as u32;
            let info = u32::from(kind) | reserved | lap << OWNER_SHIFT;
            memory.publish(
                self.region.address(self.next % self.entries * EQE_SIZE),
                &[a, b, c, info],
            );
            self.next += 1;
        }
        self.next != self.consumer && std::mem::take(&mut self.armed)
    }
}
