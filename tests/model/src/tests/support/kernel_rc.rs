// SPDX-License-Identifier: GPL-2.0

//! A minimal driver for kernel RC QPs.

use serde_json::{json, Value};

use super::guest::{le_bytes, sge, sge_words, Ring};
use super::hw::{
    wqe_word, ALL_FEATURES, CQE_ERROR, CQE_INFO, CQE_IS_SQ, CQE_VENDOR_ERROR_SHIFT,
    DESCRIPTOR_ACCESS_SHIFT, DESCRIPTOR_ADDRESSING_SHIFT, DESCRIPTOR_FAST_MR, DESCRIPTOR_IOVA,
    DESCRIPTOR_LENGTH, DESCRIPTOR_MAY_INVALIDATE, DESCRIPTOR_OPTIONS, DESCRIPTOR_WORDS,
    DOORBELL_OFFSET_RQ, DOORBELL_OFFSET_SQ, DOORBELL_WQE_CNT_SHIFT, HEADER_CHECK_RSN,
    HEADER_CHECK_SN, HEADER_EXTENDED_OOB, HEADER_FENCE, HEADER_GENERATION_1, HEADER_MTU_SHIFT,
    HEADER_OOB_IN_SGL, HEADER_SMALL_OOB, MASK_24_BITS, MR_READ_WRITE, MR_TYPE_FAST, OOB_FENCE,
    OOB_PSN_SHIFT, OOB_SIGNALED, PAGE_SIZE, PAGE_VALID, RC_FIXED_SIZE, RC_MSN_IN_WQE,
    VIRTUAL_ADDRESSING, WQE_LOCAL_INV, WQE_READ, WQE_REG_MR, WQE_SEND, WQE_SEND_INV, WQE_WRITE,
};
use super::rnic::{connect_qps, psn, rnics, TestQp, TestRnic, KERNEL_DOORBELL_PAGE, MTU};
use crate::queue::wqe::Sge;

/// The address of the first byte of the MR that [`Endpoint::reg_mr_buffer`] describes.
pub const FAST_MR_IOVA: u64 = 0x7_0000_0ffe;
/// The word index of the descriptor in that buffer.
pub const DESCRIPTOR: usize = 16;
pub const KERNEL_RC_FLAGS: u64 = RC_FIXED_SIZE | RC_MSN_IN_WQE;
/// The header flags of a receive WQE with one SGE.
pub const RECV_FLAGS: u32 = 1 | HEADER_SMALL_OOB;

/// A WQE as words, which a test may corrupt before it posts them.
pub type Words = Vec<u32>;

/// One end of a connection.
pub struct Endpoint {
    pub rnic: TestRnic,
    pub qp: TestQp,
    pub mmq: Ring,
    packets: u32,
    ssn: u32,
    rsn: u32,
    fsn: u32,
    follows_mmq: bool,
}

