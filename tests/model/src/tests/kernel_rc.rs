// SPDX-License-Identifier: GPL-2.0

//! Kernel RC QPs: their creation, their WQEs, and the order between their queues.

use std::time::Duration;

use serde_json::json;

use super::kernel_driver::{
    connect, psn, rc_fields, ALL_FEATURES, EXTENDED_FENCE, FENCE, READ, SEND, WRITE,
};
use super::verbs::{rnics, KERNEL_PAGE, RESET, SIGNALLED};
use crate::queue::Sge;

#[test]
fn creation_must_fit_the_features() {
    for (withheld, change, complaint) in [
        (1 << 9, ("flags", 0x18), "feature bits 9 and 14"),
        (1 << 14, ("flags", 0x18), "feature bits 9 and 14"),
        (1 << 7, ("flags", 0x18), "MSN flag"),
        (0, ("flags", 0x08), "MSN flag"),
        (0, ("flags", 0x19), "flag is unknown"),
        (0, ("flags", 0x1a), "an MMQ that it declines"),
        (0, ("wqe_size", 2), "WQE size"),
        (0, ("mmq_region", 0), "mmq_region 0x0 does not exist"),
    ] {
        let [mut rnic] = rnics();
        rnic.guest.op(
            "configure",
            json!({"feature_flags": ALL_FEATURES & !withheld}),
        );
        let (mut fields, _) = rc_fields(&mut rnic);
        fields.extend([
            ("adapter", rnic.adapter),
            ("pd", rnic.pd),
            ("send_cq", rnic.cq_handle),
            ("recv_cq", rnic.cq_handle),
            ("doorbell", KERNEL_PAGE.into()),
            ("rq_region", rnic.guest.new_ring().1),
            change,
        ]);
        assert_ne!(rnic.guest.status("create_rc_qp", &fields), 0);
        rnic.guest.expect_violation(complaint);
    }
}

#[test]
fn a_send_arrives_and_all_five_queues_can_be_seen() {
    let [mut a, mut b] = connect(json!({}));
    let buffer = b.receive(3000);
    a.arm(psn(0));
    a.send(&[7; 3000]);
    assert_eq!(a.cqes(), [("read", 7, psn(2))]);
    assert_eq!(b.rnic.contents(buffer), [7; 3000]);

    let qp = a.op("qp", json!({}));
    let ids = ["send", "responder_send", "mmq", "recv", "read"].map(|name| qp[name]["id"].clone());
    assert_eq!(ids, [12, 13, 14, 8, 9]);
    assert_eq!(
        [&qp["send"]["consumer"], &qp["next_psn"], &qp["next_ssn"]],
        [128, psn(3), 2]
    );
}

#[test]
fn every_wrong_bit_of_a_send_is_a_violation() {
    for (opcode, word, flip, complaint) in [
        (SEND, 0, 1 << 5, "generation 1"),
        (SEND, 1, 1 << 30, "check bits"),
        (SEND, 1, 1 << 11, "check bits"),
        (SEND, 1, EXTENDED_FENCE, "fenced on the MMQ"),
        (SEND, 2, 1 << 5, "fenced on the MMQ"),
        (SEND, 2, 8, "not for the send queue"),
        (SEND, 4, 1, "unused bits"),
        (SEND, 9, 1, "fenced on the MMQ"),
        (SEND, 11, 1, "unused bits"),
        (WRITE, 8, 1, "unused bits"),
        (READ, 1, 1 << 12, "check bits"),
        (READ, 8, 2, "RSN is out of sequence"),
        (READ, 12, 1, "buffers on the send queue"),
    ] {
        let [mut a, _b] = connect(json!({}));
        a.post_read_buffer(&a.read_buffer(Sge::EMPTY));
        let mut words = a.send_wqe(opcode, Sge::EMPTY, Sge::EMPTY);
        words[word] ^= flip;
        a.post_send(&words);
        a.rnic.guest.expect_violation(complaint);
    }
}

