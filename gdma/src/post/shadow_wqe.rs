// SPDX-License-Identifier: GPL-2.0

//! What the shadow queue holds for each request.

use crate::wire::{
    wqe::{SendFlags, UNIT_SIZE},
    LOW_24_BITS,
};

/// What a request of an RC requester does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A send.
    Send,
    /// An RDMA write.
    Write,
    /// An RDMA read.
    Read,
    /// A fast registration.
    Register,
    /// The invalidation of a local key.
    Invalidate,
}

/// What the device knows a request of an RC requester by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Number {
    /// The last PSN of a transfer.
    LastPsn(u32),
    /// The FSN of a key change.
    Fsn(u32),
}

/// How many packets `psn` comes after `base`.
#[inline]
pub(crate) const fn distance(base: u32, psn: u32) -> u32 {
    psn.wrapping_sub(base) & LOW_24_BITS
}

/// What a completion needs to know of its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// The poster's name for the request.
    pub id: u64,
    /// What CQEs know the request by, above some flags: the start of its WQE, which is a multiple
    /// of 32, or else a sequence number and the operation.
    pub(crate) tag: u32,
    /// How many bytes a receive has room for, or a transfer moves.
    pub(crate) length: u32,
}

impl Record {
    const SIGNALLED: u32 = 1 << 0;
    const WITHHELD: u32 = 1 << 1;
    const NUMBERED: u32 = 1 << 2;
    const FENCED: u32 = 1 << 3;
    const OPERATION_SHIFT: u32 = 4;
    const NUMBER_SHIFT: u32 = 8;
    /// The bits of a start that every CQE is known to carry: 24 bits' worth of units.
    const START: u32 = 0x1fff_ffe0;

    /// A send whose WQE is at `start`.
    #[inline]
    pub const fn send(id: u64, start: u32, signalled: bool) -> Self {
        let flags = if signalled { Self::SIGNALLED } else { 0 };
        Self {
            id,
            tag: start | flags,
            length: 0,
        }
    }

    /// A receive of up to `length` bytes whose WQE is at `start`.
    #[inline]
    pub const fn receive(id: u64, start: u32, length: u32) -> Self {
        Self {
            id,
            tag: start,
            length,
        }
    }

    /// A request of an RC requester. `number` is a transfer's last PSN, or a key change's FSN.
    #[inline]
    pub(crate) const fn numbered(
        id: u64,
        operation: Operation,
        number: u32,
        flags: SendFlags,
        length: u32,
    ) -> Self {
        let signalled = if flags.signalled() {
            Self::SIGNALLED
        } else {
            0
        };
        let fenced = if flags.fenced() { Self::FENCED } else { 0 };
        let what = number << Self::NUMBER_SHIFT | (operation as u32) << Self::OPERATION_SHIFT;
        Self {
            id,
            tag: what | Self::NUMBERED | fenced | signalled,
            length,
        }
    }

    /// A request that the device never saw, and that no CQE can name.
    #[inline]
    pub const fn withheld(id: u64) -> Self {
        Self {
            id,
            tag: Self::WITHHELD | Self::SIGNALLED,
            length: 0,
        }
    }

    #[inline]
    pub(crate) const fn starts_at(&self, start: u32) -> bool {
        self.tag & (Self::START | Self::WITHHELD | Self::NUMBERED) == start & Self::START
    }

    /// Where the WQE of a datagram or a receive starts.
    pub(crate) const fn start(&self) -> u32 {
        self.tag & UNIT_SIZE.wrapping_neg()
    }

    /// The same request, once its WQE has moved on by `bytes`, which is a multiple of a unit.
    pub(crate) const fn moved_by(self, bytes: u32) -> Self {
        Self {
            tag: self.tag.wrapping_add(bytes),
            ..self
        }
    }

    /// The operation of a [numbered](Self::numbered) request.
    #[inline]
    pub(crate) const fn operation(&self) -> Operation {
        match self.tag >> Self::OPERATION_SHIFT & 7 {
            0 => Operation::Send,
            1 => Operation::Write,
            2 => Operation::Read,
            3 => Operation::Register,
            _ => Operation::Invalidate,
        }
    }

    /// The number of a [numbered](Self::numbered) request.
    #[inline]
    pub(crate) const fn number(&self) -> Number {
        let number = self.tag >> Self::NUMBER_SHIFT;
        match self.operation() {
            Operation::Register | Operation::Invalidate => Number::Fsn(number),
            _ => Number::LastPsn(number),
        }
    }

    #[inline]
    pub(crate) const fn is_fenced(&self) -> bool {
        self.tag & Self::FENCED != 0
    }

    #[inline]
    pub(crate) const fn is_withheld(&self) -> bool {
        self.tag & Self::WITHHELD != 0
    }

    #[inline]
    pub(crate) const fn is_signalled(&self) -> bool {
        self.tag & Self::SIGNALLED != 0
    }
}
