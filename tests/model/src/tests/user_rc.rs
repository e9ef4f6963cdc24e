// SPDX-License-Identifier: GPL-2.0

//! RC QPs with the WQE format of rdma-core.

use std::time::Duration;

use serde_json::json;

use super::support::guest::{build_wqe, sge};
use super::support::hw::{
    CQE_ARMED_PSN, CQE_INFO, CQE_IS_SQ, CQE_SEND, CQE_WRITE_IMM, DOORBELL_OFFSET_RQ, EQE_QP_FATAL,
    ERR_FLUSHED, ERR_MESSAGE_TOO_LONG, ERR_NAK_ACCESS, ERR_NAK_INVALID_REQUEST,
    ERR_RETRIES_EXCEEDED, ERR_RNR_RETRIES_EXCEEDED, HEADER_MTU_SHIFT, IB_ACCESS_READ_WRITE,
    IB_ACCESS_REMOTE_READ, IB_QPS_ERR, MASK_24_BITS, MR_READ_WRITE, MR_REMOTE_READ,
    MR_REMOTE_WRITE, MR_TYPE_ZBVA, OOB_PSN_SHIFT, PAGE_SIZE, WQE_READ, WQE_SEND, WQE_WRITE,
    WQE_WRITE_IMM,
};
use super::support::rnic::{
    connect_qps, parse_error, psn, rnics, TestQp, TestRnic, KERNEL_DOORBELL_PAGE, MTU,
};
use crate::queue::wqe::Sge;

/// One end of a connection.
struct Endpoint {
    rnic: TestRnic,
    qp: TestQp,
    /// How many requests have been posted.
    requests: u32,
    /// How many packets those requests take.
    packets: u32,
}

fn connect(attributes: &[(&str, u64)]) -> [Endpoint; 2] {
    let [mut a, mut b] = rnics().map(|mut rnic| Endpoint {
        qp: rnic.rc_qp(),
        rnic,
        requests: 0,
        packets: 0,
    });
    connect_qps([(&mut a.rnic, &a.qp), (&mut b.rnic, &b.qp)], attributes);
    [a, b]
}

impl Endpoint {
    fn arm(&self, packet: u32) {
        self.rnic.arm_psn(&self.qp, psn(packet));
    }

    fn post(&mut self, wqe_type: u32, local: Sge, remote: Sge) {
        let (requests, packets) = (self.requests, self.packets);
        let (high, low) = ((remote.address >> 32) as u32, remote.address as u32);
        let mut oob = vec![
            wqe_type | psn(packets) << OOB_PSN_SHIFT,
            requests + 1,
            high,
            low,
            remote.mem_key,
            local.size,
        ];
        if wqe_type == WQE_WRITE_IMM {
            oob.extend([0xabcd, 0, 0, 0]);
        }
        if wqe_type == WQE_READ {
            self.rnic.guest.post(
                KERNEL_DOORBELL_PAGE,
                DOORBELL_OFFSET_RQ,
                &mut self.qp.read_rq,
                &build_wqe(0, &[psn(packets), 0], &[local]),
            );
        }
        let sges = [if wqe_type == WQE_READ {
            Sge::EMPTY
        } else {
            local
        }];
        self.rnic.post_send(
            &mut self.qp,
            &build_wqe(MTU << HEADER_MTU_SHIFT, &oob, &sges),
        );
        self.requests += 1;
        self.packets += local.size.div_ceil(MTU).max(1);
    }

    fn send(&mut self, data: &[u8]) {
        let buffer = self.rnic.buffer(data);
        self.post(WQE_SEND, buffer, sge(0, 0, 0));
    }

    fn post_recv(&mut self, len: usize) -> Sge {
        let buffer = self.rnic.buffer(&vec![0; len]);
        self.rnic.post_recv(&mut self.qp, &[buffer]);
        buffer
    }

    /// Creates a zero-based MR of one page, and returns the SGE by which the peer addresses it.
    fn create_remote_mr(&mut self, access_flags: u64) -> Sge {
        let (_, region) = self.rnic.guest.new_ring();
        let mr = self.rnic.guest.command(
            "create_mr",
            &[
                ("pd", self.rnic.pd),
                ("type", MR_TYPE_ZBVA),
                ("region", region),
                ("rights", access_flags),
            ],
        );
        sge(0, mr.u32("rkey"), PAGE_SIZE as usize)
    }

