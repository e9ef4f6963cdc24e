// SPDX-License-Identifier: GPL-2.0

//! The control ops, and the faults that they inject.

use std::time::Duration;

use serde_json::{json, Value};

use super::support::guest::{build_request, guests};
use super::support::hw::{
    CQE_INFO, CQE_IS_SQ, CQE_UD, EQE_COMPLETION, EQE_QP_FATAL, EQE_RESET_REQUEST, EQE_THROTTLE,
    ERR_RX_PCIE, ERR_TX_PCIE, OOB_SIGNALED, OWNER_SHIFT,
};
use super::support::rnic::{parse_error, rnics, ud_send_wqe, TestQp, TestRnic, QKEY};
use crate::bits::le_word;
use crate::firmware::opcode;

/// Creates a UD QP, and a signalled send to a QP that does not exist.
fn sender() -> (TestRnic, TestQp, Vec<u8>) {
    let [mut rnic] = rnics();
    let (qp, av) = (rnic.ud_qp(), rnic.av(0, 0));
    (rnic, qp, ud_send_wqe(OOB_SIGNALED, 99, QKEY, &[av]))
}

/// Reads the new CQEs, and returns the index of the send that each completes.
fn completed(rnic: &mut TestRnic) -> Vec<u32> {
    rnic.cqes().iter().map(|cqe| cqe[1] / 64).collect()
}

#[test]
fn held_sends_run_as_they_are_released() {
    let (mut rnic, mut qp, send) = sender();
    rnic.guest.op("hold_sends", json!({}));
    (0..3).for_each(|_| rnic.post_send(&mut qp, &send));
    assert_eq!(completed(&mut rnic), [0; 0]);
    assert_eq!(rnic.guest.op("qp", json!({}))["send"]["doorbells"], 3);
    rnic.guest.op("release_sends", json!({"count": 2}));
    assert_eq!(completed(&mut rnic), [0, 1]);
    rnic.guest.op("clear_faults", json!({}));
    assert_eq!(completed(&mut rnic), [2]);
}

#[test]
fn cqes_can_be_lost_reordered_and_repeated() {
    let (mut rnic, mut qp, send) = sender();
    rnic.guest.op("swallow_cqes", json!({"side": "send"}));
    rnic.post_send(&mut qp, &send);
    rnic.guest.op("stall_cqes", json!({"side": "send"}));
    (0..3).for_each(|_| rnic.post_send(&mut qp, &send));
    rnic.guest.op(
        "release_cqes",
        json!({"side": "send", "count": 1, "reverse": true}),
    );
    rnic.guest.op("repeat_cqe", json!({"side": "send"}));
    rnic.guest.op("release_cqes", json!({"side": "send"}));
    rnic.post_send(&mut qp, &send);
    assert_eq!(completed(&mut rnic), [3, 3, 1, 2, 4]);
}

#[test]
fn fail_send_fails_the_nth_send_and_no_later_send_runs() {
    let (mut rnic, mut qp, send) = sender();
    rnic.guest
        .op("fail_send", json!({"nth": 2, "code": ERR_TX_PCIE}));
    (0..3).for_each(|_| rnic.post_send(&mut qp, &send));
    let [good, bad] = rnic.cqes()[..] else {
        panic!("not two CQEs")
    };
    assert_eq!((good[0], parse_error(&bad)), (CQE_UD, (ERR_TX_PCIE, true)));
}

#[test]
fn a_receive_can_report_a_false_length_or_fail() {
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let (send, buffer) = (
        ud_send_wqe(0, qp.rq.id, QKEY, &[rnic.av(0, 0)]),
        rnic.buffer(&[0; 40]),
    );
    rnic.guest.op("false_length", json!({"length": 9999}));
    rnic.guest
        .op("fail_recv", json!({"nth": 3, "code": ERR_RX_PCIE}));
    for _ in 0..3 {
        rnic.post_recv(&mut qp, &[buffer]);
        rnic.post_send(&mut qp, &send);
    }
    let [falsified, genuine, bad] = rnic.cqes()[..] else {
        panic!("not three CQEs")
    };
    assert_eq!(
        (falsified[1], genuine[1], parse_error(&bad)),
        (9999, 40, (ERR_RX_PCIE, false))
    );
}

#[test]
fn write_cqe_fills_in_the_queue_id_and_overrun_cq_skips_a_pass() {
    let (rnic, qp, _) = sender();
    rnic.guest.op(
        "write_cqe",
        json!({"side": "send", "words": [5, 6], "owner": 7}),
    );
    rnic.guest.op("overrun_cq", json!({"side": "send"}));
    let ring = rnic.guest.read(rnic.cq.address, 128);
    assert_eq!(
        [0, 1, CQE_INFO, 16 + CQE_INFO].map(|index| le_word(&ring, index)),
        [
            5,
            6,
            7 << OWNER_SHIFT | CQE_IS_SQ | qp.sq.id,
            2 << OWNER_SHIFT
        ]
    );
}

#[test]
fn ops_send_throttle_completion_and_fatal_events() {
    let (mut rnic, qp, _) = sender();
    rnic.guest.op("throttle", json!({"side": "recv"}));
    rnic.guest.op(
        "cq_event",
        json!({"side": "recv", "count": 3, "interval_us": 1000}),
    );
    assert_eq!(rnic.events(), [(EQE_THROTTLE, 0)]);
    rnic.guest.advance_time(Duration::from_secs(60));
    assert_eq!(rnic.events(), [(EQE_COMPLETION, rnic.cq.id); 2]);
    assert_eq!(rnic.guest.nic().timers.deadline(), None);
    rnic.guest.op("qp_fatal", json!({}));
    assert_eq!(rnic.events(), [(EQE_QP_FATAL, qp.rq.id)]);
    assert_eq!(rnic.guest.op("qp", json!({}))["state"], "err");
}

