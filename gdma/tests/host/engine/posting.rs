// SPDX-License-Identifier: GPL-2.0

//! Posting, signalling and capacity.

use std::{cell::Cell, rc::Rc};

use gdma::{
    hw::{QueueId, Side},
    post::{shadow, PostError, WorkQueue, WqRing, WqSize},
};

use super::{A, RQ, SQ};
use crate::rig::{
    buffer,
    platform::{FakeDoorbell, Host, Memory},
    received, sent, ud_sender, ud_wr, Origins, Rig,
};

#[test]
fn wrs_complete_in_posting_order() {
    let mut rig = Rig::with_qps(&[A]);
    for wr_id in [1, 2] {
        rig.send(A, wr_id);
        rig.receive(A, 10 + wr_id);
    }
    assert_eq!(rig.poll_all(), []);
    rig.device().deliver(A, 41);
    rig.device().transmit(A);
    rig.device().deliver(A, 42);
    assert_eq!(
        rig.poll_all(),
        [
            received(A, 11, 41),
            sent(A, 1),
            sent(A, 2),
            received(A, 12, 42)
        ]
    );
}

#[test]
fn successful_ud_cqes_are_polled_without_the_slow_path() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.receive(A, 2);
    rig.device().transmit(A);
    rig.device().deliver(A, 40);
    let polled = rig.poll_into(9);
    assert_eq!(polled.completions, [sent(A, 1), received(A, 2, 40)]);
    assert!(!polled.took_slow_path);
}

#[test]
fn an_unsignaled_run_retires_with_the_next_signaled_send() {
    let mut rig = Rig::with_qps(&[A]);
    (1..=3).for_each(|wr_id| rig.send_unsignaled(A, wr_id));
    rig.send(A, 4);
    rig.send_unsignaled(A, 5);
    rig.device().transmit(A);
    assert_eq!(rig.poll_all(), [sent(A, 4)]);
    assert_eq!((rig.stats(SQ).producer, rig.stats(SQ).consumer), (5, 4));
}

#[test]
fn a_queue_holds_exactly_what_was_asked_for_at_the_largest_size() {
    // The first two cases fill their rings, and the last just needs the next larger ring.
    for (queue, max_wr, sges) in [(SQ, 42, 2), (RQ, 16, 15), (SQ, 43, 2)] {
        let mut rig = Rig::new(1, Origins::default());
        rig.create(A, max_wr as u32, sges as u32);
        for wr_id in 0..max_wr {
            assert_eq!(rig.post(queue, wr_id, true, sges), Ok(()));
        }
        assert_eq!(rig.post(queue, 99, true, sges), Err(PostError::Full));
        for wr_id in 0..max_wr {
            assert_eq!(
                rig.device().fetch(queue).unwrap().buffers,
                vec![wr_id; sges]
            );
        }
        assert!(rig.device().fetch(queue).is_none());
    }
}

#[test]
fn space_comes_back_when_the_completion_is_polled() {
    let mut rig = Rig::with_qps(&[A]);
    (0..8).for_each(|wr_id| rig.send(A, wr_id));
    rig.device().transmit(A);
    assert_eq!(rig.post(SQ, 8, true, 1), Err(PostError::Full));
    assert_eq!(rig.poll(1), [sent(A, 0)]);
    assert_eq!(rig.post(SQ, 8, true, 1), Ok(()));
    assert_eq!(rig.post(SQ, 9, true, 1), Err(PostError::Full));
}

#[test]
fn a_wr_with_too_many_sges_leaves_no_trace() {
    let mut rig = Rig::with_qps(&[A]);
    for queue in [SQ, RQ] {
        assert_eq!(rig.post(queue, 1, true, 3), Err(PostError::TooManySges));
        assert_eq!(rig.stats(queue).producer, 0);
    }
    assert_eq!(rig.device().doorbells, []);
}

#[test]
fn one_doorbell_announces_the_wrs_before_a_bad_wr() {
    let mut rig = Rig::with_qps(&[A]);
    let results = [(1, 1), (2, 1), (3, 3)].map(|(wr_id, sges)| {
        ud_sender().post_send(
            rig.queue(SQ),
            wr_id,
            &ud_wr(true),
            &vec![buffer(wr_id); sges],
        )
    });
    assert_eq!(results, [Ok(()), Ok(()), Err(PostError::TooManySges)]);
    assert_eq!(rig.stats(SQ).producer, 0);

    rig.queue(SQ).ring_doorbell();
    assert_eq!(rig.device().doorbells.len(), 1);
    rig.device().transmit(A);
    assert_eq!(rig.poll_all(), [sent(A, 1), sent(A, 2)]);
}

#[test]
fn the_poller_knows_of_a_wr_before_the_device_does() {
    let (producer, consumer) = shadow::new::<Host>(1, 0).unwrap();
    let at_doorbell = Rc::new(Cell::new(None));
    let seen = at_doorbell.clone();
    let doorbell = FakeDoorbell(Box::new(move |_, _| seen.set(Some(consumer.indices()))));

    let size = WqSize::rq(1, 1).unwrap();
    let (id, memory) = (QueueId::new(A).unwrap(), Memory::new(4096));
    let mut queue = WorkQueue::new(
        size,
        WqRing::new(Side::Recv, id, memory, doorbell, 0),
        producer,
    );
    queue.post_recv(1, &[buffer(1)]).unwrap();
    queue.ring_doorbell();
    assert_eq!(at_doorbell.get(), Some((1, 0)));
}
