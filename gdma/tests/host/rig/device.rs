// SPDX-License-Identifier: GPL-2.0

//! A device with one CQ, which acts when told to and panics when the driver breaks a rule.
//!
//! It spells out the formats by itself, so that a mistake in `gdma::hw` cannot cancel out.

use std::collections::BTreeMap;

use gdma::{hw::Side, platform::Ring};

use super::{platform::Memory, Queue};

/// The sender of every datagram.
pub const PEER: u32 = 0xab_cdef;

/// A CQE without its owner bits.
#[derive(Clone, Copy, Debug)]
pub struct Cqe {
    pub queue: Queue,
    pub body: [u32; 5],
}

impl Cqe {
    pub fn sent(qp: u32, wqe_offset: u32) -> Self {
        Self::of(Queue::send(qp), [1, wqe_offset, 0, 0, 0])
    }

    pub fn received(qp: u32, wqe_offset: u32, length: u32) -> Self {
        Self::of(Queue::receive(qp), [1, length, PEER, 0, wqe_offset])
    }

    pub fn error(queue: Queue, vendor_err: u32) -> Self {
        Self::of(queue, [34 | vendor_err << 8, 0, 0, 0, 0])
    }

    pub fn of(queue: Queue, body: [u32; 5]) -> Self {
        Self { queue, body }
    }
}

/// A WQE, as the device has decoded it.
#[derive(Debug)]
pub struct Wqe {
    pub wqe_offset: u32,
    pub signaled: bool,
    /// The addresses of the data SGEs.
    pub buffers: Vec<u64>,
}

struct DeviceWq {
    memory: Memory,
    consumer: u32,
    producer: u32,
    stopped: bool,
}

pub struct Device {
    /// Every doorbell so far, as an offset and a value.
    pub doorbells: Vec<(u16, u64)>,
    /// The completion events that are on their way to the driver.
    pub events: u32,
    pub cq: Memory,
    entries: u64,
    written: u64,
    last_index: u64,
    armed: bool,
    rings: BTreeMap<Queue, DeviceWq>,
}

impl Device {
    pub const CQ_ID: u32 = 0x12_3456;

    /// A device whose next CQE has the index `head`, with no CQE unread.
    pub fn new(cq: Memory, head: u64) -> Self {
        let entries = u64::from(cq.size() / 64);
        let mut device = Self {
            doorbells: Vec::new(),
            events: 0,
            cq,
            entries,
            written: head - entries,
            last_index: head - 1,
            armed: false,
            rings: BTreeMap::new(),
        };
        for _ in 0..entries {
            device.write(Cqe::of(Queue::receive(0), [0; 5]));
        }
        device
    }

    pub fn create(&mut self, queue: Queue, memory: Memory, origin: u32) {
        let ring = DeviceWq {
            memory,
            consumer: origin,
            producer: origin,
            stopped: false,
        };
        self.rings.insert(queue, ring);
    }

    pub fn stop(&mut self, qp: u32) {
        for queue in Queue::both(qp) {
            self.ring(queue).stopped = true;
        }
    }

    /// Skips the WQEs that are left, and keeps the positions.
    pub fn reset(&mut self, qp: u32) {
        for queue in Queue::both(qp) {
            let ring = self.ring(queue);
            (ring.consumer, ring.stopped) = (ring.producer, false);
        }
    }

    pub fn memory(&mut self, queue: Queue) -> &Memory {
        &self.ring(queue).memory
    }

    fn ring(&mut self, queue: Queue) -> &mut DeviceWq {
        self.rings.get_mut(&queue).expect("no such queue")
    }

    pub fn doorbell(&mut self, offset: u16, value: u64) {
        self.doorbells.push((offset, value));
        let (id, high) = (value as u32, (value >> 32) as u32);
        match offset {
            0x000 => self.work_doorbell(Queue::send(id), high),
            0x400 => self.work_doorbell(Queue::receive(id), high),
            0x800 if id == Self::CQ_ID => self.cq_doorbell(high & 0x7fff_ffff, high >> 31 == 1),
            _ => panic!("doorbell {value:#x} at {offset:#x}"),
        }
    }

