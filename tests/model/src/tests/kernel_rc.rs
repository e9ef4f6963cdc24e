// SPDX-License-Identifier: GPL-2.0

//! Kernel RC QPs: their creation, the checks of their WQEs, and the ordering between their queues.

use std::time::Duration;

use serde_json::json;

use super::support::hw::{
    wqe_word, ALL_FEATURES, CQE_ARMED_PSN, CQE_MMQ_DONE, FEATURE_EXTENDED_WQES, FEATURE_MSN_IN_WQE,
    FEATURE_NO_ROLLBACK_TRAILER, HEADER_CHECK_RSN, HEADER_CHECK_SN, HEADER_EXTENDED_FENCE,
    HEADER_FENCE, HEADER_GENERATION_1, HEADER_MTU_SHIFT, HEADER_OOB_IN_SGL, IB_QPS_RESET,
    OOB_FENCE, OOB_PSN_SHIFT, OOB_SIGNALED, RC_FIXED_SIZE, RC_NO_MMQ, WQE_READ, WQE_REG_MR,
    WQE_SEND, WQE_WRITE,
};
use super::support::kernel_rc::{connect, rc_fields, KERNEL_RC_FLAGS, RECV_FLAGS};
use super::support::rnic::{psn, rnics, MTU};
use crate::queue::wqe::Sge;

#[test]
fn creation_flags_must_match_the_features() {
    for (missing_features, change, violation) in [
        (
            FEATURE_EXTENDED_WQES,
            ("flags", KERNEL_RC_FLAGS),
            "feature bits 9 and 14",
        ),
        (
            FEATURE_NO_ROLLBACK_TRAILER,
            ("flags", KERNEL_RC_FLAGS),
            "feature bits 9 and 14",
        ),
        (FEATURE_MSN_IN_WQE, ("flags", KERNEL_RC_FLAGS), "MSN flag"),
        (0, ("flags", RC_FIXED_SIZE), "MSN flag"),
        (0, ("flags", KERNEL_RC_FLAGS | 1), "flag is unknown"),
        (
            0,
            ("flags", KERNEL_RC_FLAGS | RC_NO_MMQ),
            "an MMQ that it declines",
        ),
        (0, ("wqe_size", 2), "WQE size"),
        (0, ("mmq_region", 0), "mmq_region 0x0 does not exist"),
    ] {
        let [mut rnic] = rnics();
        rnic.guest.op(
            "configure",
            json!({"feature_flags": ALL_FEATURES & !missing_features}),
        );
        let (mut fields, _) = rc_fields(&mut rnic);
        fields.extend(rnic.common_qp_fields());
        fields.extend([("rq_region", rnic.guest.new_ring().1), change]);
        assert_ne!(rnic.guest.command_status("create_rc_qp", &fields), 0);
        rnic.guest.expect_violation(violation);
    }
}

#[test]
fn a_send_arrives_and_the_qp_op_lists_all_five_queues() {
    let [mut a, mut b] = connect(json!({}));
    let buffer = b.post_recv(3000);
    a.arm(psn(0));
    a.send(&[7; 3000]);
    assert_eq!(a.cqes(), [("read", CQE_ARMED_PSN, psn(2))]);
    assert_eq!(b.rnic.read_buffer(buffer), [7; 3000]);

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
    for (wqe_type, word, flip, violation) in [
        (
            WQE_SEND,
            wqe_word::GENERATION,
            HEADER_GENERATION_1,
            "generation 1",
        ),
        (WQE_SEND, wqe_word::FLAGS, HEADER_CHECK_SN, "check bits"),
        (WQE_SEND, wqe_word::FLAGS, HEADER_OOB_IN_SGL, "check bits"),
        (
            WQE_SEND,
            wqe_word::FLAGS,
            HEADER_EXTENDED_FENCE,
            "fenced on the MMQ",
        ),
        (
            WQE_SEND,
            wqe_word::TYPE_AND_PSN,
            OOB_FENCE,
            "fenced on the MMQ",
        ),
        (
            WQE_SEND,
            wqe_word::TYPE_AND_PSN,
            WQE_SEND ^ WQE_REG_MR,
            "not for the send queue",
        ),
        (WQE_SEND, wqe_word::TYPE_FIELDS, 1, "unused bits"),
        (WQE_SEND, wqe_word::FSN, 1, "fenced on the MMQ"),
        (WQE_SEND, wqe_word::LAST_PADDING, 1, "unused bits"),
        (WQE_WRITE, wqe_word::RSN, 1, "unused bits"),
        (WQE_READ, wqe_word::FLAGS, HEADER_CHECK_RSN, "check bits"),
        (WQE_READ, wqe_word::RSN, 2, "RSN is out of sequence"),
        (WQE_READ, wqe_word::SGL, 1, "buffers on the send queue"),
    ] {
        let [mut a, _b] = connect(json!({}));
        a.post_read_buffer(&a.read_buffer_wqe(Sge::EMPTY));
        let mut words = a.send_wqe(wqe_type, Sge::EMPTY, Sge::EMPTY);
        words[word] ^= flip;
        a.post_send(&words);
        a.rnic.guest.expect_violation(violation);
    }
}