    /// Asserts that all new CQEs are acknowledgements, and returns their PSNs.
    fn acknowledged(&mut self) -> Vec<u32> {
        let cqes = self.rnic.cqes();
        assert!(cqes.iter().all(|cqe| cqe[0] == CQE_ARMED_PSN
            && cqe[CQE_INFO] & (CQE_IS_SQ | MASK_24_BITS) == self.qp.read_rq.id));
        cqes.iter().map(|cqe| cqe[2]).collect()
    }
}

#[test]
fn a_send_waits_for_a_receive() {
    let [mut a, mut b] = connect(&[]);
    a.arm(0);
    a.send(&[7; 3000]);
    assert_eq!(a.acknowledged(), [0; 0]);
    let buffer = b.post_recv(3000);
    assert_eq!(a.acknowledged(), [psn(2)]);
    assert_eq!(b.rnic.cqes()[0][..2], [CQE_SEND, 3000]);
    assert_eq!(b.rnic.read_buffer(buffer), [7; 3000]);
}

#[test]
fn payloads_are_corrupted_until_the_faults_are_cleared() {
    let [mut a, mut b] = connect(&[]);
    for (op, expected) in [("corrupt_payloads", b"abd"), ("clear_faults", b"abc")] {
        b.rnic.guest.op(op, json!({}));
        let buffer = b.post_recv(3);
        a.send(b"abc");
        assert_eq!(b.rnic.read_buffer(buffer), expected);
    }
}

#[test]
fn psn_arming_is_one_shot_and_never_repeats_a_psn() {
    let [mut a, mut b] = connect(&[]);
    let (local, remote) = (a.rnic.buffer(b"x"), b.create_remote_mr(MR_READ_WRITE));
    a.arm(1);
    let seen = [(); 3].map(|()| {
        a.post(WQE_WRITE, local, remote);
        a.acknowledged()
    });
    assert_eq!(seen, [vec![], vec![psn(1)], vec![]]);
    a.arm(2);
    a.arm(2);
    assert_eq!(a.acknowledged(), [psn(2)]);
}

