// SPDX-License-Identifier: GPL-2.0

//! An RC QP on the CQ of a [`Rig`].

use std::{
    cell::{RefCell, RefMut},
    rc::Rc,
};

use gdma::{
    shadow,
    wire::{
        rc::{Extra, KeyChange, Numbers, Remote, Transfer},
        wqe::{SendFlags, Sge},
        QueueId, Side,
    },
    Geometry, Operation, Outcome, PostError, Progress, Requester, Role, Room, Tracker, WorkQueue,
    WorkRing,
};

use super::{
    buffer,
    device::Cqe,
    platform::{Bell, Host, Memory},
    requester::{RequesterDevice, Wqes, KEYS, MTU, READS, RECEIVES, TRANSFERS},
    Completion, Origins, Queue, Rig,
};

pub const REMOTE: Remote = Remote {
    address: 0x1111_2222_3333_4444,
    key: 0x5555_6666,
};

/// A request of the send side.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub operation: Operation,
    pub signalled: bool,
    pub fenced: bool,
    /// The bytes of a transfer.
    pub length: u32,
}

impl Request {
    pub const fn of(operation: Operation) -> Self {
        Self {
            operation,
            signalled: true,
            fenced: false,
            length: 1,
        }
    }

    pub const fn unsignalled(self) -> Self {
        Self {
            signalled: false,
            ..self
        }
    }

    pub const fn fenced(self) -> Self {
        Self {
            fenced: true,
            ..self
        }
    }

    pub const fn of_length(self, length: u32) -> Self {
        Self { length, ..self }
    }

    pub fn is_transfer(self) -> bool {
        !matches!(self.operation, Operation::Register | Operation::Invalidate)
    }

    /// Its completion, if it has `id` and succeeds.
    pub fn done(self, id: u64) -> Completion {
        let (operation, length) = (self.operation, self.length * u32::from(self.is_transfer()));
        let (qp, outcome) = (TRANSFERS.id, Outcome::Done { operation, length });
        Completion { qp, id, outcome }
    }
}

pub struct Connection {
    pub rig: Rig,
    pub requester: Requester<Host>,
    pub sends: WorkQueue<Host>,
    pub receives: WorkQueue<Host>,
    device: Rc<RefCell<RequesterDevice>>,
    in_error: bool,
}

impl Connection {
    /// A QP for `requests` on each side. A send can have 5 SGEs, and a read 2.
    pub fn new(requests: u32, origins: Origins, numbers: Numbers) -> Self {
        let transfers = Geometry::of_transfers(requests, 5).unwrap();
        let keys = Geometry::of_key_changes(requests).unwrap();
        let reads = Geometry::new(Side::Receive, requests, 2).unwrap();
        // A WQE of a fixed size starts at a multiple of it.
        let origin = origins.ring & !127;
        let wqes = [transfers, keys, reads].map(|it| Wqes::new(it.ring_size(), origin));
        let [transfer_memory, key_memory, read_memory] =
            wqes.each_ref().map(|it| it.memory.clone());
        let device = Rc::new(RefCell::new(RequesterDevice::new(wqes)));
        let bell = || {
            let device = device.clone();
            Bell(Box::new(move |offset, value| {
                device.borrow_mut().doorbell(offset, value)
            }))
        };
        let id = |queue: Queue| QueueId::new(queue.id).unwrap();
        let ring =
            |queue: Queue, memory| WorkRing::new(queue.side(), id(queue), memory, bell(), origin);

        let mut rig = Rig::new(64, origins);
        rig.cq.grow(Room::new(2).unwrap());
        let mut attach = |queue: Queue, role| {
            let (producer, consumer) = shadow::channel(requests, origins.shadow).unwrap();
            assert!(rig
                .cq
                .attach(Tracker::new(queue.key(), consumer, queue.id, role))
                .is_ok());
            producer
        };
        let (progress, opposite) = (Box::new(Progress::new(id(READS), bell())), RECEIVES.key());
        let sends = attach(TRANSFERS, Role::Requester { progress, opposite });
        let opposite = TRANSFERS.key();
        let receives = attach(RECEIVES, Role::Responder { opposite });
        let mut connection = Self {
            rig,
            requester: Requester::new(
                transfers,
                ring(READS, read_memory),
                2,
                ring(KEYS, key_memory),
            ),
            sends: WorkQueue::new(transfers, ring(TRANSFERS, transfer_memory), sends),
            receives: WorkQueue::new(
                reads,
                ring(RECEIVES, Memory::new(reads.ring_size())),
                receives,
            ),
            device,
            in_error: false,
        };
        connection.reconnect(numbers);
        connection
    }

