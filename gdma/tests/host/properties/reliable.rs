// SPDX-License-Identifier: GPL-2.0

//! Random histories of an RC requester, checked against what the device really did.

use std::collections::VecDeque;

use gdma::{
    wire::{rc::Numbers, status::Failure},
    Operation::*,
    Outcome, PostError,
};
use proptest::{prelude::*, sample::select};

use super::{for_all, origins};
use crate::rig::{
    connection::{Connection, Request},
    device::Cqe,
    failed, flushed,
    requester::{KEYS, MTU, READS, RESPONSES, TRANSFERS},
    Completion, Queue,
};

const CAPACITY: u32 = 12;
const CODE: u32 = 0x162;

#[derive(Clone, Debug)]
enum Step {
    Post(Vec<Request>),
    Poll {
        budget: usize,
    },
    Transmit,
    ChangeKey,
    Acknowledge {
        packets: u32,
    },
    /// The device and the poller do all that they can.
    Settle,
    Fail(Queue),
    MoveToError,
    Reconnect(Numbers),
    /// The device writes a CQE whose number is `offset` from the connection's first.
    Lie {
        queue: Queue,
        kind: u32,
        answer: u32,
        offset: i32,
    },
}

struct History {
    connection: Connection,
    first: Numbers,
    next_id: u64,
    /// The requests that have no completion yet, nor has a later one.
    open: VecDeque<(u64, Request)>,
    culprit: Option<u64>,
    has_failed: bool,
    was_lied_to: bool,
}

impl History {
    fn take(&mut self, step: Step) {
        let connection = &mut self.connection;
        match step {
            Step::Post(requests) => self.post(requests),
            Step::Poll { budget } => connection
                .poll(budget)
                .into_iter()
                .for_each(|it| self.check(it)),
            Step::Transmit => _ = connection.device().transmit(),
            Step::ChangeKey => _ = connection.device().change_key(),
            Step::Acknowledge { packets } => _ = connection.device().acknowledge(packets),
            Step::Settle => self.settle(),
            Step::Fail(queue) => {
                self.culprit = self.culprit.or(connection.device().fail(queue, CODE))
            }
            Step::MoveToError => connection.move_to_error(),
            Step::Reconnect(numbers) => {
                connection.reconnect(numbers);
                connection.rig.faults.clear();
                self.open.clear();
                (self.first, self.culprit, self.has_failed) = (numbers, None, false);
            }
            Step::Lie {
                queue,
                kind,
                answer,
                offset,
            } => {
                let first = if queue == KEYS {
                    self.first.fsn
                } else {
                    self.first.psn
                };
                connection.forge(Cqe::of(
                    queue,
                    [kind, answer, first.wrapping_add_signed(offset), 0, 0],
                ));
            }
        }
    }

    fn post(&mut self, requests: Vec<Request>) {
        for (pending, request) in (self.connection.pending()..).zip(requests) {
            self.next_id += 1;
            let result = self.connection.push(self.next_id, request);
            if pending == CAPACITY {
                assert_eq!(result, Err(PostError::Full));
                break;
            }
            result.unwrap();
            self.open.push_back((self.next_id, request));
        }
        self.connection.commit();
    }

    fn check(&mut self, completion: Completion) {
        let (id, request) = loop {
            let (id, request) = self
                .open
                .pop_front()
                .expect("it was not posted, or has ended");
            if id == completion.id {
                break (id, request);
            }
            assert!(!request.signalled, "{id} has no completion");
            self.check_success(id);
        };
        if matches!(completion.outcome, Outcome::Done { .. }) {
            assert!(request.signalled);
            assert_eq!(completion, request.done(id));
            return self.check_success(id);
        }
        self.has_failed = true;
        if self.culprit.take_if(|culprit| *culprit == id).is_some() {
            assert_eq!(
                completion,
                failed(TRANSFERS, id, Failure::RemoteAccess, CODE)
            );
        } else if !self.was_lied_to {
            assert_eq!(completion, flushed(TRANSFERS, id));
        }
    }

