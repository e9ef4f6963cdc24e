// SPDX-License-Identifier: GPL-2.0

//! Owner bits, arming and overruns.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde_json::json;

use super::guest::wqe;
use super::verbs::{rnics, Rnic, KERNEL_PAGE};
use crate::doorbell;

fn write_cqes(rnic: &Rnic, count: u32) {
    rnic.guest.op(
        "write_cqe",
        json!({"cq": rnic.cq.id, "words": [1], "count": count}),
    );
}

#[test]
fn owner_bits_count_laps_past_their_wrap() {
    let [mut rnic] = rnics();
    for _ in 0..20 {
        write_cqes(&rnic, 50);
        assert_eq!(rnic.cqes().len(), 50);
    }
}

#[test]
fn arming_gives_one_event_once_that_entry_is_written() {
    let [mut rnic] = rnics();
    let event = [(3, rnic.cq.id)];
    for lap in 0..20 {
        let start = lap * 60;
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
fn only_strict_doorbells_drop_a_repeat() {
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
fn strict_doorbells_stay_under_four_rings_apart() {
    let [rnic] = rnics();
    rnic.guest
        .op("configure", json!({"strict_cq_doorbells": true}));
    rnic.ring_cq(254, false);
    assert_eq!(rnic.guest.violations(), [""; 0]);
    rnic.ring_cq(254 + 256, false);
    rnic.guest.expect_violation("4 rings or more ahead");
    rnic.guest.ring(KERNEL_PAGE, doorbell::CQ, rnic.cq.id, 512);
    rnic.guest.expect_violation("not reduced");
}

#[test]
fn an_eq_interrupts_when_armed_and_not_empty_and_never_overflows() {
    let [mut rnic] = rnics();
    let (vector, mut listener) = UnixStream::pair().unwrap();
    listener.set_nonblocking(true).unwrap();
    rnic.guest
        .nic()
        .interrupts
        .connect(0, 1, vec![OwnedFd::from(vector).into()]);
    let mut interrupts = || listener.read(&mut [0; 64]).unwrap_or(0) / 8;
    assert_eq!(interrupts(), 1, "the channel's own was pending");

    let arm = |rnic: &Rnic, read: u32| {
        rnic.guest.ring(
            KERNEL_PAGE,
            doorbell::EQ,
            rnic.eq.id,
            (256 + read) | 1 << 31,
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
fn a_bad_position_is_a_violation() {
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let buffer = rnic.buffer(&[0; 8]);
    for _ in 0..128 {
        rnic.post_recv(&mut qp, &[buffer]);
    }
    assert_eq!(rnic.guest.violations(), [""; 0]);
    for (position, complaint) in [
        (4128, "ring overrun"),
        (4064, "behind"),
        (4100, "multiple of 32"),
    ] {
        rnic.guest
            .ring(KERNEL_PAGE, doorbell::RECV, qp.rq.id, position);
        rnic.guest.expect_violation(complaint);
    }
}

#[test]
fn a_malformed_wqe_is_a_violation_and_stops_the_qp() {
    let [mut rnic] = rnics();
    let buffer = rnic.buffer(&[0; 8]);
    for (bytes, complaint) in [
        (wqe(0, &[0; 6], &[]), "no SGE"),
        (wqe(0, &[0; 4], &[buffer]), "size code 4"),
        (wqe(0, &[0; 6], &[buffer; 31]), "over the limit"),
        (wqe(0, &[0; 6], &[buffer])[..32].to_vec(), "ends after"),
    ] {
        let mut qp = rnic.ud_qp();
        rnic.post_send(&mut qp, &bytes);
        rnic.guest.expect_violation(complaint);
        assert_eq!(rnic.errors(), [(0x211, true)]);
    }
}
