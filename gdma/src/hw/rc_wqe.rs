// SPDX-License-Identifier: GPL-2.0

//! The WQEs that the requester of a kernel RC QP posts.
//!
//! A send, RDMA write or RDMA read is a fixed-size WQE on the requester's SQ. A read also has a WQE
//! on the requester's RQ, for its destination buffers. A fast registration or local invalidation
//! is a WQE on the memory-management queue (MMQ).

use super::{
    wqe::{
        client_data_unit, join_words, unit_from_halves, BasicUnit, GdmaSge, WqeFlags,
        CLIENT_OOB_IN_SGL, INLINE_OOB_32_BYTES, INLINE_OOB_8_BYTES, MAX_SQE_SIZE, OOB_FENCE,
        OOB_PSN_SHIFT, SGE_SIZE,
    },
    MASK_24_BITS,
};

/// The most SGEs in a send or an RDMA write.
pub const MAX_RC_SEND_SGE: u32 = sge_slots(MAX_SQE_SIZE);
/// The longest message in bytes.
pub const MAX_MSG_SIZE: u32 = 16 << 20;

/// The header and the OOB take this many bytes.
const SGL_OFFSET: u32 = 48;
/// The size of a WQE with one SGE in bytes. All WQEs on the MMQ have this size.
pub(crate) const MIN_WQE_SIZE: u32 = SGL_OFFSET + SGE_SIZE;

// `enum WQE_OPCODE_TYPES`.
const WQE_TYPE_RC_SEND: u32 = 2;
const WQE_TYPE_RC_SEND_IMM: u32 = 3;
const WQE_TYPE_RC_SEND_INV: u32 = 4;
const WQE_TYPE_WRITE: u32 = 5;
const WQE_TYPE_WRITE_IMM: u32 = 6;
const WQE_TYPE_READ: u32 = 7;
const WQE_TYPE_REG_MR: u32 = 10;
const WQE_TYPE_LOCAL_INV: u32 = 12;

// The first word of the header. Its low five bits count the unused SGE slots.
/// Linux always sets this bit. Unlike owner bits, it does not change with each lap of the ring.
const HEADER_GENERATION_1: u32 = 1 << 5;

// The second word of the header.
const HEADER_CHECK_RSN: u32 = 1 << 12;
const HEADER_FENCE: u32 = 1 << 13;
const HEADER_EXTENDED_FENCE: u32 = 1 << 14;
const HEADER_CHECK_SN: u32 = 1 << 30;

/// The size in bytes of every WQE on an SQ. Returns `None` if `max_send_sge` is too large.
pub fn fixed_wqe_size(max_send_sge: u32) -> Option<u32> {
    let size = max_send_sge.wrapping_mul(SGE_SIZE).wrapping_add(SGL_OFFSET);
    (max_send_sge <= MAX_RC_SEND_SGE).then(|| size.next_power_of_two())
}

/// How many SGEs fit in a WQE of `wqe_size` bytes.
#[inline]
pub(crate) const fn sge_slots(wqe_size: u32) -> u32 {
    wqe_size.saturating_sub(SGL_OFFSET) / SGE_SIZE
}

/// How many packets `psn` comes after `base`.
#[inline]
pub(crate) const fn psn_distance(base: u32, psn: u32) -> u32 {
    psn.wrapping_sub(base) & MASK_24_BITS
}

/// What a message carries besides its payload: the `ex` union of `ib_send_wr` and `ib_wc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImmOrInv {
    /// Nothing.
    None,
    /// Immediate data, in host order.
    ImmData(u32),
    /// An rkey of the receiver, which the message invalidates.
    InvalidateRkey(u32),
}

/// The peer's memory in an RDMA write or read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of `struct ib_rdma_wr`")]
pub struct RdmaTarget {
    pub remote_addr: u64,
    pub rkey: u32,
}

