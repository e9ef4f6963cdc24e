// SPDX-License-Identifier: GPL-2.0

//! Completion queue entries: `struct gdma_cqe`, whose data is a `struct mana_rdma_cqe`.
//!
//! Each `read` here copies the fields out of the ring, and checks none of them.

use super::MASK_24_BITS;

/// The size of a CQE in bytes (`GDMA_CQE_SIZE`).
pub const CQE_SIZE: u32 = 64;

/// On an SQ, a UD send has finished. On an RQ, a UD send has arrived.
pub(crate) const CQE_TYPE_UD_SEND: u8 = 1;
// Each of these five means that a message has arrived, and has used up a receive.
pub(crate) const CQE_TYPE_UD_SEND_IMM: u8 = 2;
pub(crate) const CQE_TYPE_RC_SEND: u8 = 3;
pub(crate) const CQE_TYPE_RC_SEND_IMM: u8 = 4;
pub(crate) const CQE_TYPE_RC_SEND_INV: u8 = 5;
pub(crate) const CQE_TYPE_RC_WRITE_IMM: u8 = 6;
/// The peer has answered the armed PSN, or a later one.
pub(crate) const CQE_TYPE_ARMED_CMPL: u8 = 7;
/// A local work request, which is one on the MMQ, has finished.
pub(crate) const CQE_TYPE_LWR: u8 = 8;
/// The QP has failed. Only on an RC requester does the CQE identify the WR that failed.
pub(crate) const CQE_TYPE_ERROR: u8 = 34;

/// A CQE in a ring, where the device may overwrite it at any time.
pub trait CqeSlot {
    /// Reads the last word, which has the queue id and the owner bits.
    fn cqe_info(&self) -> u32;

    /// Reads the first `N` words, at most 15, ordered after an earlier [`Self::cqe_info`].
    fn cqe_data<const N: usize>(&self) -> [u32; N];
}

/// The first word of a CQE.
#[derive(Clone, Copy)]
pub(crate) struct CqeHeader(pub(crate) u32);

impl CqeHeader {
    const VENDOR_ERR_SHIFT: u32 = 8;
    const UD_SEND_VENDOR_ERR_MASK: u32 = 0x1ff;
    const ERROR_VENDOR_ERR_MASK: u32 = 0x3ff;

    #[inline]
    pub(crate) const fn cqe_type(self) -> u8 {
        self.0 as u8
    }

    pub(crate) const fn type_name(self) -> &'static str {
        match self.cqe_type() {
            CQE_TYPE_UD_SEND => "UD_SEND",
            CQE_TYPE_UD_SEND_IMM => "UD_SEND_IMM",
            CQE_TYPE_RC_SEND => "RC_SEND",
            CQE_TYPE_RC_SEND_IMM => "RC_SEND_IMM",
            CQE_TYPE_RC_SEND_INV => "RC_SEND_INV",
            CQE_TYPE_RC_WRITE_IMM => "RC_WRITE_IMM",
            CQE_TYPE_ARMED_CMPL => "ARMED_CMPL",
            CQE_TYPE_LWR => "LWR",
            CQE_TYPE_ERROR => "ERROR",
            _ => "unknown",
        }
    }

    /// The vendor error of a UD send. Firmware without error CQEs reports failures in this field.
    #[inline]
    pub(crate) const fn ud_send_vendor_err(self) -> u32 {
        self.0 >> Self::VENDOR_ERR_SHIFT & Self::UD_SEND_VENDOR_ERR_MASK
    }

    /// The vendor error of an error CQE.
    #[inline]
    pub(crate) const fn vendor_err(self) -> u32 {
        self.0 >> Self::VENDOR_ERR_SHIFT & Self::ERROR_VENDOR_ERR_MASK
    }
}

/// The `ud_send` form of a CQE.
pub(crate) struct UdSendCqe {
    pub(crate) header: CqeHeader,
    /// The offset of the WQE in bytes. The low five bits are another field, `sge_offset`.
    pub(crate) wqe_offset: u32,
}

impl UdSendCqe {
    #[inline]
    pub(crate) fn read(slot: &impl CqeSlot) -> Self {
        let [header, wqe_offset] = slot.cqe_data();
        let header = CqeHeader(header);
        Self { header, wqe_offset }
    }
}

/// The `ud_recv` and `rc_recv` forms of a CQE.
pub(crate) struct RecvCqe {
    pub(crate) header: CqeHeader,
    pub(crate) msg_len: u32,
    pub(crate) src_qpn: u32,
    /// The immediate data, or the rkey that was invalidated.
    pub(crate) imm_data: u32,
    /// The offset of the WQE in bytes.
    pub(crate) wqe_offset: u32,
}

impl RecvCqe {
    #[inline]
    pub(crate) fn read(slot: &impl CqeSlot) -> Self {
        let [header, msg_len, src_qpn, imm_data, wqe_offset] = slot.cqe_data();
        Self {
            header: CqeHeader(header),
            msg_len,
            src_qpn: src_qpn & MASK_24_BITS,
            imm_data,
            wqe_offset,
        }
    }
}

/// A CQE for an RC requester: the `rc_armed_completion` and `error` forms, and that of the MMQ.
pub(crate) struct RequesterCqe {
    pub(crate) header: CqeHeader,
    /// Whether the AETH syndrome is an ACK, and not a NAK.
    pub(crate) is_ack: bool,
    /// An FSN if the CQE is for the MMQ, and otherwise a PSN.
    pub(crate) psn_or_fsn: u32,
}

impl RequesterCqe {
    /// The top three bits of the syndrome, which are 0 in an ACK.
    const AETH_NAK_MASK: u32 = 0xe000_0000;

    #[inline]
    pub(crate) fn read(slot: &impl CqeSlot) -> Self {
        let [header, aeth, psn_or_fsn] = slot.cqe_data();
        Self {
            header: CqeHeader(header),
            is_ack: aeth & Self::AETH_NAK_MASK == 0,
            psn_or_fsn: psn_or_fsn & MASK_24_BITS,
        }
    }
}
