// SPDX-License-Identifier: GPL-2.0

//! A device that says what cannot be.

use std::cell::RefCell;

use gdma::{wire::wqe::Sge, Arming, Outcome, Sink};

use super::{A, B, RQ, SQ};
use crate::rig::{
    buffer,
    device::{Cqe, Device, PEER},
    flushed, received, sent, Queue, Rig, BUFFER,
};

/// Checks that `cqe` completes nothing, fails nothing and is counted.
#[track_caller]
fn assert_dropped(rig: &mut Rig, cqe: Cqe) {
    let before = (rig.cq.stats().dropped, rig.faults.len());
    rig.device().write(cqe);
    assert_eq!(rig.poll_all(), []);
    let after = (rig.cq.stats().dropped, rig.faults.len());
    assert_eq!(after, (before.0 + 1, before.1));
}

#[test]
fn a_repeated_cqe_is_dropped() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.device().transmit(A);
    assert_eq!(rig.poll_all(), [sent(A, 1)]);
    assert_dropped(&mut rig, Cqe::sent(A, 0));
    rig.send(A, 2);
    assert_dropped(&mut rig, Cqe::sent(A, 0));
    assert_eq!((rig.stats(SQ).dropped, rig.stats(RQ).dropped), (2, 0));
}

#[test]
fn a_cqe_that_skips_a_request_is_dropped_and_retires_nothing() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send_unsignalled(A, 1);
    rig.send(A, 2);
    rig.send(A, 3);
    rig.receive(A, 4);
    rig.receive(A, 5);
    assert_dropped(&mut rig, Cqe::sent(A, 128));
    assert_dropped(&mut rig, Cqe::received(A, 32, 0));
    assert_eq!((rig.stats(SQ).consumer, rig.stats(RQ).consumer), (0, 0));

    rig.device().transmit(A);
    rig.device().deliver(A, 40);
    assert_eq!(rig.poll_all(), [sent(A, 2), sent(A, 3), received(A, 4, 40)]);
}

#[test]
fn a_cqe_for_the_middle_of_a_wqe_or_another_lap_is_dropped() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    assert_dropped(&mut rig, Cqe::sent(A, 32));
    assert_dropped(&mut rig, Cqe::sent(A, 4096));
}

#[test]
fn a_cqe_for_an_unsignalled_send_retires_it_silently() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send_unsignalled(A, 1);
    rig.device().write(Cqe::sent(A, 0));
    assert_eq!(rig.poll_all(), []);
    assert_eq!((rig.stats(SQ).consumer, rig.stats(SQ).dropped), (1, 0));
}

#[test]
fn a_cqe_of_an_unknown_type_completes_only_the_request_that_it_names() {
    for kind in (0..256).filter(|kind| ![1, 2, 34].contains(kind)) {
        let mut rig = Rig::with_qps(&[A]);
        rig.send(A, 1);
        rig.receive(A, 2);
        for queue in [SQ, RQ] {
            assert_dropped(&mut rig, Cqe::of(queue, [kind, 64, PEER, 0, 64]));
            rig.device().write(Cqe::of(queue, [kind, 0, PEER, 0, 0]));
            assert_eq!(
                rig.poll_all(),
                [if queue == SQ {
                    sent(A, 1)
                } else {
                    received(A, 2, 0)
                }]
            );
        }
    }
}

#[test]
fn a_cqe_for_an_unknown_queue_is_dropped() {
    assert_dropped(&mut Rig::with_qps(&[]), Cqe::sent(B, 0));
    assert_dropped(&mut Rig::with_qps(&[A]), Cqe::error(Queue::send(B), 1));
}

#[test]
fn id_zero_is_dropped_although_it_shares_a_key_with_qp_one() {
    let mut rig = Rig::with_qps(&[1]);
    rig.send(1, 7);
    rig.receive(1, 8);
    assert_dropped(&mut rig, Cqe::sent(0, 0));
    assert_dropped(&mut rig, Cqe::received(0, 0, 40));
    rig.device().deliver(1, 40);
    assert_eq!(rig.poll_all(), [received(1, 8, 40)]);
}

#[test]
fn no_request_succeeds_or_is_blamed_after_one_has_failed() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.send(A, 2);
    rig.device().fail(SQ, 0x201);
    assert_eq!(rig.poll_all().len(), 1);
    assert_dropped(&mut rig, Cqe::sent(A, 64));
    assert_dropped(&mut rig, Cqe::error(SQ, 0x201));
}

