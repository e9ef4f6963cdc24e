// SPDX-License-Identifier: GPL-2.0

//! Errors, flush and reset.

use gdma::{
    hw::status::WcStatus,
    poll::{MissedEvents, QueueStats},
    post::PostError,
};

use super::{A, B, RQ, SQ};
use crate::rig::{device::Cqe, failed, flushed, received, sent, Queue, Rig};

#[test]
fn an_error_cqe_fails_the_oldest_wr_and_reports_the_qp() {
    let mut rig = Rig::with_qps(&[A, B]);
    rig.send_unsignaled(A, 1);
    rig.send(A, 2);
    rig.device().fail(SQ, 0x207);
    let failed_wr = failed(SQ, 1, WcStatus::LocProtErr, 0x207);
    assert_eq!(rig.poll_all(), [failed_wr]);
    assert_eq!(rig.failed_qps, [A]);
}

#[test]
fn nothing_is_flushed_until_the_qp_has_stopped() {
    let mut rig = Rig::with_qps(&[A]);
    rig.receive(A, 1);
    rig.receive(A, 2);
    rig.send(A, 3);
    rig.device().fail(RQ, 0x183);
    assert_eq!(
        rig.poll_all(),
        [failed(RQ, 1, WcStatus::LocAccessErr, 0x183)]
    );
    assert_eq!(rig.poll_all(), []);

    rig.move_to_error(A);
    assert_eq!(rig.poll_all(), [flushed(SQ, 3), flushed(RQ, 2)]);
}

#[test]
fn an_error_cqe_for_an_empty_queue_only_reports_the_qp() {
    let mut rig = Rig::with_qps(&[A]);
    rig.device().fail(RQ, 0x111);
    assert_eq!(rig.poll_all(), []);
    assert_eq!(rig.failed_qps, [A]);
    assert_eq!((rig.stats(RQ).consumer, rig.stats(RQ).dropped), (0, 0));
}

#[test]
fn an_error_cqe_never_fails_a_wr_posted_in_the_error_state() {
    let mut rig = Rig::with_qps(&[A]);
    rig.device().fail(RQ, 0x111);
    rig.move_to_error(A);
    rig.receive(A, 1);
    assert_eq!(rig.poll_all(), [flushed(RQ, 1)]);
}

#[test]
fn an_error_cqe_without_a_code_is_still_an_error() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.device().fail(SQ, 0);
    assert_eq!(rig.poll_all(), [failed(SQ, 1, WcStatus::GeneralErr, 0)]);
}

#[test]
fn a_send_cqe_with_a_vendor_error_fails_only_that_send() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send_unsignaled(A, 1);
    rig.send_unsignaled(A, 2);
    rig.device().write(Cqe::of(SQ, [0x1_0201, 64, 0, 0, 0]));
    assert_eq!(rig.poll_all(), [failed(SQ, 2, WcStatus::LocLenErr, 0x102)]);
    rig.send(A, 3);
    rig.device().write(Cqe::sent(A, 128));
    assert_eq!(rig.poll_all(), [sent(A, 3)]);
    assert_eq!(rig.failed_qps, []);
}

#[test]
fn the_error_state_flushes_both_sides_and_unsignaled_sends_too() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send_unsignaled(A, 1);
    rig.send(A, 2);
    rig.receive(A, 3);
    rig.move_to_error(A);
    assert_eq!(
        rig.poll_all(),
        [flushed(SQ, 1), flushed(SQ, 2), flushed(RQ, 3)]
    );
    assert_eq!(rig.poll_all(), []);
    assert_eq!(rig.failed_qps, []);
}

#[test]
fn later_posts_are_flushed_and_never_reach_the_device() {
    let mut rig = Rig::with_qps(&[A]);
    rig.move_to_error(A);
    for wr_id in 0..20 {
        rig.send_unsignaled(A, wr_id);
        rig.receive(A, wr_id);
        assert_eq!(rig.poll_all(), [flushed(SQ, wr_id), flushed(RQ, wr_id)]);
    }
    assert_eq!(rig.device().doorbells, []);
}

#[test]
fn a_queue_in_error_still_fills_up() {
    let mut rig = Rig::with_qps(&[A]);
    rig.move_to_error(A);
    (0..8).for_each(|wr_id| rig.send(A, wr_id));
    assert_eq!(rig.post(SQ, 8, true, 1), Err(PostError::Full));
    assert_eq!(rig.poll_all().len(), 8);
}

#[test]
fn reset_discards_wrs_and_unread_cqes_of_that_qp_alone() {
    let mut rig = Rig::with_qps(&[A, B]);
    rig.send(A, 1);
    rig.receive(A, 2);
    rig.send(B, 3);
    rig.device().transmit(A);
    rig.device().transmit(B);
    rig.device().fail(RQ, 0x183);
    rig.reset(A);

    rig.receive(A, 4);
    rig.device().deliver(A, 50);
    assert_eq!(rig.poll_all(), [sent(B, 3), received(A, 4, 50)]);
    assert_eq!(rig.failed_qps, []);
}

#[test]
fn reset_discards_a_whole_ring_of_cqes() {
    let mut rig = Rig::with_qps(&[A]);
    (0..16).for_each(|_| rig.device().fail(SQ, 0x201));
    rig.reset(A);
    rig.send(A, 1);
    assert_eq!(rig.poll_all(), []);
    rig.device().transmit(A);
    assert_eq!(rig.poll_all(), [sent(A, 1)]);
}

#[test]
fn reset_ends_a_flush_and_the_qp_works_again() {
    let mut rig = Rig::with_qps(&[A, B]);
    (0..8).for_each(|wr_id| rig.send(A, wr_id));
    rig.send(B, 9);
    rig.move_to_error(A);
    rig.move_to_error(B);
    assert_eq!(rig.poll(1), [flushed(SQ, 0)]);
    rig.reset(A);

    (10..18).for_each(|wr_id| rig.send(A, wr_id));
    assert_eq!(rig.poll_all(), [flushed(Queue::send(B), 9)]);
    assert_eq!(rig.cq.arm(), MissedEvents::None);
    rig.device().transmit(A);
    assert_eq!(rig.poll_all(), Vec::from_iter((10..18).map(|i| sent(A, i))));
}

#[test]
fn statistics_follow_a_queue_through_error_and_reset() {
    let stats = |producer, consumer, flushing| QueueStats {
        producer,
        consumer,
        flushing,
        dropped: 0,
    };
    let mut rig = Rig::with_qps(&[A]);
    (0..3).for_each(|wr_id| rig.send(A, wr_id));
    assert_eq!(rig.stats(SQ), stats(3, 0, false));
    rig.move_to_error(A);
    rig.poll(1);
    assert_eq!(rig.stats(SQ), stats(3, 1, true));
    rig.reset(A);
    assert_eq!(rig.stats(SQ), stats(3, 3, false));
}
