// SPDX-License-Identifier: GPL-2.0

//! The fields of CQEs, and the CQ's doorbell.

use gdma::{
    hw::{rc_wqe::ImmOrInv, status::WcStatus},
    poll::MissedEvents,
};

use crate::rig::{device::Cqe, failed, received, sent, Completion, Origins, Queue, Rig};

const QP: u32 = 0xff_fffc;

/// What `cqe` does to a QP that has WR 1 at `origin` of each ring.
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
    for (cqe_type, ex) in [(1, ImmOrInv::None), (2, ImmOrInv::ImmData(0x1122_3344))] {
        let body = [0xffff_ff00 | cqe_type, 77, 0xff12_3456, 0x1122_3344, 0x4020];
        let mut expected = received(QP, 1, 77);
        (expected.wc.src_qp, expected.wc.ex) = (Some(0x12_3456), ex);
        let completions = effect(0x4020, Cqe::of(Queue::receive(QP), body));
        assert_eq!(completions, [expected]);
    }
}

#[test]
fn a_send_cqe_has_the_wqe_offset_in_basic_units_above_an_sge_offset() {
    let body = [0xfffe_0001, 0x201 << 5 | 0x1f, !0, !0, !0];
    let cqe = Cqe::of(Queue::send(QP), body);
    assert_eq!(effect(0x201 * 32, cqe), [sent(QP, 1)]);
}

#[test]
fn wqe_offsets_are_compared_in_24_bits_of_basic_units() {
    for bit in 5..32 {
        let wqe_offset = 0xaaaa_aaa0 ^ 1 << bit;
        for cqe in [Cqe::sent(QP, wqe_offset), Cqe::received(QP, wqe_offset, 0)] {
            let completions = effect(0xaaaa_aaa0, cqe);
            assert_eq!(completions.len(), usize::from(bit >= 29), "bit {bit}");
        }
    }
}

#[test]
fn a_send_cqe_has_nine_bits_of_vendor_err() {
    let queue = Queue::send(QP);
    let completions = effect(0, Cqe::of(queue, [0xffff_0201, 0, 0, 0, 0]));
    assert_eq!(completions, [failed(queue, 1, WcStatus::LocLenErr, 0x102)]);
}

#[test]
fn an_error_cqe_has_ten_bits_of_vendor_err() {
    for queue in Queue::both(QP) {
        let completions = effect(0, Cqe::of(queue, [0xfffe_1222, !0, !0, !0, !0]));
        assert_eq!(completions, [failed(queue, 1, WcStatus::FatalErr, 0x212)]);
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
    assert_eq!(rig.cq.arm(), MissedEvents::None);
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
