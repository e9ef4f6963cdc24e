// SPDX-License-Identifier: GPL-2.0

//! Polls whose budget is less than the number of completions.

use super::{A, B, C, RQ, SQ};
use crate::rig::{device::Cqe, flushed, sent, Queue, Rig};

#[test]
fn every_budget_gives_the_same_completions() {
    let expected = [0, 1, 2].map(|wr_id| sent(A, wr_id)).into_iter();
    let expected: Vec<_> = expected
        .chain((3..7).map(|wr_id| flushed(SQ, wr_id)))
        .collect();
    for budget in 1..=8 {
        let mut rig = Rig::with_qps(&[A]);
        (0..3).for_each(|wr_id| rig.send(A, wr_id));
        rig.device().transmit(A);
        (3..7).for_each(|wr_id| rig.send(A, wr_id));
        rig.move_to_error(A);

        assert_eq!(rig.poll(0), []);
        for part in expected.chunks(budget) {
            assert_eq!(rig.poll(budget), part);
        }
        assert_eq!(rig.poll(budget), []);
    }
}

#[test]
fn a_dropped_cqe_costs_no_budget() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    (0..15).for_each(|_| rig.device().write(Cqe::sent(B, 0)));
    rig.device().transmit(A);
    assert_eq!(rig.poll(1), [sent(A, 1)]);
}

#[test]
fn a_flush_does_not_hold_up_a_healthy_qp() {
    let mut rig = Rig::with_qps(&[A, B]);
    (0..8).for_each(|wr_id| rig.receive(A, wr_id));
    rig.move_to_error(A);
    assert_eq!(rig.poll(1), [flushed(RQ, 0)]);
    rig.send(B, 9);
    rig.device().transmit(B);
    assert_eq!(rig.poll(2), [sent(B, 9), flushed(RQ, 1)]);
}

#[test]
fn failed_qps_take_turns_even_if_one_keeps_posting() {
    let mut rig = Rig::with_qps(&[A, B, C]);
    for qp in [A, B, C] {
        (0..4).for_each(|wr_id| rig.send(qp, wr_id));
        rig.move_to_error(qp);
    }
    for wr_id in [0, 2] {
        for qp in [A, B, C] {
            let queue = Queue::send(qp);
            assert_eq!(
                rig.poll(2),
                [flushed(queue, wr_id), flushed(queue, wr_id + 1)]
            );
            rig.send(A, 99);
        }
    }
}

#[test]
fn only_queues_with_wrs_to_flush_are_listed() {
    let mut rig = Rig::with_qps(&[A, B]);
    rig.send(A, 1);
    rig.send(B, 2);
    assert_eq!(rig.cq.stats().flushing, 0);
    rig.move_to_error(A);
    rig.send(A, 3);
    assert_eq!(rig.cq.stats().flushing, 1);
    assert_eq!(rig.poll(2).len(), 2);
    assert_eq!(rig.cq.stats().flushing, 0);
}
