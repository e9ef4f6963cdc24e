// SPDX-License-Identifier: GPL-2.0

//! A device that writes invalid CQEs, or overruns the CQ.

use std::cell::RefCell;

use gdma::{
    hw::wqe::GdmaSge,
    poll::MissedEvents,
    wc::{WcSink, WorkCompletion},
};

use super::{A, B, RQ, SQ};
use crate::rig::{
    buffer,
    device::{Cqe, Device, PEER},
    flushed,
    platform::Host,
    received, sent, Queue, Rig, BUFFER,
};

/// Checks that `cqe` completes nothing, fails nothing and is counted.
#[track_caller]
fn assert_dropped(rig: &mut Rig, cqe: Cqe) {
    let before = (rig.cq.stats().dropped, rig.failed_qps.len());
    rig.device().write(cqe);
    assert_eq!(rig.poll_all(), []);
    let after = (rig.cq.stats().dropped, rig.failed_qps.len());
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
fn a_cqe_that_skips_a_wr_is_dropped_and_retires_nothing() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send_unsignaled(A, 1);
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
fn a_cqe_for_an_unsignaled_send_retires_it_silently() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send_unsignaled(A, 1);
    rig.device().write(Cqe::sent(A, 0));
    assert_eq!(rig.poll_all(), []);
    assert_eq!((rig.stats(SQ).consumer, rig.stats(SQ).dropped), (1, 0));
}

#[test]
fn a_cqe_of_an_unknown_type_completes_only_the_wr_at_its_offset() {
    for cqe_type in (0..256).filter(|cqe_type| ![1, 2, 34].contains(cqe_type)) {
        let mut rig = Rig::with_qps(&[A]);
        rig.send(A, 1);
        rig.receive(A, 2);
        for queue in [SQ, RQ] {
            assert_dropped(&mut rig, Cqe::of(queue, [cqe_type, 64, PEER, 0, 64]));
            rig.device()
                .write(Cqe::of(queue, [cqe_type, 0, PEER, 0, 0]));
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
fn cqes_are_dropped_after_a_wr_has_failed() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.send(A, 2);
    rig.device().fail(SQ, 0x201);
    assert_eq!(rig.poll_all().len(), 1);
    assert_dropped(&mut rig, Cqe::sent(A, 64));
    assert_dropped(&mut rig, Cqe::error(SQ, 0x201));
}

#[test]
fn no_wr_succeeds_after_one_was_flushed() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.send(A, 2);
    rig.move_to_error(A);
    assert_eq!(rig.poll(1), [flushed(SQ, 1)]);
    rig.device().write(Cqe::sent(A, 64));
    assert_eq!(rig.poll_all(), [flushed(SQ, 2)]);
}

#[test]
fn no_cqe_matches_a_wr_posted_in_the_error_state() {
    let mut rig = Rig::with_qps(&[A]);
    rig.move_to_error(A);
    rig.send(A, 1);
    rig.receive(A, 2);
    rig.device().write(Cqe::sent(A, 0));
    rig.device().write(Cqe::received(A, 1, 0));
    assert_eq!(rig.poll_all(), [flushed(SQ, 1), flushed(RQ, 2)]);
}

#[test]
fn byte_len_never_exceeds_the_buffers() {
    for (sges, buffer_size) in [(0, 0), (1, BUFFER), (2, 2 * BUFFER)] {
        let mut rig = Rig::with_qps(&[A]);
        for (wr_id, length) in [(1, buffer_size), (2, buffer_size + 1)] {
            rig.post(RQ, wr_id, true, sges).unwrap();
            rig.device().deliver(A, length);
        }
        assert_eq!(
            rig.poll_all(),
            [received(A, 1, buffer_size), received(A, 2, buffer_size)]
        );
        assert_eq!(rig.failed_qps, []);
    }
}

#[test]
fn buffers_of_more_than_4_gib_in_all_take_any_length() {
    let mut rig = Rig::with_qps(&[A]);
    let huge = GdmaSge {
        size: 1 << 31,
        ..buffer(1)
    };
    rig.queue(RQ).post_recv(1, &[huge; 2]).unwrap();
    rig.queue(RQ).ring_doorbell();
    rig.device().deliver(A, u32::MAX);
    assert_eq!(rig.poll_all(), [received(A, 1, u32::MAX)]);
}

fn write_invalid_cqes(rig: &Rig, entries: u32) {
    (0..entries).for_each(|_| rig.device().write(Cqe::sent(B, 0)));
}

#[test]
fn a_full_ring_is_no_overrun() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.move_to_error(A);
    write_invalid_cqes(&rig, 16);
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
        write_invalid_cqes(&rig, laps * 16 + 1);
        assert_eq!(rig.poll_all(), []);
        assert!(rig.cq.is_overrun() && rig.cq.stats().overrun);
    }
}

#[test]
fn an_overrun_that_no_poll_has_seen_is_a_missed_event() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.cq.arm(), MissedEvents::None);
    write_invalid_cqes(&rig, 17);
    assert_eq!(rig.take_handler_calls(), 1);
    assert_eq!(rig.cq.arm(), MissedEvents::Cqes);
    assert_eq!(rig.take_handler_calls(), 1);
}

#[test]
fn an_overrun_cq_reads_no_cqe_and_raises_no_event_but_still_flushes() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    write_invalid_cqes(&rig, 17);
    rig.poll_all();

    // After eight laps the owner bits look right again.
    write_invalid_cqes(&rig, 8 * 16 - 17);
    rig.device().transmit(A);
    assert_eq!(rig.poll_all(), []);
    assert_eq!(rig.cq.arm(), MissedEvents::None);
    assert_eq!(rig.take_handler_calls(), 0);

    rig.move_to_error(A);
    assert_eq!(rig.take_handler_calls(), 1);
    assert_eq!(rig.poll_all(), [flushed(SQ, 1)]);
}

#[test]
fn a_poll_returns_although_invalid_cqes_keep_coming() {
    /// Writes an invalid CQE each time that the poll checks its budget.
    struct InvalidCqeWriter(RefCell<Device>);

    impl WcSink<Host> for InvalidCqeWriter {
        fn has_room(&self) -> bool {
            self.0.borrow_mut().write(Cqe::sent(B, 0));
            true
        }

        fn push(&mut self, _: &u32, _: WorkCompletion<u64>) {
            unreachable!()
        }

        fn qp_failed(&mut self, _: &u32) {
            unreachable!()
        }
    }

    let mut rig = Rig::with_qps(&[A]);
    let ring = rig.device().cq.clone();
    let mut writer = InvalidCqeWriter(Device::new(ring, 16).into());
    rig.cq.poll_cq(&mut writer, &rig.empty_hint);
    assert_eq!(rig.cq.stats().dropped, 17);
    rig.cq.poll_cq(&mut writer, &rig.empty_hint);
    assert_eq!(rig.cq.stats().dropped, 34);
}
