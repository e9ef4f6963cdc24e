// SPDX-License-Identifier: GPL-2.0

//! A test bench for the data path: a fake device, and a minimal driver around `gdma`.

pub mod connection;
pub mod device;
pub mod platform;
pub mod requester;

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeMap,
    rc::Rc,
};

use gdma::{
    hw::{
        rc_wqe::ImmOrInv,
        status::WcStatus,
        wqe::{GdmaSge, WqeFlags},
        QueueId, QueueKey, Side,
    },
    poll::{
        CompletionQueue, CqRing, EmptyHint, QueueCompleter, QueueKind, QueueStats, QueueTables,
    },
    post::{shadow, PostError, UdSendWr, UdSender, WorkQueue, WqRing, WqSize},
    wc::{WcOpcode, WcSink, WorkCompletion},
};

use device::{Device, PEER};
use platform::{CqLog, FakeDoorbell, Host, Memory};

/// The length of each buffer that [`Rig::post`] posts.
pub const BUFFER: u32 = 100;

/// A work queue. Both queues of a QP have the QP's number as their id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue {
    pub id: u32,
    pub sends: bool,
}

impl Queue {
    pub const fn send(id: u32) -> Self {
        Self { id, sends: true }
    }

    pub const fn receive(id: u32) -> Self {
        Self { id, sends: false }
    }

    pub const fn both(id: u32) -> [Self; 2] {
        [Self::send(id), Self::receive(id)]
    }

    pub const fn side(self) -> Side {
        if self.sends {
            Side::Send
        } else {
            Side::Recv
        }
    }

    pub fn key(self) -> QueueKey {
        QueueKey::new(self.side(), QueueId::new(self.id).unwrap())
    }
}

/// A work completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub qp: u32,
    pub wc: WorkCompletion<u64>,
}

/// Spells out every field, so that a mistake in `gdma`'s constructors cannot cancel out.
pub fn succeeded(qp: u32, wr_id: u64, opcode: WcOpcode, byte_len: u32) -> Completion {
    let wc = WorkCompletion {
        wr_id,
        status: WcStatus::Success,
        opcode,
        vendor_err: 0,
        byte_len,
        src_qp: None,
        ex: ImmOrInv::None,
    };
    Completion { qp, wc }
}

pub fn sent(qp: u32, wr_id: u64) -> Completion {
    succeeded(qp, wr_id, WcOpcode::Send, 0)
}

pub fn received(qp: u32, wr_id: u64, byte_len: u32) -> Completion {
    let mut completion = succeeded(qp, wr_id, WcOpcode::Recv, byte_len);
    completion.wc.src_qp = Some(PEER);
    completion
}

pub fn failed(queue: Queue, wr_id: u64, status: WcStatus, vendor_err: u32) -> Completion {
    let opcode = if queue.sends {
        WcOpcode::Send
    } else {
        WcOpcode::Recv
    };
    let mut completion = succeeded(queue.id, wr_id, opcode, 0);
    (completion.wc.status, completion.wc.vendor_err) = (status, vendor_err);
    completion
}

pub fn flushed(queue: Queue, wr_id: u64) -> Completion {
    failed(queue, wr_id, WcStatus::WrFlushErr, 0xfff)
}

/// The results of one poll.
#[derive(Default)]
pub struct Polled {
    pub budget: usize,
    pub completions: Vec<Completion>,
    pub failed_qps: Vec<u32>,
    pub took_slow_path: bool,
}

impl WcSink<Host> for Polled {
    fn has_room(&self) -> bool {
        self.budget > 0
    }

    fn push(&mut self, &qp: &u32, wc: WorkCompletion<u64>) {
        self.budget = self.budget.checked_sub(1).expect("over budget");
        self.completions.push(Completion { qp, wc });
    }

    fn qp_failed(&mut self, &qp: &u32) {
        self.failed_qps.push(qp);
    }

    fn out_of_line(&mut self, slow_path: impl FnOnce(&mut Self)) {
        self.took_slow_path = true;
        slow_path(self);
    }
}

/// Where the free-running counters start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origins {
    /// How many CQEs the CQ has had.
    pub cq: u64,
    /// The offset of each work queue's first WQE.
    pub ring: u32,
    /// The index of each work queue's first shadow WQE.
    pub shadow: u32,
}

