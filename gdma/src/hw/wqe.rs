// SPDX-License-Identifier: GPL-2.0

//! The parts that all work queue entries share.
//!
//! A WQE is an 8-byte header (`struct gdma_wqe`), an inline block of out-of-band data (the OOB)
//! and a list of SGEs. It is padded to whole basic units, and can wrap around the end of its ring
//! between any two units.

/// A basic unit (BU) of a WQE, as four 64-bit words.
pub type BasicUnit = [u64; 4];

/// The size of a [`BasicUnit`] in bytes (`GDMA_WQE_BU_SIZE`).
pub const BU_SIZE: u32 = 32;
/// The size of the largest WQE on an SQ in bytes (`GDMA_MAX_SQE_SIZE`).
pub const MAX_SQE_SIZE: u32 = 512;
/// The size of the largest WQE on an RQ in bytes (`GDMA_MAX_RQE_SIZE`).
pub const MAX_RQE_SIZE: u32 = 256;
/// The most SGEs that a receive WQE has room for (`MAX_RX_WQE_SGL_ENTRIES`).
pub const MAX_RECV_SGE: u32 = 15;
/// The most data SGEs in a UD send. The WQE has room for more, but the C driver never posts more
/// (`MAX_WR_SGL_NUM`), so the device is not known to accept them.
pub const MAX_UD_SEND_SGE: u32 = 2;

pub(crate) const SGE_SIZE: u32 = 16;

// `flags`, the second word of the header. Its low byte is `num_sge`.
pub(crate) const INLINE_OOB_8_BYTES: u32 = 2 << 8;
pub(crate) const INLINE_OOB_24_BYTES: u32 = 6 << 8;
pub(crate) const INLINE_OOB_32_BYTES: u32 = 7 << 8;
/// The first SGE points to more OOB data, and not to payload.
pub(crate) const CLIENT_OOB_IN_SGL: u32 = 1 << 11;
const CLIENT_DATA_UNIT_SHIFT: u32 = 16;
const CLIENT_DATA_UNIT_MASK: u32 = 0x3fff;

// The first word of `struct rdma_send_oob`. Its low five bits are `wqe_type`.
pub(crate) const OOB_FENCE: u32 = 1 << 5;
const OOB_SIGNALED: u32 = 1 << 6;
const OOB_SOLICITED: u32 = 1 << 7;
pub(crate) const OOB_PSN_SHIFT: u32 = 8;

/// The `client_data_unit` field of the header. In a send it is the path MTU in bytes.
#[inline]
pub(crate) const fn client_data_unit(mtu: u32) -> u32 {
    (mtu & CLIENT_DATA_UNIT_MASK) << CLIENT_DATA_UNIT_SHIFT
}

/// Two consecutive 32-bit words as one 64-bit word.
#[inline]
pub(crate) const fn join_words(first: u32, second: u32) -> u64 {
    (second as u64) << u32::BITS | first as u64
}

/// Two consecutive halves as one basic unit.
#[inline(always)]
pub(crate) const fn unit_from_halves(first: [u64; 2], second: [u64; 2]) -> BasicUnit {
    [first[0], first[1], second[0], second[1]]
}

/// An SGE in a WQE (`struct gdma_sge`). Unlike in `struct ib_sge`, the key precedes the size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of `gdma.h`")]
pub struct GdmaSge {
    pub address: u64,
    pub mem_key: u32,
    pub size: u32,
}

impl GdmaSge {
    /// Stands in for an empty SGE list, which the device does not accept.
    pub(crate) const DUMMY: Self = Self {
        address: 1,
        mem_key: 0,
        size: 0,
    };

    /// The SGE as half of a basic unit.
    #[inline(always)]
    pub(crate) const fn half_unit(self) -> [u64; 2] {
        [self.address, join_words(self.mem_key, self.size)]
    }
}

/// The `fence`, `signaled` and `solicited` bits of `struct rdma_send_oob`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WqeFlags(pub(crate) u32);

impl WqeFlags {
    /// Combines the flags. The device writes no CQE for an unsignaled send that succeeds.
    #[inline]
    pub const fn new(fence: bool, signaled: bool, solicited: bool) -> Self {
        let fence = if fence { OOB_FENCE } else { 0 };
        let signaled = if signaled { OOB_SIGNALED } else { 0 };
        let solicited = if solicited { OOB_SOLICITED } else { 0 };
        Self(fence | signaled | solicited)
    }

    /// The flags that are set in either.
    #[inline]
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Those two flags, as bits 0 and 1.
    #[inline]
    pub(crate) const fn fence_and_signaled(self) -> u32 {
        (self.0 & (OOB_FENCE | OOB_SIGNALED)) / OOB_FENCE
    }

    #[inline]
    pub(crate) const fn is_fenced(self) -> bool {
        self.0 & OOB_FENCE != 0
    }

    #[inline]
    pub(crate) const fn is_signaled(self) -> bool {
        self.0 & OOB_SIGNALED != 0
    }
}
