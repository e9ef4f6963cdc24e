// SPDX-License-Identifier: GPL-2.0

//! UD QPs.

use serde_json::json;

use super::support::frames::IPV4_VERSION_AND_IHL;
use super::support::guest::sge;
use super::support::hw::{
    CQE_TX_WQE_OFFSET_SHIFT, CQE_UD, ERR_FLUSHED, ERR_MESSAGE_TOO_LONG, ERR_TX_BAD_KEY,
    ERR_TX_BAD_WQE, ERR_TX_LENGTH, IB_QPS_ERR, IB_QPS_RESET, OOB_SIGNALED,
};
use super::support::rnic::{ip_address, rnics, ud_send_wqe, QKEY};
use crate::eth::packet::checksum;

#[test]
fn datagrams_arrive_with_a_grh_while_the_rings_wrap() {
    let [mut a, mut b] = rnics();
    let (mut sender, mut receiver) = (a.ud_qp(), b.ud_qp());
    let sges = [a.av(0, 1), a.buffer(b"hel"), a.buffer(b"lo")];
    let (header, body) = (b.buffer(&[0; 40]), b.buffer(&[0; 5]));
    for round in 0..200 {
        b.post_recv(&mut receiver, &[header, body]);
        a.post_send(
            &mut sender,
            &ud_send_wqe(OOB_SIGNALED, receiver.rq.id, QKEY, &sges),
        );
        assert_eq!(
            a.cqes()[0][..2],
            [CQE_UD, (round * 3) << CQE_TX_WQE_OFFSET_SHIFT]
        );
        assert_eq!(b.cqes()[0][..5], [CQE_UD, 45, sender.rq.id, 0, round * 64]);
    }
    assert_eq!(b.read_buffer(body), b"hello");
    let header = b.read_buffer(header);
    assert_eq!(
        header[32..],
        [ip_address(0).octets(), ip_address(1).octets()].concat()
    );
    assert_eq!(
        (header[20], header[28], checksum(&[&header[20..]])),
        (IPV4_VERSION_AND_IHL, 64, 0)
    );
}

#[test]
fn a_wrong_qkey_is_dropped_and_an_unsignalled_send_has_no_cqe() {
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let (av, buffer, qpn) = (rnic.av(0, 0), rnic.buffer(&[0; 64]), qp.rq.id);
    rnic.post_recv(&mut qp, &[buffer]);
    rnic.post_send(&mut qp, &ud_send_wqe(0, qpn, QKEY + 1, &[av]));
    assert_eq!(rnic.cqes().len(), 0);
    rnic.post_send(&mut qp, &ud_send_wqe(0, qpn, QKEY, &[av]));
    assert_eq!(rnic.cqes().len(), 1);
}

#[test]
fn a_bad_buffer_is_an_error_but_an_unconfigured_source_is_a_violation() {
    let [mut rnic] = rnics();
    let (av, unconfigured_source, large) = (rnic.av(0, 0), rnic.av(5, 0), rnic.buffer(&[0; 1025]));
    for (sges, code) in [
        ([av, sge(large.address, 9, 1)], ERR_TX_BAD_KEY),
        ([av, large], ERR_TX_LENGTH),
        ([unconfigured_source, av], ERR_TX_BAD_WQE),
    ] {
        let mut qp = rnic.ud_qp();
        rnic.post_send(&mut qp, &ud_send_wqe(0, 1, QKEY, &sges));
        assert_eq!(rnic.errors(), [(code, true)]);
    }
    rnic.guest
        .expect_violation("192.0.2.6 was never configured");
}

#[test]
fn a_short_receive_buffer_moves_the_qp_to_err() {
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let (av, short, qpn) = (rnic.av(0, 0), rnic.buffer(&[0; 39]), qp.rq.id);
    rnic.post_recv(&mut qp, &[short]);
    rnic.post_send(&mut qp, &ud_send_wqe(OOB_SIGNALED, qpn, QKEY, &[av]));
    assert_eq!(rnic.errors(), [(ERR_MESSAGE_TOO_LONG, false)]);
    assert_eq!(rnic.guest.op("qp", json!({}))["state"], "err");
}

#[test]
fn sends_do_not_run_in_err_and_after_reset_a_ring_may_continue_or_restart() {
    for rewind in [false, true] {
        let [mut rnic] = rnics();
        let mut qp = rnic.ud_qp();
        let send = ud_send_wqe(OOB_SIGNALED, 99, QKEY, &[rnic.av(0, 0)]);
        rnic.set_state(&qp, IB_QPS_ERR);
        rnic.post_send(&mut qp, &send);
        assert_eq!(rnic.cqes().len(), 0);

        rnic.set_state(&qp, IB_QPS_RESET);
        rnic.move_to_rts(&qp, 0, 0, &[]);
        let start = if rewind { 0 } else { qp.sq.head };
        qp.sq.head = start;
        rnic.post_send(&mut qp, &send);
        let starts: Vec<_> = rnic.cqes().iter().map(|cqe| cqe[1]).collect();
        assert_eq!(starts, [start]);
    }
}

#[test]
fn entering_err_writes_a_flush_cqe_only_if_configured() {
    for (configured, expected) in [(false, &[][..]), (true, &[(ERR_FLUSHED, false)])] {
        let [mut rnic] = rnics();
        rnic.guest
            .op("configure", json!({"ud_flush_cqes": configured}));
        let (mut qp, buffer) = (rnic.ud_qp(), rnic.buffer(&[0; 64]));
        rnic.post_recv(&mut qp, &[buffer]);
        rnic.set_state(&qp, IB_QPS_ERR);
        assert_eq!(rnic.errors(), expected);
    }
}
