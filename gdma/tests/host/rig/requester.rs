// SPDX-License-Identifier: GPL-2.0

//! The device's side of an RC requester. It acts when told to, and panics on a wrong WQE.
//!
//! It orders WRs as little as it may: only a fence makes the SQ and the MMQ wait for each other.

use std::collections::VecDeque;

use gdma::{hw::rc_wqe::SeqNumbers, platform::Ring};

use super::{device::Cqe, platform::Memory, Queue};

pub const MTU: u32 = 256;

/// The QP's queues. Its two sides are numbered apart.
pub const REQUESTER_SQ: Queue = Queue::send(8);
pub const RESPONDER_SQ: Queue = Queue::send(9);
pub const MMQ: Queue = Queue::send(10);
pub const RESPONDER_RQ: Queue = Queue::receive(20);
pub const REQUESTER_RQ: Queue = Queue::receive(21);

const MASK: u32 = 0xff_ffff;

fn has_reached(number: u32, other: u32) -> bool {
    number.wrapping_sub(other) & 1 << 23 == 0
}

impl Cqe {
    pub fn acknowledged(psn: u32) -> Self {
        Self::of(REQUESTER_RQ, [7, 0x1f << 24, psn & MASK, 0, 0])
    }

    pub fn mm_op_done(fsn: u32) -> Self {
        Self::of(MMQ, [8, 0, fsn & MASK, 0, 0])
    }

    /// An error with a PSN or an FSN, and an opcode above it.
    pub fn error_at(queue: Queue, vendor_err: u32, number: u32) -> Self {
        Self::of(queue, [34 | vendor_err << 8, 0, number | 0xff << 24, 0, 0])
    }
}

pub struct Wqes {
    pub memory: Memory,
    consumer: u32,
    producer: u32,
}

impl Wqes {
    pub fn new(size: u32, origin: u32) -> Self {
        Self {
            memory: Memory::new(size),
            consumer: origin,
            producer: origin,
        }
    }

    /// The words of the next WQE.
    fn peek(&self) -> Option<Vec<u32>> {
        let header = self.memory.word(self.consumer, 1).get();
        let first_sge = if header >> 8 & 7 == 7 { 12 } else { 4 };
        let words = (first_sge + 4 * (header & 0xff)).next_multiple_of(8);
        (self.consumer != self.producer).then(|| self.memory.words(self.consumer, words))
    }

    fn take(&mut self) -> Vec<u32> {
        let wqe = self.peek().expect("no WQE was announced");
        self.consumer = self.consumer.wrapping_add(4 * wqe.len() as u32);
        wqe
    }
}

/// A WR of the SQ that is not yet acknowledged.
struct InFlight {
    wr_id: u64,
    last_psn: u32,
    is_read: bool,
}

/// Each WR has its `wr_id` as the address of its first buffer, or else as its key.
pub struct RequesterDevice {
    pub sq: Wqes,
    pub mmq: Wqes,
    pub read_rq: Wqes,
    pub doorbells: Vec<(u16, u64)>,
    /// The CQEs that are due.
    pub cqes: Vec<Cqe>,
    /// The WRs that have succeeded.
    pub done: Vec<u64>,
    /// Whether an unsignaled WR of the MMQ gets a CQE.
    pub reports_unsignaled_mm_ops: bool,
    pub stopped: bool,
    next: SeqNumbers,
    unacknowledged: u32,
    in_flight: VecDeque<InFlight>,
    armed: Option<u32>,
}

impl RequesterDevice {
    pub fn new([sq, mmq, read_rq]: [Wqes; 3]) -> Self {
        Self {
            sq,
            mmq,
            read_rq,
            doorbells: Vec::new(),
            cqes: Vec::new(),
            done: Vec::new(),
            reports_unsignaled_mm_ops: false,
            stopped: false,
            next: SeqNumbers::starting_at(0),
            unacknowledged: 0,
            in_flight: VecDeque::new(),
            armed: None,
        }
    }

    /// Skips the WQEs that are left, and starts a connection.
    pub fn start(&mut self, numbers: SeqNumbers) {
        for ring in [&mut self.sq, &mut self.mmq, &mut self.read_rq] {
            ring.consumer = ring.producer;
        }
        (self.next, self.unacknowledged) = (numbers, numbers.psn);
        (self.armed, self.stopped) = (None, false);
        self.in_flight.clear();
    }

    pub fn doorbell(&mut self, offset: u16, value: u64) {
        self.doorbells.push((offset, value));
        let (low, high) = (value as u32, (value >> 32) as u32);
        let ring = match (offset, low) {
            (0x000, 8) => &mut self.sq,
            (0x000, 10) => &mut self.mmq,
            (0x400, 21) => &mut self.read_rq,
            (0x400, _) if low & MASK == RESPONDER_RQ.id => return,
            (0x408, 0x100_0015) if high <= MASK => {
                self.armed = Some(high);
                return self.fire_if_due();
            }
            _ => panic!("doorbell {value:#x} at {offset:#x}"),
        };
        assert_ne!(high, ring.producer, "a doorbell for nothing");
        assert!(high.wrapping_sub(ring.consumer) <= ring.memory.size());
        ring.producer = high;
    }

