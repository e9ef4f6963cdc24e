// SPDX-License-Identifier: GPL-2.0

//! RC QPs.

use gdma::{
    hw::{
        rc_wqe::{ImmOrInv, SeqNumbers, SqOp, MAX_MSG_SIZE},
        status::WcStatus,
        wqe::{GdmaSge, WqeFlags},
    },
    poll::{QueueCompleter, QueueKind, QueueTables},
    post::{shadow, PostError},
    wc::WcOpcode,
};

use crate::rig::{
    buffer,
    connection::{Connection, Wr, REMOTE},
    device::Cqe,
    failed, flushed,
    requester::{MMQ, MTU, REQUESTER_RQ, REQUESTER_SQ, RESPONDER_RQ, RESPONDER_SQ},
    succeeded, Completion, Origins, Queue, BUFFER,
};

const SEND: Wr = Wr::of(WcOpcode::Send);
const READ: Wr = Wr::of(WcOpcode::RdmaRead);
const REG_MR: Wr = Wr::of(WcOpcode::RegMr);

fn armed_psns(connection: &Connection) -> Vec<u64> {
    let doorbells = connection.device().doorbells.clone();
    let armed_psns = doorbells.into_iter().filter(|&(offset, _)| offset == 0x408);
    armed_psns.map(|(_, value)| value >> 32).collect()
}

#[test]
fn one_cqe_retires_many_wrs_over_several_polls() {
    let mut qp = Connection::with(10, &[SEND, READ, SEND]);
    while qp.device().transmit() {}
    qp.device().acknowledge(3);
    assert_eq!(qp.device().cqes.len(), 1);
    assert_eq!(qp.poll(1), [SEND.done(1)]);
    assert_eq!(qp.poll(1), [READ.done(2)]);
    assert_eq!(armed_psns(&qp), [10]);
    assert_eq!(qp.poll(1), [SEND.done(3)]);
    assert_eq!(armed_psns(&qp), [10, 13]);
    assert_eq!(qp.rig.cq.stats().dropped, 0);
}

#[test]
fn unsignaled_wrs_retire_and_the_psn_is_armed_when_the_budget_is_spent() {
    let mut qp = Connection::with(10, &[SEND, SEND.unsignaled(), SEND.unsignaled()]);
    qp.device().run();
    assert_eq!(qp.poll(1), [SEND.done(1)]);
    assert_eq!((qp.pending(), armed_psns(&qp)), (0, vec![10, 13]));
}

#[test]
fn the_armed_psn_is_the_last_of_the_next_signaled_wr_and_has_24_bits() {
    let long = SEND.of_length(2 * MTU + 1);
    let mut qp = Connection::with(0xff_fffe, &[SEND, SEND.unsignaled(), long, SEND]);
    qp.device().transmit();
    qp.device().acknowledge(1);
    assert_eq!(qp.poll(9), [SEND.done(1)]);
    assert_eq!(armed_psns(&qp), [0xff_fffe, 2]);
}

#[test]
fn a_psn_is_armed_again_only_after_an_ack_on_a_working_qp() {
    let mut qp = Connection::with(5, &[REG_MR, SEND, SEND]);
    qp.device().execute_mm_op();
    assert_eq!(qp.drain(), [REG_MR.done(1)]);
    qp.forge(Cqe::error_at(REQUESTER_SQ, 0x1c7, 0));
    qp.forge(Cqe::acknowledged(5));
    assert_eq!(qp.drain(), [SEND.done(2)]);
    assert_eq!(armed_psns(&qp), [5]);
}

#[test]
fn an_ack_is_stale_if_it_is_up_to_half_of_all_psns_before_the_armed_one() {
    for (behind, armed) in [(1, &[5][..]), (1 << 23, &[5]), ((1 << 23) + 1, &[5, 5])] {
        let mut qp = Connection::with(5, &[SEND]);
        qp.forge(Cqe::acknowledged(5u32.wrapping_sub(behind)));
        assert_eq!((qp.drain(), &armed_psns(&qp)[..]), (vec![], armed));
    }
}

#[test]
fn an_ack_retires_the_unsignaled_mmq_wrs_before_it() {
    let mut qp = Connection::with(0, &[REG_MR.unsignaled(), SEND.unsignaled()]);
    qp.device().run();
    assert_eq!((qp.drain(), qp.pending()), (vec![], 0));
}