/// Returns the command fields for a kernel QP with WQEs of 128 bytes, and the rings of its send
/// queue, its MMQ and its READ buffers.
pub fn rc_fields(rnic: &mut TestRnic) -> (Vec<(&'static str, u64)>, [Ring; 3]) {
    let [sq, responder, mmq, reads] = [(); 4].map(|()| rnic.guest.new_ring());
    let fields = vec![
        ("flags", KERNEL_RC_FLAGS),
        ("max_send_sge", 2),
        ("wqe_size", 4),
        ("sq_region", sq.1),
        ("responder_sq_region", responder.1),
        ("mmq_region", mmq.1),
        ("read_rq_region", reads.1),
    ];
    (fields, [sq.0, mmq.0, reads.0])
}

/// Creates two connected QPs, and applies the configuration `changes` to the first one's NIC.
pub fn connect(changes: Value) -> [Endpoint; 2] {
    let [mut a, mut b] = rnics().map(Endpoint::new);
    a.op("configure", changes);
    connect_qps([(&mut a.rnic, &a.qp), (&mut b.rnic, &b.qp)], &[]);
    [a, b]
}

impl Endpoint {
    fn new(mut rnic: TestRnic) -> Self {
        rnic.guest
            .op("configure", json!({"feature_flags": ALL_FEATURES}));
        let (fields, [sq, mmq, reads]) = rc_fields(&mut rnic);
        let mut qp = rnic.create_qp("create_rc_qp", &fields);
        qp.sq.address = sq.address;
        qp.read_rq = reads.with_id(qp.rq.id + 1);
        let mmq = mmq.with_id(qp.sq.id + 2);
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

    /// How many WQEs the send queue and the MMQ have started.
    pub fn wqes_started(&self) -> [u64; 2] {
        let qp = self.op("qp", json!({}));
        ["sends", "mmq_requests"].map(|name| qp[name].as_u64().unwrap())
    }

    pub fn arm(&self, psn: u32) {
        self.rnic.arm_psn(&self.qp, psn);
    }

    /// Reads the new CQEs, and returns each one's queue, first word, and PSN or FSN.
    pub fn cqes(&mut self) -> Vec<(&'static str, u32, u32)> {
        let queues = [
            ("send", self.qp.sq.id | CQE_IS_SQ),
            ("mmq", self.mmq.id | CQE_IS_SQ),
            ("read", self.qp.read_rq.id),
            ("recv", self.qp.rq.id),
        ];
        let name = |word: u32| {
            queues
                .iter()
                .find(|queue| queue.1 == word & (CQE_IS_SQ | MASK_24_BITS))
                .unwrap()
                .0
        };
        self.rnic
            .cqes()
            .iter()
            .map(|cqe| (name(cqe[CQE_INFO]), cqe[0], cqe[2] & MASK_24_BITS))
            .collect()
    }

    pub fn post_recv(&mut self, len: usize) -> Sge {
        let buffer = self.rnic.buffer(&vec![0; len]);
        self.post_recv_wqes(&[[0, RECV_FLAGS, 0, 0], sge_words(buffer)].concat(), 1);
        buffer
    }

    pub fn post_recv_wqes(&mut self, words: &[u32], count: u32) {
        let (guest, rq) = (&self.rnic.guest, &mut self.qp.rq);
        guest.write_wqe(rq, &le_bytes(words));
        guest.ring_doorbell(
            KERNEL_DOORBELL_PAGE,
            DOORBELL_OFFSET_RQ,
            rq.id | count << DOORBELL_WQE_CNT_SHIFT,
            rq.head,
        );
    }

    /// Builds the WQE for the destination buffer of the next request, which must be a READ.
    pub fn read_buffer_wqe(&self, local: Sge) -> Words {
        [
            [0, RECV_FLAGS | HEADER_CHECK_SN, psn(self.packets), self.ssn],
            sge_words(local),
        ]
        .concat()
    }

    pub fn post_read_buffer(&mut self, words: &[u32]) {
        self.rnic.guest.post(
            KERNEL_DOORBELL_PAGE,
            DOORBELL_OFFSET_RQ,
            &mut self.qp.read_rq,
            &le_bytes(words),
        );
    }

    /// Builds the next WQE of the send queue. A send with invalidate takes its rkey from `remote`.
    pub fn send_wqe(&mut self, wqe_type: u32, local: Sge, remote: Sge) -> Words {
        let mut words = vec![0; 32];
        let (check, buffer) = if wqe_type == WQE_READ {
            (HEADER_CHECK_RSN, Sge::EMPTY)
        } else {
            (HEADER_CHECK_SN, local)
        };
        let (sge_slots, padding_slots) = (5, 4);
        words[..4].copy_from_slice(&[
            HEADER_GENERATION_1 | padding_slots,
            sge_slots | HEADER_EXTENDED_OOB | MTU << HEADER_MTU_SHIFT | check,
            wqe_type | psn(self.packets) << OOB_PSN_SHIFT,
            self.ssn,
        ]);
        let [low, high, key, _] = sge_words(remote);
        match wqe_type {
            WQE_SEND => {}
            WQE_SEND_INV => words[wqe_word::TYPE_FIELDS] = key,
            _ => words[wqe_word::TYPE_FIELDS..][..4].copy_from_slice(&[high, low, key, local.size]),
        }
        if wqe_type == WQE_READ {
            words[wqe_word::RSN] = self.rsn;
            self.rsn += 1;
        }
        if std::mem::take(&mut self.follows_mmq) {
            words[wqe_word::FLAGS] |= HEADER_FENCE;
            words[wqe_word::TYPE_AND_PSN] |= OOB_FENCE;
            words[wqe_word::FSN] = self.fsn;
        }
        words[wqe_word::SGL..][..4].copy_from_slice(&sge_words(buffer));
        self.ssn += 1;
        self.packets += local.size.div_ceil(MTU).max(1);
        words
    }

    pub fn post_send(&mut self, words: &[u32]) {
        self.rnic.post_send(&mut self.qp, &le_bytes(words));
    }

    pub fn post(&mut self, wqe_type: u32, local: Sge, remote: Sge) {
        if wqe_type == WQE_READ {
            self.post_read_buffer(&self.read_buffer_wqe(local));
        }
        let words = self.send_wqe(wqe_type, local, remote);
        self.post_send(&words);
    }

    /// Posts a WRITE of zero bytes, which needs neither an rkey nor a receive at the peer.
    pub fn post_empty_write(&mut self) {
        self.post(WQE_WRITE, Sge::EMPTY, Sge::EMPTY);
    }

    pub fn send(&mut self, data: &[u8]) {
        let buffer = self.rnic.buffer(data);
        self.post(WQE_SEND, buffer, Sge::EMPTY);
    }

    fn mmq_wqe(&mut self, wqe_type: u32, key: u32, buffer: Sge) -> Words {
        let oob_in_sgl = if wqe_type == WQE_REG_MR {
            HEADER_OOB_IN_SGL
        } else {
            0
        };
        let head = [
            HEADER_GENERATION_1,
            1 | HEADER_EXTENDED_OOB | oob_in_sgl,
            wqe_type | OOB_SIGNALED | self.fsn << OOB_PSN_SHIFT,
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
        self.rnic.guest.post(
            KERNEL_DOORBELL_PAGE,
            DOORBELL_OFFSET_SQ,
            &mut self.mmq,
            &le_bytes(words),
        );
    }

    /// Builds the next WQE of the MMQ, a signalled REG_MR.
    pub fn reg_mr_wqe(&mut self, key: u32, buffer: &[u32]) -> Words {
        let buffer = self.rnic.buffer(&le_bytes(buffer));
        self.mmq_wqe(WQE_REG_MR, key, buffer)
    }

    pub fn register(&mut self, key: u32, buffer: &[u32]) {
        let words = self.reg_mr_wqe(key, buffer);
        self.post_mmq(&words);
    }

    /// Builds the next WQE of the MMQ, a signalled LOCAL_INV.
    pub fn local_inv_wqe(&mut self, key: u32) -> Words {
        self.mmq_wqe(WQE_LOCAL_INV, key, Sge::EMPTY)
    }

    pub fn invalidate(&mut self, key: u32) {
        let words = self.local_inv_wqe(key);
        self.post_mmq(&words);
    }

    /// Creates a fast MR, and returns its rkey.
    pub fn fast_mr(&mut self, pages: u64) -> u32 {
        let fields = [
            ("pd", self.rnic.pd),
            ("type", MR_TYPE_FAST),
            ("reserved_pages", pages),
        ];
        self.rnic.guest.command("create_mr", &fields).u32("rkey")
    }

    /// Builds a REG_MR's buffer for an MR of four bytes at [`FAST_MR_IOVA`]. Two bytes lie at the
    /// end of one page, and two at the start of a page with a lower address. Also returns the two
    /// parts by their bus addresses.
    pub fn reg_mr_buffer(&mut self) -> (Words, [Sge; 2]) {
        let second = self.rnic.guest.allocate(3);
        let first = second + 2 * PAGE_SIZE;
        let mut words = vec![0; DESCRIPTOR + DESCRIPTOR_WORDS];
        for (index, value) in [
            (0, first | PAGE_VALID),
            (2, second | PAGE_VALID),
            (DESCRIPTOR + DESCRIPTOR_IOVA, FAST_MR_IOVA),
            (DESCRIPTOR + DESCRIPTOR_LENGTH, 4),
        ] {
            words[index..][..2].copy_from_slice(&[value as u32, (value >> 32) as u32]);
        }
        words[DESCRIPTOR + DESCRIPTOR_OPTIONS] = VIRTUAL_ADDRESSING << DESCRIPTOR_ADDRESSING_SHIFT
            | DESCRIPTOR_FAST_MR
            | DESCRIPTOR_MAY_INVALIDATE
            | (MR_READ_WRITE as u32) << DESCRIPTOR_ACCESS_SHIFT;
        (words, [sge(first + PAGE_SIZE - 2, 0, 2), sge(second, 0, 2)])
    }
}

/// The first word of an error CQE.
pub fn error_word(vendor_error: u32) -> u32 {
    CQE_ERROR | vendor_error << CQE_VENDOR_ERROR_SHIFT
}