    fn fire_if_due(&mut self) {
        let latest = self.unacknowledged.wrapping_sub(1);
        if !self.stopped
            && self
                .armed
                .take_if(|psn| has_reached(latest, *psn))
                .is_some()
        {
            self.cqes.push(Cqe::acknowledged(latest));
        }
    }

    /// Starts the next WR of the SQ, unless it has to wait.
    pub fn transmit(&mut self) -> bool {
        let Some(wqe) = self.sq.peek().filter(|_| !self.stopped) else {
            return false;
        };
        let waits_for_mmq = wqe[2] & 1 << 5 != 0;
        let is_fenced = wqe[1] & 1 << if waits_for_mmq { 14 } else { 13 } != 0;
        if waits_for_mmq && !has_reached(self.next.fsn, wqe[9])
            || is_fenced && self.in_flight.iter().any(|wr| wr.is_read)
        {
            return false;
        }
        self.sq.take();
        let numbers = [self.next.psn & MASK, self.next.ssn & MASK];
        assert_eq!([wqe[2] >> 8, wqe[3]], numbers);
        let is_read = wqe[2] & 0x1f == 7;
        let sges = if is_read {
            assert_eq!(wqe[8], self.next.rsn.into());
            self.next.rsn = self.next.rsn.wrapping_add(1);
            let buffers = self.read_rq.take();
            assert_eq!(buffers[2..4], numbers);
            buffers[4..][..4 * (buffers[1] & 0xff) as usize].to_vec()
        } else {
            wqe[12..wqe.len() - 4 * (wqe[0] & 0x1f) as usize].to_vec()
        };
        let length: u32 = sges.chunks(4).map(|sge| sge[3]).sum();
        self.next.psn = self.next.psn.wrapping_add(length.div_ceil(MTU).max(1));
        self.next.ssn += 1;
        self.in_flight.push_back(InFlight {
            wr_id: sges[0].into(),
            last_psn: self.next.psn.wrapping_sub(1),
            is_read,
        });
        true
    }

    /// Has the peer acknowledge up to `packets` more.
    pub fn acknowledge(&mut self, packets: u32) -> bool {
        let packets = packets.min(self.next.psn.wrapping_sub(self.unacknowledged));
        if self.stopped || packets == 0 {
            return false;
        }
        self.unacknowledged = self.unacknowledged.wrapping_add(packets);
        while let Some(oldest) = self.in_flight.front() {
            if has_reached(oldest.last_psn, self.unacknowledged) {
                break;
            }
            self.done.push(oldest.wr_id);
            self.in_flight.pop_front();
        }
        self.fire_if_due();
        true
    }

    /// The next WQE of the MMQ, unless it has to wait.
    fn due_mm_op(&mut self) -> Option<Vec<u32>> {
        let wqe = self.mmq.peek().filter(|_| !self.stopped)?;
        assert_eq!(wqe[2] >> 8, self.next.fsn & MASK);
        (wqe[1] & 1 << 13 == 0 || has_reached(self.unacknowledged, wqe[9])).then(|| self.mmq.take())
    }

    pub fn execute_mm_op(&mut self) -> bool {
        let Some(wqe) = self.due_mm_op() else {
            return false;
        };
        self.done.push(wqe[4].into());
        if self.reports_unsignaled_mm_ops || wqe[2] & 1 << 6 != 0 {
            self.cqes.push(Cqe::mm_op_done(self.next.fsn));
        }
        self.next.fsn += 1;
        true
    }

    /// Executes and acknowledges all WRs.
    pub fn run(&mut self) {
        while self.transmit() || self.execute_mm_op() || self.acknowledge(u32::MAX) {}
    }

    /// Fails the WR that `queue` is working on, if there is one, and returns its `wr_id`.
    pub fn fail(&mut self, queue: Queue, vendor_err: u32) -> Option<u64> {
        let (wr_id, number) = match queue {
            _ if self.stopped => return None,
            REQUESTER_SQ => (self.in_flight.front()?.wr_id, self.unacknowledged),
            REQUESTER_RQ => {
                let read = self.in_flight.iter().find(|wr| wr.is_read)?;
                (read.wr_id, read.last_psn)
            }
            _ => (self.due_mm_op()?[4].into(), self.next.fsn),
        };
        self.stopped = true;
        self.cqes.push(Cqe::error_at(queue, vendor_err, number));
        Some(wr_id)
    }
}