/// A CQ and its QPs, driven as `src/driver` drives them.
pub struct Rig {
    pub cq: CompletionQueue<Host>,
    pub empty_hint: EmptyHint<Host>,
    /// The QPs that polls have reported as failed.
    pub failed_qps: Vec<u32>,
    /// How often the driver would have called the completion handler.
    pub handler_calls: u32,
    pub log: CqLog,
    device: Rc<RefCell<Device>>,
    origins: Origins,
    random: u32,
    queues: BTreeMap<Queue, WorkQueue<Host>>,
    in_error: BTreeMap<u32, bool>,
}

impl Rig {
    /// A CQ of `entries` entries, without QPs.
    pub fn new(entries: u32, origins: Origins) -> Self {
        let (id, memory) = (QueueId::new(Device::CQ_ID), Memory::new(entries * 64));
        let head = origins.cq + u64::from(entries);
        let device = Rc::new(RefCell::new(Device::new(memory.clone(), head)));
        let empty_hint = EmptyHint::new(memory.clone());
        let ring = match origins.cq {
            0 => CqRing::new(id.unwrap(), memory, doorbell(&device)),
            _ => CqRing::starting_at(id.unwrap(), memory, doorbell(&device), head),
        };
        let log = CqLog::default();
        Self {
            cq: CompletionQueue::new(ring, log.clone()).unwrap(),
            log,
            empty_hint,
            failed_qps: Vec::new(),
            handler_calls: 0,
            device,
            origins,
            random: origins.shadow ^ entries,
            queues: BTreeMap::new(),
            in_error: BTreeMap::new(),
        }
    }

    /// A CQ of 16 entries, with `qps` that hold 8 WRs of 2 SGEs on each side.
    pub fn with_qps(qps: &[u32]) -> Self {
        let mut rig = Self::new(16, Origins::default());
        for &qp in qps {
            rig.create(qp, 8, 2);
        }
        rig
    }

