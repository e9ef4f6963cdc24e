// SPDX-License-Identifier: GPL-2.0

//! The work queue entries of a kernel RC QP's requester.
//!
//! A send, write or read is a WQE of a fixed size on the send queue. A read also has one on the
//! requester's receive queue, for its buffers. Registering or invalidating a key is a WQE on the
//! memory-management queue (MMQ).

use super::{
    wqe::{
        mtu_field, pair, SendFlags, Sge, Unit, FIRST_SGE_IS_OOB, MAX_SEND_SIZE, OOB_8_BYTES,
        PSN_SHIFT,
    },
    LOW_24_BITS,
};

/// The most SGEs in a send or write.
pub const MAX_SGES: u32 = slots(MAX_SEND_SIZE);

/// The longest message in bytes.
pub const MAX_MESSAGE: u32 = 16 << 20;

/// The size in bytes of a WQE on the MMQ.
pub(crate) const KEY_WQE_SIZE: u32 = 64;

const SGE_SIZE: u32 = 16;
const FIRST_SGE: u32 = 48;

// The first word of the header.
const GENERATION_1: u32 = 1 << 5;

// The second word of the header.
const OOB_32_BYTES: u32 = 7 << 8;
const CHECK_RSN: u32 = 1 << 12;
const FENCE: u32 = 1 << 13;
const EXTENDED_FENCE: u32 = 1 << 14;
const CHECK_SEQUENCE: u32 = 1 << 30;

/// The size in bytes of each WQE on a send queue for `sges` SGEs, if the device takes that many.
pub const fn fixed_size(sges: u32) -> Option<u32> {
    if sges > MAX_SGES {
        return None;
    }
    let size = sges.wrapping_mul(SGE_SIZE).wrapping_add(FIRST_SGE);
    Some(if sges == 0 {
        64
    } else {
        size.next_power_of_two()
    })
}

/// How many SGEs a WQE of `size` bytes has room for.
#[inline]
pub(crate) const fn slots(size: u32) -> u32 {
    size.saturating_sub(FIRST_SGE) / SGE_SIZE
}

/// What a message carries besides its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// Nothing.
    Nothing,
    /// Immediate data, in host order.
    Immediate(u32),
    /// A key of the receiver, which the message invalidates.
    Invalidate(u32),
}

/// Memory of the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// Where it starts, in the address space of `key`.
    pub address: u64,
    /// The peer's key.
    pub key: u32,
}

/// A request that goes over the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// A send.
    Send(Extra),
    /// An RDMA write, perhaps with immediate data in host order.
    Write(Remote, Option<u32>),
    /// An RDMA read.
    Read(Remote),
}

/// A request that changes a local key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyChange {
    /// A fast registration.
    Register {
        /// The key that the region is to have.
        key: u32,
        /// The buffer with its [page list](super::page_list).
        pages: Sge,
        /// Whether the device wants that buffer marked as out-of-band data.
        pages_are_oob: bool,
    },
    /// The invalidation of a key.
    Invalidate(u32),
}

/// The numbers that the next request gets. Only their low bits reach the device.
#[derive(Clone, Copy, Debug)]
pub struct Numbers {
    /// Counts packets.
    pub psn: u32,
    /// Counts transfers.
    pub ssn: u32,
    /// Counts reads.
    pub rsn: u16,
    /// Counts key changes.
    pub fsn: u32,
}

impl Numbers {
    /// Those of a new connection, whose first packet is `psn`.
    pub const fn starting_at(psn: u32) -> Self {
        Self {
            psn,
            ssn: 1,
            rsn: 1,
            fsn: 1,
        }
    }
}

/// A WQE of the send queue or the MMQ, as far as its first SGE.
pub(crate) struct Head {
    header: [u32; 2],
    oob: [u32; 8],
}

