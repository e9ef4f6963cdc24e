// SPDX-License-Identifier: GPL-2.0

//! The model must survive any input from a driver, so that it can report the violation.

use serde_json::json;

use super::support::frames::{tcp_frame, RSS_TEST_VECTORS};
use super::support::guest::build_request;
use super::support::hw::{
    DOORBELL_OFFSET_CQ, DOORBELL_OFFSET_EQ, DOORBELL_OFFSET_PSN, DOORBELL_OFFSET_RQ,
    DOORBELL_OFFSET_SQ, IB_QPS_RESET, REQUEST_HEADER_SIZE,
};
use super::support::rnic::{rnics, ud_send_wqe, KERNEL_DOORBELL_PAGE, QKEY};
use crate::eth::packet::{fill_checksums, segment};
use crate::firmware::commands;

/// A xorshift generator with a fixed seed.
struct Rng(u64);

impl Rng {
    fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 % limit as u64) as usize
    }

    /// Returns a copy of `bytes` in which a few bytes, at or after index `from`, are changed.
    fn corrupt(&mut self, bytes: &[u8], from: usize) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for _ in 0..(1 + self.below(3)).min(bytes.len() - from) {
            let at = from + self.below(bytes.len() - from);
            bytes[at] = [0, 0xff, 1 << self.below(8), self.below(256) as u8][self.below(4)];
        }
        bytes
    }
}

#[test]
fn every_corrupt_command_gets_a_reply() {
    let mut rng = Rng(1);
    for command in commands().filter(|command| command.selector.is_none()) {
        let [mut rnic] = rnics();
        let qp = rnic.ud_qp();
        for _ in 0..100 {
            let mut message = build_request(command.name, &[], &[]);
            let known = [
                ("adapter", rnic.adapter),
                ("pd", rnic.pd),
                ("qp", qp.handle),
                ("eq_id", rnic.eq.id.into()),
            ];
            for (name, value) in known {
                if message.has(name) {
                    message.set(name, value);
                }
            }
            assert!(
                rnic.guest
                    .send_raw_request(&rng.corrupt(&message.bytes, REQUEST_HEADER_SIZE))
                    .is_some(),
                "{}",
                command.name
            );
        }
        rnic.guest.take_violations();
    }
}

#[test]
fn corrupt_wqes_and_doorbells_leave_the_device_working() {
    let mut rng = Rng(2);
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let buffer = rnic.buffer(&[0; 128]);
    let send = ud_send_wqe(0, qp.rq.id, QKEY, &[rnic.av(0, 0), rnic.buffer(b"data")]);
    for _ in 0..1000 {
        rnic.post_recv(&mut qp, &[buffer]);
        rnic.post_send(&mut qp, &rng.corrupt(&send, 0));
        let register = [
            DOORBELL_OFFSET_SQ,
            DOORBELL_OFFSET_RQ,
            DOORBELL_OFFSET_PSN,
            DOORBELL_OFFSET_CQ,
            DOORBELL_OFFSET_EQ,
        ][rng.below(5)];
        rnic.guest.ring_doorbell(
            KERNEL_DOORBELL_PAGE,
            register,
            rng.below(16) as u32,
            rng.below(1 << 32) as u32,
        );
        rnic.set_state(&qp, IB_QPS_RESET);
        rnic.move_to_rts(&qp, 0, 0, &[]);
    }
    assert!(!rnic.guest.take_violations().is_empty());

    // The random doorbells have left the rings at unknown positions, so use a new QP.
    let mut qp = rnic.ud_qp();
    let send = ud_send_wqe(0, qp.rq.id, QKEY, &[rnic.av(0, 0)]);
    rnic.post_recv(&mut qp, &[buffer]);
    rnic.post_send(&mut qp, &send);
    assert_eq!(rnic.guest.op("qp", json!({}))["receives"], 1);
}

#[test]
fn segmenting_a_corrupt_frame_keeps_the_payload_length() {
    let mut rng = Rng(3);
    for _ in 0..20_000 {
        let (source, dest, ..) = RSS_TEST_VECTORS[rng.below(RSS_TEST_VECTORS.len())];
        let mut frame = rng.corrupt(&tcp_frame(source, dest, &[0; 16]), 12);
        frame.truncate(1 + rng.below(2 * frame.len()));
        fill_checksums(&mut frame, true, true);
        let header = rng.below(100);
        if let Some(frames) = segment(&frame, header, rng.below(20)) {
            assert_eq!(
                frames
                    .iter()
                    .map(|frame| frame.len() - header)
                    .sum::<usize>(),
                frame.len() - header
            );
        }
    }
}
