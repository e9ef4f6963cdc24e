// SPDX-License-Identifier: GPL-2.0

//! RC QPs.

use gdma::{
    shadow,
    wire::{
        rc::{Extra, Numbers, Transfer, MAX_MESSAGE},
        status::Failure,
        wqe::{SendFlags, Sge},
    },
    Operation, Outcome, PostError, Role, Room, Tracker,
};

use crate::rig::{
    buffer,
    connection::{Connection, Request, REMOTE},
    device::Cqe,
    failed, flushed,
    requester::{KEYS, MTU, READS, RECEIVES, RESPONSES, TRANSFERS},
    Origins, Queue, BUFFER,
};

const SEND: Request = Request::of(Operation::Send);
const READ: Request = Request::of(Operation::Read);
const REGISTER: Request = Request::of(Operation::Register);

fn armings(connection: &Connection) -> Vec<u64> {
    let doorbells = connection.device().doorbells.clone();
    let armings = doorbells.into_iter().filter(|&(offset, _)| offset == 0x408);
    armings.map(|(_, value)| value >> 32).collect()
}

#[test]
fn one_cqe_retires_many_requests_over_several_polls() {
    let mut qp = Connection::with(10, &[SEND, READ, SEND]);
    while qp.device().transmit() {}
    qp.device().acknowledge(3);
    assert_eq!(qp.device().cqes.len(), 1);
    assert_eq!(qp.poll(1), [SEND.done(1)]);
    assert_eq!(qp.poll(1), [READ.done(2)]);
    assert_eq!(armings(&qp), [10]);
    assert_eq!(qp.poll(1), [SEND.done(3)]);
    assert_eq!(armings(&qp), [10, 13]);
    assert_eq!(qp.rig.cq.stats().dropped, 0);
}

#[test]
fn unsignalled_requests_retire_and_the_psn_is_armed_when_the_budget_is_spent() {
    let mut qp = Connection::with(10, &[SEND, SEND.unsignalled(), SEND.unsignalled()]);
    qp.device().run();
    assert_eq!(qp.poll(1), [SEND.done(1)]);
    assert_eq!((qp.pending(), armings(&qp)), (0, vec![10, 13]));
}

#[test]
fn the_psn_that_is_armed_ends_the_next_signalled_transfer_and_has_24_bits() {
    let long = SEND.of_length(2 * MTU + 1);
    let mut qp = Connection::with(0xff_fffe, &[SEND, SEND.unsignalled(), long, SEND]);
    qp.device().transmit();
    qp.device().acknowledge(1);
    assert_eq!(qp.poll(9), [SEND.done(1)]);
    assert_eq!(armings(&qp), [0xff_fffe, 2]);
}

#[test]
fn a_transfer_reclaims_the_unsignalled_key_changes_before_it() {
    let mut qp = Connection::with(0, &[REGISTER.unsignalled(), SEND.unsignalled()]);
    qp.device().run();
    assert_eq!((qp.drain(), qp.pending()), (vec![], 0));
}

#[test]
fn a_key_change_that_overtakes_a_transfer_completes_after_it() {
    let mut qp = Connection::with(0, &[SEND, REGISTER]);
    qp.device().change_key();
    assert_eq!(qp.drain(), []);
    qp.device().run();
    assert_eq!(qp.drain(), [SEND.done(1), REGISTER.done(2)]);
    assert_eq!(qp.rig.cq.stats().dropped, 0);
}

#[test]
fn what_a_failed_request_waited_for_has_succeeded() {
    let mut qp = Connection::with(0, &[REGISTER, SEND, REGISTER.fenced(), SEND]);
    qp.forge(Cqe::error_at(KEYS, 0x220, 2));
    let culprit = failed(TRANSFERS, 3, Failure::LocalProtection, 0x220);
    assert_eq!(qp.drain(), [REGISTER.done(1), SEND.done(2), culprit]);
    qp.move_to_error();
    assert_eq!(qp.drain(), [flushed(TRANSFERS, 4)]);
}

