// SPDX-License-Identifier: GPL-2.0

//! Which CQEs a poll reports for the log, and as what.

use gdma::{
    hw::{QueueId, Side},
    wc::{
        CqeProblem::{self, *},
        CqeReport, WcOpcode,
    },
};

use super::{A, B, RQ, SQ};
use crate::rig::{
    connection::{Connection, Wr},
    device::{Cqe, Device},
    requester::{MMQ, REQUESTER_RQ, REQUESTER_SQ, RESPONDER_RQ},
    Queue, Rig,
};

const SEND: Wr = Wr::of(WcOpcode::Send);

/// Polls, and returns the QP and the problem of each report since the last call.
fn reports(rig: &mut Rig) -> Vec<(Option<u32>, CqeProblem)> {
    rig.poll_all();
    let log = rig.log.take().into_iter();
    log.map(|(qp, report)| (qp, report.problem)).collect()
}

fn rc_problems(qp: &mut Connection) -> Vec<CqeProblem> {
    qp.drain();
    let all = reports(&mut qp.rig).into_iter();
    all.map(|(_, problem)| problem).collect()
}

#[test]
fn a_report_names_the_cq_the_queue_and_the_type_and_has_the_words() {
    let mut rig = Rig::with_qps(&[A]);
    let names = [
        "unknown",
        "UD_SEND",
        "UD_SEND_IMM",
        "RC_SEND",
        "RC_SEND_IMM",
        "RC_SEND_INV",
        "RC_WRITE_IMM",
        "ARMED_CMPL",
        "LWR",
    ];
    for (number, cqe_type) in (0..).zip(names).chain([(34, "ERROR")]) {
        for (queue, side) in [
            (Queue::send(B), Side::Send),
            (Queue::receive(B), Side::Recv),
        ] {
            let words = [number, 2, 3, 4, 5];
            rig.device().write(Cqe::of(queue, words));
            rig.poll_all();
            let report = CqeReport {
                problem: UnknownQueue,
                cq_id: QueueId::new(Device::CQ_ID).unwrap(),
                side,
                wq_id: B,
                cqe_type,
                words,
            };
            assert_eq!(rig.log.take(), [(None, report)]);
        }
    }
}

#[test]
fn successes_and_flushes_are_not_reported() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.receive(A, 2);
    rig.receive(A, 3);
    rig.device().transmit(A);
    // Immediate data takes the slow path.
    rig.device().write(Cqe::of(RQ, [2, 40, 0, 7, 0]));
    rig.device().write(Cqe::error(RQ, 0x1c7));
    rig.device().write(Cqe::error(RQ, 0x1c7));
    assert_eq!(reports(&mut rig), []);
}

#[test]
fn each_error_is_reported_with_its_code_and_later_successes_are_stale() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.send(A, 2);
    // A send can also fail with a code in its own CQE.
    rig.device()
        .write(Cqe::of(SQ, [0x102 << 8 | 1, 0, 0, 0, 0]));
    rig.device().write(Cqe::error(SQ, 0x201));
    rig.device().write(Cqe::error(SQ, 0x216));
    rig.device().write(Cqe::sent(A, 64));
    let problems = [Failed(0x102), Failed(0x201), Failed(0x216), Stale];
    assert_eq!(reports(&mut rig), problems.map(|it| (Some(A), it)));
    assert_eq!(rig.cq.stats().dropped, 2);
}

#[test]
fn a_cqe_that_matches_no_wr_is_reported() {
    let mut rig = Rig::with_qps(&[A]);
    rig.device().write(Cqe::sent(A, 0));
    rig.device()
        .write(Cqe::of(SQ, [0x102 << 8 | 1, 0, 0, 0, 0]));
    rig.device().write(Cqe::received(A, 0, 40));
    assert_eq!(reports(&mut rig), [(Some(A), NoMatchingWr); 3]);
}

#[test]
fn only_the_cqes_from_before_a_destroy_are_stale() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.device().transmit(A);
    rig.destroy(A);
    rig.device().write(Cqe::sent(A, 64));
    assert_eq!(reports(&mut rig), [(None, Stale), (None, UnknownQueue)]);
}

#[test]
fn a_cqe_is_stale_while_any_qp_is_being_destroyed() {
    let mut rig = Rig::with_qps(&[]);
    let late_cqe = |rig: &mut Rig| rig.device().write(Cqe::sent(A, 0));
    rig.cq.begin_destroy();
    rig.cq.begin_destroy();
    rig.cq.end_destroy();
    late_cqe(&mut rig);
    assert_eq!(reports(&mut rig), [(None, Stale)]);

    late_cqe(&mut rig);
    rig.cq.end_destroy();
    late_cqe(&mut rig);
    rig.device().write(Cqe::sent(0, 0));
    let problems = [Stale, UnknownQueue, Stale];
    assert_eq!(reports(&mut rig), problems.map(|it| (None, it)));
}

#[test]
fn a_flush_code_in_a_send_cqe_is_not_reported() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.device()
        .write(Cqe::of(SQ, [0x1c7 << 8 | 1, 0, 0, 0, 0]));
    assert_eq!(reports(&mut rig), []);
}

#[test]
fn an_mmq_cqe_is_stale_before_the_pending_wrs_and_unmatched_after_them() {
    let mut qp = Connection::with(0, &[Wr::of(WcOpcode::RegMr)]);
    for (fsn, problem) in [(0, Stale), (2, NoMatchingWr)] {
        qp.forge(Cqe::mm_op_done(fsn));
        assert_eq!(rc_problems(&mut qp), [problem]);
    }
}

#[test]
fn an_rc_error_is_reported_once_although_it_takes_several_polls() {
    let mut qp = Connection::with(0, &[SEND, SEND, SEND]);
    qp.forge(Cqe::error_at(REQUESTER_SQ, 0x162, 2));
    assert_eq!(rc_problems(&mut qp), [Failed(0x162)]);
    assert_eq!(qp.rig.failed_qps, [REQUESTER_SQ.id]);
}

#[test]
fn an_rc_success_that_takes_several_polls_is_not_reported() {
    let mut qp = Connection::with(0, &[SEND, SEND, SEND]);
    qp.forge(Cqe::acknowledged(2));
    assert_eq!(rc_problems(&mut qp), []);
}

#[test]
fn an_rc_cqe_is_stale_if_it_tells_nothing_new_and_unmatched_if_it_cannot_be_true() {
    let mut qp = Connection::with(5, &[SEND]);
    for (cqe, problem) in [
        (Cqe::acknowledged(4), Stale),
        (Cqe::of(REQUESTER_RQ, [7, 0x20 << 24, 5, 0, 0]), Stale),
        (Cqe::mm_op_done(9), Stale),
        (Cqe::acknowledged(6), NoMatchingWr),
        (Cqe::of(MMQ, [3, 0, 0, 0, 0]), NoMatchingWr),
    ] {
        qp.forge(cqe);
        assert_eq!(rc_problems(&mut qp), [problem]);
    }
}

#[test]
fn an_rc_receive_that_is_longer_than_its_buffers_is_reported() {
    let mut qp = Connection::with(0, &[]);
    qp.receives
        .post_recv_rc(1, &[crate::rig::buffer(1)])
        .unwrap();
    qp.receives.publish();
    qp.forge(Cqe::of(RESPONDER_RQ, [3, 101, 0, 0, 0]));
    assert_eq!(rc_problems(&mut qp), [TooLong]);
}