/// An operation that goes on the requester's SQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SqOp {
    /// `IB_WR_SEND`, `IB_WR_SEND_WITH_IMM` or `IB_WR_SEND_WITH_INV`.
    Send(ImmOrInv),
    /// `IB_WR_RDMA_WRITE`, or `IB_WR_RDMA_WRITE_WITH_IMM` with its data in host order.
    RdmaWrite(RdmaTarget, Option<u32>),
    /// `IB_WR_RDMA_READ`.
    RdmaRead(RdmaTarget),
}

/// An operation that goes on the MMQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MmOp {
    /// `IB_WR_REG_MR`.
    RegMr {
        /// The MR's new key.
        key: u32,
        /// The buffer with the [page list](super::page_list).
        page_list: GdmaSge,
        /// Whether the device wants that buffer marked as out-of-band data.
        page_list_is_oob: bool,
    },
    /// `IB_WR_LOCAL_INV` of this key.
    LocalInv(u32),
}

/// The sequence numbers for the next WR. The device sees at most the low 24 bits of each.
#[derive(Clone, Copy, Debug)]
pub struct SeqNumbers {
    /// The packet sequence number.
    pub psn: u32,
    /// The send sequence number, which counts the WRs on the SQ.
    pub ssn: u32,
    /// The read sequence number, which counts RDMA reads.
    pub rsn: u16,
    /// The sequence number of the WRs on the MMQ, which the headers call FSN.
    pub fsn: u32,
}

impl SeqNumbers {
    /// The numbers of a new connection.
    pub const fn starting_at(sq_psn: u32) -> Self {
        Self {
            psn: sq_psn,
            ssn: 1,
            rsn: 1,
            fsn: 1,
        }
    }
}

/// The header of a WQE with one SGE, apart from the bits that depend on the WR.
#[derive(Clone, Copy)]
pub(crate) struct SqHeader(u64);

impl SqHeader {
    /// For an SQ whose WQEs have `wqe_size` bytes, and a path MTU of `mtu` bytes.
    pub(crate) fn new(wqe_size: u32, mtu: u32) -> Self {
        let sge_slots = sge_slots(wqe_size);
        Self(join_words(
            sge_slots.wrapping_sub(1) | HEADER_GENERATION_1,
            sge_slots | INLINE_OOB_32_BYTES | client_data_unit(mtu),
        ))
    }
}

/// The header and the OOB (`struct rdma_send_oob`) of a WQE on the SQ or the MMQ.
pub(crate) struct RcWqe {
    header: u64,
    oob: [u32; 8],
}

impl RcWqe {
    /// A WQE for `dma_len` bytes, which has `further_sges` after its first.
    #[inline(always)]
    pub(crate) fn for_sq(
        header: SqHeader,
        op: SqOp,
        flags: WqeFlags,
        seq: SeqNumbers,
        dma_len: u32,
        further_sges: usize,
    ) -> Self {
        let rdma = |RdmaTarget { remote_addr, rkey }, imm_or_rsn| {
            let (address_hi, address_low) = ((remote_addr >> u32::BITS) as u32, remote_addr as u32);
            [address_hi, address_low, rkey, dma_len, imm_or_rsn]
        };
        let (wqe_type, [w2, w3, w4, w5, w6]) = match op {
            SqOp::Send(ImmOrInv::None) => (WQE_TYPE_RC_SEND, [0; 5]),
            SqOp::Send(ImmOrInv::ImmData(imm)) => (WQE_TYPE_RC_SEND_IMM, [imm, 0, 0, 0, 0]),
            SqOp::Send(ImmOrInv::InvalidateRkey(key)) => (WQE_TYPE_RC_SEND_INV, [key, 0, 0, 0, 0]),
            SqOp::RdmaWrite(target, None) => (WQE_TYPE_WRITE, rdma(target, 0)),
            SqOp::RdmaWrite(target, Some(imm)) => (WQE_TYPE_WRITE_IMM, rdma(target, imm)),
            SqOp::RdmaRead(target) => (WQE_TYPE_READ, rdma(target, seq.rsn.into())),
        };
        let check = match op {
            SqOp::RdmaRead(_) => HEADER_CHECK_RSN,
            _ => HEADER_CHECK_SN,
        };
        let fence = if flags.is_fenced() { HEADER_FENCE } else { 0 };
        let w0 = first_oob_word(wqe_type, flags, seq.psn);
        Self {
            header: header.0.wrapping_sub(further_sges as u64) | join_words(0, check | fence),
            oob: [w0, seq.ssn & MASK_24_BITS, w2, w3, w4, w5, w6, 0],
        }
    }