#[test]
fn a_failed_transfer_does_not_vouch_for_a_signalled_key_change_that_it_waited_for() {
    let invalidate = Request::of(Operation::Invalidate);
    let mut qp = Connection::with(0, &[REGISTER, SEND, REGISTER, invalidate, SEND]);
    qp.forge(Cqe::key_changed(2));
    qp.forge(Cqe::error_at(TRANSFERS, 0x201, 1));
    assert_eq!(
        qp.drain(),
        [REGISTER.done(1), SEND.done(2), REGISTER.done(3)]
    );
    qp.move_to_error();
    let culprit = failed(TRANSFERS, 5, Failure::LocalQpOperation, 0x201);
    assert_eq!(qp.drain(), [flushed(TRANSFERS, 4), culprit]);
}

#[test]
fn a_read_that_fails_twice_is_blamed_once_and_proves_nothing_of_earlier_sends() {
    let mut qp = Connection::with(5, &[SEND, READ, SEND]);
    qp.forge(Cqe::error_at(READS, 0x183, 6));
    qp.forge(Cqe::error_at(READS, 0x10f, 6));
    assert_eq!(
        (qp.drain(), &qp.rig.faults[..]),
        (vec![], &[TRANSFERS.id][..])
    );
    qp.move_to_error();
    let culprit = failed(TRANSFERS, 2, Failure::LocalAccess, 0x183);
    assert_eq!(
        qp.drain(),
        [flushed(TRANSFERS, 1), culprit, flushed(TRANSFERS, 3)]
    );
}

#[test]
fn an_error_that_fits_no_request_fails_the_qp_and_blames_nobody() {
    let errors = [
        (READS, 0x183, 5),
        (TRANSFERS, 0x162, 7),
        (TRANSFERS, 0x1c7, 6),
        (KEYS, 0x220, 1),
        (RESPONSES, 0x83, 5),
    ];
    for (queue, code, number) in errors {
        let mut qp = Connection::with(5, &[SEND, SEND]);
        qp.receives.push_counted(3, &[buffer(3)]).unwrap();
        qp.receives.commit_counted();
        qp.forge(Cqe::error_at(queue, code, number));
        assert_eq!((qp.drain(), qp.rig.faults.len()), (vec![], 1));
        qp.move_to_error();
        assert_eq!(
            qp.poll(9),
            [
                flushed(TRANSFERS, 1),
                flushed(TRANSFERS, 2),
                flushed(RECEIVES, 3)
            ]
        );
    }
}

#[test]
fn an_answer_that_fits_no_request_is_counted_and_stalls_nothing() {
    let refusal = Cqe::of(READS, [7, 0x60 << 24, 5, 0, 0]);
    let misplaced = [
        Cqe::of(TRANSFERS, [7, 0, 5, 0, 0]),
        Cqe::of(READS, [8, 0, 1, 0, 0]),
    ];
    let unfitting = [
        Cqe::acknowledged(4),
        Cqe::acknowledged(6),
        Cqe::key_changed(2),
        refusal,
    ];
    for cqe in unfitting.into_iter().chain(misplaced) {
        let mut qp = Connection::with(5, &[REGISTER, SEND]);
        qp.forge(cqe);
        assert_eq!((qp.drain(), qp.rig.stats(TRANSFERS).dropped), (vec![], 1));
        qp.device().run();
        assert_eq!(qp.drain(), [REGISTER.done(1), SEND.done(2)]);
    }
}

#[test]
fn a_reset_forgets_a_cqe_that_was_applied_in_part() {
    let mut qp = Connection::with(5, &[SEND, SEND]);
    qp.forge(Cqe::acknowledged(6));
    assert_eq!(qp.poll(1), [SEND.done(1)]);
    qp.reconnect(Numbers::starting_at(6));
    qp.post(3, SEND).unwrap();
    assert_eq!(qp.drain(), []);
    qp.device().run();
    assert_eq!(qp.drain(), [SEND.done(3)]);
}

#[test]
fn a_list_rings_each_queue_once_and_the_transfers_last() {
    let mut qp = Connection::with(0, &[]);
    for (id, request) in (1..).zip([SEND, READ, REGISTER].repeat(2)) {
        qp.push(id, request).unwrap();
    }
    qp.commit();
    let expected = [
        (0x400, 128 << 32 | 21),
        (0, 128 << 32 | 10),
        (0, 512 << 32 | 8),
    ];
    assert_eq!(qp.device().doorbells[1..], expected);
}

