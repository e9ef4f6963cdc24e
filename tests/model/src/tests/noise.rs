// SPDX-License-Identifier: GPL-2.0

//! However wrong a driver is, the model must live to say so.

use serde_json::json;

use super::guest::request;
use super::offloads::{tcp_frame, VECTORS};
use super::verbs::{datagram, rnics, KERNEL_PAGE, QKEY, RESET};
use crate::doorbell;
use crate::eth::packet::{fill_checksums, segment};
use crate::firmware::commands;

/// A xorshift generator with a fixed seed.
struct Noise(u64);

impl Noise {
    fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 % limit as u64) as usize
    }

    /// `bytes` with a few changed, none before `from`.
    fn spoil(&mut self, bytes: &[u8], from: usize) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for _ in 0..(1 + self.below(3)).min(bytes.len() - from) {
            let at = from + self.below(bytes.len() - from);
            bytes[at] = [0, 0xff, 1 << self.below(8), self.below(256) as u8][self.below(4)];
        }
        bytes
    }
}

#[test]
fn every_spoilt_command_gets_a_reply() {
    let mut noise = Noise(1);
    for command in commands().filter(|command| command.selector.is_none()) {
        let [mut rnic] = rnics();
        let qp = rnic.ud_qp();
        for _ in 0..100 {
            let mut message = request(command.name, &[], &[]);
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
                    .exchange(&noise.spoil(&message.bytes, 40))
                    .is_some(),
                "{}",
                command.name
            );
        }
        rnic.guest.violations();
    }
}

#[test]
fn spoilt_wqes_and_doorbells_leave_the_device_working() {
    let mut noise = Noise(2);
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let buffer = rnic.buffer(&[0; 128]);
    let send = datagram(0, qp.rq.id, QKEY, &[rnic.av(0, 0), rnic.buffer(b"data")]);
    for _ in 0..1000 {
        rnic.post_recv(&mut qp, &[buffer]);
        rnic.post_send(&mut qp, &noise.spoil(&send, 0));
        let register = [
            doorbell::SEND,
            doorbell::RECV,
            doorbell::PSN,
            doorbell::CQ,
            doorbell::EQ,
        ][noise.below(5)];
        rnic.guest.ring(
            KERNEL_PAGE,
            register,
            noise.below(16) as u32,
            noise.below(1 << 32) as u32,
        );
        rnic.set_state(&qp, RESET);
        rnic.bring_up(&qp, 0, 0, &[]);
    }
    assert!(!rnic.guest.violations().is_empty());

    // The noise has left the rings anywhere, so start afresh.
    let mut qp = rnic.ud_qp();
    let send = datagram(0, qp.rq.id, QKEY, &[rnic.av(0, 0)]);
    rnic.post_recv(&mut qp, &[buffer]);
    rnic.post_send(&mut qp, &send);
    assert_eq!(rnic.guest.op("qp", json!({}))["receives"], 1);
}

#[test]
fn spoilt_frames_keep_their_length() {
    let mut noise = Noise(3);
    for _ in 0..20_000 {
        let (source, dest, ..) = VECTORS[noise.below(VECTORS.len())];
        let mut frame = noise.spoil(&tcp_frame(source, dest, &[0; 16]), 12);
        frame.truncate(1 + noise.below(2 * frame.len()));
        fill_checksums(&mut frame, true, true);
        let header = noise.below(100);
        if let Some(frames) = segment(&frame, header, noise.below(20)) {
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
