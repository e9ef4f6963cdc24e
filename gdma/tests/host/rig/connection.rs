// SPDX-License-Identifier: GPL-2.0

//! An RC QP on the CQ of a [`Rig`].

use std::{
    cell::{RefCell, RefMut},
    rc::Rc,
};

use gdma::{
    hw::{
        rc_wqe::{ImmOrInv, MmOp, RdmaTarget, SeqNumbers, SqOp},
        status::WcStatus,
        wqe::{GdmaSge, WqeFlags},
        QueueId,
    },
    poll::{QueueCompleter, QueueKind, QueueTables, RcAckState},
    post::{shadow, PostError, RcRequester, WorkQueue, WqRing, WqSize},
    wc::WcOpcode,
};

use super::{
    buffer,
    device::Cqe,
    failed,
    platform::{FakeDoorbell, Host, Memory},
    requester::{RequesterDevice, Wqes, MMQ, MTU, REQUESTER_RQ, REQUESTER_SQ, RESPONDER_RQ},
    succeeded, Completion, Origins, Queue, Rig,
};

pub const REMOTE: RdmaTarget = RdmaTarget {
    remote_addr: 0x1111_2222_3333_4444,
    rkey: 0x5555_6666,
};

/// A WR for the send side.
#[derive(Clone, Copy, Debug)]
pub struct Wr {
    pub opcode: WcOpcode,
    pub signaled: bool,
    pub fenced: bool,
    /// The bytes of a send, write or read.
    pub length: u32,
}

impl Wr {
    pub const fn of(opcode: WcOpcode) -> Self {
        Self {
            opcode,
            signaled: true,
            fenced: false,
            length: 1,
        }
    }