#[test]
fn an_mmq_wr_that_overtakes_a_send_completes_after_it() {
    let mut qp = Connection::with(0, &[SEND, REG_MR]);
    qp.device().execute_mm_op();
    assert_eq!(qp.drain(), []);
    qp.device().run();
    assert_eq!(qp.drain(), [SEND.done(1), REG_MR.done(2)]);
    assert_eq!(qp.rig.cq.stats().dropped, 0);
}

#[test]
fn the_wrs_before_a_failed_fenced_wr_succeed() {
    let mut qp = Connection::with(0, &[REG_MR, SEND, REG_MR.fenced(), SEND]);
    qp.forge(Cqe::error_at(MMQ, 0x220, 2));
    let failed_wr = REG_MR.failed(3, WcStatus::LocProtErr, 0x220);
    assert_eq!(qp.drain(), [REG_MR.done(1), SEND.done(2), failed_wr]);
    qp.move_to_error();
    assert_eq!(qp.drain(), [flushed(REQUESTER_SQ, 4)]);
}

#[test]
fn a_signaled_mmq_wr_before_a_failed_send_needs_its_own_cqe_to_succeed() {
    let invalidate = Wr::of(WcOpcode::LocalInv);
    let mut qp = Connection::with(0, &[REG_MR, SEND, REG_MR, invalidate, SEND]);
    qp.forge(Cqe::mm_op_done(2));
    qp.forge(Cqe::error_at(REQUESTER_SQ, 0x201, 1));
    assert_eq!(qp.drain(), [REG_MR.done(1), SEND.done(2), REG_MR.done(3)]);
    qp.move_to_error();
    let failed_wr = failed(REQUESTER_SQ, 5, WcStatus::LocQpOpErr, 0x201);
    assert_eq!(qp.drain(), [invalidate.flushed(4), failed_wr]);
}

#[test]
fn an_mmq_wr_without_a_cqe_holds_back_a_failed_send_only_if_it_is_signaled() {
    let failed_wr = failed(REQUESTER_SQ, 2, WcStatus::LocQpOpErr, 0x201);
    for (mm_op, before_flush, after_flush) in [
        (REG_MR, vec![], vec![REG_MR.flushed(1), failed_wr]),
        (REG_MR.unsignaled(), vec![failed_wr], vec![]),
    ] {
        let mut qp = Connection::with(0, &[mm_op, SEND]);
        qp.forge(Cqe::error_at(REQUESTER_SQ, 0x201, 0));
        assert_eq!(qp.drain(), before_flush);
        qp.move_to_error();
        assert_eq!(qp.drain(), after_flush);
    }
}

#[test]
fn a_read_with_two_error_cqes_fails_once_and_earlier_sends_are_flushed() {
    let mut qp = Connection::with(5, &[SEND, READ, SEND]);
    qp.forge(Cqe::error_at(REQUESTER_RQ, 0x183, 6));
    qp.forge(Cqe::error_at(REQUESTER_RQ, 0x10f, 6));
    assert_eq!(
        (qp.drain(), &qp.rig.failed_qps[..]),
        (vec![], &[REQUESTER_SQ.id][..])
    );
    qp.move_to_error();
    let failed_wr = READ.failed(2, WcStatus::LocAccessErr, 0x183);
    assert_eq!(
        qp.drain(),
        [
            flushed(REQUESTER_SQ, 1),
            failed_wr,
            flushed(REQUESTER_SQ, 3)
        ]
    );
}

#[test]
fn an_error_cqe_that_matches_no_wr_fails_the_qp_and_all_wrs_are_flushed() {
    let errors = [
        (REQUESTER_RQ, 0x183, 5),
        (REQUESTER_SQ, 0x162, 7),
        (REQUESTER_SQ, 0x1c7, 6),
        (MMQ, 0x220, 1),
        (RESPONDER_SQ, 0x83, 5),
    ];
    for (queue, code, number) in errors {
        let mut qp = Connection::with(5, &[SEND, SEND]);
        qp.receives.post_recv_rc(3, &[buffer(3)]).unwrap();
        qp.receives.ring_doorbell_rc_recv();
        qp.forge(Cqe::error_at(queue, code, number));
        assert_eq!((qp.drain(), qp.rig.failed_qps.len()), (vec![], 1));
        qp.move_to_error();
        assert_eq!(
            qp.poll(9),
            [
                flushed(REQUESTER_SQ, 1),
                flushed(REQUESTER_SQ, 2),
                flushed(RESPONDER_RQ, 3)
            ]
        );
    }
}

