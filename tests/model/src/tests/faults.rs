// SPDX-License-Identifier: GPL-2.0

//! The control ops.

use std::time::Duration;

use serde_json::{json, Value};

use super::guest::{guests, request};
use super::verbs::{datagram, error, rnics, Rnic, TestQp, QKEY, SIGNALLED};
use crate::bits::word;

/// A UD QP that sends to nobody.
fn sender() -> (Rnic, TestQp, Vec<u8>) {
    let [mut rnic] = rnics();
    let (qp, av) = (rnic.ud_qp(), rnic.av(0, 0));
    (rnic, qp, datagram(SIGNALLED, 99, QKEY, &[av]))
}

/// The numbers of the sends that the new CQEs complete.
fn completed(rnic: &mut Rnic) -> Vec<u32> {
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
fn the_nth_send_fails_and_stops_the_qp() {
    let (mut rnic, mut qp, send) = sender();
    rnic.guest.op("fail_send", json!({"nth": 2, "code": 0x205}));
    (0..3).for_each(|_| rnic.post_send(&mut qp, &send));
    let [good, bad] = rnic.cqes()[..] else {
        panic!("not two CQEs")
    };
    assert_eq!((good[0], error(&bad)), (1, (0x205, true)));
}

#[test]
fn a_receive_can_lie_or_fail() {
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let (send, buffer) = (
        datagram(0, qp.rq.id, QKEY, &[rnic.av(0, 0)]),
        rnic.buffer(&[0; 40]),
    );
    rnic.guest.op("false_length", json!({"length": 9999}));
    rnic.guest.op("fail_recv", json!({"nth": 3, "code": 0x10c}));
    for _ in 0..3 {
        rnic.post_recv(&mut qp, &[buffer]);
        rnic.post_send(&mut qp, &send);
    }
    let [lie, truth, bad] = rnic.cqes()[..] else {
        panic!("not three CQEs")
    };
    assert_eq!((lie[1], truth[1], error(&bad)), (9999, 40, (0x10c, false)));
}

#[test]
fn a_raw_cqe_names_the_queue_and_an_overrun_shows_in_the_owner_bits() {
    let (rnic, qp, _) = sender();
    rnic.guest.op(
        "write_cqe",
        json!({"side": "send", "words": [5, 6], "owner": 7}),
    );
    rnic.guest.op("overrun_cq", json!({"side": "send"}));
    let ring = rnic.guest.read(rnic.cq.address, 128);
    assert_eq!(
        [0, 1, 15, 31].map(|index| word(&ring, index)),
        [5, 6, 7 << 29 | 1 << 24 | qp.sq.id, 2 << 29]
    );
}

#[test]
fn events_come_at_will_and_storms_end() {
    let (mut rnic, qp, _) = sender();
    rnic.guest.op("throttle", json!({"side": "recv"}));
    rnic.guest.op(
        "cq_event",
        json!({"side": "recv", "count": 3, "interval_us": 1000}),
    );
    assert_eq!(rnic.events(), [(4, 0)]);
    rnic.guest.skip(Duration::from_secs(60));
    assert_eq!(rnic.events(), [(3, rnic.cq.id); 2]);
    assert_eq!(rnic.guest.nic().timers.deadline(), None);
    rnic.guest.op("qp_fatal", json!({}));
    assert_eq!(rnic.events(), [(176, qp.rq.id)]);
    assert_eq!(rnic.guest.op("qp", json!({}))["state"], "err");
}

#[test]
fn the_nth_command_fails_and_statistics_do_not_count() {
    let [mut guest] = guests();
    guest.op("command_fault", json!({"nth": 2, "count": 2, "status": 9}));
    let names = [
        "create_pd",
        "query_stats",
        "create_pd",
        "create_pd",
        "create_pd",
    ];
    assert_eq!(names.map(|name| guest.status(name, &[])), [0, 0, 9, 9, 0]);
    assert_eq!(guest.op("objects", json!({}))["pd"], 2);
    assert_eq!(guest.op("command_faults", json!({}))[0]["hit"], 2);
}

#[test]
fn a_reply_can_be_lost_late_short_or_false() {
    let run = |rule: Value| {
        let [mut guest] = guests();
        guest.op("command_fault", rule);
        let at_once = guest
            .exchange(&request("create_pd", &[], &[]).bytes)
            .map(|reply| reply.len());
        guest.skip(Duration::from_secs(60));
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
        run(json!({"command": 0x1d, "length": 33})),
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
        assert_eq!(guest.exchange(&request("create_pd", &[], &[]).bytes), None);
        assert_eq!(guest.op("objects", json!({}))["pd"], 1);
        guest.skip(Duration::from_secs(3600));
        assert_eq!(guest.take_reply(), None);

        guest.op(release, json!({}));
        assert!(guest.take_reply().is_some());
        assert!(guest.try_op("release_replies", json!({})).is_err());
        guest.command("create_pd", &[]);
    }
}

#[test]
fn a_forced_id_is_real() {
    let [mut rnic] = rnics();
    rnic.guest.op("next_id", json!({"kind": "cq", "id": 5000}));
    assert_eq!([rnic.create_cq().0.id, rnic.create_cq().0.id], [5000, 3]);
    assert_eq!(rnic.guest.op("cq", json!({"cq": 5000}))["entries"], 64);
}

#[test]
fn a_halted_device_answers_nothing() {
    let [mut guest] = guests();
    let mut eq = guest.channel_eq;
    guest.events(&mut eq);
    guest.op("service_reset", json!({}));
    assert_eq!(guest.events(&mut eq), [(135, 0)]);
    assert_eq!(guest.exchange(&request("create_pd", &[], &[]).bytes), None);
    guest.op("halt", json!({"on": false}));
    guest.command("create_pd", &[]);
    assert_eq!(guest.op("objects", json!({}))["pd"], 1);
}

#[test]
fn a_mistaken_op_is_refused() {
    let [guest] = guests();
    for (op, arguments, complaint) in [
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
        assert!(why.contains(complaint), "{why}");
    }
}
