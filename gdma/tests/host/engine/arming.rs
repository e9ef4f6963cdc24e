// SPDX-License-Identifier: GPL-2.0

//! Wake-ups. The device checks the rules for CQ doorbells throughout.

use gdma::Arming;

use super::{A, SQ};
use crate::rig::{flushed, sent, Rig};

fn complete_a_send(rig: &mut Rig) {
    rig.send(A, 1);
    rig.device().transmit(A);
}

#[test]
fn one_arming_gives_one_wake_up() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.cq.arm(), Arming::Idle);
    assert_eq!(rig.take_wakes(), 0);
    complete_a_send(&mut rig);
    assert_eq!(rig.take_wakes(), 1);
    complete_a_send(&mut rig);
    assert_eq!(rig.take_wakes(), 0);
}

#[test]
fn arming_works_after_any_number_of_unarmed_entries() {
    let mut rig = Rig::with_qps(&[A]);
    // Around each multiple of the four laps that a doorbell may span.
    for entries in [0, 1, 61, 62, 63, 64, 65, 126, 127, 128, 129, 256] {
        for _ in 0..entries {
            complete_a_send(&mut rig);
            assert_eq!(rig.poll_all(), [sent(A, 1)]);
        }
        assert_eq!(rig.cq.arm(), Arming::Idle);
        assert_eq!(rig.take_wakes(), 0);
        complete_a_send(&mut rig);
        assert_eq!(rig.take_wakes(), 1, "after {entries} entries");
        rig.poll_all();
    }
}

#[test]
fn arming_again_and_again_keeps_the_first_arming() {
    let mut rig = Rig::with_qps(&[A]);
    (0..100).for_each(|_| assert_eq!(rig.cq.arm(), Arming::Idle));
    assert_eq!(rig.device().doorbells.len(), 1);
    complete_a_send(&mut rig);
    assert_eq!(rig.take_wakes(), 1);
}

#[test]
fn arming_without_polling_waits_for_the_next_entry() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.cq.arm(), Arming::Idle);
    for _ in 0..8 {
        complete_a_send(&mut rig);
        assert_eq!(rig.take_wakes(), 1);
        assert_eq!(rig.cq.arm(), Arming::Entries);
        assert_eq!(rig.take_wakes(), 0);
    }
}

#[test]
fn an_entry_between_poll_and_arm_is_reported_and_announced() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.poll_all(), []);
    complete_a_send(&mut rig);
    assert_eq!(rig.cq.arm(), Arming::Entries);
    assert_eq!(rig.take_wakes(), 1);
}

#[test]
fn flush_work_between_poll_and_arm_is_reported() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    assert_eq!(rig.poll_all(), []);
    rig.move_to_error(A);
    assert_eq!(rig.take_wakes(), 0);
    assert_eq!(rig.cq.arm(), Arming::FlushWork);
    assert_eq!(rig.poll_all(), [flushed(SQ, 1)]);
    assert_eq!(rig.cq.arm(), Arming::Idle);
}

#[test]
fn flush_work_wakes_an_armed_cq_once() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.cq.arm(), Arming::Idle);
    rig.move_to_error(A);
    assert_eq!(rig.take_wakes(), 0, "there is nothing to flush yet");
    rig.send(A, 1);
    rig.receive(A, 2);
    assert_eq!(rig.take_wakes(), 1);
}

#[test]
fn the_device_stays_armed_through_a_wake_up_for_flush_work() {
    let mut rig = Rig::with_qps(&[A]);
    assert_eq!(rig.cq.arm(), Arming::Idle);
    rig.send(A, 1);
    rig.move_to_error(A);
    assert_eq!((rig.take_wakes(), rig.poll_all().len()), (1, 1));
    rig.reset(A);

    assert_eq!(rig.cq.arm(), Arming::Idle);
    complete_a_send(&mut rig);
    assert_eq!(rig.take_wakes(), 1);
}