#[test]
fn a_cqe_that_matches_no_wr_is_counted_and_stalls_nothing() {
    let nak = Cqe::of(REQUESTER_RQ, [7, 0x60 << 24, 5, 0, 0]);
    let misplaced = [
        Cqe::of(REQUESTER_SQ, [7, 0, 5, 0, 0]),
        Cqe::of(REQUESTER_RQ, [8, 0, 1, 0, 0]),
    ];
    let unmatched = [
        Cqe::acknowledged(4),
        Cqe::acknowledged(6),
        Cqe::mm_op_done(2),
        nak,
    ];
    for cqe in unmatched.into_iter().chain(misplaced) {
        let mut qp = Connection::with(5, &[REG_MR, SEND]);
        qp.forge(cqe);
        assert_eq!(
            (qp.drain(), qp.rig.stats(REQUESTER_SQ).dropped),
            (vec![], 1)
        );
        qp.device().run();
        assert_eq!(qp.drain(), [REG_MR.done(1), SEND.done(2)]);
    }
}

/// An unused slot, and a WR that was posted only to be flushed, both read as PSN 0.
#[test]
fn an_ack_of_psn_0_matches_only_a_wr_that_was_sent() {
    let mut qp = Connection::with(0, &[]);
    qp.forge(Cqe::acknowledged(0));
    assert_eq!(qp.drain(), []);
    assert_eq!(qp.rig.stats(REQUESTER_SQ).dropped, 1);

    let mut qp = Connection::with(0, &[SEND]);
    qp.forge(Cqe::acknowledged(0));
    qp.move_to_error();
    qp.post(2, SEND).unwrap();
    assert_eq!(qp.drain(), [SEND.done(1), SEND.flushed(2)]);
}

#[test]
fn a_reset_discards_an_unfinished_cqe() {
    let mut qp = Connection::with(5, &[SEND, SEND]);
    qp.forge(Cqe::acknowledged(6));
    assert_eq!(qp.poll(1), [SEND.done(1)]);
    qp.reconnect(SeqNumbers::starting_at(6));
    qp.post(3, SEND).unwrap();
    assert_eq!(qp.drain(), []);
    qp.device().run();
    assert_eq!(qp.drain(), [SEND.done(3)]);
}

#[test]
fn a_reset_forgets_which_wr_failed_and_the_qp_can_fail_again() {
    let mut qp = Connection::with(5, &[SEND, READ]);
    qp.forge(Cqe::error_at(REQUESTER_RQ, 0x183, 6));
    assert_eq!(qp.drain(), []);
    qp.reconnect(SeqNumbers::starting_at(9));
    (3..5).for_each(|wr_id| qp.post(wr_id, SEND).unwrap());
    qp.device().run();
    assert_eq!(qp.drain(), [SEND.done(3), SEND.done(4)]);
    qp.forge(Cqe::error_at(REQUESTER_SQ, 0x1c7, 0));
    assert_eq!((qp.drain(), qp.rig.failed_qps.len()), (vec![], 2));
}

#[test]
fn a_list_rings_each_doorbell_once_and_that_of_the_sq_last() {
    let mut qp = Connection::with(0, &[]);
    for (wr_id, wr) in (1..).zip([SEND, READ, REG_MR].repeat(2)) {
        qp.push(wr_id, wr).unwrap();
    }
    qp.ring_doorbells();
    let expected = [
        (0x400, 128 << 32 | 21),
        (0, 128 << 32 | 10),
        (0, 512 << 32 | 8),
    ];
    assert_eq!(qp.device().doorbells[1..], expected);
}

#[test]
fn a_wr_that_is_too_large_is_refused_and_uses_no_sequence_number() {
    let mut qp = Connection::with(0, &[]);
    let mut push = |op, count, size| {
        let (sges, flags) = (
            vec![GdmaSge { size, ..buffer(9) }; count],
            WqeFlags::new(false, true, false),
        );
        qp.requester.post_send(&mut qp.sends, 9, op, flags, &sges)
    };
    let send = SqOp::Send(ImmOrInv::None);
    assert_eq!(push(send, 6, 1), Err(PostError::TooManySges));
    assert_eq!(
        push(SqOp::RdmaRead(REMOTE), 3, 1),
        Err(PostError::TooManySges)
    );
    assert_eq!(push(send, 1, MAX_MSG_SIZE + 1), Err(PostError::TooLong));
    assert_eq!(push(send, 2, 1 << 31), Err(PostError::TooLong));
    qp.post(1, SEND).unwrap();
    qp.device().run();
    assert_eq!(qp.drain(), [SEND.done(1)]);
}

