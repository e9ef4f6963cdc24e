// SPDX-License-Identifier: GPL-2.0

//! The shadow queue under every interleaving and reordering that loom knows.
//!
//! Build with `RUSTFLAGS="--cfg loom"`.
//!
//! A slot is made of atomics, and loom never lets a load see a later store, so by itself it would
//! miss a slot that is reused too early. Each slot here therefore guards a plain cell as well, on
//! which loom reports any two accesses that the indices do not order.

#![cfg(loom)]

use std::rc::Rc;

use gdma::{
    hw::{cqe::CqeSlot, doorbell::DoorbellOffset, wqe::BasicUnit},
    platform::{Doorbell, OutOfMemory, Platform, Ring},
    post::{
        shadow::{self, Consumer, Producer},
        ShadowWqe,
    },
};
use loom::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

/// The shadow queue has no use for a device.
#[derive(Clone, Copy)]
enum NoDevice {}

impl Ring for NoDevice {
    fn size(&self) -> u32 {
        match *self {}
    }

    fn write(&self, _: u32, _: BasicUnit) {}

    fn write_aligned_pair(&self, _: u32, _: [BasicUnit; 2]) {}

    fn read(&self, _: u32) -> BasicUnit {
        unreachable!()
    }

    fn cqe(&self, _: u32) -> impl CqeSlot {
        *self
    }
}

impl CqeSlot for NoDevice {
    fn cqe_info(&self) -> u32 {
        match *self {}
    }

    fn cqe_data<const N: usize>(&self) -> [u32; N] {
        match *self {}
    }
}

impl Doorbell for NoDevice {
    fn ring(&self, _: DoorbellOffset, _: u64) {}
}

/// Loom's threads all run on one of the host's, and `Rc` adds no ordering of its own.
struct Loom;

impl Platform for Loom {
    type Ring = NoDevice;
    type Doorbell = NoDevice;
    type QpRef = ();
    type CqLog = ();
    type WrId = u64;
    type WrIdCell = AtomicU64;
    type Boxed<T> = Box<T>;
    type Shared<T> = Rc<T>;
    type Array<T> = Vec<T>;
    type Slots = Vec<(AtomicU64, AtomicU64)>;

    fn load_wr_id(cell: &AtomicU64) -> u64 {
        cell.load(Relaxed)
    }

    fn store_wr_id(cell: &AtomicU64, wr_id: u64) {
        cell.store(wr_id, Relaxed);
    }

    fn report_cqe(_: &(), _: Option<&()>, _: gdma::wc::CqeReport) {}

    fn slots(mask: u32) -> Result<Self::Slots, OutOfMemory> {
        Self::array(mask as usize + 1, Default::default)
    }

    fn slot(slots: &Self::Slots, index: u32) -> (&AtomicU64, &AtomicU64) {
        let (wr_id, word) = &slots[index as usize % slots.len()];
        (wr_id, word)
    }

    fn share<T>(value: T) -> Result<Rc<T>, OutOfMemory> {
        Ok(Rc::new(value))
    }

    fn array<T>(len: usize, element: impl FnMut() -> T) -> Result<Vec<T>, OutOfMemory> {
        Ok(std::iter::repeat_with(element).take(len).collect())
    }
}

/// WR `n`, which differs from the others and from an unused slot in every field.
fn shadow_wqe(n: u32) -> ShadowWqe<u64> {
    ShadowWqe::recv(u64::from(n) + 1, 32 * (n + 1), n + 1)
}

/// One end of a queue, the cells that its slots guard, and how many WRs it has dealt with.
struct End<T> {
    queue: T,
    cells: Rc<[Cell<u32>]>,
    count: u32,
}

type Poster = End<Producer<Loom>>;
type Poller = End<Consumer<Loom>>;

impl<T> End<T> {
    fn cell(&self, n: u32) -> &Cell<u32> {
        &self.cells[n as usize % self.cells.len()]
    }
}

impl Poster {
    /// Posts a list of up to `wrs`, as far as there is room.
    fn post(&mut self, wrs: u32) {
        for _ in 0..wrs {
            if self.queue.push(shadow_wqe(self.count)) {
                self.cell(self.count).set(self.count);
                self.count += 1;
            }
        }
        self.queue.publish();
    }
}

impl Poller {
    /// Retires up to `budget` WRs, which have to be the next ones and whole.
    fn poll(&mut self, budget: usize) {
        let mut pending = self.queue.pending();
        for seen in pending.by_ref().take(budget) {
            assert_eq!(seen, shadow_wqe(self.count));
            let cell = &self.cells[self.count as usize % self.cells.len()];
            assert_eq!(cell.get(), self.count);
            self.count += 1;
        }
        pending.retire();
    }
}

/// A queue whose indices wrap after the first WR.
fn ends(capacity: u32) -> (Poster, Poller) {
    let (producer, consumer) = shadow::new(capacity, u32::MAX).unwrap();
    let cells: Rc<[_]> = (0..capacity).map(|_| Cell::new(u32::MAX)).collect();
    let poster = End {
        queue: producer,
        cells: cells.clone(),
        count: 0,
    };
    let poller = End {
        queue: consumer,
        cells,
        count: 0,
    };
    (poster, poller)
}

/// Runs `post` and `poll` at once, then `check`.
///
/// What loom explores depends on which thread it starts with, so each end gets to be that one.
fn race(capacity: u32, post: fn(&mut Poster), poll: fn(&mut Poller), check: fn(Poster, Poller)) {
    loom::model(move || {
        let (mut poster, poller) = ends(capacity);
        let polling = spawn(poller, poll);
        post(&mut poster);
        check(poster, polling.join().unwrap());
    });
    loom::model(move || {
        let (poster, mut poller) = ends(capacity);
        let posting = spawn(poster, post);
        poll(&mut poller);
        check(posting.join().unwrap(), poller);
    });
}

fn spawn<T: 'static>(mut end: T, work: fn(&mut T)) -> thread::JoinHandle<T> {
    thread::spawn(move || {
        work(&mut end);
        end
    })
}

fn every_wr_comes_out_once(poster: Poster, mut poller: Poller) {
    poller.poll(usize::MAX);
    assert_eq!(poller.count, poster.count);
    assert!(poller.count > 0 && poller.queue.is_empty());
}

#[test]
fn one_slot_goes_back_and_forth() {
    race(
        1,
        |poster| (0..3).for_each(|_| poster.post(1)),
        |poller| (0..2).for_each(|_| poller.poll(1)),
        every_wr_comes_out_once,
    );
}

#[test]
fn lists_meet_polls_of_another_size() {
    race(
        2,
        |poster| (0..2).for_each(|_| poster.post(2)),
        |poller| (1..=2).for_each(|budget| poller.poll(budget)),
        every_wr_comes_out_once,
    );
}

#[test]
fn clearing_hands_the_slots_back() {
    loom::model(|| {
        let (mut poster, mut poller) = ends(1);
        poster.post(1);
        let posting = spawn(poster, |poster| poster.post(1));
        assert_eq!(poller.cell(0).get(), 0);
        poller.queue.clear();

        let mut poster = posting.join().unwrap();
        poster.post(1);
        assert_eq!(poster.count, 2);
    });
}
