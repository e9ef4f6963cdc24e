// SPDX-License-Identifier: GPL-2.0

//! The engine between a fake device and the least of a driver.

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
    shadow,
    wire::{
        status::Failure,
        wqe::{SendFlags, Sge, UdSend, UdSource},
        QueueId, QueueKey, Side,
    },
    CompletionQueue, CqRing, Geometry, Lookout, Outcome, PostError, QueueStats, Role, Room, Sink,
    Tracker, Wake, WorkQueue, WorkRing,
};

use device::{Device, PEER};
use platform::{Bell, Host, Memory};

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
            Side::Receive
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
    pub id: u64,
    pub outcome: Outcome,
}

pub fn sent(qp: u32, id: u64) -> Completion {
    let outcome = Outcome::Sent;
    Completion { qp, id, outcome }
}

pub fn received(qp: u32, id: u64, length: u32) -> Completion {
    let outcome = Outcome::Received {
        length,
        source_qp: PEER,
        immediate: None,
    };
    Completion { qp, id, outcome }
}

pub fn failed(queue: Queue, id: u64, failure: Failure, vendor_code: u32) -> Completion {
    let (qp, side) = (queue.id, queue.side());
    let outcome = Outcome::Failed {
        side,
        failure,
        vendor_code,
    };
    Completion { qp, id, outcome }
}

pub fn flushed(queue: Queue, id: u64) -> Completion {
    failed(queue, id, Failure::Flushed, 0xfff)
}

/// The results of one poll.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Polled {
    pub room: usize,
    pub completions: Vec<Completion>,
    pub faults: Vec<u32>,
}

impl Sink<u32> for Polled {
    fn has_room(&self) -> bool {
        self.room > 0
    }

    fn complete(&mut self, &qp: &u32, id: u64, outcome: Outcome) {
        self.room = self.room.checked_sub(1).expect("over budget");
        self.completions.push(Completion { qp, id, outcome });
    }

    fn fault(&mut self, &qp: &u32) {
        self.faults.push(qp);
    }
}

/// Where the free-running counters start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origins {
    /// How many entries the CQ has had.
    pub cq: u64,
    /// The position of each work queue's first WQE.
    pub ring: u32,
    /// The index of each work queue's first record.
    pub shadow: u32,
}

/// A CQ and its QPs, driven in the way that the engine asks for.
pub struct Rig {
    pub cq: CompletionQueue<Host>,
    pub lookout: Lookout<Host>,
    /// The QPs that polls have reported as failed.
    pub faults: Vec<u32>,
    /// How often the completion handler was due.
    pub wakes: u32,
    device: Rc<RefCell<Device>>,
    origins: Origins,
    queues: BTreeMap<Queue, WorkQueue<Host>>,
    in_error: BTreeMap<u32, bool>,
}

impl Rig {
    /// A CQ of `entries` entries, without QPs.
    pub fn new(entries: u32, origins: Origins) -> Self {
        let (id, memory) = (QueueId::new(Device::CQ_ID), Memory::new(entries * 64));
        let head = origins.cq + u64::from(entries);
        let device = Rc::new(RefCell::new(Device::new(memory.clone(), head)));
        let lookout = Lookout::new(memory.clone());
        let ring = match origins.cq {
            0 => CqRing::new(id.unwrap(), memory, bell(&device)),
            _ => CqRing::starting_at(id.unwrap(), memory, bell(&device), head),
        };
        Self {
            cq: CompletionQueue::new(ring).unwrap(),
            lookout,
            faults: Vec::new(),
            wakes: 0,
            device,
            origins,
            queues: BTreeMap::new(),
            in_error: BTreeMap::new(),
        }
    }

    /// A CQ of 16 entries, with `qps` that hold 8 requests of 2 SGEs on each side.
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

    pub fn create(&mut self, qp: u32, requests: u32, sges: u32) {
        self.create_queue(Queue::send(qp), requests, sges.min(2));
        self.create_queue(Queue::receive(qp), requests, sges);
    }

    fn create_queue(&mut self, queue: Queue, requests: u32, sges: u32) {
        let geometry = Geometry::new(queue.side(), requests, sges).unwrap();
        self.create_as(queue, geometry, Role::Datagrams);
    }

    pub fn create_as(&mut self, queue: Queue, geometry: Geometry, role: Role<Host>) {
        if let Some(queues) = self.cq.room_needed() {
            self.cq.grow(Room::new(queues).unwrap());
        }
        let (work_queue, tracker) = self.make(queue, geometry, role, self.origins.ring);
        assert!(self.cq.attach(tracker).is_ok());
        self.queues.insert(queue, work_queue);
        self.in_error.insert(queue.id, false);
    }