#[test]
fn a_read_returns_the_data_of_an_earlier_write() {
    let [mut a, mut b] = connect(&[]);
    let (out, back) = (a.rnic.buffer(b"payload"), a.rnic.buffer(&[0; 7]));
    let remote = Sge {
        address: 100,
        ..b.create_remote_mr(MR_READ_WRITE)
    };
    b.post_recv(1);
    a.post(WQE_WRITE_IMM, out, remote);
    a.post(WQE_READ, back, remote);
    assert_eq!(a.rnic.read_buffer(back), b"payload");
    assert_eq!(b.rnic.cqes()[0][..4], [CQE_WRITE_IMM, 7, psn(0), 0xabcd]);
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
fn a_remote_access_error_moves_both_qps_to_err() {
    for (wqe_type, mr_access, qp_access, address) in [
        (
            WQE_WRITE,
            MR_READ_WRITE & !MR_REMOTE_WRITE,
            IB_ACCESS_READ_WRITE,
            0,
        ),
        (
            WQE_READ,
            MR_READ_WRITE & !MR_REMOTE_READ,
            IB_ACCESS_READ_WRITE,
            0,
        ),
        (WQE_WRITE, MR_READ_WRITE, IB_ACCESS_REMOTE_READ, 0),
        (WQE_READ, MR_READ_WRITE, IB_ACCESS_READ_WRITE, PAGE_SIZE),
    ] {
        let [mut a, mut b] = connect(&[("access", qp_access)]);
        let (local, remote) = (a.rnic.buffer(b"x"), b.create_remote_mr(mr_access));
        b.post_recv(1);
        a.post(wqe_type, local, Sge { address, ..remote });
        assert_eq!(a.rnic.errors(), [(ERR_NAK_ACCESS, true)]);
        assert_eq!(b.rnic.errors(), [(ERR_FLUSHED, false)]);
        assert_eq!(b.rnic.events(), [(EQE_QP_FATAL, b.qp.rq.id)]);
    }
}

#[test]
fn a_send_that_is_too_long_fails_at_both_ends() {
    let [mut a, mut b] = connect(&[]);
    b.post_recv(1);
    a.send(b"xy");
    assert_eq!(
        (a.rnic.errors(), b.rnic.errors()),
        (
            vec![(ERR_NAK_INVALID_REQUEST, true)],
            vec![(ERR_MESSAGE_TOO_LONG, false)]
        )
    );
}

#[test]
fn entering_err_reports_acknowledged_sends_before_the_flush_cqes() {
    let [mut a, mut b] = connect(&[]);
    b.post_recv(1);
    a.post_recv(1);
    a.send(b"x");
    a.send(b"y");
    a.rnic.set_state(&a.qp, IB_QPS_ERR);
    let [done, send, recv] = a.rnic.cqes()[..] else {
        panic!("not three CQEs")
    };
    assert_eq!((done[0], done[2]), (CQE_ARMED_PSN, psn(0)));
    assert_eq!(
        (parse_error(&send), send[2], parse_error(&recv)),
        ((ERR_FLUSHED, true), psn(1), (ERR_FLUSHED, false))
    );
}

#[test]
fn rnr_and_timeout_retries_run_out() {
    let [mut a, _b] = connect(&[("rnr_retry", 0)]);
    a.send(b"x");
    assert_eq!(a.rnic.errors(), [(ERR_RNR_RETRIES_EXCEEDED, true)]);

    let [mut a, b] = connect(&[("timeout", 1)]);
    b.rnic.guest.op("cut", json!({}));
    a.send(b"x");
    assert_eq!(a.rnic.errors(), []);
    let deadline = a.rnic.guest.nic().timers.deadline().unwrap();
    std::thread::sleep(deadline.saturating_duration_since(std::time::Instant::now()));
    a.rnic.guest.advance_time(Duration::ZERO);
    assert_eq!(a.rnic.errors(), [(ERR_RETRIES_EXCEEDED, true)]);
}

#[test]
fn a_blocked_request_resumes_when_the_link_is_up() {
    let [mut a, mut b] = connect(&[]);
    b.post_recv(1);
    b.rnic.guest.op("link", json!({"up": false}));
    a.send(b"x");
    assert_eq!(b.rnic.cqes().len(), 0);
    b.rnic.guest.op("link", json!({"up": true}));
    assert_eq!(b.rnic.cqes().len(), 1);
}

#[test]
fn a_wrong_sequence_number_is_a_violation() {
    for (sent, violation) in [
        ((0, 1), "PSN is out of sequence"),
        ((1, 0), "SSN is out of sequence"),
    ] {
        let [mut a, _b] = connect(&[]);
        (a.requests, a.packets) = sent;
        a.send(b"x");
        a.rnic.guest.expect_violation(violation);
    }
}

#[test]
fn a_halted_device_does_rdma_until_its_channel_closes() {
    for op in ["halt", "service_reset"] {
        let [mut a, mut b] = connect(&[]);
        let (page, recv_buffer) = (b.create_remote_mr(MR_READ_WRITE), a.post_recv(2));
        b.rnic.guest.op(op, json!({}));
        let data = a.rnic.buffer(b"late");
        a.post(WQE_WRITE, data, page);
        b.send(b"up");
        assert_eq!(a.rnic.read_buffer(recv_buffer), b"up");
        assert_eq!(a.rnic.guest.op("qp", json!({}))["next_psn"], psn(1));

        b.rnic.guest.destroy_hwc();
        a.post(WQE_WRITE, data, page);
        assert_eq!(a.rnic.guest.op("qp", json!({}))["next_psn"], psn(1));
    }
}

#[test]
fn a_halt_can_stop_rdma_too() {
    for op in ["halt", "service_reset"] {
        let [mut a, mut b] = connect(&[]);
        let recv_buffers = [a.post_recv(2), b.post_recv(2)];
        b.rnic.guest.op(op, json!({"stop_rdma": true}));
        a.send(b"ab");
        b.send(b"ba");
        let contents = || {
            [
                a.rnic.read_buffer(recv_buffers[0]),
                b.rnic.read_buffer(recv_buffers[1]),
            ]
        };
        assert_eq!(contents(), [[0; 2]; 2]);
        b.rnic.guest.op("halt", json!({"on": false}));
        assert_eq!(contents(), [b"ba", b"ab"]);
    }
}