#[test]
fn a_send_must_have_the_fixed_size() {
    let [mut a, _b] = connect(json!({}));
    let mut words = a.send_wqe(WQE_SEND, Sge::EMPTY, Sge::EMPTY);
    // Remove the four padding slots from both counts in the header.
    words[..2].iter_mut().for_each(|word| *word -= 4);
    a.post_send(&words[..16]);
    a.rnic.guest.expect_violation("not the QP's fixed one");
}

#[test]
fn the_buffer_wqe_of_a_read_must_match_the_read() {
    for (word, flip, violation) in [
        (wqe_word::FLAGS, HEADER_CHECK_SN, "check bit"),
        (wqe_word::READ_BUFFER_PSN, 1, "no buffer"),
        (wqe_word::SSN, 1, "PSN and SSN"),
    ] {
        let [mut a, _b] = connect(json!({}));
        let mut buffer = a.read_buffer_wqe(Sge::EMPTY);
        buffer[word] ^= flip;
        a.post_read_buffer(&buffer);
        let read = a.send_wqe(WQE_READ, Sge::EMPTY, Sge::EMPTY);
        a.post_send(&read);
        a.rnic.guest.expect_violation(violation);
    }
}

#[test]
fn a_receive_doorbell_must_count_its_wqes() {
    let [mut a, _b] = connect(json!({}));
    let mut receive = [0, RECV_FLAGS, 0, 0, 1, 0, 0, 0];
    a.post_recv_wqes(&receive.repeat(2), 2);
    a.post_recv_wqes(&receive.repeat(2), 1);
    a.rnic.guest.expect_violation("the count is 1, but 2");
    // Linux does not write the OOB of a receive, so any value is valid.
    receive[2..4].fill(u32::MAX);
    a.post_recv_wqes(&receive, 1);
    receive[0] = 1 << 8;
    a.post_recv_wqes(&receive, 1);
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
    for (word, flip, violation) in [
        (wqe_word::GENERATION, HEADER_GENERATION_1, "generation 1"),
        (wqe_word::FLAGS, HEADER_OOB_IN_SGL, "OOB-in-SGL"),
        (wqe_word::FLAGS, HEADER_FENCE, "one fence bit"),
        (wqe_word::FLAGS, MTU << HEADER_MTU_SHIFT, "MTU field"),
        (wqe_word::TYPE_AND_PSN, 1, "opcode is not for the MMQ"),
        (wqe_word::TYPE_AND_PSN, OOB_FENCE, "fence or solicited"),
        (
            wqe_word::TYPE_AND_PSN,
            2 << OOB_PSN_SHIFT,
            "FSN is out of sequence",
        ),
        (wqe_word::SSN, 1, "next SSN has been used"),
        (wqe_word::TYPE_FIELDS + 1, 1, "unused bits"),
        (wqe_word::FSN, 1, "next PSN is not the send queue's"),
        (wqe_word::SGL, 1, "LOCAL_INV has a buffer"),
    ] {
        let [mut a, _b] = connect(json!({}));
        let key = a.fast_mr(1);
        let mut words = a.local_inv_wqe(key);
        words[word] ^= flip;
        a.post_mmq(&words);
        a.rnic.guest.expect_violation(violation);
    }
}

#[test]
fn the_send_after_an_mmq_request_must_be_fenced_on_it() {
    for (word, flip, violation) in [
        (wqe_word::FLAGS, HEADER_FENCE, "both fence bits"),
        (wqe_word::TYPE_AND_PSN, OOB_FENCE, "both fence bits"),
        (wqe_word::FSN, 1, "next unused FSN"),
    ] {
        let [mut a, _b] = connect(json!({}));
        let key = a.fast_mr(1);
        a.invalidate(key);
        let mut words = a.send_wqe(WQE_WRITE, Sge::EMPTY, Sge::EMPTY);
        words[word] ^= flip;
        a.post_send(&words);
        a.rnic.guest.expect_violation(violation);
    }
}