#[test]
fn a_send_must_have_the_fixed_size() {
    let [mut a, _b] = connect(json!({}));
    let mut words = a.send_wqe(SEND, Sge::EMPTY, Sge::EMPTY);
    words[..2].iter_mut().for_each(|word| *word -= 4);
    a.post_send(&words[..16]);
    a.rnic.guest.expect_violation("not the QP's fixed one");
}

#[test]
fn the_buffers_of_a_read_must_fit_it() {
    for (word, flip, complaint) in [
        (1, 1 << 30, "check bit"),
        (2, 1, "no buffer"),
        (3, 1, "PSN and SSN"),
    ] {
        let [mut a, _b] = connect(json!({}));
        let mut buffer = a.read_buffer(Sge::EMPTY);
        buffer[word] ^= flip;
        a.post_read_buffer(&buffer);
        let read = a.send_wqe(READ, Sge::EMPTY, Sge::EMPTY);
        a.post_send(&read);
        a.rnic.guest.expect_violation(complaint);
    }
}

#[test]
fn a_receive_doorbell_must_count_its_wqes() {
    let [mut a, _b] = connect(json!({}));
    let mut receive = [0, 0x201, 0, 0, 1, 0, 0, 0];
    a.post_receive(&receive.repeat(2), 2);
    a.post_receive(&receive.repeat(2), 1);
    a.rnic.guest.expect_violation("the count is 1, but 2");
    // Linux leaves the OOB as it finds it.
    receive[2..4].fill(u32::MAX);
    a.post_receive(&receive, 1);
    receive[0] = 1 << 8;
    a.post_receive(&receive, 1);
    a.rnic.guest.expect_violation("unused bits");
}

#[test]
fn a_psn_doorbell_has_24_bits() {
    let [a, _b] = connect(json!({}));
    a.arm(1 << 24);
    a.rnic.guest.expect_violation("more than 24 bits");
}

#[test]
fn every_wrong_bit_of_an_mmq_request_is_a_violation() {
    for (word, flip, complaint) in [
        (0, 1 << 5, "generation 1"),
        (1, 1 << 11, "OOB-in-SGL"),
        (1, FENCE, "one fence bit"),
        (1, 1 << 26, "MTU field"),
        (2, 1, "opcode is not for the MMQ"),
        (2, 1 << 5, "fence or solicited"),
        (2, 1 << 9, "FSN is out of sequence"),
        (3, 1, "next SSN has been used"),
        (5, 1, "unused bits"),
        (9, 1, "next PSN is not the send queue's"),
        (12, 1, "LOCAL_INV has a buffer"),
    ] {
        let [mut a, _b] = connect(json!({}));
        let key = a.fast_mr(1);
        let mut words = a.invalidate_wqe(key);
        words[word] ^= flip;
        a.post_mmq(&words);
        a.rnic.guest.expect_violation(complaint);
    }
}

#[test]
fn the_send_after_an_mmq_request_must_be_fenced_on_it() {
    for (word, flip, complaint) in [
        (1, FENCE, "both fence bits"),
        (2, 1 << 5, "both fence bits"),
        (9, 1, "next unused FSN"),
    ] {
        let [mut a, _b] = connect(json!({}));
        let key = a.fast_mr(1);
        a.invalidate(key);
        let mut words = a.send_wqe(WRITE, Sge::EMPTY, Sge::EMPTY);
        words[word] ^= flip;
        a.post_send(&words);
        a.rnic.guest.expect_violation(complaint);
    }
}

#[test]
fn the_mmq_doorbell_must_come_first() {
    let [mut a, _b] = connect(json!({}));
    a.invalidate_wqe(0);
    a.write_nothing();
    a.rnic
        .guest
        .expect_violation("whose doorbell has announced no request");
}

#[test]
fn a_fenced_send_waits_for_the_mmq() {
    let [mut a, _b] = connect(json!({}));
    let key = a.fast_mr(1);
    a.op("hold_sends", json!({"side": "mmq"}));
    a.write_nothing();
    a.invalidate(key);
    a.invalidate(key);
    a.write_nothing();
    a.invalidate(key);
    let seen = [(); 3].map(|()| {
        let before = a.progress();
        a.op("release_sends", json!({"side": "mmq", "count": 1}));
        before
    });
    assert_eq!(seen, [[1, 0], [1, 1], [2, 2]]);
}

