// SPDX-License-Identifier: GPL-2.0

//! Just enough of a driver for kernel RC QPs.

use serde_json::{json, Value};

use super::guest::{bytes, sge, Ring, PAGE};
use super::verbs::{rnics, Rnic, TestQp, FIRST_PSN, KERNEL_PAGE, MTU, SIGNALLED};
use crate::doorbell;
use crate::queue::Sge;

pub const ALL_FEATURES: u64 = 0xc3f0;

pub const SEND: u32 = 2;
pub const SEND_INVALIDATE: u32 = 4;
pub const WRITE: u32 = 5;
pub const READ: u32 = 7;
const REG_MR: u32 = 10;
const LOCAL_INV: u32 = 12;

pub const FENCE: u32 = 1 << 13;
pub const EXTENDED_FENCE: u32 = 1 << 14;
/// The address of a fast MR's first byte.
pub const START: u64 = 0x7_0000_0ffe;

/// A WQE as words, which a test may spoil before it is posted.
pub type Words = Vec<u32>;

/// One end of a connection.
pub struct End {
    pub rnic: Rnic,
    pub qp: TestQp,
    pub mmq: Ring,
    packets: u32,
    ssn: u32,
    rsn: u32,
    fsn: u32,
    follows_mmq: bool,
}

/// The PSN of the packet with this index.
pub fn psn(packets: u32) -> u32 {
    (FIRST_PSN + packets) & 0xff_ffff
}

fn sge_words(sge: Sge) -> [u32; 4] {
    [
        sge.address as u32,
        (sge.address >> 32) as u32,
        sge.key,
        sge.length,
    ]
}

