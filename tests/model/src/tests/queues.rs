// SPDX-License-Identifier: GPL-2.0

//! Owner bits, the arming of CQs and EQs, and the checks of doorbells and WQE sizes.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde_json::json;

use super::support::guest::build_wqe;
use super::support::hw::{
    DOORBELL_ARM, DOORBELL_OFFSET_CQ, DOORBELL_OFFSET_EQ, DOORBELL_OFFSET_RQ, EQE_COMPLETION,
    ERR_TX_BAD_WQE,
};
use super::support::rnic::{rnics, TestRnic, KERNEL_DOORBELL_PAGE};

fn write_cqes(rnic: &TestRnic, count: u32) {
    rnic.guest.op(
        "write_cqe",
        json!({"cq": rnic.cq.id, "words": [1], "count": count}),
    );
}

#[test]
fn owner_bits_stay_valid_when_they_wrap() {
    let [mut rnic] = rnics();
    for _ in 0..20 {
        write_cqes(&rnic, 50);
        assert_eq!(rnic.cqes().len(), 50);
    }
}

#[test]
fn arming_gives_one_event_once_that_entry_is_written() {
    let [mut rnic] = rnics();
    let event = [(EQE_COMPLETION, rnic.cq.id)];
    for round in 0..20 {
        let start = round * 60;
        rnic.ring_cq(start + 1, true);
        write_cqes(&rnic, 1);
        assert_eq!(rnic.events(), []);
        write_cqes(&rnic, 1);
        assert_eq!(rnic.events(), event);
        write_cqes(&rnic, 58);
        assert_eq!(rnic.events(), []);
        rnic.ring_cq(start + 59, true);
        assert_eq!(rnic.events(), event);
    }
}

#[test]
fn a_repeated_cq_doorbell_is_dropped_only_in_strict_mode() {
    let [mut rnic] = rnics();
    write_cqes(&rnic, 1);
    rnic.ring_cq(0, true);
    rnic.ring_cq(0, true);
    assert_eq!(rnic.events().len(), 2);
    rnic.guest
        .op("configure", json!({"strict_cq_doorbells": true}));
    rnic.ring_cq(0, true);
    assert_eq!(rnic.events(), []);
    assert_eq!(
        rnic.guest.op("cq", json!({"cq": rnic.cq.id}))["dropped_doorbells"],
        1
    );
}

#[test]
fn strict_mode_reports_a_cq_doorbell_four_passes_ahead() {
    let [rnic] = rnics();
    rnic.guest
        .op("configure", json!({"strict_cq_doorbells": true}));
    rnic.ring_cq(254, false);
    assert_eq!(rnic.guest.take_violations(), [""; 0]);
    rnic.ring_cq(254 + 256, false);
    rnic.guest.expect_violation("4 rings or more ahead");
    rnic.guest
        .ring_doorbell(KERNEL_DOORBELL_PAGE, DOORBELL_OFFSET_CQ, rnic.cq.id, 512);
    rnic.guest.expect_violation("not reduced");
}

#[test]
fn an_eq_interrupts_when_armed_and_not_empty_and_never_overflows() {
    let [mut rnic] = rnics();
    let (vector, mut listener) = UnixStream::pair().unwrap();
    listener.set_nonblocking(true).unwrap();
    rnic.guest
        .nic()
        .msix
        .connect(0, 1, vec![OwnedFd::from(vector).into()]);
    let mut interrupts = || listener.read(&mut [0; 64]).unwrap_or(0) / 8;
    assert_eq!(
        interrupts(),
        1,
        "the hardware channel's interrupt was pending"
    );

    let arm = |rnic: &TestRnic, read: u32| {
        rnic.guest.ring_doorbell(
            KERNEL_DOORBELL_PAGE,
            DOORBELL_OFFSET_EQ,
            rnic.eq.id,
            (256 + read) | DOORBELL_ARM,
        )
    };
    rnic.guest.op("cq_event", json!({"count": 300}));
    assert_eq!((interrupts(), rnic.events().len()), (1, 256));
    arm(&rnic, 256);
    assert_eq!((interrupts(), rnic.events().len()), (1, 44));
    arm(&rnic, 300);
    assert_eq!(interrupts(), 0);
    arm(&rnic, 301);
    rnic.guest.expect_violation("past the last event");
}

#[test]
fn a_bad_doorbell_position_is_a_violation() {
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let buffer = rnic.buffer(&[0; 8]);
    for _ in 0..128 {
        rnic.post_recv(&mut qp, &[buffer]);
    }
    assert_eq!(rnic.guest.take_violations(), [""; 0]);
    for (position, violation) in [
        (4128, "ring overrun"),
        (4064, "behind"),
        (4100, "multiple of 32"),
    ] {
        rnic.guest
            .ring_doorbell(KERNEL_DOORBELL_PAGE, DOORBELL_OFFSET_RQ, qp.rq.id, position);
        rnic.guest.expect_violation(violation);
    }
}

#[test]
fn a_malformed_wqe_is_a_violation_and_gives_an_error_cqe() {
    let [mut rnic] = rnics();
    let buffer = rnic.buffer(&[0; 8]);
    for (bytes, violation) in [
        (build_wqe(0, &[0; 6], &[]), "no SGE"),
        (build_wqe(0, &[0; 4], &[buffer]), "size code 4"),
        (build_wqe(0, &[0; 6], &[buffer; 31]), "over the limit"),
        (
            build_wqe(0, &[0; 6], &[buffer])[..32].to_vec(),
            "ends after",
        ),
    ] {
        let mut qp = rnic.ud_qp();
        rnic.post_send(&mut qp, &bytes);
        rnic.guest.expect_violation(violation);
        assert_eq!(rnic.errors(), [(ERR_TX_BAD_WQE, true)]);
    }
}
