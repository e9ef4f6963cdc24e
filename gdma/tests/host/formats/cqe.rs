// SPDX-License-Identifier: GPL-2.0

//! The fields of CQEs, and the CQ's doorbell.

use gdma::{wire::status::Failure, Arming, Outcome};

use crate::rig::{device::Cqe, failed, sent, Completion, Origins, Queue, Rig};

const QP: u32 = 0xff_fffc;

/// What `cqe` does to a QP that has request 1 at `origin` of each ring.
fn effect(origin: u32, cqe: Cqe) -> Vec<Completion> {
    let origins = Origins {
        ring: origin,
        ..Origins::default()
    };
    let mut rig = Rig::new(1, origins);
    rig.create(QP, 1, 1);
    rig.send(QP, 1);
    rig.receive(QP, 1);
    rig.device().write(cqe);
    rig.poll_all()
}

#[test]
fn a_receive_has_length_source_and_perhaps_an_immediate() {
    for (kind, immediate) in [(1, None), (2, Some(0x1122_3344))] {
        let body = [0xffff_ff00 | kind, 77, 0xff12_3456, 0x1122_3344, 0x4020];
        let outcome = Outcome::Received {
            length: 77,
            source_qp: 0x12_3456,
            immediate,
        };
        let (qp, id) = (QP, 1);
        let completions = effect(0x4020, Cqe::of(Queue::receive(QP), body));
        assert_eq!(completions, [Completion { qp, id, outcome }]);
    }
}

#[test]
fn a_send_names_its_wqe_in_units_above_an_sge_offset() {
    let body = [0xfffe_0001, 0x201 << 5 | 0x1f, !0, !0, !0];
    let cqe = Cqe::of(Queue::send(QP), body);
    assert_eq!(effect(0x201 * 32, cqe), [sent(QP, 1)]);
}

#[test]
fn starts_are_compared_in_24_bits_of_units() {
    for bit in 5..32 {
        let start = 0xaaaa_aaa0 ^ 1 << bit;
        for cqe in [Cqe::sent(QP, start), Cqe::received(QP, start, 0)] {
            let completions = effect(0xaaaa_aaa0, cqe);
            assert_eq!(completions.len(), usize::from(bit >= 29), "bit {bit}");
        }
    }
}

#[test]
fn a_send_cqe_has_nine_bits_of_vendor_code() {
    let queue = Queue::send(QP);
    let completions = effect(0, Cqe::of(queue, [0xffff_0201, 0, 0, 0, 0]));
    assert_eq!(completions, [failed(queue, 1, Failure::LocalLength, 0x102)]);
}

#[test]
fn an_error_cqe_has_ten_bits_of_vendor_code() {
    for queue in Queue::both(QP) {
        let completions = effect(0, Cqe::of(queue, [0xfffe_1222, !0, !0, !0, !0]));
        assert_eq!(completions, [failed(queue, 1, Failure::Fatal, 0x212)]);
    }
}

#[test]
fn the_subtype_bits_of_an_id_do_not_matter() {
    for subtype in 0..4 {
        assert_eq!(effect(0, Cqe::sent(QP | subtype, 0)), [sent(QP, 1)]);
    }
}

#[test]
fn every_other_bit_of_an_id_matters() {
    for bit in 2..24 {
        assert_eq!(effect(0, Cqe::sent(QP ^ 1 << bit, 0)), [], "bit {bit}");
    }
}

#[test]
fn a_new_cq_is_armed_at_the_start_of_lap_one() {
    let mut rig = Rig::new(64, Origins::default());
    assert_eq!(rig.cq.arm(), Arming::Idle);
    assert_eq!(rig.device().doorbells, [(0x800, 0x8000_0040_0012_3456)]);
}

#[test]
fn progress_is_reported_unarmed_and_modulo_eight_laps() {
    let mut rig = Rig::new(4, Origins::default());
    for _ in 0..45 {
        rig.device().write(Cqe::sent(QP, 0));
        rig.poll_all();
    }
    // From index 3, in steps of 15.
    let expected = [18, 33 % 32, 48 % 32].map(|index| (0x800, index << 32 | 0x12_3456));
    assert_eq!(rig.device().doorbells, expected);
}