    pub fn device(&self) -> RefMut<'_, Device> {
        self.device.borrow_mut()
    }

    pub fn queue(&mut self, queue: Queue) -> &mut WorkQueue<Host> {
        self.queues.get_mut(&queue).unwrap()
    }

    pub fn stats(&mut self, queue: Queue) -> QueueStats {
        self.cq.queue_stats(queue.key()).unwrap()
    }

    pub fn create(&mut self, qp: u32, max_wr: u32, sges: u32) {
        self.create_queue(Queue::send(qp), max_wr, sges.min(2));
        self.create_queue(Queue::receive(qp), max_wr, sges);
    }

    fn create_queue(&mut self, queue: Queue, max_wr: u32, sges: u32) {
        let size = ud_size(queue.side(), max_wr, sges).unwrap();
        self.create_as(queue, size, QueueKind::Ud);
    }

    pub fn create_as(&mut self, queue: Queue, size: WqSize, role: QueueKind<Host>) {
        if let Some(queues) = self.cq.capacity_needed() {
            self.cq.grow(QueueTables::new(queues).unwrap());
        }
        let (work_queue, completer) = self.make(queue, size, role, self.origins.ring);
        assert!(self.cq.attach(completer).is_ok());
        self.queues.insert(queue, work_queue);
        self.in_error.insert(queue.id, false);
    }

    /// Moves the pending WRs of the GSI queue `old` to `new`. Fails if the CQ refuses that.
    pub fn replace(&mut self, old: Queue, new: Queue, size: WqSize) -> Option<()> {
        let (mut work_queue, completer) = self.make(new, size, QueueKind::Gsi, 0);
        self.cq.replace(old.key(), completer).ok()?;
        work_queue.repost_from(&self.queues.remove(&old).unwrap());
        self.queues.insert(new, work_queue);
        self.in_error.insert(new.id, false);
        Some(())
    }

    fn make(
        &self,
        queue: Queue,
        size: WqSize,
        role: QueueKind<Host>,
        origin: u32,
    ) -> (WorkQueue<Host>, QueueCompleter<Host>) {
        let (producer, consumer) = shadow::new(size.max_wr, self.origins.shadow).unwrap();
        let memory = Memory::new(size.ring_size);
        self.device().create(queue, memory.clone(), origin);
        let (id, doorbell) = (QueueId::new(queue.id).unwrap(), doorbell(&self.device));
        let ring = WqRing::new(queue.side(), id, memory, doorbell, origin);
        (
            WorkQueue::new(size, ring, producer),
            QueueCompleter::new(queue.key(), consumer, queue.id, role),
        )
    }

    pub fn destroy(&mut self, qp: u32) {
        self.device().stop(qp);
        for queue in Queue::both(qp) {
            assert!(self.cq.detach(queue.key()).is_some());
            self.queues.remove(&queue);
        }
    }

    /// Posts one WR with `sges` buffers, which all have `wr_id` as their address.
    pub fn post(
        &mut self,
        queue: Queue,
        wr_id: u64,
        signaled: bool,
        sges: usize,
    ) -> Result<(), PostError> {
        let sges = vec![buffer(wr_id); sges];
        let in_error = self.in_error[&queue.id];
        let work_queue = self.queue(queue);
        let result = match queue.side() {
            _ if in_error => work_queue.post_for_flush(wr_id, queue.side().into()),
            Side::Send => ud_sender().post_send(work_queue, wr_id, &ud_wr(signaled), &sges),
            Side::Recv => work_queue.post_recv(wr_id, &sges),
        };
        work_queue.ring_doorbell();
        if in_error {
            self.flush(queue);
        }
        result
    }

    pub fn send(&mut self, qp: u32, wr_id: u64) {
        self.post(Queue::send(qp), wr_id, true, 1).unwrap();
    }

    pub fn send_unsignaled(&mut self, qp: u32, wr_id: u64) {
        self.post(Queue::send(qp), wr_id, false, 1).unwrap();
    }

    pub fn receive(&mut self, qp: u32, wr_id: u64) {
        self.post(Queue::receive(qp), wr_id, true, 1).unwrap();
    }

    pub fn poll_into(&mut self, budget: usize) -> Polled {
        let mut polled = Polled {
            budget,
            ..Polled::default()
        };
        if !self.empty_hint.is_empty() {
            // Both loops must give the same results, so they take turns at random.
            self.random = self
                .random
                .wrapping_mul(1_664_525)
                .wrapping_add(1_013_904_223);
            match self.random >> 31 {
                0 => self.cq.poll_cq(&mut polled, &self.empty_hint),
                _ => self.cq.poll_cq_expecting_ud(&mut polled, &self.empty_hint),
            }
        }
        self.failed_qps.extend(&polled.failed_qps);
        polled
    }

    pub fn poll(&mut self, budget: usize) -> Vec<Completion> {
        self.poll_into(budget).completions
    }

    pub fn poll_all(&mut self) -> Vec<Completion> {
        self.poll(10_000)
    }

    pub fn move_to_error(&mut self, qp: u32) {
        self.device().stop(qp);
        self.in_error.insert(qp, true);
        for queue in Queue::both(qp) {
            self.flush(queue);
        }
    }

    pub fn reset(&mut self, qp: u32) {
        self.device().reset(qp);
        self.in_error.insert(qp, false);
        for queue in Queue::both(qp) {
            self.cq.reset_queue(queue.key());
        }
    }

    /// Delivers the device's events. Returns and resets [`Self::handler_calls`].
    pub fn take_handler_calls(&mut self) -> u32 {
        let events = std::mem::take(&mut self.device().events);
        for _ in 0..events {
            self.handler_calls += u32::from(self.cq.disarm());
        }
        std::mem::take(&mut self.handler_calls)
    }

    fn flush(&mut self, queue: Queue) {
        self.handler_calls += u32::from(self.cq.flush_queue(queue.key()));
        self.empty_hint.invalidate();
    }
}

fn doorbell(device: &Rc<RefCell<Device>>) -> FakeDoorbell {
    let device = device.clone();
    FakeDoorbell(Box::new(move |offset, value| {
        device.borrow_mut().doorbell(offset, value)
    }))
}

pub fn buffer(address: u64) -> GdmaSge {
    GdmaSge {
        address,
        mem_key: 0x77,
        size: BUFFER,
    }
}

pub fn ud_sender() -> UdSender {
    UdSender::new(0x77, WqeFlags::new(false, false, false), 1024)
}

pub fn ud_wr(signaled: bool) -> UdSendWr {
    UdSendWr {
        av_address: 0xa0a0,
        remote_qpn: PEER,
        remote_qkey: 0x8001_0000,
        send_flags: WqeFlags::new(false, signaled, false),
    }
}

/// The size of a UD QP's queue on `side`.
pub fn ud_size(side: Side, max_wr: u32, max_sge: u32) -> Option<WqSize> {
    match side {
        Side::Send => WqSize::ud_sq(max_wr, max_sge),
        Side::Recv => WqSize::rq(max_wr, max_sge),
    }
}
