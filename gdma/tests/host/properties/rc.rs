// SPDX-License-Identifier: GPL-2.0

//! Random histories of an RC requester, checked against what the device really did.

use std::collections::VecDeque;

use gdma::{
    hw::{rc_wqe::SeqNumbers, status::WcStatus},
    post::PostError,
    wc::WcOpcode,
};
use proptest::{prelude::*, sample::select};

use super::{for_all, origins};
use crate::rig::{
    connection::{Connection, Wr},
    device::Cqe,
    requester::{MMQ, MTU, REQUESTER_RQ, REQUESTER_SQ, RESPONDER_SQ},
    Completion, Queue,
};

const CAPACITY: u32 = 12;
const CODE: u32 = 0x162;

#[derive(Clone, Debug)]
enum Step {
    Post(Vec<Wr>),
    Poll {
        budget: usize,
    },
    Transmit,
    ExecuteMmOp,
    Acknowledge {
        packets: u32,
    },
    /// The device and the poller do all that they can.
    Settle,
    Fail(Queue),
    MoveToError,
    Reconnect(SeqNumbers),
    /// The device writes a CQE whose number is `offset` from the connection's first.
    Forge {
        queue: Queue,
        cqe_type: u32,
        aeth: u32,
        offset: i32,
    },
}

struct History {
    connection: Connection,
    first: SeqNumbers,
    next_id: u64,
    /// The WRs that were posted after the last one that got a completion.
    open: VecDeque<(u64, Wr)>,
    failed_wr: Option<u64>,
    has_failed: bool,
    has_forged_cqes: bool,
}

impl History {
    fn take(&mut self, step: Step) {
        let connection = &mut self.connection;
        match step {
            Step::Post(wrs) => self.post(wrs),
            Step::Poll { budget } => connection
                .poll(budget)
                .into_iter()
                .for_each(|it| self.check(it)),
            Step::Transmit => _ = connection.device().transmit(),
            Step::ExecuteMmOp => _ = connection.device().execute_mm_op(),
            Step::Acknowledge { packets } => _ = connection.device().acknowledge(packets),
            Step::Settle => self.settle(),
            Step::Fail(queue) => {
                self.failed_wr = self.failed_wr.or(connection.device().fail(queue, CODE))
            }
            Step::MoveToError => connection.move_to_error(),
            Step::Reconnect(numbers) => {
                connection.reconnect(numbers);
                connection.rig.failed_qps.clear();
                self.open.clear();
                (self.first, self.failed_wr, self.has_failed) = (numbers, None, false);
            }
            Step::Forge {
                queue,
                cqe_type,
                aeth,
                offset,
            } => {
                let first = if queue == MMQ {
                    self.first.fsn
                } else {
                    self.first.psn
                };
                connection.forge(Cqe::of(
                    queue,
                    [cqe_type, aeth, first.wrapping_add_signed(offset), 0, 0],
                ));
            }
        }
    }

    fn post(&mut self, wrs: Vec<Wr>) {
        for (pending, wr) in (self.connection.pending()..).zip(wrs) {
            self.next_id += 1;
            let result = self.connection.push(self.next_id, wr);
            if pending == CAPACITY {
                assert_eq!(result, Err(PostError::Full));
                break;
            }
            result.unwrap();
            self.open.push_back((self.next_id, wr));
        }
        self.connection.ring_doorbells();
    }

    fn check(&mut self, completion: Completion) {
        let (wr_id, wr) = loop {
            let (wr_id, wr) = self
                .open
                .pop_front()
                .expect("the WR was not posted, or has completed before");
            if wr_id == completion.wc.wr_id {
                break (wr_id, wr);
            }
            assert!(!wr.signaled, "{wr_id} has no completion");
            self.check_success(wr_id);
        };
        if completion.wc.status == WcStatus::Success {
            assert!(wr.signaled);
            assert_eq!(completion, wr.done(wr_id));
            return self.check_success(wr_id);
        }
        self.has_failed = true;
        if self
            .failed_wr
            .take_if(|failed_wr| *failed_wr == wr_id)
            .is_some()
        {
            assert_eq!(completion, wr.failed(wr_id, WcStatus::RemAccessErr, CODE));
        } else if !self.has_forged_cqes {
            assert_eq!(completion, wr.flushed(wr_id));
        }
    }

    fn check_success(&self, wr_id: u64) {
        assert!(!self.has_failed, "{wr_id} succeeds after a failure");
        assert!(
            self.has_forged_cqes || self.connection.device().done.contains(&wr_id),
            "{wr_id} is not done"
        );
    }

