// SPDX-License-Identifier: GPL-2.0

//! Work queue entries.
//!
//! A WQE is an 8-byte header, an out-of-band block (OOB) and a list of SGEs, padded to a whole
//! number of basic units. It may wrap around the end of its ring between any two units.

use super::{Side, LOW_24_BITS};

/// A basic unit, as four 64-bit words.
pub type Unit = [u64; 4];

/// The size of a [`Unit`] in bytes.
pub const UNIT_SIZE: u32 = 32;

/// The largest WQE that a send queue takes, in bytes.
pub const MAX_SEND_SIZE: u32 = 512;
/// The largest WQE that a receive queue takes, in bytes.
pub const MAX_RECEIVE_SIZE: u32 = 256;

/// The most data SGEs in a UD send.
pub const MAX_UD_SEND_SGES: u32 = 2;
/// The most SGEs in a receive.
pub const MAX_RECEIVE_SGES: u32 = 15;

// The second word of the header.
pub(super) const OOB_8_BYTES: u32 = 2 << 8;
const OOB_24_BYTES: u32 = 6 << 8;
pub(super) const FIRST_SGE_IS_OOB: u32 = 1 << 11;
const MTU_SHIFT: u32 = 16;
const MTU_MASK: u32 = 0x3fff;

pub(super) const PSN_SHIFT: u32 = 8;

/// The field of the header's second word that has the MTU of a send queue.
#[inline]
pub(super) const fn mtu_field(mtu: u32) -> u32 {
    (mtu & MTU_MASK) << MTU_SHIFT
}

/// Two 32-bit words in the order that the device reads them.
#[inline]
pub(super) const fn pair(first: u32, second: u32) -> u64 {
    (second as u64) << 32 | first as u64
}

/// One buffer of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sge {
    /// Where the buffer starts, in the address space of `key`.
    pub address: u64,
    /// The key of the memory region.
    pub key: u32,
    /// The length in bytes.
    pub length: u32,
}

impl Sge {
    /// Stands in for an empty list, which the device does not take.
    pub const NOTHING: Self = Self {
        address: 1,
        key: 0,
        length: 0,
    };

    /// Fills the unused half of a WQE's last unit.
    pub(crate) const PADDING: Self = Self {
        address: 0,
        key: 0,
        length: 0,
    };

    /// The unit that holds `self` and `next`.
    #[inline]
    pub(crate) const fn followed_by(self, next: Self) -> Unit {
        [
            self.address,
            pair(self.key, self.length),
            next.address,
            pair(next.key, next.length),
        ]
    }
}

/// The flags of a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendFlags(pub(super) u32);

impl SendFlags {
    const SHIFT: u32 = 5;
    pub(super) const FENCE: u32 = 1 << Self::SHIFT;
    const SIGNALLED: u32 = 2 << Self::SHIFT;

    /// Combines the flags. The device writes no CQE for a send that succeeds unsignalled.
    #[inline]
    pub const fn new(fence: bool, signalled: bool, solicited: bool) -> Self {
        Self((fence as u32 | (signalled as u32) << 1 | (solicited as u32) << 2) << Self::SHIFT)
    }

    /// The flags that are in either.
    #[inline]
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub(crate) const fn fenced(self) -> bool {
        self.0 & Self::FENCE != 0
    }

    #[inline]
    pub(crate) const fn signalled(self) -> bool {
        self.0 & Self::SIGNALLED != 0
    }
}

/// All of a UD send but its data.
#[derive(Clone, Copy, Debug)]
pub struct UdSend {
    /// The buffer that holds the [`AddressVector`](super::address::AddressVector).
    pub address_vector: Sge,
    /// The destination QP.
    pub remote_qp: u32,
    /// The destination's Q_Key.
    pub qkey: u32,
    /// The packet sequence number.
    pub psn: u32,
    /// The path MTU in bytes.
    pub mtu: u32,
    /// The flags.
    pub flags: SendFlags,
}

impl UdSend {
    /// The header and OOB of a send with `data_sges` SGEs after the address vector.
    #[inline]
    pub(crate) const fn first_unit(&self, data_sges: u32) -> Unit {
        let header =
            data_sges.wrapping_add(1) | OOB_24_BYTES | FIRST_SGE_IS_OOB | mtu_field(self.mtu);
        [
            pair(0, header),
            // The low five bits are the WQE's type, which is 0 for a UD send.
            pair(
                self.flags.0 | self.psn << PSN_SHIFT,
                self.remote_qp & LOW_24_BITS,
            ),
            pair(self.qkey, 0),
            0,
        ]
    }
}

/// The header, the empty OOB and the first SGE of a receive with `sges` SGEs.
#[inline]
pub(crate) const fn first_receive_unit(sges: u32, first: Sge) -> Unit {
    [
        pair(0, sges | OOB_8_BYTES),
        0,
        first.address,
        pair(first.key, first.length),
    ]
}

/// The size in bytes of a UD WQE with `sges` data SGEs, if the device takes that many.
pub(crate) const fn ud_size(side: Side, sges: u32) -> Option<u32> {
    // What precedes the data, in SGE-sized halves of a unit.
    let (prefix, limit) = match side {
        Side::Send => (3, MAX_UD_SEND_SGES),
        Side::Receive => (1, MAX_RECEIVE_SGES),
    };
    if sges > limit {
        return None;
    }
    sges.wrapping_add(prefix).div_ceil(2).checked_mul(UNIT_SIZE)
}
