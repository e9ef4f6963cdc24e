// SPDX-License-Identifier: GPL-2.0

//! A [`Platform`] on the heap.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::atomic::AtomicU64,
};

use gdma::{
    hw::{cqe::CqeSlot, doorbell::DoorbellOffset, wqe::BasicUnit},
    platform::{Doorbell, OutOfMemory, Platform, Ring, RingReader},
    wc::CqeReport,
};

thread_local! {
    static ALLOCATIONS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// Runs `body`, in which `gdma`'s allocations fail after the first `allowed`.
pub fn with_allocations<T>(allowed: usize, body: impl FnOnce() -> T) -> T {
    ALLOCATIONS_LEFT.set(allowed);
    let result = body();
    ALLOCATIONS_LEFT.set(usize::MAX);
    result
}

fn allocate() -> Result<(), OutOfMemory> {
    ALLOCATIONS_LEFT.set(ALLOCATIONS_LEFT.get().checked_sub(1).ok_or(OutOfMemory)?);
    Ok(())
}

/// The CQEs that polls have reported, each with its QP's number.
pub type CqLog = Rc<RefCell<Vec<(Option<u32>, CqeReport)>>>;

pub struct Host;

impl Platform for Host {
    type Ring = Memory;
    type Doorbell = FakeDoorbell;
    /// The QP's number.
    type QpRef = u32;
    type CqLog = CqLog;
    type WrId = u64;
    type WrIdCell = Cell<u64>;
    type Boxed<T> = Box<T>;
    type Shared<T> = Rc<T>;
    type Array<T> = Vec<T>;
    type Slots = Vec<(Cell<u64>, AtomicU64)>;

    fn load_wr_id(cell: &Cell<u64>) -> u64 {
        cell.get()
    }

    fn store_wr_id(cell: &Cell<u64>, wr_id: u64) {
        cell.set(wr_id);
    }

    fn report_cqe(log: &CqLog, qp: Option<&u32>, report: CqeReport) {
        log.borrow_mut().push((qp.copied(), report));
    }

    fn share<T>(value: T) -> Result<Rc<T>, OutOfMemory> {
        allocate().map(|()| Rc::new(value))
    }

    fn array<T>(len: usize, element: impl FnMut() -> T) -> Result<Vec<T>, OutOfMemory> {
        allocate().map(|()| std::iter::repeat_with(element).take(len).collect())
    }

    fn slots(mask: u32) -> Result<Self::Slots, OutOfMemory> {
        assert!((mask + 1).is_power_of_two());
        Self::array(mask as usize + 1, Default::default)
    }

    fn slot(slots: &Self::Slots, index: u32) -> (&Cell<u64>, &AtomicU64) {
        let (wr_id, word) = &slots[index as usize % slots.len()];
        (wr_id, word)
    }
}

/// A ring as 32-bit words. A clone is another view of the same memory.
#[derive(Clone)]
pub struct Memory(Rc<[Cell<u32>]>);

impl Memory {
    pub fn new(size: u32) -> Self {
        Self(vec![Cell::new(0); size as usize / 4].into())
    }

    /// Word `index` of the entry at byte `position`.
    pub fn word(&self, position: u32, index: u32) -> &Cell<u32> {
        &self.0[(position as usize / 4 + index as usize) % self.0.len()]
    }

    pub fn words(&self, position: u32, count: u32) -> Vec<u32> {
        (0..count).map(|i| self.word(position, i).get()).collect()
    }
}

impl Ring for Memory {
    fn size(&self) -> u32 {
        self.0.len() as u32 * 4
    }

    fn write(&self, position: u32, unit: BasicUnit) {
        assert_eq!(position % 32, 0, "a write straddles two units");
        for (index, pair) in (0..).step_by(2).zip(unit) {
            self.word(position, index).set(pair as u32);
            self.word(position, index + 1).set((pair >> 32) as u32);
        }
    }

    fn write_aligned_pair(&self, position: u32, [first, second]: [BasicUnit; 2]) {
        assert_eq!(position % 64, 0, "a pair may straddle two pages");
        self.write(position, first);
        self.write(position + 32, second);
    }

    fn read(&self, position: u32) -> BasicUnit {
        let word = |index| u64::from(self.word(position, index).get());
        [0, 2, 4, 6].map(|index| word(index + 1) << 32 | word(index))
    }

    fn cqe(&self, position: u32) -> impl CqeSlot {
        assert_eq!(position % 64, 0, "a read straddles two CQEs");
        Slot(self, position)
    }
}

impl RingReader for Memory {
    fn size_in_bytes(&self) -> u32 {
        self.size()
    }

    fn read_word(&self, offset: u32) -> u32 {
        assert!(offset % 4 == 0 && offset < self.size(), "{offset}");
        self.word(offset, 0).get()
    }
}

struct Slot<'a>(&'a Memory, u32);

impl CqeSlot for Slot<'_> {
    fn cqe_info(&self) -> u32 {
        self.0.word(self.1, 15).get()
    }

    fn cqe_data<const N: usize>(&self) -> [u32; N] {
        std::array::from_fn(|index| self.0.word(self.1, index as u32).get())
    }
}

/// A doorbell page that passes each write, as an offset and a value, to a closure.
pub struct FakeDoorbell(pub Box<dyn Fn(u16, u64)>);

impl Doorbell for FakeDoorbell {
    fn ring(&self, offset: DoorbellOffset, value: u64) {
        (self.0)(offset as u16, value);
    }
}