#[test]
fn no_request_succeeds_after_one_was_flushed() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.send(A, 2);
    rig.move_to_error(A);
    assert_eq!(rig.poll(1), [flushed(SQ, 1)]);
    rig.device().write(Cqe::sent(A, 64));
    assert_eq!(rig.poll_all(), [flushed(SQ, 2)]);
}

#[test]
fn no_cqe_can_name_a_request_that_the_device_did_not_get() {
    let mut rig = Rig::with_qps(&[A]);
    rig.move_to_error(A);
    rig.send(A, 1);
    rig.receive(A, 2);
    rig.device().write(Cqe::sent(A, 0));
    rig.device().write(Cqe::received(A, 1, 0));
    assert_eq!(rig.poll_all(), [flushed(SQ, 1), flushed(RQ, 2)]);
}

#[test]
fn a_length_beyond_the_buffers_is_cut_to_them() {
    for (sges, room) in [(0, 0), (1, BUFFER), (2, 2 * BUFFER)] {
        let mut rig = Rig::with_qps(&[A]);
        for (id, length) in [(1, room), (2, room + 1)] {
            rig.post(RQ, id, true, sges).unwrap();
            rig.device().deliver(A, length);
        }
        assert_eq!(rig.poll_all(), [received(A, 1, room), received(A, 2, room)]);
        assert_eq!(rig.faults, []);
    }
}

#[test]
fn buffers_of_more_than_4_gib_in_all_take_any_length() {
    let mut rig = Rig::with_qps(&[A]);
    let huge = Sge {
        length: 1 << 31,
        ..buffer(1)
    };
    rig.queue(RQ).push_receive(1, &[huge; 2]).unwrap();
    rig.queue(RQ).commit();
    rig.device().deliver(A, u32::MAX);
    assert_eq!(rig.poll_all(), [received(A, 1, u32::MAX)]);
}

fn write_junk(rig: &Rig, entries: u32) {
    (0..entries).for_each(|_| rig.device().write(Cqe::sent(B, 0)));
}

#[test]
fn a_full_ring_is_no_overrun() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.move_to_error(A);
    write_junk(&rig, 16);
    assert_eq!(rig.poll_all(), [flushed(SQ, 1)]);
    let stats = rig.cq.stats();
    assert_eq!((stats.consumer, stats.dropped), (32, 16));
    assert_eq!((stats.id.get(), stats.overrun), (Device::CQ_ID, false));
    assert!(!rig.cq.is_overrun());
}

#[test]
fn an_overrun_of_up_to_six_laps_is_seen() {
    for laps in 1..=6 {
        let mut rig = Rig::with_qps(&[A]);
        write_junk(&rig, laps * 16 + 1);
        assert_eq!(rig.poll_all(), []);
        assert!(rig.cq.is_overrun() && rig.cq.stats().overrun);
    }
}

#[test]
fn an_overrun_that_no_poll_has_seen_is_a_missed_event() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.cq.arm(), Arming::Idle);
    write_junk(&rig, 17);
    assert_eq!(rig.take_wakes(), 1);
    assert_eq!(rig.cq.arm(), Arming::Entries);
    assert_eq!(rig.take_wakes(), 1);
}

#[test]
fn an_overrun_cq_stays_dead_and_quiet_but_its_qps_can_be_drained() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    write_junk(&rig, 17);
    rig.poll_all();

    // After eight laps the owner bits look right again.
    write_junk(&rig, 8 * 16 - 17);
    rig.device().transmit(A);
    assert_eq!(rig.poll_all(), []);
    assert_eq!(rig.cq.arm(), Arming::Idle);
    assert_eq!(rig.take_wakes(), 0);

    rig.move_to_error(A);
    assert_eq!(rig.take_wakes(), 1);
    assert_eq!(rig.poll_all(), [flushed(SQ, 1)]);
}

#[test]
fn endless_nonsense_does_not_hold_the_poller() {
    /// Writes an entry each time that the poller goes for one.
    struct Babbler(RefCell<Device>);

    impl Sink<u32> for Babbler {
        fn has_room(&self) -> bool {
            self.0.borrow_mut().write(Cqe::sent(B, 0));
            true
        }

        fn complete(&mut self, _: &u32, _: u64, _: Outcome) {
            unreachable!()
        }

        fn fault(&mut self, _: &u32) {
            unreachable!()
        }
    }

    let mut rig = Rig::with_qps(&[A]);
    let ring = rig.device().cq.clone();
    let mut babbler = Babbler(Device::new(ring, 16).into());
    rig.cq.poll(&mut babbler);
    assert_eq!(rig.cq.stats().dropped, 17);
    rig.cq.poll(&mut babbler);
    assert_eq!(rig.cq.stats().dropped, 34);
}
