// SPDX-License-Identifier: GPL-2.0

//! RC QPs.

use std::time::Duration;

use serde_json::json;

use super::guest::{bytes, sge, wqe, DESTROY_CHANNEL, PAGE};
use super::verbs::{error, rnics, Rnic, TestQp, ERR, FIRST_PSN, KERNEL_PAGE, MTU};
use crate::doorbell;
use crate::queue::Sge;

const SEND: u32 = 2;
const WRITE: u32 = 5;
const WRITE_IMMEDIATE: u32 = 6;
const READ: u32 = 7;

/// One end of a connection.
struct End {
    rnic: Rnic,
    qp: TestQp,
}

fn connect(attributes: &[(&str, u64)]) -> [End; 2] {
    let mut ends = rnics().map(|mut rnic| End {
        qp: rnic.rc_qp(),
        rnic,
    });
    for (own, peer) in [(0, 1), (1, 0)] {
        let peer_qp = ends[peer].qp.rq.id;
        let End { rnic, qp } = &mut ends[own];
        rnic.bring_up(qp, peer, peer_qp, attributes);
    }
    ends
}

fn psn(packets: u32) -> u32 {
    (FIRST_PSN + packets) & 0xff_ffff
}

impl End {
    fn arm(&self, packets: u32) {
        self.rnic.guest.ring(
            KERNEL_PAGE,
            doorbell::PSN,
            self.qp.read_rq.id | 1 << 24,
            psn(packets),
        );
    }

    fn post(&mut self, opcode: u32, local: Sge, remote: Sge) {
        let (requests, packets) = self.qp.sent;
        let (high, low) = ((remote.address >> 32) as u32, remote.address as u32);
        let mut oob = vec![
            opcode | psn(packets) << 8,
            requests + 1,
            high,
            low,
            remote.key,
            local.length,
        ];
        if opcode == WRITE_IMMEDIATE {
            oob.extend([0xabcd, 0, 0, 0]);
        }
        if opcode == READ {
            self.rnic.guest.post(
                KERNEL_PAGE,
                doorbell::RECV,
                &mut self.qp.read_rq,
                &wqe(0, &[psn(packets), 0], &[local]),
            );
        }
        let sges = [if opcode == READ { sge(1, 0, 0) } else { local }];
        self.rnic
            .post_send(&mut self.qp, &wqe(MTU << 16, &oob, &sges));
        self.qp.sent = (requests + 1, packets + local.length.div_ceil(MTU).max(1));
    }

    fn send(&mut self, data: &[u8]) {
        let buffer = self.rnic.buffer(data);
        self.post(SEND, buffer, sge(0, 0, 0));
    }

    fn receive(&mut self, len: usize) -> Sge {
        let buffer = self.rnic.buffer(&vec![0; len]);
        self.rnic.post_recv(&mut self.qp, &[buffer]);
        buffer
    }

    /// A zero-based page with these rights, as the peer names it.
    fn expose(&mut self, rights: u64) -> Sge {
        let (_, region) = self.rnic.guest.new_ring();
        let mr = self.rnic.guest.command(
            "create_mr",
            &[
                ("pd", self.rnic.pd),
                ("type", 4),
                ("region", region),
                ("rights", rights),
            ],
        );
        sge(0, mr.u32("rkey"), PAGE as usize)
    }

    /// The PSNs of the new CQEs, which must be acknowledgements.
    fn acknowledged(&mut self) -> Vec<u32> {
        let cqes = self.rnic.cqes();
        assert!(cqes
            .iter()
            .all(|cqe| cqe[0] == 7 && cqe[15] & 0x1ff_ffff == self.qp.read_rq.id));
        cqes.iter().map(|cqe| cqe[2]).collect()
    }
}

#[test]
fn a_send_waits_for_a_receive() {
    let [mut a, mut b] = connect(&[]);
    a.arm(0);
    a.send(&[7; 3000]);
    assert_eq!(a.acknowledged(), [0; 0]);
    let buffer = b.receive(3000);
    assert_eq!(a.acknowledged(), [psn(2)]);
    assert_eq!(b.rnic.cqes()[0][..2], [3, 3000]);
    assert_eq!(b.rnic.contents(buffer), [7; 3000]);
}

#[test]
fn psn_arming_is_one_shot_and_never_repeats_a_psn() {
    let [mut a, mut b] = connect(&[]);
    let (local, remote) = (a.rnic.buffer(b"x"), b.expose(0xf));
    a.arm(1);
    let seen = [(); 3].map(|()| {
        a.post(WRITE, local, remote);
        a.acknowledged()
    });
    assert_eq!(seen, [vec![], vec![psn(1)], vec![]]);
    a.arm(2);
    a.arm(2);
    assert_eq!(a.acknowledged(), [psn(2)]);
}

