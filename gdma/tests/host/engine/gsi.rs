// SPDX-License-Identifier: GPL-2.0

//! A GSI QP, whose pending WRs move to a new QP when it fails.

use gdma::{
    hw::{status::WcStatus, Side},
    poll::QueueKind,
    post::WqSize,
};

use super::{A, B, RQ, SQ};
use crate::rig::{buffer, device::Cqe, failed, received, sent, Origins, Queue, Rig, BUFFER};

const OVERFLOW: u64 = 0xf10;

fn size(side: Side) -> WqSize {
    match side {
        Side::Send => WqSize::ud_sq(8, 2),
        Side::Recv => WqSize::rq_with_overflow(8, 2),
    }
    .unwrap()
}

/// A GSI QP `A`, whose rings are about to wrap.
fn gsi() -> Rig {
    let origins = Origins {
        ring: 96u32.wrapping_neg(),
        ..Origins::default()
    };
    let mut rig = Rig::new(16, origins);
    for queue in Queue::both(A) {
        rig.create_as(queue, size(queue.side()), QueueKind::Gsi);
    }
    rig
}

fn receive(rig: &mut Rig, wr_id: u64, sges: usize) {
    let queue = rig.queue(RQ);
    let pushed = queue.post_recv_with_overflow(wr_id, &vec![buffer(wr_id); sges], buffer(OVERFLOW));
    pushed.unwrap();
    queue.ring_doorbell();
}

fn replace(rig: &mut Rig, qp: u32) {
    for (old, new) in Queue::both(A).into_iter().zip(Queue::both(qp)) {
        rig.replace(old, new, size(old.side())).unwrap();
        assert!(
            rig.device().fetch(new).is_none(),
            "the device was told early"
        );
        rig.queue(new).ring_doorbell();
    }
}

#[test]
fn the_overflow_buffer_comes_last_and_is_not_counted() {
    let mut rig = gsi();
    for sges in [1, 2] {
        receive(&mut rig, 7, sges);
        let wqe = rig.device().fetch(RQ).unwrap();
        assert_eq!(wqe.buffers, [vec![7; sges], vec![OVERFLOW]].concat());
        rig.device().write(Cqe::received(A, wqe.wqe_offset, 4096));
        assert_eq!(rig.poll_all(), [received(A, 7, sges as u32 * BUFFER)]);
    }
}

#[test]
fn the_overflow_buffer_takes_one_sge_of_the_wqe() {
    let ring_size = |sges| WqSize::rq_with_overflow(512, sges).map(|it| (it.max_sge, it.ring_size));
    assert_eq!(
        [0, 1, 14, 15].map(ring_size),
        [Some((1, 32768)), Some((1, 32768)), Some((14, 131072)), None]
    );
}

#[test]
fn an_error_cqe_completes_only_a_send_that_has_itself_failed() {
    let failed_wr = [failed(SQ, 1, WcStatus::LocProtErr, 0x206)];
    for (queue, code, expected) in [
        (RQ, 0x102, &[][..]),
        (SQ, 0x1c7, &[]),
        (SQ, 0x206, &failed_wr),
    ] {
        let mut rig = gsi();
        rig.send(A, 1);
        receive(&mut rig, 2, 1);
        rig.device().fail(queue, code);
        assert!(rig.cq.has_unread_cqe());
        assert_eq!(rig.poll_all(), expected);
        assert_eq!(
            (&rig.failed_qps[..], rig.cq.has_unread_cqe()),
            (&[A][..], false)
        );
    }
}

#[test]
fn pending_wrs_complete_once_on_the_new_qp() {
    for qp in [A, B] {
        let mut rig = gsi();
        rig.send(A, 1);
        receive(&mut rig, 11, 1);
        rig.device().transmit(A);
        rig.device().deliver(A, 40);
        rig.post(SQ, 2, true, 2).unwrap();
        rig.send_unsignaled(A, 3);
        rig.send(A, 4);
        receive(&mut rig, 12, 2);
        receive(&mut rig, 13, 1);
        rig.device().fail(RQ, 0x102);
        assert_eq!(rig.poll_all(), [sent(A, 1), received(A, 11, 40)]);

        replace(&mut rig, qp);
        rig.device().transmit(qp);
        let wqe = rig.device().fetch(Queue::receive(qp)).unwrap();
        assert_eq!(wqe.buffers, [12, 12, OVERFLOW]);
        rig.device().write(Cqe::received(qp, wqe.wqe_offset, 50));
        rig.device().deliver(qp, 60);
        let expected = [
            sent(qp, 2),
            sent(qp, 4),
            received(qp, 12, 50),
            received(qp, 13, 60),
        ];
        assert_eq!(rig.poll_all(), expected);
    }
}

#[test]
fn a_queue_stays_attached_if_the_new_id_is_in_use() {
    let mut rig = gsi();
    rig.create(B, 8, 1);
    rig.send(A, 1);
    assert!(rig.replace(SQ, Queue::send(B), size(Side::Send)).is_none());
    rig.device().transmit(A);
    assert_eq!(rig.poll_all(), [sent(A, 1)]);
}

#[test]
fn a_discarded_wqe_never_reaches_the_device() {
    let mut rig = gsi();
    rig.queue(RQ).post_recv(1, &[buffer(1)]).unwrap();
    rig.queue(RQ).publish();
    assert_eq!(rig.stats(RQ).producer, 1);
    rig.queue(RQ).discard_unannounced();
    rig.reset(A);
    receive(&mut rig, 2, 1);
    assert_eq!(rig.device().fetch(RQ).unwrap().buffers, [2, OVERFLOW]);
}