    pub const fn unsignaled(self) -> Self {
        Self {
            signaled: false,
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

    pub fn is_on_sq(self) -> bool {
        !matches!(self.opcode, WcOpcode::RegMr | WcOpcode::LocalInv)
    }

    /// Its completion, if it has `wr_id` and succeeds.
    pub fn done(self, wr_id: u64) -> Completion {
        let (opcode, length) = (self.opcode, self.length * u32::from(self.is_on_sq()));
        succeeded(REQUESTER_SQ.id, wr_id, opcode, length)
    }

    /// Its completion, if it has `wr_id` and fails.
    pub fn failed(self, wr_id: u64, status: WcStatus, vendor_err: u32) -> Completion {
        let mut completion = failed(REQUESTER_SQ, wr_id, status, vendor_err);
        completion.wc.opcode = self.opcode;
        completion
    }

    /// Its completion, if it has `wr_id` and is flushed.
    pub fn flushed(self, wr_id: u64) -> Completion {
        self.failed(wr_id, WcStatus::WrFlushErr, 0xfff)
    }
}

pub struct Connection {
    pub rig: Rig,
    pub requester: RcRequester<Host>,
    pub sends: WorkQueue<Host>,
    pub receives: WorkQueue<Host>,
    device: Rc<RefCell<RequesterDevice>>,
    in_error: bool,
}

impl Connection {
    /// A QP for `max_wr` WRs on each side. A send can have 5 SGEs, and a read 2.
    pub fn new(max_wr: u32, origins: Origins, numbers: SeqNumbers) -> Self {
        let sq = WqSize::rc_sq(max_wr, 5).unwrap();
        let mmq = WqSize::mmq(max_wr).unwrap();
        let read_rq = WqSize::rq(max_wr, 2).unwrap();
        // A WQE of a fixed size starts at a multiple of it.
        let origin = origins.ring & !127;
        let wqes = [sq, mmq, read_rq].map(|it| Wqes::new(it.ring_size, origin));
        let [sq_memory, mmq_memory, read_rq_memory] = wqes.each_ref().map(|it| it.memory.clone());
        let device = Rc::new(RefCell::new(RequesterDevice::new(wqes)));
        let doorbell = || {
            let device = device.clone();
            FakeDoorbell(Box::new(move |offset, value| {
                device.borrow_mut().doorbell(offset, value)
            }))
        };
        let id = |queue: Queue| QueueId::new(queue.id).unwrap();
        let ring =
            |queue: Queue, memory| WqRing::new(queue.side(), id(queue), memory, doorbell(), origin);

        let mut rig = Rig::new(64, origins);
        rig.cq.grow(QueueTables::new(2).unwrap());
        let mut attach = |queue: Queue, role| {
            let (producer, consumer) = shadow::new(max_wr, origins.shadow).unwrap();
            assert!(rig
                .cq
                .attach(QueueCompleter::new(queue.key(), consumer, queue.id, role))
                .is_ok());
            producer
        };
        let (acks, other_side_key) = (
            Box::new(RcAckState::new(id(REQUESTER_RQ), doorbell())),
            RESPONDER_RQ.key(),
        );
        let sends = attach(
            REQUESTER_SQ,
            QueueKind::RcSend {
                acks,
                other_side_key,
            },
        );
        let other_side_key = REQUESTER_SQ.key();
        let receives = attach(RESPONDER_RQ, QueueKind::RcRecv { other_side_key });
        let mut connection = Self {
            rig,
            requester: RcRequester::new(
                sq,
                ring(REQUESTER_RQ, read_rq_memory),
                2,
                ring(MMQ, mmq_memory),
            ),
            sends: WorkQueue::new(sq, ring(REQUESTER_SQ, sq_memory), sends),
            receives: WorkQueue::new(
                read_rq,
                ring(RESPONDER_RQ, Memory::new(read_rq.ring_size)),
                receives,
            ),
            device,
            in_error: false,
        };
        connection.reconnect(numbers);
        connection
    }

    /// A QP whose first PSN is `psn`, with `wrs` posted. Their ids count from 1.
    pub fn with(psn: u32, wrs: &[Wr]) -> Self {
        let mut connection = Self::new(8, Origins::default(), SeqNumbers::starting_at(psn));
        for (wr_id, &wr) in (1..).zip(wrs) {
            connection.post(wr_id, wr).unwrap();
        }
        connection
    }

    pub fn device(&self) -> RefMut<'_, RequesterDevice> {
        self.device.borrow_mut()
    }

    /// Goes through RESET to a new connection.
    pub fn reconnect(&mut self, numbers: SeqNumbers) {
        self.deliver();
        self.device().start(numbers);
        self.in_error = false;
        for queue in [REQUESTER_SQ, RESPONDER_RQ] {
            self.rig.cq.reset_queue(queue.key());
        }
        self.requester.start(numbers, MTU);
        self.rig.cq.start_rc(REQUESTER_SQ.key(), numbers.psn);
    }

    pub fn move_to_error(&mut self) {
        self.deliver();
        (self.device().stopped, self.in_error) = (true, true);
        self.rig.flush(REQUESTER_SQ);
        self.rig.flush(RESPONDER_RQ);
    }

    /// Writes a WR without ringing a doorbell.
    pub fn push(&mut self, wr_id: u64, wr: Wr) -> Result<(), PostError> {
        let (requester, queue) = (&mut self.requester, &mut self.sends);
        let flags = WqeFlags::new(wr.fenced, wr.signaled, false);
        let (key, length) = (wr_id as u32, wr.length);
        let op = match wr.opcode {
            _ if self.in_error => return queue.post_for_flush(wr_id, wr.opcode),
            WcOpcode::Send => SqOp::Send(ImmOrInv::None),
            WcOpcode::RdmaWrite => SqOp::RdmaWrite(REMOTE, None),
            WcOpcode::RdmaRead => SqOp::RdmaRead(REMOTE),
            WcOpcode::RegMr => {
                let (page_list, page_list_is_oob) = (buffer(wr_id), false);
                let op = MmOp::RegMr {
                    key,
                    page_list,
                    page_list_is_oob,
                };
                return requester.post_mm_op(queue, wr_id, op, flags);
            }
            WcOpcode::LocalInv => {
                return requester.post_mm_op(queue, wr_id, MmOp::LocalInv(key), flags)
            }
            WcOpcode::Recv | WcOpcode::RecvRdmaWithImm => unreachable!("not a send WR"),
        };
        let sges = [length / 2, length - length / 2].map(|size| GdmaSge {
            size,
            ..buffer(wr_id)
        });
        requester.post_send(queue, wr_id, op, flags, &sges)
    }

    pub fn ring_doorbells(&mut self) {
        self.requester.ring_doorbells(&mut self.sends);
        if self.in_error {
            self.rig.flush(REQUESTER_SQ);
        }
    }

    pub fn post(&mut self, wr_id: u64, wr: Wr) -> Result<(), PostError> {
        let result = self.push(wr_id, wr);
        self.ring_doorbells();
        result
    }

    /// Moves the CQEs that are due into the CQ. Returns whether there were any.
    pub fn deliver(&mut self) -> bool {
        let cqes = std::mem::take(&mut self.device().cqes);
        cqes.iter().for_each(|&cqe| self.rig.device().write(cqe));
        !cqes.is_empty()
    }

    /// Writes a CQE that does not result from any WQE.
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
        for _ in 0..1000 {
            let polled = self.poll(1);
            if polled.is_empty() && !self.deliver() {
                return all;
            }
            all.extend(polled);
        }
        panic!("the CQEs or the completions never end");
    }

    /// How many WRs of the send side are not retired.
    pub fn pending(&mut self) -> u32 {
        let stats = self.rig.stats(REQUESTER_SQ);
        stats.producer.wrapping_sub(stats.consumer)
    }
}