/// The fields of a command for a kernel QP with WQEs of 128 bytes, and its SQ, MMQ and READ rings.
pub fn rc_fields(rnic: &mut Rnic) -> (Vec<(&'static str, u64)>, [Ring; 3]) {
    let [sq, responder, mmq, reads] = [(); 4].map(|()| rnic.guest.new_ring());
    let fields = vec![
        ("flags", 0x18),
        ("max_send_sge", 2),
        ("wqe_size", 4),
        ("sq_region", sq.1),
        ("responder_sq_region", responder.1),
        ("mmq_region", mmq.1),
        ("read_rq_region", reads.1),
    ];
    (fields, [sq.0, mmq.0, reads.0])
}

/// Two connected QPs. The first one's NIC also has the configuration `changes`.
pub fn connect(changes: Value) -> [End; 2] {
    let mut ends = rnics().map(End::new);
    ends[0].op("configure", changes);
    for (own, peer) in [(0, 1), (1, 0)] {
        let peer_qp = ends[peer].qp.rq.id;
        let End { rnic, qp, .. } = &mut ends[own];
        rnic.bring_up(qp, peer, peer_qp, &[]);
    }
    ends
}

impl End {
    fn new(mut rnic: Rnic) -> Self {
        rnic.guest
            .op("configure", json!({"feature_flags": ALL_FEATURES}));
        let (fields, [sq, mmq, reads]) = rc_fields(&mut rnic);
        let mut qp = rnic.create_qp("create_rc_qp", &fields);
        qp.sq.address = sq.address;
        qp.read_rq = Ring {
            id: qp.rq.id + 1,
            ..reads
        };
        let mmq = Ring {
            id: qp.sq.id + 2,
            ..mmq
        };
        Self {
            rnic,
            qp,
            mmq,
            packets: 0,
            ssn: 1,
            rsn: 1,
            fsn: 1,
            follows_mmq: false,
        }
    }

    #[track_caller]
    pub fn op(&self, op: &str, arguments: Value) -> Value {
        self.rnic.guest.op(op, arguments)
    }

    /// How many requests the send queue and the MMQ have started on.
    pub fn progress(&self) -> [u64; 2] {
        let qp = self.op("qp", json!({}));
        ["sends", "mmq_requests"].map(|name| qp[name].as_u64().unwrap())
    }

    pub fn arm(&self, psn: u32) {
        self.rnic.guest.ring(
            KERNEL_PAGE,
            doorbell::PSN,
            self.qp.read_rq.id | 1 << 24,
            psn,
        );
    }

    /// The new CQEs: the queue, word 0, and the sequence number in word 2.
    pub fn cqes(&mut self) -> Vec<(&'static str, u32, u32)> {
        let queues = [
            ("send", self.qp.sq.id | 1 << 24),
            ("mmq", self.mmq.id | 1 << 24),
            ("read", self.qp.read_rq.id),
            ("recv", self.qp.rq.id),
        ];
        let name = |word: u32| {
            queues
                .iter()
                .find(|queue| queue.1 == word & 0x1ff_ffff)
                .unwrap()
                .0
        };
        self.rnic
            .cqes()
            .iter()
            .map(|cqe| (name(cqe[15]), cqe[0], cqe[2] & 0xff_ffff))
            .collect()
    }

    pub fn receive(&mut self, len: usize) -> Sge {
        let buffer = self.rnic.buffer(&vec![0; len]);
        self.post_receive(&[[0, 0x201, 0, 0], sge_words(buffer)].concat(), 1);
        buffer
    }

    pub fn post_receive(&mut self, words: &[u32], count: u32) {
        let (guest, rq) = (&self.rnic.guest, &mut self.qp.rq);
        guest.put(rq, &bytes(words));
        guest.ring(KERNEL_PAGE, doorbell::RECV, rq.id | count << 24, rq.head);
    }

    /// The WQE for the buffer of the next request, a READ.
    pub fn read_buffer(&self, local: Sge) -> Words {
        [
            [0, 0x201 | 1 << 30, psn(self.packets), self.ssn],
            sge_words(local),
        ]
        .concat()
    }

    pub fn post_read_buffer(&mut self, words: &[u32]) {
        self.rnic.guest.post(
            KERNEL_PAGE,
            doorbell::RECV,
            &mut self.qp.read_rq,
            &bytes(words),
        );
    }

    /// The next WQE of the send queue. A send with invalidate takes its key from `remote`.
    pub fn send_wqe(&mut self, opcode: u32, local: Sge, remote: Sge) -> Words {
        let mut words = vec![0; 32];
        let (check, buffer) = if opcode == READ {
            (1 << 12, Sge::EMPTY)
        } else {
            (1 << 30, local)
        };
        words[..4].copy_from_slice(&[
            1 << 5 | 4,
            5 | 7 << 8 | MTU << 16 | check,
            opcode | psn(self.packets) << 8,
            self.ssn,
        ]);
        let [low, high, key, _] = sge_words(remote);
        match opcode {
            SEND => {}
            SEND_INVALIDATE => words[4] = key,
            _ => words[4..8].copy_from_slice(&[high, low, key, local.length]),
        }
        if opcode == READ {
            words[8] = self.rsn;
            self.rsn += 1;
        }
        if std::mem::take(&mut self.follows_mmq) {
            words[1] |= FENCE;
            words[2] |= 1 << 5;
            words[9] = self.fsn;
        }
        words[12..16].copy_from_slice(&sge_words(buffer));
        self.ssn += 1;
        self.packets += local.length.div_ceil(MTU).max(1);
        words
    }

    pub fn post_send(&mut self, words: &[u32]) {
        self.rnic.post_send(&mut self.qp, &bytes(words));
    }

    pub fn post(&mut self, opcode: u32, local: Sge, remote: Sge) {
        if opcode == READ {
            self.post_read_buffer(&self.read_buffer(local));
        }
        let words = self.send_wqe(opcode, local, remote);
        self.post_send(&words);
    }

    /// Posts a WRITE of nothing, which needs nothing of the peer.
    pub fn write_nothing(&mut self) {
        self.post(WRITE, Sge::EMPTY, Sge::EMPTY);
    }

    pub fn send(&mut self, data: &[u8]) {
        let buffer = self.rnic.buffer(data);
        self.post(SEND, buffer, Sge::EMPTY);
    }

    fn mmq_wqe(&mut self, opcode: u32, key: u32, buffer: Sge) -> Words {
        let oob_in_sgl = u32::from(opcode == REG_MR) << 11;
        let head = [
            1 << 5,
            1 | 7 << 8 | oob_in_sgl,
            opcode | SIGNALLED | self.fsn << 8,
            self.ssn,
            key,
        ];
        self.fsn += 1;
        self.follows_mmq = true;
        [
            &head[..],
            &[0, 0, 0, 0, psn(self.packets), 0, 0],
            &sge_words(buffer),
        ]
        .concat()
    }

    pub fn post_mmq(&mut self, words: &[u32]) {
        self.rnic
            .guest
            .post(KERNEL_PAGE, doorbell::SEND, &mut self.mmq, &bytes(words));
    }

    /// The next WQE of the MMQ, a signalled REG_MR.
    pub fn register_wqe(&mut self, key: u32, buffer: &[u32]) -> Words {
        let buffer = self.rnic.buffer(&bytes(buffer));
        self.mmq_wqe(REG_MR, key, buffer)
    }

    pub fn register(&mut self, key: u32, buffer: &[u32]) {
        let words = self.register_wqe(key, buffer);
        self.post_mmq(&words);
    }

    /// The next WQE of the MMQ, a signalled LOCAL_INV.
    pub fn invalidate_wqe(&mut self, key: u32) -> Words {
        self.mmq_wqe(LOCAL_INV, key, Sge::EMPTY)
    }

    pub fn invalidate(&mut self, key: u32) {
        let words = self.invalidate_wqe(key);
        self.post_mmq(&words);
    }

    /// The remote key of a new fast MR.
    pub fn fast_mr(&mut self, pages: u64) -> u32 {
        let fields = [("pd", self.rnic.pd), ("type", 3), ("reserved_pages", pages)];
        self.rnic.guest.command("create_mr", &fields).u32("rkey")
    }

    /// A REG_MR's buffer for 4 bytes at [`START`], which lie at the end of one page and the start of
    /// an earlier one, and the two halves as bus addresses.
    pub fn registration(&mut self) -> (Words, [Sge; 2]) {
        let second = self.rnic.guest.allocate(3);
        let first = second + 2 * PAGE;
        let mut words = vec![0; 32];
        for (index, value) in [(0, first | 1), (2, second | 1), (20, START), (22, 4)] {
            words[index..][..2].copy_from_slice(&[value as u32, (value >> 32) as u32]);
        }
        words[17] = 2 << 24 | 0xcf << 16;
        (words, [sge(first + PAGE - 2, 0, 2), sge(second, 0, 2)])
    }
}

/// Word 0 of an error CQE.
pub fn failed(code: u32) -> u32 {
    34 | code << 8
}
