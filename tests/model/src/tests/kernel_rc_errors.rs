// SPDX-License-Identifier: GPL-2.0

//! The configurable ways in which a kernel RC QP reports NAKs and errors.

use serde_json::json;

use super::support::hw::{
    CQE_ARMED_PSN, CQE_MMQ_DONE, CQE_SYNDROME_SHIFT, ERR_FLUSHED, ERR_KEY_ILLEGAL,
    ERR_NAK_INVALID_REQUEST, ERR_READ_LENGTH, ERR_RX_CLIENT, IB_QPS_ERR, SYNDROME_ACK,
    SYNDROME_NAK_INVALID_REQUEST, SYNDROME_RNR_NAK, WQE_READ,
};
use super::support::kernel_rc::{connect, error_word, Endpoint};
use super::support::rnic::psn;
use crate::queue::wqe::Sge;

/// Completes one send, and then leaves pending requests on every queue.
fn fill_all_queues(end: &mut Endpoint) {
    let key = end.fast_mr(1);
    end.post_empty_write();
    end.op("hold_sends", json!({}));
    end.op("hold_sends", json!({"side": "mmq"}));
    end.post_empty_write();
    for _ in 0..2 {
        end.post(WQE_READ, Sge::EMPTY, Sge::EMPTY);
        end.invalidate(key);
    }
    end.post_recv(1);
}

#[test]
fn entering_err_reports_the_configured_queues() {
    let (ack, flushed) = (("read", CQE_ARMED_PSN, psn(0)), error_word(ERR_FLUSHED));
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
        a.rnic.set_state(&a.qp, IB_QPS_ERR);
        assert_eq!(a.cqes(), expected);
    }
}

#[test]
fn fail_now_writes_an_error_cqe_for_any_queue() {
    for (queue, seq_num) in [
        ("send", psn(1)),
        ("mmq", 1),
        ("read", psn(2)),
        ("recv", psn(1)),
    ] {
        let [mut a, _b] = connect(json!({"flush_cqes": [], "ack_before_error": false}));
        fill_all_queues(&mut a);
        a.op("fail_now", json!({"side": queue, "code": ERR_RX_CLIENT}));
        assert_eq!(a.cqes(), [(queue, error_word(ERR_RX_CLIENT), seq_num)]);
    }
}

#[test]
fn a_failed_read_is_reported_by_the_configured_queues() {
    for queues in [&["send"][..], &["read"], &["read", "send"]] {
        let [mut a, _b] = connect(json!({"read_error_cqes": queues, "flush_cqes": []}));
        let buffer = a.rnic.buffer(&[0; 3000]);
        a.op("fail_send", json!({"code": ERR_READ_LENGTH, "packet": 1}));
        a.post(WQE_READ, buffer, Sge::EMPTY);
        let expected: Vec<_> = queues
            .iter()
            .map(|&queue| (queue, error_word(ERR_READ_LENGTH), psn(1)))
            .collect();
        assert_eq!(a.cqes(), expected);
    }
}

#[test]
fn a_failed_mmq_request_flushes_the_send_fenced_on_it() {
    let [mut a, _b] = connect(json!({}));
    let key = a.fast_mr(1);
    a.op("hold_sends", json!({"side": "mmq"}));
    a.op(
        "fail_send",
        json!({"side": "mmq", "code": ERR_KEY_ILLEGAL, "nth": 2}),
    );
    a.invalidate(key);
    a.invalidate(key);
    a.post_empty_write();
    a.op("release_sends", json!({"side": "mmq"}));
    assert_eq!(
        a.cqes(),
        [
            ("mmq", CQE_MMQ_DONE, 1),
            ("mmq", error_word(ERR_KEY_ILLEGAL), 2),
            ("send", error_word(ERR_FLUSHED), psn(0))
        ]
    );
}

#[test]
fn a_nak_has_a_cqe_only_if_configured() {
    let (rnr_nak, ack) = (SYNDROME_RNR_NAK, SYNDROME_ACK);
    for (mode, expected) in [
        ("none", &[ack][..]),
        ("keep_armed", &[rnr_nak, ack]),
        ("disarm", &[rnr_nak]),
    ] {
        let [mut a, mut b] = connect(json!({"nak_cqes": mode}));
        a.arm(psn(0));
        a.send(b"x");
        b.post_recv(1);
        let cqes = a.rnic.cqes();
        assert!(cqes
            .iter()
            .all(|cqe| cqe[0] == CQE_ARMED_PSN && cqe[2] == psn(0)));
        assert_eq!(
            cqes.iter()
                .map(|cqe| cqe[1] >> CQE_SYNDROME_SHIFT)
                .collect::<Vec<_>>(),
            expected
        );
    }

    let [mut a, mut b] = connect(json!({"nak_cqes": "disarm"}));
    a.arm(psn(0));
    b.post_recv(1);
    a.send(b"xy");
    let [nak, error] = a.rnic.cqes()[..] else {
        panic!("not two CQEs")
    };
    assert_eq!(
        (nak[0], nak[1] >> CQE_SYNDROME_SHIFT, error[0]),
        (
            CQE_ARMED_PSN,
            SYNDROME_NAK_INVALID_REQUEST,
            error_word(ERR_NAK_INVALID_REQUEST)
        )
    );
}