#[test]
fn only_a_fence_keeps_the_mmq_from_running_ahead() {
    let [mut a, _b] = connect(json!({}));
    let key = a.fast_mr(1);
    a.op("hold_sends", json!({}));
    a.write_nothing();
    a.invalidate(key);
    let mut fenced = a.invalidate_wqe(key);
    fenced[1] |= FENCE | EXTENDED_FENCE;
    a.post_mmq(&fenced);
    a.write_nothing();
    assert_eq!(a.progress(), [0, 1]);
    a.op("release_sends", json!({}));
    assert_eq!(a.progress(), [2, 2]);
}

#[test]
fn a_delayed_queue_falls_behind() {
    for (key, meanwhile) in [("send_delay_ms", [0, 1]), ("mmq_delay_ms", [1, 0])] {
        let [mut a, _b] = connect(json!({key: 60_000}));
        let key = a.fast_mr(1);
        a.write_nothing();
        a.invalidate(key);
        assert_eq!(a.progress(), meanwhile);
        a.rnic.guest.skip(Duration::from_secs(60));
        assert_eq!(a.progress(), [1, 1]);
    }
}

#[test]
fn an_unsignalled_mmq_request_has_a_cqe_only_if_configured() {
    for (all, expected) in [
        (false, &[("mmq", 8, 2)][..]),
        (true, &[("mmq", 8, 1), ("mmq", 8, 2)]),
    ] {
        let [mut a, _b] = connect(json!({"unsignalled_mmq_cqes": all}));
        let key = a.fast_mr(1);
        let mut quiet = a.invalidate_wqe(key);
        quiet[2] &= !SIGNALLED;
        a.post_mmq(&quiet);
        a.invalidate(key);
        assert_eq!(a.cqes(), expected);
    }
}

#[test]
fn the_cqes_of_the_mmq_are_stalled_apart() {
    let [mut a, _b] = connect(json!({}));
    let key = a.fast_mr(1);
    a.op("stall_cqes", json!({"side": "mmq"}));
    a.arm(psn(0));
    a.invalidate(key);
    a.write_nothing();
    a.op("clear_faults", json!({}));
    assert_eq!(a.cqes(), [("read", 7, psn(0)), ("mmq", 8, 1)]);
}

#[test]
fn an_acknowledgement_names_the_configured_psn() {
    for (acks, packets) in [("coalesced", 5), ("message", 2), ("packet", 1)] {
        let [mut a, mut b] = connect(json!({"acks": acks}));
        for _ in 0..2 {
            b.receive(3000);
            a.send(&[0; 3000]);
        }
        a.arm(psn(1));
        assert_eq!(a.cqes(), [("read", 7, psn(packets))]);
    }
}

#[test]
fn reset_keeps_or_rewinds_the_rings() {
    for (positions, consumer) in [("keep", 128), ("rewind", 0)] {
        let [mut a, _b] = connect(json!({"reset_positions": positions}));
        a.write_nothing();
        a.rnic.set_state(&a.qp, RESET);
        assert_eq!(a.op("qp", json!({}))["send"]["consumer"], consumer);
    }
}

#[test]
fn the_trace_has_the_wqes_of_every_queue() {
    let path = std::env::temp_dir().join(format!("mana-model-rc-{}", std::process::id()));
    let [mut a, _b] = connect(json!({"trace_wqes": true}));
    let key = a.fast_mr(1);
    a.op("trace_start", json!({"path": path}));
    a.receive(1);
    a.invalidate(key);
    a.post(READ, Sge::EMPTY, Sge::EMPTY);
    let trace = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();

    let records: Vec<serde_json::Value> = trace.lines().map(|line| line.parse().unwrap()).collect();
    let queues: Vec<_> = records.iter().map(|record| &record["queue"]).collect();
    assert_eq!(queues, ["recv", "mmq", "read", "send"]);
    let read = &records[3]["wqe"]["fields"];
    assert_eq!(
        [
            &read["check_rsn"],
            &read["fence"],
            &read["fsn"],
            &read["padding"]
        ],
        [1, 1, 2, 4]
    );
}