#[test]
fn pending_wrs_never_span_so_many_psns_that_their_order_is_lost() {
    let longest = SEND.of_length(MAX_MSG_SIZE);
    let mut qp = Connection::new(100, Origins::default(), SeqNumbers::starting_at(0));
    for _ in 0..5 {
        qp.post(0, REG_MR.unsignaled()).unwrap();
        let accepted = (1..)
            .take_while(|&wr_id| qp.post(wr_id, longest).is_ok())
            .count();
        assert_eq!(accepted, 64);
        qp.device().run();
        assert_eq!(
            qp.drain(),
            Vec::from_iter((1..=64).map(|wr_id| longest.done(wr_id)))
        );
    }
}

#[test]
fn a_receive_doorbell_counts_at_most_255() {
    let mut qp = Connection::new(300, Origins::default(), SeqNumbers::starting_at(0));
    (0..300).for_each(|wr_id| qp.receives.post_recv_rc(wr_id, &[buffer(wr_id)]).unwrap());
    qp.receives.ring_doorbell_rc_recv();
    let doorbell = |position: u64, count: u64| (0x400, (32 * position) << 32 | count << 24 | 20);
    assert_eq!(
        qp.device().doorbells[1..],
        [doorbell(255, 255), doorbell(300, 45)]
    );
}

/// The completion of a receive, given a CQE for `msg_len` bytes whose `imm_data` is 0x1234.
fn recv_completion(queue: Queue, cqe_type: u32, msg_len: u32) -> Option<Completion> {
    let mut qp = Connection::with(0, &[]);
    qp.receives.post_recv_rc(1, &[buffer(1)]).unwrap();
    qp.receives.ring_doorbell_rc_recv();
    qp.forge(Cqe::of(queue, [cqe_type, msg_len, 0, 0x1234, 0]));
    qp.drain().pop()
}

#[test]
fn each_type_of_receive_cqe_gives_its_opcode_and_immediate_data_or_rkey() {
    let success = |opcode, byte_len, ex| {
        let mut completion = succeeded(RESPONDER_RQ.id, 1, opcode, byte_len);
        completion.wc.ex = ex;
        Some(completion)
    };
    for (cqe_type, ex) in [
        (3, ImmOrInv::None),
        (4, ImmOrInv::ImmData(0x1234)),
        (5, ImmOrInv::InvalidateRkey(0x1234)),
    ] {
        assert_eq!(
            recv_completion(RESPONDER_RQ, cqe_type, BUFFER),
            success(WcOpcode::Recv, BUFFER, ex)
        );
        let too_long = failed(RESPONDER_RQ, 1, WcStatus::LocLenErr, 0);
        assert_eq!(
            recv_completion(RESPONDER_RQ, cqe_type, BUFFER + 1),
            Some(too_long)
        );
        assert_eq!(recv_completion(RESPONDER_SQ, cqe_type, BUFFER), None);
    }
    assert_eq!(
        recv_completion(RESPONDER_RQ, 6, 9 * BUFFER),
        success(
            WcOpcode::RecvRdmaWithImm,
            9 * BUFFER,
            ImmOrInv::ImmData(0x1234)
        )
    );
    assert_eq!(recv_completion(RESPONDER_RQ, 1, 1), None);
    let error = failed(RESPONDER_RQ, 1, WcStatus::LocAccessErr, 0x183);
    assert_eq!(recv_completion(RESPONDER_RQ, 0x1_8322, 0), Some(error));
}

#[test]
fn an_alias_belongs_to_one_qp_at_a_time() {
    let mut qp = Connection::with(0, &[SEND]);
    qp.rig.cq.grow(QueueTables::new(8).unwrap());
    qp.device().run();
    assert_eq!(qp.drain(), [SEND.done(1)]);

    let rival = || {
        let (consumer, other_side_key) = (shadow::new(1, 0).unwrap().1, REQUESTER_SQ.key());
        QueueCompleter::new(
            Queue::receive(40).key(),
            consumer,
            40,
            QueueKind::RcRecv { other_side_key },
        )
    };
    assert!(qp.rig.cq.attach(rival()).is_err());
    assert!(qp.rig.cq.detach(RESPONDER_RQ.key()).is_some());
    assert!(qp.rig.cq.attach(rival()).is_ok());
}