    /// A QP whose first PSN is `psn`, with `requests` posted. Their ids count from 1.
    pub fn with(psn: u32, requests: &[Request]) -> Self {
        let mut connection = Self::new(8, Origins::default(), Numbers::starting_at(psn));
        for (id, &request) in (1..).zip(requests) {
            connection.post(id, request).unwrap();
        }
        connection
    }

    pub fn device(&self) -> RefMut<'_, RequesterDevice> {
        self.device.borrow_mut()
    }

    /// Goes through RESET to a new connection.
    pub fn reconnect(&mut self, numbers: Numbers) {
        self.deliver();
        self.device().start(numbers);
        self.in_error = false;
        for queue in [TRANSFERS, RECEIVES] {
            self.rig.cq.reset(queue.key());
        }
        self.requester.start(numbers, MTU);
        self.rig.cq.start(TRANSFERS.key(), numbers.psn);
    }

    pub fn move_to_error(&mut self) {
        self.deliver();
        (self.device().stopped, self.in_error) = (true, true);
        self.rig.flush(TRANSFERS);
        self.rig.flush(RECEIVES);
    }

    /// Writes a request, and tells nobody.
    pub fn push(&mut self, id: u64, request: Request) -> Result<(), PostError> {
        let (requester, queue) = (&mut self.requester, &mut self.sends);
        let flags = SendFlags::new(request.fenced, request.signalled, false);
        let (key, length) = (id as u32, request.length);
        let transfer = match request.operation {
            _ if self.in_error => return queue.push_withheld(id),
            Operation::Send => Transfer::Send(Extra::Nothing),
            Operation::Write => Transfer::Write(REMOTE, None),
            Operation::Read => Transfer::Read(REMOTE),
            Operation::Register => {
                let (pages, pages_are_oob) = (buffer(id), false);
                let change = KeyChange::Register {
                    key,
                    pages,
                    pages_are_oob,
                };
                return requester.push_key_change(queue, id, change, flags);
            }
            Operation::Invalidate => {
                return requester.push_key_change(queue, id, KeyChange::Invalidate(key), flags)
            }
        };
        let sges = [length / 2, length - length / 2].map(|length| Sge {
            length,
            ..buffer(id)
        });
        requester.push_transfer(queue, id, transfer, flags, &sges)
    }

    pub fn commit(&mut self) {
        self.requester.commit(&mut self.sends);
        if self.in_error {
            self.rig.flush(TRANSFERS);
        }
    }

    pub fn post(&mut self, id: u64, request: Request) -> Result<(), PostError> {
        let result = self.push(id, request);
        self.commit();
        result
    }

    /// Moves the CQEs that are due into the CQ. Returns whether there were any.
    pub fn deliver(&mut self) -> bool {
        let cqes = std::mem::take(&mut self.device().cqes);
        cqes.iter().for_each(|&cqe| self.rig.device().write(cqe));
        !cqes.is_empty()
    }

    /// Writes a CQE that the device has no reason for.
    pub fn forge(&mut self, cqe: Cqe) {
        self.device().cqes.push(cqe);
    }

    pub fn poll(&mut self, budget: usize) -> Vec<Completion> {
        self.deliver();
        self.rig.poll(budget)
    }

    /// Polls one completion at a time, until no more come.
    pub fn drain(&mut self) -> Vec<Completion> {
        let mut all = Vec::new();
        loop {
            let polled = self.poll(1);
            if polled.is_empty() && !self.deliver() {
                return all;
            }
            all.extend(polled);
        }
    }

    /// How many requests of the send side are not retired.
    pub fn pending(&mut self) -> u32 {
        let stats = self.rig.stats(TRANSFERS);
        stats.producer.wrapping_sub(stats.consumer)
    }
}
