// SPDX-License-Identifier: GPL-2.0

//! Arming and completion events. The fake device checks the rules for CQ doorbells throughout.

use gdma::poll::MissedEvents;

use super::{A, SQ};
use crate::rig::{flushed, sent, Rig};

fn complete_a_send(rig: &mut Rig) {
    rig.send(A, 1);
    rig.device().transmit(A);
}

#[test]
fn one_arming_calls_the_handler_once() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.cq.arm(), MissedEvents::None);
    assert_eq!(rig.take_handler_calls(), 0);
    complete_a_send(&mut rig);
    assert_eq!(rig.take_handler_calls(), 1);
    complete_a_send(&mut rig);
    assert_eq!(rig.take_handler_calls(), 0);
}

#[test]
fn arming_works_after_any_number_of_cqes_polled_unarmed() {
    let mut rig = Rig::with_qps(&[A]);
    // Around each multiple of the four laps that a doorbell may span.
    for entries in [0, 1, 61, 62, 63, 64, 65, 126, 127, 128, 129, 256] {
        for _ in 0..entries {
            complete_a_send(&mut rig);
            assert_eq!(rig.poll_all(), [sent(A, 1)]);
        }
        assert_eq!(rig.cq.arm(), MissedEvents::None);
        assert_eq!(rig.take_handler_calls(), 0);
        complete_a_send(&mut rig);
        assert_eq!(rig.take_handler_calls(), 1, "after {entries} entries");
        rig.poll_all();
    }
}

#[test]
fn arming_again_and_again_keeps_the_first_arming() {
    let mut rig = Rig::with_qps(&[A]);
    (0..100).for_each(|_| assert_eq!(rig.cq.arm(), MissedEvents::None));
    assert_eq!(rig.device().doorbells.len(), 1);
    complete_a_send(&mut rig);
    assert_eq!(rig.take_handler_calls(), 1);
}

#[test]
fn arming_without_polling_waits_for_the_next_cqe() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.cq.arm(), MissedEvents::None);
    for _ in 0..8 {
        complete_a_send(&mut rig);
        assert_eq!(rig.take_handler_calls(), 1);
        assert_eq!(rig.cq.arm(), MissedEvents::Cqes);
        assert_eq!(rig.take_handler_calls(), 0);
    }
}

#[test]
fn a_cqe_between_poll_and_arm_is_a_missed_event_and_calls_the_handler() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.poll_all(), []);
    complete_a_send(&mut rig);
    assert_eq!(rig.cq.arm(), MissedEvents::Cqes);
    assert_eq!(rig.take_handler_calls(), 1);
}

#[test]
fn a_flush_between_poll_and_arm_is_a_missed_event() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    assert_eq!(rig.poll_all(), []);
    rig.move_to_error(A);
    assert_eq!(rig.take_handler_calls(), 0);
    assert_eq!(rig.cq.arm(), MissedEvents::Flush);
    assert_eq!(rig.poll_all(), [flushed(SQ, 1)]);
    assert_eq!(rig.cq.arm(), MissedEvents::None);
}

#[test]
fn a_flush_calls_the_handler_of_an_armed_cq_once() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.cq.arm(), MissedEvents::None);
    rig.move_to_error(A);
    assert_eq!(rig.take_handler_calls(), 0, "there is nothing to flush yet");
    rig.send(A, 1);
    rig.receive(A, 2);
    assert_eq!(rig.take_handler_calls(), 1);
}

#[test]
fn the_device_stays_armed_when_a_flush_calls_the_handler() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.cq.arm(), MissedEvents::None);
    rig.send(A, 1);
    rig.move_to_error(A);
    assert_eq!((rig.take_handler_calls(), rig.poll_all().len()), (1, 1));
    rig.reset(A);

    assert_eq!(rig.cq.arm(), MissedEvents::None);
    complete_a_send(&mut rig);
    assert_eq!(rig.take_handler_calls(), 1);
}