#[test]
fn the_mmq_doorbell_must_precede_that_of_a_fenced_send() {
    let [mut a, _b] = connect(json!({}));
    a.local_inv_wqe(0);
    a.post_empty_write();
    a.rnic
        .guest
        .expect_violation("whose doorbell has announced no request");
}

#[test]
fn a_fenced_send_waits_for_the_mmq() {
    let [mut a, _b] = connect(json!({}));
    let key = a.fast_mr(1);
    a.op("hold_sends", json!({"side": "mmq"}));
    a.post_empty_write();
    a.invalidate(key);
    a.invalidate(key);
    a.post_empty_write();
    a.invalidate(key);
    let seen = [(); 3].map(|()| {
        let before = a.wqes_started();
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
    a.post_empty_write();
    a.invalidate(key);
    let mut fenced = a.local_inv_wqe(key);
    fenced[wqe_word::FLAGS] |= HEADER_FENCE | HEADER_EXTENDED_FENCE;
    a.post_mmq(&fenced);
    a.post_empty_write();
    assert_eq!(a.wqes_started(), [0, 1]);
    a.op("release_sends", json!({}));
    assert_eq!(a.wqes_started(), [2, 2]);
}

#[test]
fn a_delayed_queue_runs_only_after_its_delay() {
    for (key, during_delay) in [("send_delay_ms", [0, 1]), ("mmq_delay_ms", [1, 0])] {
        let [mut a, _b] = connect(json!({key: 60_000}));
        let key = a.fast_mr(1);
        a.post_empty_write();
        a.invalidate(key);
        assert_eq!(a.wqes_started(), during_delay);
        a.rnic.guest.advance_time(Duration::from_secs(60));
        assert_eq!(a.wqes_started(), [1, 1]);
    }
}

#[test]
fn an_unsignalled_mmq_request_has_a_cqe_only_if_configured() {
    for (all, expected) in [
        (false, &[("mmq", CQE_MMQ_DONE, 2)][..]),
        (true, &[("mmq", CQE_MMQ_DONE, 1), ("mmq", CQE_MMQ_DONE, 2)]),
    ] {
        let [mut a, _b] = connect(json!({"unsignalled_mmq_cqes": all}));
        let key = a.fast_mr(1);
        let mut unsignaled = a.local_inv_wqe(key);
        unsignaled[wqe_word::TYPE_AND_PSN] &= !OOB_SIGNALED;
        a.post_mmq(&unsignaled);
        a.invalidate(key);
        assert_eq!(a.cqes(), expected);
    }
}

#[test]
fn stalling_mmq_cqes_does_not_stall_send_cqes() {
    let [mut a, _b] = connect(json!({}));
    let key = a.fast_mr(1);
    a.op("stall_cqes", json!({"side": "mmq"}));
    a.arm(psn(0));
    a.invalidate(key);
    a.post_empty_write();
    a.op("clear_faults", json!({}));
    assert_eq!(
        a.cqes(),
        [("read", CQE_ARMED_PSN, psn(0)), ("mmq", CQE_MMQ_DONE, 1)]
    );
}

#[test]
fn an_acknowledgement_names_the_configured_psn() {
    for (acks, packets) in [("coalesced", 5), ("message", 2), ("packet", 1)] {
        let [mut a, mut b] = connect(json!({"acks": acks}));
        for _ in 0..2 {
            b.post_recv(3000);
            a.send(&[0; 3000]);
        }
        a.arm(psn(1));
        assert_eq!(a.cqes(), [("read", CQE_ARMED_PSN, psn(packets))]);
    }
}

#[test]
fn reset_keeps_or_rewinds_the_rings() {
    for (positions, consumer) in [("keep", 128), ("rewind", 0)] {
        let [mut a, _b] = connect(json!({"reset_positions": positions}));
        a.post_empty_write();
        a.rnic.set_state(&a.qp, IB_QPS_RESET);
        assert_eq!(a.op("qp", json!({}))["send"]["consumer"], consumer);
    }
}

#[test]
fn the_trace_has_the_wqes_of_every_queue() {
    let path = std::env::temp_dir().join(format!("mana-model-rc-{}", std::process::id()));
    let [mut a, _b] = connect(json!({"trace_wqes": true}));
    let key = a.fast_mr(1);
    a.op("trace_start", json!({"path": path}));
    a.post_recv(1);
    a.invalidate(key);
    a.post(WQE_READ, Sge::EMPTY, Sge::EMPTY);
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