    fn drain(&mut self) {
        self.connection
            .drain()
            .into_iter()
            .for_each(|it| self.check(it));
    }

    fn settle(&mut self) {
        self.connection.device().run();
        self.drain();
        if !self.connection.rig.failed_qps.is_empty() {
            self.connection.move_to_error();
            self.drain();
            assert_eq!(self.connection.pending(), 0);
        }
        assert_eq!(self.failed_wr, None, "the failure was not reported");
        assert!(
            self.open.iter().all(|(_, wr)| !wr.signaled),
            "a wr is stuck"
        );
        assert!(self.connection.pending() as usize <= self.open.len());
    }
}

/// Sequence numbers that wrap within a few WRs.
fn numbers() -> impl Strategy<Value = SeqNumbers> {
    (select(&[1 << 23, 1 << 24]), 1..30u32, 1..6u32).prop_map(|(edge, packets, before)| {
        SeqNumbers {
            psn: edge - packets,
            ssn: (1 << 24) - before,
            rsn: (before as u16).wrapping_neg(),
            fsn: (1 << 24) - before,
        }
    })
}

fn traffic() -> BoxedStrategy<Step> {
    let opcodes = select(&[
        WcOpcode::Send,
        WcOpcode::RdmaWrite,
        WcOpcode::RdmaRead,
        WcOpcode::RegMr,
        WcOpcode::LocalInv,
    ]);
    let lengths = select(&[0, 1, MTU, MTU + 1, 5 * MTU]);
    let wrs = (opcodes, any::<bool>(), prop::bool::weighted(0.3), lengths).prop_map(
        |(opcode, signaled, fenced, length)| Wr {
            opcode,
            signaled,
            fenced,
            length,
        },
    );
    prop_oneof![
        3 => prop::collection::vec(wrs, 1..4).prop_map(Step::Post),
        5 => select(&[Step::Transmit, Step::Transmit, Step::ExecuteMmOp]),
        3 => (1..8u32).prop_map(|packets| Step::Acknowledge { packets }),
        3 => select(&[0, 1, 1, 1, 2, 100]).prop_map(|budget| Step::Poll { budget }),
    ]
    .boxed()
}

fn disruptions() -> BoxedStrategy<Step> {
    prop_oneof![
        4 => select(&[REQUESTER_SQ, REQUESTER_RQ, MMQ]).prop_map(Step::Fail),
        1 => Just(Step::MoveToError),
        2 => numbers().prop_map(Step::Reconnect),
    ]
    .boxed()
}

fn check(steps: impl Strategy<Value = Step>, has_forged_cqes: bool) {
    let steps = prop::collection::vec(steps, 0..150);
    for_all(
        (origins(), numbers(), any::<bool>(), steps),
        |(origins, first, reports_unsignaled, steps)| {
            let mut history = History {
                connection: Connection::new(CAPACITY, origins, first),
                first,
                next_id: 0,
                open: VecDeque::new(),
                failed_wr: None,
                has_failed: false,
                has_forged_cqes,
            };
            history.connection.device().reports_unsignaled_mm_ops = reports_unsignaled;
            steps.into_iter().for_each(|step| history.take(step));
            if has_forged_cqes {
                history.connection.move_to_error();
            }
            history.settle();
        },
    );
}

#[test]
fn every_signaled_wr_completes_whatever_its_fences() {
    check(prop_oneof![30 => traffic(), 1 => Just(Step::Settle)], false);
}

#[test]
fn only_executed_wrs_succeed_and_only_the_failed_wr_gets_the_error() {
    check(
        prop_oneof![30 => traffic(), 1 => Just(Step::Settle), 3 => disruptions()],
        false,
    );
}

#[test]
fn forged_cqes_cannot_complete_a_wr_twice_or_out_of_order() {
    let kinds = select(&[7, 7, 7, 8, 8, 8, 1, 3, 0x1_6222, 0x1_c722]);
    let forgeries = (
        select(&[
            REQUESTER_SQ,
            RESPONDER_SQ,
            MMQ,
            MMQ,
            REQUESTER_RQ,
            REQUESTER_RQ,
        ]),
        kinds,
        select(&[0, 0, 0x60 << 24]),
        -4..40,
    )
        .prop_map(|(queue, cqe_type, aeth, offset)| Step::Forge {
            queue,
            cqe_type,
            aeth,
            offset,
        });
    let reconnects = numbers().prop_map(Step::Reconnect);
    check(
        prop_oneof![30 => traffic(), 1 => reconnects, 6 => forgeries],
        true,
    );
}
