// SPDX-License-Identifier: GPL-2.0

//! Attaching work queues to a CQ, and detaching them.

use gdma::{
    platform::OutOfMemory,
    poll::{MissedEvents, QueueCompleter, QueueKind, QueueTables},
    post::shadow,
};

use super::{A, B, C, RQ, SQ};
use crate::rig::{
    flushed,
    platform::{with_allocations, Host},
    sent, Origins, Queue, Rig,
};

fn completer(queue: Queue) -> QueueCompleter<Host> {
    QueueCompleter::new(
        queue.key(),
        shadow::new(1, 0).unwrap().1,
        queue.id,
        QueueKind::Ud,
    )
}

#[test]
fn a_qp_does_not_inherit_the_cqes_of_the_last_one_with_its_id() {
    let mut rig = Rig::with_qps(&[A]);
    rig.send(A, 1);
    rig.device().transmit(A);
    rig.device().fail(RQ, 0x111);
    rig.destroy(A);

    rig.create(A, 8, 2);
    rig.send(A, 2);
    assert_eq!(rig.poll_all(), []);
    rig.device().transmit(A);
    assert_eq!(rig.poll_all(), [sent(A, 2)]);
    assert_eq!(rig.failed_qps, []);
}

#[test]
fn a_destroyed_qp_leaves_the_flush_list_and_the_others_keep_their_order() {
    let mut rig = Rig::with_qps(&[A, B, C]);
    for qp in [C, A, B] {
        rig.send(qp, 1);
        rig.move_to_error(qp);
    }
    rig.destroy(A);
    assert_eq!(rig.cq.stats().flushing, 2);
    assert_eq!(rig.poll_all(), [C, B].map(|qp| flushed(Queue::send(qp), 1)));
}

#[test]
fn growing_keeps_the_queues_and_the_order_of_the_flush_list() {
    let mut rig = Rig::with_qps(&[A]);
    rig.move_to_error(A);
    rig.receive(A, 1);
    rig.send(A, 2);
    rig.cq.grow(QueueTables::new(100).unwrap());
    assert_eq!(rig.poll_all(), [flushed(RQ, 1), flushed(SQ, 2)]);
}

#[test]
fn tables_that_are_no_larger_are_handed_back() {
    let mut rig = Rig::with_qps(&[A, B]);
    let spare = rig.cq.grow(QueueTables::new(1).unwrap());
    assert_eq!(rig.cq.capacity_needed(), None);
    rig.create(0x100, 8, 2);
    rig.create(0x200, 8, 2);
    assert_eq!(rig.cq.capacity_needed(), Some(16));

    let mut other = Rig::with_qps(&[]);
    other.cq.grow(spare);
    assert!(other.cq.attach(completer(SQ)).is_ok());
    assert_eq!(other.cq.capacity_needed(), Some(8));
}

#[test]
fn attaching_needs_capacity_and_a_free_key() {
    let mut cq = Rig::with_qps(&[]).cq;
    assert_eq!(cq.capacity_needed(), Some(8));
    assert!(cq.attach(completer(SQ)).is_err());

    cq.grow(QueueTables::new(2).unwrap());
    assert_eq!(cq.capacity_needed(), None);
    assert!(cq.attach(completer(SQ)).is_ok());
    assert!(cq.attach(completer(Queue::send(A | 1))).is_err());
    assert!(cq.attach(completer(RQ)).is_ok());
    assert!(cq.attach(completer(Queue::send(B))).is_err());
    assert_eq!(cq.capacity_needed(), Some(8));

    assert!(cq.detach(RQ.key()).is_some());
    assert!(cq.attach(completer(Queue::send(B))).is_ok());
}

#[test]
fn a_key_that_is_not_attached_is_ignored() {
    for qps in [&[][..], &[B]] {
        let mut cq = Rig::with_qps(qps).cq;
        assert_eq!(cq.arm(), MissedEvents::None);
        cq.reset_queue(SQ.key());
        assert!(!cq.flush_queue(SQ.key()));
        assert!(cq.detach(SQ.key()).is_none());
        assert_eq!(cq.queue_stats(SQ.key()), None);
    }
}

#[test]
fn each_of_many_qps_is_found_while_the_others_are_destroyed() {
    // Squares, because the hash keeps a run of ids from colliding.
    let mut qps: Vec<u32> = (1..=64).map(|n| 4 * n * n).collect();
    let mut rig = Rig::new(1, Origins::default());
    qps.iter().for_each(|&qp| rig.create(qp, 1, 1));
    while !qps.is_empty() {
        for &qp in &qps {
            rig.send(qp, 1);
            rig.device().transmit(qp);
            assert_eq!(rig.poll_all(), [sent(qp, 1)]);
        }
        rig.destroy(qps.swap_remove(qps.len() / 3));
    }
}

#[test]
fn constructors_report_each_failed_allocation() {
    for allowed in 0..3 {
        let tables = with_allocations(allowed, || QueueTables::<Host>::new(4));
        assert_eq!(tables.err(), Some(OutOfMemory));
    }
    for allowed in 0..2 {
        let channel = with_allocations(allowed, || shadow::new::<Host>(4, 0));
        assert_eq!(channel.err(), Some(OutOfMemory));
    }
}

#[test]
fn sizes_that_overflow_are_out_of_memory() {
    assert!(QueueTables::<Host>::new(usize::MAX).is_err());
    assert!(QueueTables::<Host>::new(usize::MAX / 2).is_err());
    assert!(shadow::new::<Host>(u32::MAX, 0).is_err());
}
