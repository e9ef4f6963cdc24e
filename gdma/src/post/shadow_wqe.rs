// SPDX-License-Identifier: GPL-2.0

//! The entries of a shadow queue.

use crate::{
    hw::wqe::{WqeFlags, BU_SIZE},
    wc::WcOpcode,
};

// The flags in the low bits of a tag.
const FENCED: u32 = WqeFlags::new(true, false, false).fence_and_signaled();
const SIGNALED: u32 = WqeFlags::new(false, true, false).fence_and_signaled();
const FLUSH_ONLY: u32 = 0x4;
const RC_REQUESTER: u32 = 0x8;

// The rest of a tag that has `RC_REQUESTER` or `FLUSH_ONLY`.
const OPCODE_SHIFT: u32 = 4;
const OPCODE_MASK: u32 = 0xf;
/// Of a requester's opcodes, only those for the MMQ have one of these bits.
const MMQ_OPCODES: u32 = 0xc << OPCODE_SHIFT;
const SEQ_SHIFT: u32 = 8;

/// The bits of a WQE's offset that every CQE is known to report: 24 bits that count basic units.
const WQE_OFFSET_MASK: u32 = 0x1fff_ffe0;

/// The sequence number by which CQEs refer to a WR of an RC requester.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WrSeq {
    /// The PSN of the last packet of a WR on the SQ.
    LastPsn(u32),
    /// The sequence number (FSN) of a WR on the memory-management queue (MMQ).
    Fsn(u32),
}

/// What the poller needs to know about a posted WR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShadowWqe<WrId> {
    pub(crate) wr_id: WrId,
    /// The low bits are flags. The other bits are compared with CQEs: they hold the offset of the
    /// WQE, which is a multiple of 32, or on an RC requester the opcode and a [`WrSeq`].
    pub(super) tag: u32,
    /// The total size of the buffers of a receive or an RC send, write or read.
    pub(crate) length: u32,
}

impl<WrId> ShadowWqe<WrId> {
    #[inline(always)]
    fn new(wr_id: WrId, tag: u32, length: u32) -> Self {
        Self { wr_id, tag, length }
    }

    /// A receive into `length` bytes of buffers.
    #[inline(always)]
    pub fn recv(wr_id: WrId, wqe_offset: u32, length: u32) -> Self {
        Self::new(wr_id, wqe_offset, length)
    }

    #[inline(always)]
    pub(super) fn ud_send(wr_id: WrId, wqe_offset: u32, signaled: bool) -> Self {
        Self::new(wr_id, wqe_offset | if signaled { SIGNALED } else { 0 }, 0)
    }

    /// Any WR of an RC requester. `seq` is its last PSN, or its FSN if it goes to the MMQ.
    #[inline(always)]
    pub(super) fn rc_requester(
        wr_id: WrId,
        op: WcOpcode,
        seq: u32,
        flags: WqeFlags,
        len: u32,
    ) -> Self {
        let tag = seq << SEQ_SHIFT
            | (op as u32) << OPCODE_SHIFT
            | RC_REQUESTER
            | flags.fence_and_signaled();
        Self::new(wr_id, tag, len)
    }

    /// A WR that has no WQE, so that no CQE matches it.
    #[inline(always)]
    pub(super) fn flush_only(wr_id: WrId, op: WcOpcode) -> Self {
        Self::new(
            wr_id,
            (op as u32) << OPCODE_SHIFT | FLUSH_ONLY | SIGNALED,
            0,
        )
    }

    #[inline(always)]
    pub(crate) fn map_wr_id<T>(self, f: impl FnOnce(WrId) -> T) -> ShadowWqe<T> {
        ShadowWqe::new(f(self.wr_id), self.tag, self.length)
    }

    /// Whether this is the UD send or the receive that a CQE with `wqe_offset` refers to.
    #[inline(always)]
    pub(crate) fn is_at(&self, wqe_offset: u32) -> bool {
        self.tag & (WQE_OFFSET_MASK | FLUSH_ONLY | RC_REQUESTER) == wqe_offset & WQE_OFFSET_MASK
    }

    /// The offset of the WQE of a UD send or a receive.
    pub(super) fn wqe_offset(&self) -> u32 {
        self.tag & BU_SIZE.wrapping_neg()
    }

    /// The same WR, after its WQE was copied to an offset that is `bytes` higher.
    pub(super) fn moved_by(self, bytes: u32) -> Self {
        Self::new(self.wr_id, self.tag.wrapping_add(bytes), self.length)
    }

    /// The opcode of a WR of an RC requester.
    #[inline(always)]
    pub(crate) fn opcode(&self) -> WcOpcode {
        use WcOpcode::*;
        // Each opcode is at the index of its value. The kernel is built without jump tables, so a
        // `match` would compare with each value in turn.
        const OPCODES: [WcOpcode; 16] = [
            Send, RdmaWrite, RdmaRead, Send, Send, Send, LocalInv, Send, Send, Send, RegMr, Send,
            Send, Send, Send, Send,
        ];
        let opcode = OPCODES.get((self.tag >> OPCODE_SHIFT & OPCODE_MASK) as usize);
        opcode.copied().unwrap_or(Send)
    }

    /// The sequence number of a WR of an RC requester.
    #[inline(always)]
    pub(crate) fn seq(&self) -> WrSeq {
        if self.tag & MMQ_OPCODES != 0 {
            WrSeq::Fsn(self.tag >> SEQ_SHIFT)
        } else {
            WrSeq::LastPsn(self.tag >> SEQ_SHIFT)
        }
    }

    /// `None` for a WR on the MMQ.
    #[inline(always)]
    pub(crate) fn last_psn(&self) -> Option<u32> {
        match self.seq() {
            WrSeq::LastPsn(psn) => Some(psn),
            WrSeq::Fsn(_) => None,
        }
    }

    /// The first PSN after this WR, given the first after the WR before it.
    #[inline(always)]
    pub(crate) fn psn_after(&self, before: u32) -> u32 {
        self.last_psn().map_or(before, |last| last.wrapping_add(1))
    }

    #[inline(always)]
    pub(crate) fn is_fenced(&self) -> bool {
        self.tag & FENCED != 0
    }

    #[inline(always)]
    pub(crate) fn is_flush_only(&self) -> bool {
        self.tag & FLUSH_ONLY != 0
    }

    #[inline(always)]
    pub(crate) fn is_signaled(&self) -> bool {
        self.tag & SIGNALED != 0
    }
}