    fn work_doorbell(&mut self, queue: Queue, position: u32) {
        let ring = self.ring(queue);
        assert_ne!(position, ring.producer, "a doorbell for nothing");
        let unread = position.wrapping_sub(ring.consumer);
        assert!(unread <= ring.memory.size(), "unread WQEs were overwritten");
        ring.producer = position;
    }

    fn cq_doorbell(&mut self, index: u32, arm: bool) {
        let (index, modulus) = (u64::from(index), 8 * self.entries);
        assert!(index < modulus, "the index is not reduced to eight laps");
        let ahead = index.wrapping_sub(self.last_index) % modulus;
        assert_ne!(ahead, 0, "the device drops a repeated doorbell");
        assert!(ahead < 4 * self.entries, "the index is four laps ahead");
        self.last_index += ahead;
        assert!(self.last_index <= self.written, "the index skips an entry");
        self.armed = arm;
        self.fire_if_due();
    }

    fn fire_if_due(&mut self) {
        if self.armed && self.last_index < self.written {
            self.armed = false;
            self.events += 1;
        }
    }

    /// Writes the next entry of the CQ, whether or not the driver has read the one in its place.
    pub fn write(&mut self, cqe: Cqe) {
        let position = (self.written % self.entries * 64) as u32;
        for (index, word) in (0..).zip(cqe.body) {
            self.cq.word(position, index).set(word);
        }
        let lap = (self.written / self.entries % 8) as u32;
        let cqe_info = cqe.queue.id | u32::from(cqe.queue.sends) << 24 | lap << 29;
        self.cq.word(position, 15).set(cqe_info);
        self.written += 1;
        self.fire_if_due();
    }

    /// Consumes the next WQE of `queue`, if it is running and a doorbell has announced one.
    pub fn fetch(&mut self, queue: Queue) -> Option<Wqe> {
        let ring = self.ring(queue);
        if ring.stopped || ring.consumer == ring.producer {
            return None;
        }
        let wqe_offset = ring.consumer;
        let word = |index| ring.memory.word(wqe_offset, index).get();
        let (sges, first_sge) = (word(1) & 0xff, 2 + (word(1) >> 8 & 7));
        let wqe = Wqe {
            wqe_offset,
            signaled: queue.side() == Side::Recv || word(2) & 1 << 6 != 0,
            buffers: (word(1) >> 11 & 1..sges)
                .map(|sge| first_sge + 4 * sge)
                .map(|at| u64::from(word(at + 1)) << 32 | u64::from(word(at)))
                .collect(),
        };
        let size = (4 * (first_sge + 4 * sges)).next_multiple_of(32);
        assert!(size <= ring.producer.wrapping_sub(wqe_offset), "half a WQE");
        ring.consumer = wqe_offset.wrapping_add(size);
        Some(wqe)
    }

    /// Carries out all sends of `qp`.
    pub fn transmit(&mut self, qp: u32) {
        while let Some(wqe) = self.fetch(Queue::send(qp)) {
            if wqe.signaled {
                self.write(Cqe::sent(qp, wqe.wqe_offset));
            }
        }
    }

    /// Puts a datagram of `length` bytes in the next receive of `qp`.
    pub fn deliver(&mut self, qp: u32, length: u32) {
        let wqe = self.fetch(Queue::receive(qp)).expect("no receive");
        self.write(Cqe::received(qp, wqe.wqe_offset, length));
    }

    /// Stops the QP of `queue` with an error CQE.
    pub fn fail(&mut self, queue: Queue, vendor_err: u32) {
        self.stop(queue.id);
        self.write(Cqe::error(queue, vendor_err));
    }
}
