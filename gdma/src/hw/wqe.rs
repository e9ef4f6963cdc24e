// SPDX-License-Identifier: GPL-2.0

//! Work queue entries.
//!
//! A WQE is an 8-byte header, an out-of-band block (OOB) and a list of SGEs, padded to a whole
//! number of basic units. It may wrap around the end of its ring between any two units.

use super::{address::AddressVector, Side, LOW_24_BITS};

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

/// What a UD send says besides its data.
#[derive(Clone, Copy, Debug)]
pub struct UdSend {
    /// The address of the [`AddressVector`].
    pub address_vector: u64,
    /// The destination QP.
    pub remote_qp: u32,
    /// The destination's Q_Key.
    pub qkey: u32,
    /// The flags.
    pub flags: SendFlags,
}

/// What a UD QP adds to each send. It is kept in the form that the WQE has it.
#[derive(Clone, Copy, Debug)]
pub struct UdSource {
    /// The header of a send with one data SGE.
    header: u64,
    /// The key and the length of an address vector.
    vector: u64,
    /// The OOB's first word. Its low five bits are the WQE's type, which is 0 for a UD send.
    psn_and_flags: u32,
}

impl UdSource {
    /// A QP that has its address vectors under `key`, and adds `flags` to every send.
    pub const fn new(key: u32, flags: SendFlags, mtu: u32) -> Self {
        Self {
            header: Self::header(mtu),
            vector: pair(key, AddressVector::SIZE),
            psn_and_flags: flags.0,
        }
    }

    const fn header(mtu: u32) -> u64 {
        pair(0, 2 | OOB_24_BYTES | FIRST_SGE_IS_OOB | mtu_field(mtu))
    }

    /// Sets the path MTU in bytes.
    #[inline]
    pub fn set_mtu(&mut self, mtu: u32) {
        self.header = Self::header(mtu);
    }

    /// Sets the packet sequence number of the next send.
    pub fn set_psn(&mut self, psn: u32) {
        self.psn_and_flags = psn << PSN_SHIFT | self.psn_and_flags & !(u32::MAX << PSN_SHIFT);
    }

    #[inline(always)]
    pub(crate) const fn signals(&self, send: &UdSend) -> bool {
        SendFlags(self.psn_and_flags).union(send.flags).signalled()
    }

    /// The header and OOB of the next send, which has `further_sges` after its first data SGE.
    #[inline(always)]
    pub(crate) fn first_unit(&mut self, send: &UdSend, further_sges: u32) -> Unit {
        let first = self.psn_and_flags | send.flags.0;
        self.psn_and_flags = self.psn_and_flags.wrapping_add(1 << PSN_SHIFT);
        [
            self.header.wrapping_add(pair(0, further_sges)),
            pair(first, send.remote_qp & LOW_24_BITS),
            pair(send.qkey, 0),
            0,
        ]
    }

    /// The address vector of `send`, and its `first` data SGE.
    #[inline(always)]
    pub(crate) const fn second_unit(&self, send: &UdSend, first: Sge) -> Unit {
        [
            send.address_vector,
            self.vector,
            first.address,
            pair(first.key, first.length),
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