impl Head {
    /// A transfer of `length` bytes, which uses `sges` of the WQE's `slots`.
    #[inline(always)]
    pub(crate) fn of_transfer(
        transfer: Transfer,
        flags: SendFlags,
        numbers: Numbers,
        length: u32,
        (sges, slots): (u32, u32),
        mtu: u32,
    ) -> Self {
        let target = |Remote { address, key }, last| {
            [
                (address >> u32::BITS) as u32,
                address as u32,
                key,
                length,
                last,
            ]
        };
        let (kind, [w2, w3, w4, w5, w6]) = match transfer {
            Transfer::Send(Extra::Nothing) => (2, [0; 5]),
            Transfer::Send(Extra::Immediate(data)) => (3, [data, 0, 0, 0, 0]),
            Transfer::Send(Extra::Invalidate(key)) => (4, [key, 0, 0, 0, 0]),
            Transfer::Write(remote, None) => (5, target(remote, 0)),
            Transfer::Write(remote, Some(data)) => (6, target(remote, data)),
            Transfer::Read(remote) => (7, target(remote, numbers.rsn.into())),
        };
        let check = match transfer {
            Transfer::Read(_) => CHECK_RSN,
            _ => CHECK_SEQUENCE,
        };
        let fence = if flags.fenced() { FENCE } else { 0 };
        let first = first_oob_word(kind, flags, numbers.psn);
        Self {
            header: [
                slots.wrapping_sub(sges) | GENERATION_1,
                slots | OOB_32_BYTES | check | fence | mtu_field(mtu),
            ],
            oob: [first, numbers.ssn & LOW_24_BITS, w2, w3, w4, w5, w6, 0],
        }
    }

    /// Makes a transfer wait for the key changes before `fsn`. Its own fence moves to another bit.
    #[inline(always)]
    pub(crate) fn wait_for_keys(&mut self, fsn: u32) {
        let ([_, header], [first, .., last]) = (&mut self.header, &mut self.oob);
        *header |= if *header & FENCE == 0 {
            FENCE
        } else {
            EXTENDED_FENCE
        };
        *first |= SendFlags::FENCE;
        *last = fsn & LOW_24_BITS;
    }

    /// A key change, and its one SGE. Its fields for the PSN and the FSN trade places.
    #[inline(always)]
    pub(crate) fn of_key_change(
        change: KeyChange,
        flags: SendFlags,
        numbers: Numbers,
    ) -> (Self, Sge) {
        let (kind, key, sge, is_oob) = match change {
            KeyChange::Register {
                key,
                pages,
                pages_are_oob,
            } => (10, key, pages, pages_are_oob),
            KeyChange::Invalidate(key) => (12, key, Sge::NOTHING, false),
        };
        let oob = if is_oob { FIRST_SGE_IS_OOB } else { 0 };
        let fence = if flags.fenced() {
            FENCE | EXTENDED_FENCE
        } else {
            0
        };
        let (ssn, psn) = (numbers.ssn & LOW_24_BITS, numbers.psn & LOW_24_BITS);
        let head = Self {
            header: [GENERATION_1, 1 | OOB_32_BYTES | oob | fence],
            oob: [
                first_oob_word(kind, flags, numbers.fsn),
                ssn,
                key,
                0,
                0,
                0,
                0,
                psn,
            ],
        };
        (head, sge)
    }

    /// The WQE's first two units, which end with the SGE `first`.
    #[inline(always)]
    pub(crate) fn units(&self, first: Sge) -> [Unit; 2] {
        let ([h0, h1], [w0, w1, w2, w3, w4, w5, w6, w7]) = (self.header, self.oob);
        [
            [pair(h0, h1), pair(w0, w1), pair(w2, w3), pair(w4, w5)],
            [
                pair(w6, w7),
                0,
                first.address,
                pair(first.key, first.length),
            ],
        ]
    }
}

/// The caller's fence goes into the header. The OOB's is for [`Head::wait_for_keys`].
#[inline(always)]
const fn first_oob_word(kind: u32, flags: SendFlags, number: u32) -> u32 {
    kind | flags.0 & !SendFlags::FENCE | number << PSN_SHIFT
}

/// The header, the OOB and the first SGE of the buffers of a read, which has `sges` of them.
#[inline(always)]
pub(crate) const fn first_read_unit(numbers: Numbers, sges: u32, first: Sge) -> Unit {
    [
        pair(0, sges | OOB_8_BYTES | CHECK_SEQUENCE),
        pair(numbers.psn & LOW_24_BITS, numbers.ssn & LOW_24_BITS),
        first.address,
        pair(first.key, first.length),
    ]
}