    /// Makes a WQE on the SQ wait until the MMQ has finished all WRs before `fsn`.
    ///
    /// This needs the header's fence bit, so `IB_SEND_FENCE` moves to the extended fence bit.
    #[inline(always)]
    pub(crate) fn wait_for_mmq(&mut self, fsn: u32) {
        let [oob_flags, .., oob_fsn] = &mut self.oob;
        // The addition carries a fence bit that is set into the next bit, the extended one.
        const { assert!(HEADER_EXTENDED_FENCE == 2 * HEADER_FENCE) };
        let fence = join_words(0, HEADER_FENCE);
        self.header = self.header.wrapping_add(fence) | fence;
        *oob_flags |= OOB_FENCE;
        *oob_fsn = fsn & MASK_24_BITS;
    }

    /// A WQE for the MMQ, and its only SGE. Compared with the SQ, the PSN and the FSN swap places.
    #[inline(always)]
    pub(crate) fn for_mmq(op: MmOp, flags: WqeFlags, seq: SeqNumbers) -> (Self, GdmaSge) {
        const NUM_SGE: u32 = 1;
        const FENCES: u32 = HEADER_FENCE | HEADER_EXTENDED_FENCE;

        let (wqe_type, mkey, sge, is_oob) = match op {
            MmOp::RegMr {
                key,
                page_list,
                page_list_is_oob,
            } => (WQE_TYPE_REG_MR, key, page_list, page_list_is_oob),
            MmOp::LocalInv(key) => (WQE_TYPE_LOCAL_INV, key, GdmaSge::DUMMY, false),
        };
        let oob_in_sgl = if is_oob { CLIENT_OOB_IN_SGL } else { 0 };
        let fences = if flags.is_fenced() { FENCES } else { 0 };
        let header_flags = NUM_SGE | INLINE_OOB_32_BYTES | oob_in_sgl | fences;
        let w0 = first_oob_word(wqe_type, flags, seq.fsn);
        let (ssn, psn) = (seq.ssn & MASK_24_BITS, seq.psn & MASK_24_BITS);
        let wqe = Self {
            header: join_words(HEADER_GENERATION_1, header_flags),
            oob: [w0, ssn, mkey, 0, 0, 0, 0, psn],
        };
        (wqe, sge)
    }

    /// The first two basic units of the WQE, which end with `first_sge`.
    #[inline(always)]
    pub(crate) fn units(&self, first_sge: GdmaSge) -> [BasicUnit; 2] {
        let [w0, w1, w2, w3, w4, w5, w6, w7] = self.oob;
        let join = join_words;
        [
            [self.header, join(w0, w1), join(w2, w3), join(w4, w5)],
            unit_from_halves([join(w6, w7), 0], first_sge.half_unit()),
        ]
    }
}

/// The OOB's fence bit stays clear, for [`RcWqe::wait_for_mmq`]. `IB_SEND_FENCE` is in the header.
#[inline(always)]
const fn first_oob_word(wqe_type: u32, flags: WqeFlags, psn: u32) -> u32 {
    wqe_type | flags.0 & !OOB_FENCE | psn << OOB_PSN_SHIFT
}

/// The header and the OOB (`struct rdma_recv_oob`) of the WQE for an RDMA read's buffers.
#[inline(always)]
pub(crate) const fn read_buffers_header(seq: SeqNumbers, num_sge: u32) -> [u64; 2] {
    [
        join_words(0, num_sge | INLINE_OOB_8_BYTES | HEADER_CHECK_SN),
        join_words(seq.psn & MASK_24_BITS, seq.ssn & MASK_24_BITS),
    ]
}