#[test]
fn the_nth_command_fails_not_counting_query_stats() {
    let [mut guest] = guests();
    guest.op("command_fault", json!({"nth": 2, "count": 2, "status": 9}));
    let names = [
        "create_pd",
        "query_stats",
        "create_pd",
        "create_pd",
        "create_pd",
    ];
    assert_eq!(
        names.map(|name| guest.command_status(name, &[])),
        [0, 0, 9, 9, 0]
    );
    assert_eq!(guest.op("objects", json!({}))["pd"], 2);
    assert_eq!(guest.op("command_faults", json!({}))[0]["hit"], 2);
}

#[test]
fn a_rule_can_select_requests_by_a_field() {
    let [mut guest] = guests();
    guest.op("command_fault", json!({"when": {"flags": 1}, "status": 9}));
    let statuses = [0, 1].map(|flags| guest.command_status("create_pd", &[("flags", flags)]));
    assert_eq!(statuses, [0, 9]);
}

#[test]
fn a_reply_can_be_lost_late_short_or_false() {
    let run = |rule: Value| {
        let [mut guest] = guests();
        guest.op("command_fault", rule);
        let at_once = guest
            .send_raw_request(&build_request("create_pd", &[], &[]).bytes)
            .map(|reply| reply.len());
        guest.advance_time(Duration::from_secs(60));
        (
            at_once,
            guest.take_reply().is_some(),
            guest.op("objects", json!({}))["pd"] == 1,
        )
    };
    assert_eq!(run(json!({"ignore": true})), (None, false, false));
    assert_eq!(run(json!({"drop": true})), (None, false, true));
    assert_eq!(run(json!({"delay_ms": 5000})), (None, true, true));
    assert_eq!(
        run(json!({"command": opcode::GDMA_CREATE_PD, "length": 33})),
        (Some(33), false, true)
    );

    let [mut guest] = guests();
    guest.op(
        "command_fault",
        json!({"command": "query_adapter_caps", "set": {"max_qp_count": u32::MAX}}),
    );
    assert_eq!(
        guest.command("query_adapter_caps", &[]).u32("max_qp_count"),
        u32::MAX
    );
}

#[test]
fn a_held_reply_is_sent_only_when_released() {
    for release in ["release_replies", "clear_faults"] {
        let [mut guest] = guests();
        guest.op("command_fault", json!({"hold": true}));
        assert_eq!(
            guest.send_raw_request(&build_request("create_pd", &[], &[]).bytes),
            None
        );
        assert_eq!(guest.op("objects", json!({}))["pd"], 1);
        guest.advance_time(Duration::from_secs(3600));
        assert_eq!(guest.take_reply(), None);

        guest.op(release, json!({}));
        assert!(guest.take_reply().is_some());
        assert!(guest.try_op("release_replies", json!({})).is_err());
        guest.command("create_pd", &[]);
    }
}

#[test]
fn a_forced_id_becomes_the_id_of_the_next_cq() {
    let [mut rnic] = rnics();
    rnic.guest.op("next_id", json!({"kind": "cq", "id": 5000}));
    assert_eq!([rnic.create_cq().0.id, rnic.create_cq().0.id], [5000, 3]);
    assert_eq!(rnic.guest.op("cq", json!({"cq": 5000}))["entries"], 64);
}

#[test]
fn a_halted_firmware_neither_runs_nor_answers_commands() {
    let [mut guest] = guests();
    let mut eq = guest.hwc_eq;
    guest.events(&mut eq);
    guest.op("service_reset", json!({}));
    assert_eq!(guest.events(&mut eq), [(EQE_RESET_REQUEST, 0)]);
    assert_eq!(
        guest.send_raw_request(&build_request("create_pd", &[], &[]).bytes),
        None
    );
    guest.op("halt", json!({"on": false}));
    guest.command("create_pd", &[]);
    assert_eq!(guest.op("objects", json!({}))["pd"], 1);
}

#[test]
fn an_invalid_op_is_refused() {
    let [guest] = guests();
    for (op, arguments, expected) in [
        ("explode", json!({}), "no op explode"),
        ("cut", json!({"of": true}), "unexpected argument of"),
        ("link", json!({}), "up is missing"),
        ("hold_sends", json!({"qp": 4}), "no such QP"),
        ("release_replies", json!({}), "no reply is held"),
        (
            "command_fault",
            json!({"hold": true, "drop": true}),
            "hold cannot be combined",
        ),
        ("configure", json!({"ports": 0}), "ports must be"),
        ("configure", json!({"acks": 1}), "acks: invalid type"),
        (
            "configure",
            json!({"max_cq_entries": 1 << 26}),
            "max_cq_entries must be",
        ),
        (
            "command_fault",
            json!({"command": "create_qp"}),
            "no such command",
        ),
        (
            "command_fault",
            json!({"command": "create_pd", "set": {"cq_id": 1}}),
            "no field cq_id",
        ),
    ] {
        let why = guest.try_op(op, arguments).unwrap_err();
        assert!(why.contains(expected), "{why}");
    }
}