    fn check_success(&self, id: u64) {
        assert!(!self.has_failed, "{id} succeeds after a failure");
        assert!(
            self.was_lied_to || self.connection.device().done.contains(&id),
            "{id} is not done"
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
        if !self.connection.rig.faults.is_empty() {
            self.connection.move_to_error();
            self.drain();
            assert_eq!(self.connection.pending(), 0);
        }
        assert_eq!(self.culprit, None, "the failure was not reported");
        assert!(
            self.open.iter().all(|(_, request)| !request.signalled),
            "a request is stuck"
        );
        assert!(self.connection.pending() as usize <= self.open.len());
    }
}

/// Numbers that wrap within a few requests.
fn numbers() -> impl Strategy<Value = Numbers> {
    (select(&[1 << 23, 1 << 24]), 1..30u32, 1..6u32).prop_map(|(edge, packets, before)| Numbers {
        psn: edge - packets,
        ssn: (1 << 24) - before,
        rsn: (before as u16).wrapping_neg(),
        fsn: (1 << 24) - before,
    })
}

fn traffic() -> BoxedStrategy<Step> {
    let operations = select(&[Send, Write, Read, Register, Invalidate]);
    let lengths = select(&[0, 1, MTU, MTU + 1, 5 * MTU]);
    let requests = (
        operations,
        any::<bool>(),
        prop::bool::weighted(0.3),
        lengths,
    )
        .prop_map(|(operation, signalled, fenced, length)| Request {
            operation,
            signalled,
            fenced,
            length,
        });
    prop_oneof![
        3 => prop::collection::vec(requests, 1..4).prop_map(Step::Post),
        5 => select(&[Step::Transmit, Step::Transmit, Step::ChangeKey]),
        3 => (1..8u32).prop_map(|packets| Step::Acknowledge { packets }),
        3 => select(&[0, 1, 1, 1, 2, 100]).prop_map(|budget| Step::Poll { budget }),
    ]
    .boxed()
}

fn upsets() -> BoxedStrategy<Step> {
    prop_oneof![
        4 => select(&[TRANSFERS, READS, KEYS]).prop_map(Step::Fail),
        1 => Just(Step::MoveToError),
        2 => numbers().prop_map(Step::Reconnect),
    ]
    .boxed()
}

fn check(steps: impl Strategy<Value = Step>, was_lied_to: bool) {
    let steps = prop::collection::vec(steps, 0..150);
    for_all(
        (origins(), numbers(), any::<bool>(), steps),
        |(origins, first, every_key, steps)| {
            let mut history = History {
                connection: Connection::new(CAPACITY, origins, first),
                first,
                next_id: 0,
                open: VecDeque::new(),
                culprit: None,
                has_failed: false,
                was_lied_to,
            };
            history.connection.device().reports_every_key = every_key;
            steps.into_iter().for_each(|step| history.take(step));
            if was_lied_to {
                history.connection.move_to_error();
            }
            history.settle();
        },
    );
}

#[test]
fn every_signalled_request_completes_whatever_its_fences() {
    check(prop_oneof![30 => traffic(), 1 => Just(Step::Settle)], false);
}

#[test]
fn only_what_was_done_succeeds_and_only_the_culprit_is_blamed() {
    check(
        prop_oneof![30 => traffic(), 1 => Just(Step::Settle), 3 => upsets()],
        false,
    );
}

#[test]
fn a_lying_device_cannot_end_a_request_twice_or_out_of_order() {
    let kinds = select(&[7, 7, 7, 8, 8, 8, 1, 3, 0x1_6222, 0x1_c722]);
    let lies = (
        select(&[TRANSFERS, RESPONSES, KEYS, KEYS, READS, READS]),
        kinds,
        select(&[0, 0, 0x60 << 24]),
        -4..40,
    )
        .prop_map(|(queue, kind, answer, offset)| Step::Lie {
            queue,
            kind,
            answer,
            offset,
        });
    let reconnects = numbers().prop_map(Step::Reconnect);
    check(
        prop_oneof![30 => traffic(), 1 => reconnects, 6 => lies],
        true,
    );
}