#[test]
fn a_read_returns_what_a_write_put_there() {
    let [mut a, mut b] = connect(&[]);
    let (out, back) = (a.rnic.buffer(b"payload"), a.rnic.buffer(&[0; 7]));
    let remote = Sge {
        address: 100,
        ..b.expose(0xf)
    };
    b.receive(1);
    a.post(WRITE_IMMEDIATE, out, remote);
    a.post(READ, back, remote);
    assert_eq!(a.rnic.contents(back), b"payload");
    assert_eq!(b.rnic.cqes()[0][..4], [6, 7, psn(0), 0xabcd]);
    let counters = b.rnic.guest.op("counters", json!({}));
    assert_eq!(
        [
            &counters["rx_write_requests"],
            &counters["rx_read_requests"],
            &counters["tx_bytes"]
        ],
        [1, 1, 7]
    );
}

#[test]
fn a_forbidden_access_stops_both_ends() {
    for (opcode, mr_rights, qp_access, address) in [
        (WRITE, 0x7, 6, 0),
        (READ, 0xb, 6, 0),
        (WRITE, 0xf, 4, 0),
        (READ, 0xf, 6, PAGE),
    ] {
        let [mut a, mut b] = connect(&[("access", qp_access)]);
        let (local, remote) = (a.rnic.buffer(b"x"), b.expose(mr_rights));
        b.receive(1);
        a.post(opcode, local, Sge { address, ..remote });
        assert_eq!(a.rnic.errors(), [(0x162, true)]);
        assert_eq!(b.rnic.errors(), [(0x1c7, false)]);
        assert_eq!(b.rnic.events(), [(176, b.qp.rq.id)]);
    }
}

#[test]
fn a_send_that_is_too_long_fails_at_both_ends() {
    let [mut a, mut b] = connect(&[]);
    b.receive(1);
    a.send(b"xy");
    assert_eq!(
        (a.rnic.errors(), b.rnic.errors()),
        (vec![(0x161, true)], vec![(0x102, false)])
    );
}

#[test]
fn err_reports_what_was_done_before_it_flushes() {
    let [mut a, mut b] = connect(&[]);
    b.receive(1);
    a.receive(1);
    a.send(b"x");
    a.send(b"y");
    a.rnic.set_state(&a.qp, ERR);
    let [done, send, recv] = a.rnic.cqes()[..] else {
        panic!("not three CQEs")
    };
    assert_eq!((done[0], done[2]), (7, psn(0)));
    assert_eq!(
        (error(&send), send[2], error(&recv)),
        ((0x1c7, true), psn(1), (0x1c7, false))
    );
}

#[test]
fn retries_end() {
    let [mut a, _b] = connect(&[("rnr_retry", 0)]);
    a.send(b"x");
    assert_eq!(a.rnic.errors(), [(0x164, true)]);

    let [mut a, b] = connect(&[("timeout", 1)]);
    b.rnic.guest.op("cut", json!({}));
    a.send(b"x");
    assert_eq!(a.rnic.errors(), []);
    let deadline = a.rnic.guest.nic().timers.deadline().unwrap();
    std::thread::sleep(deadline.saturating_duration_since(std::time::Instant::now()));
    a.rnic.guest.skip(Duration::ZERO);
    assert_eq!(a.rnic.errors(), [(0x1c6, true)]);
}

#[test]
fn a_request_goes_on_when_the_link_is_back() {
    let [mut a, mut b] = connect(&[]);
    b.receive(1);
    b.rnic.guest.op("link", json!({"up": false}));
    a.send(b"x");
    assert_eq!(b.rnic.cqes().len(), 0);
    b.rnic.guest.op("link", json!({"up": true}));
    assert_eq!(b.rnic.cqes().len(), 1);
}

#[test]
fn a_wrong_sequence_number_is_a_violation() {
    for (sent, complaint) in [
        ((0, 1), "PSN is out of sequence"),
        ((1, 0), "SSN is out of sequence"),
    ] {
        let [mut a, _b] = connect(&[]);
        a.qp.sent = sent;
        a.send(b"x");
        a.rnic.guest.expect_violation(complaint);
    }
}

#[test]
fn a_halted_device_does_rdma_until_its_channel_closes() {
    for op in ["halt", "service_reset"] {
        let [mut a, mut b] = connect(&[]);
        let (page, inbox) = (b.expose(0xf), a.receive(2));
        b.rnic.guest.op(op, json!({}));
        let data = a.rnic.buffer(b"late");
        a.post(WRITE, data, page);
        b.send(b"up");
        assert_eq!(a.rnic.contents(inbox), b"up");
        assert_eq!(a.rnic.guest.op("qp", json!({}))["next_psn"], psn(1));

        b.rnic.guest.mailbox(&bytes(&DESTROY_CHANNEL));
        a.post(WRITE, data, page);
        assert_eq!(a.rnic.guest.op("qp", json!({}))["next_psn"], psn(1));
    }
}

#[test]
fn a_halt_can_stop_rdma_too() {
    for op in ["halt", "service_reset"] {
        let [mut a, mut b] = connect(&[]);
        let inboxes = [a.receive(2), b.receive(2)];
        b.rnic.guest.op(op, json!({"stop_rdma": true}));
        a.send(b"ab");
        b.send(b"ba");
        let contents = || [a.rnic.contents(inboxes[0]), b.rnic.contents(inboxes[1])];
        assert_eq!(contents(), [[0; 2]; 2]);
        b.rnic.guest.op("halt", json!({"on": false}));
        assert_eq!(contents(), [b"ba", b"ab"]);
    }
}
