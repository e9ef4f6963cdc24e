// SPDX-License-Identifier: GPL-2.0

//! UD QPs.

use serde_json::json;

use super::guest::sge;
use super::verbs::{datagram, ip, rnics, ERR, QKEY, RESET, SIGNALLED};
use crate::eth::packet::checksum;

#[test]
fn datagrams_arrive_behind_an_ip_header_past_the_wrap_of_each_ring() {
    let [mut a, mut b] = rnics();
    let (mut sender, mut receiver) = (a.ud_qp(), b.ud_qp());
    let sges = [a.av(0, 1), a.buffer(b"hel"), a.buffer(b"lo")];
    let (header, body) = (b.buffer(&[0; 40]), b.buffer(&[0; 5]));
    for round in 0..200 {
        b.post_recv(&mut receiver, &[header, body]);
        a.post_send(
            &mut sender,
            &datagram(SIGNALLED, receiver.rq.id, QKEY, &sges),
        );
        assert_eq!(a.cqes()[0][..2], [1, (round * 3) << 5]);
        assert_eq!(b.cqes()[0][..5], [1, 45, sender.rq.id, 0, round * 64]);
    }
    assert_eq!(b.contents(body), b"hello");
    let header = b.contents(header);
    assert_eq!(header[32..], [ip(0).octets(), ip(1).octets()].concat());
    assert_eq!(
        (header[20], header[28], checksum(&[&header[20..]])),
        (0x45, 64, 0)
    );
}

#[test]
fn a_wrong_qkey_is_dropped_and_an_unsignalled_send_has_no_cqe() {
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let (av, buffer, number) = (rnic.av(0, 0), rnic.buffer(&[0; 64]), qp.rq.id);
    rnic.post_recv(&mut qp, &[buffer]);
    rnic.post_send(&mut qp, &datagram(0, number, QKEY + 1, &[av]));
    assert_eq!(rnic.cqes().len(), 0);
    rnic.post_send(&mut qp, &datagram(0, number, QKEY, &[av]));
    assert_eq!(rnic.cqes().len(), 1);
}

#[test]
fn a_bad_buffer_is_an_error_but_a_foreign_source_is_a_violation() {
    let [mut rnic] = rnics();
    let (av, foreign, large) = (rnic.av(0, 0), rnic.av(5, 0), rnic.buffer(&[0; 1025]));
    for (sges, code) in [
        ([av, sge(large.address, 9, 1)], 0x208),
        ([av, large], 0x216),
        ([foreign, av], 0x211),
    ] {
        let mut qp = rnic.ud_qp();
        rnic.post_send(&mut qp, &datagram(0, 1, QKEY, &sges));
        assert_eq!(rnic.errors(), [(code, true)]);
    }
    rnic.guest
        .expect_violation("192.0.2.6 was never configured");
}

#[test]
fn a_short_receive_stops_the_qp() {
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let (av, short, number) = (rnic.av(0, 0), rnic.buffer(&[0; 39]), qp.rq.id);
    rnic.post_recv(&mut qp, &[short]);
    rnic.post_send(&mut qp, &datagram(SIGNALLED, number, QKEY, &[av]));
    assert_eq!(rnic.errors(), [(0x102, false)]);
    assert_eq!(rnic.guest.op("qp", json!({}))["state"], "err");
}

#[test]
fn err_ignores_doorbells_and_reset_takes_either_position() {
    for rewind in [false, true] {
        let [mut rnic] = rnics();
        let mut qp = rnic.ud_qp();
        let send = datagram(SIGNALLED, 99, QKEY, &[rnic.av(0, 0)]);
        rnic.set_state(&qp, ERR);
        rnic.post_send(&mut qp, &send);
        assert_eq!(rnic.cqes().len(), 0);

        rnic.set_state(&qp, RESET);
        rnic.bring_up(&qp, 0, 0, &[]);
        let start = if rewind { 0 } else { qp.sq.head };
        qp.sq.head = start;
        rnic.post_send(&mut qp, &send);
        let starts: Vec<_> = rnic.cqes().iter().map(|cqe| cqe[1]).collect();
        assert_eq!(starts, [start]);
    }
}

#[test]
fn err_announces_a_flush_only_if_configured() {
    for (configured, expected) in [(false, &[][..]), (true, &[(0x1c7, false)])] {
        let [mut rnic] = rnics();
        rnic.guest
            .op("configure", json!({"ud_flush_cqes": configured}));
        let (mut qp, buffer) = (rnic.ud_qp(), rnic.buffer(&[0; 64]));
        rnic.post_recv(&mut qp, &[buffer]);
        rnic.set_state(&qp, ERR);
        assert_eq!(rnic.errors(), expected);
    }
}