    /// Moves the pending requests of the GSI queue `old` to `new`. Fails if the CQ refuses that.
    pub fn replace(&mut self, old: Queue, new: Queue, geometry: Geometry) -> Option<()> {
        let (mut work_queue, tracker) = self.make(new, geometry, Role::Gsi, 0);
        self.cq.replace(old.key(), tracker).ok()?;
        work_queue.take_over(&self.queues.remove(&old).unwrap());
        self.queues.insert(new, work_queue);
        self.in_error.insert(new.id, false);
        Some(())
    }

    fn make(
        &self,
        queue: Queue,
        geometry: Geometry,
        role: Role<Host>,
        origin: u32,
    ) -> (WorkQueue<Host>, Tracker<Host>) {
        let (producer, consumer) =
            shadow::channel(geometry.requests(), self.origins.shadow).unwrap();
        let memory = Memory::new(geometry.ring_size());
        self.device().create(queue, memory.clone(), origin);
        let (id, bell) = (QueueId::new(queue.id).unwrap(), bell(&self.device));
        let ring = WorkRing::new(queue.side(), id, memory, bell, origin);
        (
            WorkQueue::new(geometry, ring, producer),
            Tracker::new(queue.key(), consumer, queue.id, role),
        )
    }

    pub fn destroy(&mut self, qp: u32) {
        self.device().stop(qp);
        for queue in Queue::both(qp) {
            assert!(self.cq.detach(queue.key()).is_some());
            self.queues.remove(&queue);
        }
    }

    /// Posts one request with `sges` buffers, which all have `id` as their address.
    pub fn post(
        &mut self,
        queue: Queue,
        id: u64,
        signalled: bool,
        sges: usize,
    ) -> Result<(), PostError> {
        let sges = vec![buffer(id); sges];
        let in_error = self.in_error[&queue.id];
        let work_queue = self.queue(queue);
        let result = match queue.side() {
            _ if in_error => work_queue.push_withheld(id),
            Side::Send => work_queue.push_send(id, &mut source(), &datagram(signalled), &sges),
            Side::Receive => work_queue.push_receive(id, &sges),
        };
        work_queue.commit();
        if in_error {
            self.flush(queue);
        }
        result
    }

    pub fn send(&mut self, qp: u32, id: u64) {
        self.post(Queue::send(qp), id, true, 1).unwrap();
    }

    pub fn send_unsignalled(&mut self, qp: u32, id: u64) {
        self.post(Queue::send(qp), id, false, 1).unwrap();
    }

    pub fn receive(&mut self, qp: u32, id: u64) {
        self.post(Queue::receive(qp), id, true, 1).unwrap();
    }

    pub fn poll_into(&mut self, room: usize) -> Polled {
        let mut polled = Polled {
            room,
            ..Polled::default()
        };
        if !self.lookout.is_idle() {
            self.cq.poll(&mut polled);
            if polled.completions.is_empty() {
                self.lookout.update(&self.cq);
            } else {
                self.lookout.dismiss();
            }
        }
        self.faults.extend(&polled.faults);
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
            self.cq.reset(queue.key());
        }
    }

    /// Delivers the device's events. Returns how often the handler was due since the last call.
    pub fn take_wakes(&mut self) -> u32 {
        let events = std::mem::take(&mut self.device().events);
        for _ in 0..events {
            self.wakes += u32::from(self.cq.disarm() == Wake::Yes);
        }
        std::mem::take(&mut self.wakes)
    }

    fn flush(&mut self, queue: Queue) {
        self.wakes += u32::from(self.cq.flush(queue.key()) == Wake::Yes);
        self.lookout.dismiss();
    }
}

fn bell(device: &Rc<RefCell<Device>>) -> Bell {
    let device = device.clone();
    Bell(Box::new(move |offset, value| {
        device.borrow_mut().doorbell(offset, value)
    }))
}

pub fn buffer(address: u64) -> Sge {
    Sge {
        address,
        key: 0x77,
        length: BUFFER,
    }
}

pub fn source() -> UdSource {
    UdSource::new(0x77, SendFlags::new(false, false, false), 1024)
}

pub fn datagram(signalled: bool) -> UdSend {
    UdSend {
        address_vector: 0xa0a0,
        remote_qp: PEER,
        qkey: 0x8001_0000,
        flags: SendFlags::new(false, signalled, false),
    }
}