#[test]
fn a_transfer_that_is_too_large_is_refused_and_uses_no_number() {
    let mut qp = Connection::with(0, &[]);
    let mut push = |transfer, count, length| {
        let (sges, flags) = (
            vec![
                Sge {
                    length,
                    ..buffer(9)
                };
                count
            ],
            SendFlags::new(false, true, false),
        );
        qp.requester
            .push_transfer(&mut qp.sends, 9, transfer, flags, &sges)
    };
    let send = Transfer::Send(Extra::Nothing);
    assert_eq!(push(send, 6, 1), Err(PostError::TooManySges));
    assert_eq!(
        push(Transfer::Read(REMOTE), 3, 1),
        Err(PostError::TooManySges)
    );
    assert_eq!(push(send, 1, MAX_MESSAGE + 1), Err(PostError::TooLong));
    assert_eq!(push(send, 2, 1 << 31), Err(PostError::TooLong));
    qp.post(1, SEND).unwrap();
    qp.device().run();
    assert_eq!(qp.drain(), [SEND.done(1)]);
}

#[test]
fn pending_transfers_never_span_so_many_psns_that_their_order_is_lost() {
    let longest = SEND.of_length(MAX_MESSAGE);
    let mut qp = Connection::new(100, Origins::default(), Numbers::starting_at(0));
    for _ in 0..5 {
        qp.post(0, REGISTER.unsignalled()).unwrap();
        let accepted = (1..).take_while(|&id| qp.post(id, longest).is_ok()).count();
        assert_eq!(accepted, 64);
        qp.device().run();
        assert_eq!(
            qp.drain(),
            Vec::from_iter((1..=64).map(|id| longest.done(id)))
        );
    }
}

#[test]
fn a_receive_doorbell_counts_at_most_255() {
    let mut qp = Connection::new(300, Origins::default(), Numbers::starting_at(0));
    (0..300).for_each(|id| qp.receives.push_counted(id, &[buffer(id)]).unwrap());
    qp.receives.commit_counted();
    let doorbell = |position: u64, count: u64| (0x400, (32 * position) << 32 | count << 24 | 20);
    assert_eq!(
        qp.device().doorbells[1..],
        [doorbell(255, 255), doorbell(300, 45)]
    );
}

/// How a receive ends on a CQE of `kind`, for `length` bytes and with the word 0x1234.
fn arrival(queue: Queue, kind: u32, length: u32) -> Option<Outcome> {
    let mut qp = Connection::with(0, &[]);
    qp.receives.push_counted(1, &[buffer(1)]).unwrap();
    qp.receives.commit_counted();
    qp.forge(Cqe::of(queue, [kind, length, 0, 0x1234, 0]));
    qp.drain().pop().map(|completion| completion.outcome)
}

#[test]
fn each_kind_of_message_arrives_with_what_it_carries() {
    for (kind, extra) in [
        (3, Extra::Nothing),
        (4, Extra::Immediate(0x1234)),
        (5, Extra::Invalidate(0x1234)),
    ] {
        let length = BUFFER;
        assert_eq!(
            arrival(RECEIVES, kind, length),
            Some(Outcome::Message { length, extra })
        );
        let overflow = failed(RECEIVES, 1, Failure::LocalLength, 0).outcome;
        assert_eq!(arrival(RECEIVES, kind, length + 1), Some(overflow));
        assert_eq!(arrival(RESPONSES, kind, length), None);
    }
    let (length, immediate) = (9 * BUFFER, 0x1234);
    assert_eq!(
        arrival(RECEIVES, 6, length),
        Some(Outcome::Written { length, immediate })
    );
    assert_eq!(arrival(RECEIVES, 1, 1), None);
    let error = failed(RECEIVES, 1, Failure::LocalAccess, 0x183).outcome;
    assert_eq!(arrival(RECEIVES, 0x1_8322, 0), Some(error));
}

#[test]
fn a_crossed_queue_belongs_to_one_qp_at_a_time() {
    let mut qp = Connection::with(0, &[SEND]);
    qp.rig.cq.grow(Room::new(8).unwrap());
    qp.device().run();
    assert_eq!(qp.drain(), [SEND.done(1)]);

    let rival = || {
        let (records, opposite) = (shadow::channel(1, 0).unwrap().1, TRANSFERS.key());
        Tracker::new(
            Queue::receive(40).key(),
            records,
            40,
            Role::Responder { opposite },
        )
    };
    assert!(qp.rig.cq.attach(rival()).is_err());
    assert!(qp.rig.cq.detach(RECEIVES.key()).is_some());
    assert!(qp.rig.cq.attach(rival()).is_ok());
}
