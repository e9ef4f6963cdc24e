// SPDX-License-Identifier: GPL-2.0

//! Reading an EQ's ring.

use std::{cell::RefCell, rc::Rc};

use gdma::{
    eq::EqRing,
    hw::{eqe::Eqe, QueueId},
};

use crate::rig::platform::{FakeDoorbell, Memory};

const ID: u32 = 9;
const ENTRIES: u32 = 16;
const COMPLETION: u32 = 3;

/// An EQ, and the device's end of it.
struct Eq {
    reader: EqRing<Memory, FakeDoorbell>,
    memory: Memory,
    /// The index of the next entry that the device writes.
    next: u32,
    doorbells: Rc<RefCell<Vec<(u16, u64)>>>,
}

impl Eq {
    fn new() -> Self {
        let (memory, doorbells) = (Memory::new(ENTRIES * 16), Rc::new(RefCell::new(Vec::new())));
        let log = doorbells.clone();
        let doorbell = FakeDoorbell(Box::new(move |at, value| {
            log.borrow_mut().push((at, value))
        }));
        Self {
            reader: EqRing::new(ID, memory.clone(), doorbell),
            memory,
            next: ENTRIES,
            doorbells,
        }
    }

    fn write(&mut self, info: u32, details: [u32; 3]) {
        let info = info | (self.next / ENTRIES) << 29;
        for (index, word) in (0..).zip(details.into_iter().chain([info])) {
            self.memory.word(self.next * 16, index).set(word);
        }
        self.next += 1;
    }

    fn poll(&mut self) -> Vec<Eqe> {
        let mut events = Vec::new();
        self.reader.poll(|event| events.push(event));
        events
    }

    #[track_caller]
    fn assert_armed_at(&self, index: u32) {
        let value = 1 << 63 | u64::from(index % (8 * ENTRIES)) << 32 | u64::from(ID);
        assert_eq!(self.doorbells.take(), [(0xff8, value)]);
    }
}

fn completion(id: u32) -> Eqe {
    Eqe::Completion(QueueId::new(id).unwrap())
}

#[test]
fn each_event_is_read_once_through_all_owner_bits() {
    let mut eq = Eq::new();
    for id in 0..20 * ENTRIES {
        eq.write(COMPLETION, [id, 0, 0]);
        assert_eq!(eq.poll(), [completion(id)]);
        eq.assert_armed_at(eq.next);
        assert_eq!(eq.poll(), []);
        assert_eq!(eq.doorbells.take(), [], "an empty EQ was armed again");
    }
}

#[test]
fn one_interrupt_reads_five_events_and_arms_for_the_rest() {
    let mut eq = Eq::new();
    (0..7).for_each(|id| eq.write(COMPLETION, [id, 0, 0]));
    assert_eq!(eq.poll(), [0, 1, 2, 3, 4].map(completion));
    eq.assert_armed_at(ENTRIES + 5);
    assert_eq!(eq.poll(), [5, 6].map(completion));
}

#[test]
fn each_type_is_decoded_whatever_its_unused_bits() {
    let mut eq = Eq::new();
    for eqe_type in 0..=255 {
        let detail = if eqe_type == 176 { 5 } else { 0xff00_0005 };
        eq.write(0x1fff_ff00 | eqe_type, [detail, !0, !0]);
        let expected = match eqe_type {
            COMPLETION => completion(5),
            4 => Eqe::Throttle,
            64 => Eqe::Test,
            132 | 135 => Eqe::Service(eqe_type as u8),
            176 => Eqe::QpFatal(QueueId::new(5).unwrap()),
            _ => Eqe::Unknown(eqe_type as u8),
        };
        assert_eq!(eq.poll(), [expected]);
        eq.assert_armed_at(eq.next);
    }
}

#[test]
fn an_overrun_is_reported_and_reading_goes_on() {
    let mut eq = Eq::new();
    (0..2 * ENTRIES + 1).for_each(|id| eq.write(COMPLETION, [id, 0, 0]));
    assert_eq!(eq.poll(), [Eqe::Overrun, completion(2 * ENTRIES)]);
    eq.assert_armed_at(eq.next);
    eq.write(COMPLETION, [1, 0, 0]);
    assert_eq!(eq.poll(), [completion(1)]);
}
