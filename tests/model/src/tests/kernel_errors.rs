// SPDX-License-Identifier: GPL-2.0

//! The ways in which a kernel RC QP may report NAKs and errors.

use serde_json::json;

use super::kernel_driver::{connect, failed, psn, End, READ};
use super::verbs::ERR;
use crate::queue::Sge;

/// Leaves one send acknowledged, and on each queue requests that have not run.
fn fill_all_queues(end: &mut End) {
    let key = end.fast_mr(1);
    end.write_nothing();
    end.op("hold_sends", json!({}));
    end.op("hold_sends", json!({"side": "mmq"}));
    end.write_nothing();
    for _ in 0..2 {
        end.post(READ, Sge::EMPTY, Sge::EMPTY);
        end.invalidate(key);
    }
    end.receive(1);
}

#[test]
fn entering_err_reports_the_configured_queues() {
    let (ack, flushed) = (("read", 7, psn(0)), failed(0x1c7));
    let reads_first = ["read", "send", "mmq"];
    for (config, expected) in [
        (
            json!({}),
            vec![
                ack,
                ("send", flushed, psn(1)),
                ("mmq", flushed, 1),
                ("recv", flushed, psn(1)),
            ],
        ),
        (json!({"flush_cqes": [], "ack_before_error": false}), vec![]),
        (
            json!({"flush_cqes": ["read"]}),
            vec![ack, ("read", flushed, psn(2))],
        ),
        (
            json!({"flush_cqes": reads_first, "flush_psn": "newest"}),
            vec![
                ack,
                ("read", flushed, psn(3)),
                ("send", flushed, psn(3)),
                ("mmq", flushed, 2),
            ],
        ),
        (
            json!({"flush_cqes": ["mmq"], "flush_psn": "zero"}),
            vec![ack, ("mmq", flushed, 0)],
        ),
    ] {
        let [mut a, _b] = connect(config);
        fill_all_queues(&mut a);
        a.rnic.set_state(&a.qp, ERR);
        assert_eq!(a.cqes(), expected);
    }
}

#[test]
fn any_queue_can_be_failed_at_once() {
    for (queue, number) in [
        ("send", psn(1)),
        ("mmq", 1),
        ("read", psn(2)),
        ("recv", psn(1)),
    ] {
        let [mut a, _b] = connect(json!({"flush_cqes": [], "ack_before_error": false}));
        fill_all_queues(&mut a);
        a.op("fail_now", json!({"side": queue, "code": 0x108}));
        assert_eq!(a.cqes(), [(queue, failed(0x108), number)]);
    }
}

#[test]
fn a_failed_read_is_reported_by_the_configured_queues() {
    for queues in [&["send"][..], &["read"], &["read", "send"]] {
        let [mut a, _b] = connect(json!({"read_error_cqes": queues, "flush_cqes": []}));
        let buffer = a.rnic.buffer(&[0; 3000]);
        a.op("fail_send", json!({"code": 0x10f, "packet": 1}));
        a.post(READ, buffer, Sge::EMPTY);
        let expected: Vec<_> = queues
            .iter()
            .map(|&queue| (queue, failed(0x10f), psn(1)))
            .collect();
        assert_eq!(a.cqes(), expected);
    }
}

#[test]
fn a_failed_mmq_request_stops_the_send_behind_it() {
    let [mut a, _b] = connect(json!({}));
    let key = a.fast_mr(1);
    a.op("hold_sends", json!({"side": "mmq"}));
    a.op("fail_send", json!({"side": "mmq", "code": 0x227, "nth": 2}));
    a.invalidate(key);
    a.invalidate(key);
    a.write_nothing();
    a.op("release_sends", json!({"side": "mmq"}));
    assert_eq!(
        a.cqes(),
        [
            ("mmq", 8, 1),
            ("mmq", failed(0x227), 2),
            ("send", failed(0x1c7), psn(0))
        ]
    );
}

#[test]
fn a_nak_has_a_cqe_only_if_configured() {
    let (rnr_nak, ack) = (0x20, 0x1f);
    for (mode, expected) in [
        ("none", &[ack][..]),
        ("keep_armed", &[rnr_nak, ack]),
        ("disarm", &[rnr_nak]),
    ] {
        let [mut a, mut b] = connect(json!({"nak_cqes": mode}));
        a.arm(psn(0));
        a.send(b"x");
        b.receive(1);
        let cqes = a.rnic.cqes();
        assert!(cqes.iter().all(|cqe| cqe[0] == 7 && cqe[2] == psn(0)));
        assert_eq!(
            cqes.iter().map(|cqe| cqe[1] >> 24).collect::<Vec<_>>(),
            expected
        );
    }

    let [mut a, mut b] = connect(json!({"nak_cqes": "disarm"}));
    a.arm(psn(0));
    b.receive(1);
    a.send(b"xy");
    let [nak, error] = a.rnic.cqes()[..] else {
        panic!("not two CQEs")
    };
    assert_eq!((nak[0], nak[1] >> 24, error[0]), (7, 0x61, failed(0x161)));
}
