// SPDX-License-Identifier: GPL-2.0

//! The OOB of the RNIC's WQEs.

use super::seq_num::SeqNum;
use crate::bits::BitField;
use crate::queue::wqe::Wqe;

/// `enum WQE_OPCODE_TYPES`, with the types that rdma-core and later Linux releases add.
pub mod wqe_type {
    pub const UD_SEND: u32 = 0;
    pub const UD_SEND_IMM: u32 = 1;
    pub const SEND: u32 = 2;
    pub const SEND_IMM: u32 = 3;
    pub const SEND_INV: u32 = 4;
    pub const WRITE: u32 = 5;
    pub const WRITE_IMM: u32 = 6;
    pub const READ: u32 = 7;
    pub const REG_MR: u32 = 10;
    pub const LOCAL_INV: u32 = 12;
}

/// `struct rdma_send_oob`, with the variants that rdma-core and later Linux releases add.
pub mod send_oob {
    use super::BitField;

    pub const WQE_TYPE: BitField = BitField::bits(0, 4, 0);
    pub const FENCE: BitField = BitField::bit(0, 5);
    pub const SIGNALED: BitField = BitField::bit(0, 6);
    pub const SOLICITED: BitField = BitField::bit(0, 7);
    pub const PSN: BitField = BitField::bits(0, 31, 8);
    /// All of the fields above, which every WQE has.
    pub const COMMON: BitField = BitField::word(0);

    // A UD send. `DEST_QPN` and `SSN` are `ssn_or_rqpn` in the C structure.
    pub const DEST_QPN: BitField = BitField::bits(1, 23, 0);
    pub const REMOTE_QKEY: BitField = BitField::word(2);
    pub const UD_IMMEDIATE: BitField = BitField::word(3);

    // Any RC or UC request.
    pub const SSN: BitField = BitField::bits(1, 23, 0);

    // A SEND.
    pub const SEND_IMMEDIATE: BitField = BitField::word(2);
    pub const INVALIDATE_RKEY: BitField = BitField::word(2);

    // A WRITE or a READ.
    pub const REMOTE_ADDR_HIGH: BitField = BitField::word(2);
    pub const REMOTE_ADDR_LOW: BitField = BitField::word(3);
    pub const RKEY: BitField = BitField::word(4);
    pub const REMOTE_LENGTH: BitField = BitField::word(5);

    // A REG_MR or a LOCAL_INV.
    pub const MMQ_KEY: BitField = BitField::word(2);

    // Only an extended OOB has these.
    pub const WRITE_IMMEDIATE: BitField = BitField::word(6);
    /// The read sequence number, which counts READs.
    pub const RSN: BitField = BitField::bits(6, 15, 0);
    pub const FSN: BitField = BitField::bits(7, 23, 0);
}

/// The OOB of the WQE that holds a READ's destination buffers. Each number is in the low 24 bits of
/// its word.
pub mod read_oob {
    use super::BitField;

    pub const PSN: BitField = BitField::word(0);
    pub const SSN: BitField = BitField::word(1);
}

/// Why a WQE of the send queue or the MMQ cannot be run.
pub enum WqeError {
    /// The request fails with this vendor error code. A correct driver can cause this.
    Vendor(u32),
    /// No correct driver writes this WQE. It is a violation.
    Malformed(String),
}

/// Fails with a violation unless `condition` holds.
pub fn require_wqe(condition: bool, why: &str) -> Result<(), WqeError> {
    condition
        .then_some(())
        .ok_or_else(|| WqeError::Malformed(why.into()))
}

/// The fields of a send OOB.
impl Wqe {
    pub(super) fn wqe_type(&self) -> u32 {
        send_oob::WQE_TYPE.get(self.oob())
    }
    pub(super) fn is_signaled(&self) -> bool {
        send_oob::SIGNALED.is_set(self.oob())
    }
    pub(super) fn has_oob_fence(&self) -> bool {
        send_oob::FENCE.is_set(self.oob())
    }
    pub(super) fn psn(&self) -> SeqNum {
        SeqNum::new(send_oob::PSN.get(self.oob()))
    }
    pub(super) fn ssn(&self) -> SeqNum {
        SeqNum::new(send_oob::SSN.get(self.oob()))
    }

    /// A send with the OOB fence waits until all MMQ requests before this FSN are done.
    pub(super) fn fence_fsn(&self) -> SeqNum {
        SeqNum::new(send_oob::FSN.get(self.oob()))
    }

    /// An MMQ WQE has its own FSN in the PSN field.
    pub(super) fn mmq_fsn(&self) -> SeqNum {
        self.psn()
    }

    /// An MMQ WQE has the PSN of the next send in the FSN field.
    pub(super) fn mmq_next_psn(&self) -> SeqNum {
        self.fence_fsn()
    }

    /// An MMQ WQE has the SSN of the next send in the SSN field.
    pub(super) fn mmq_next_ssn(&self) -> SeqNum {
        self.ssn()
    }
}
