// SPDX-License-Identifier: GPL-2.0

//! The dimensions of work queues.

use crate::{
    page::DEVICE_PAGE_SIZE,
    wire::{rc, wqe, Side},
};

/// The dimensions of a work queue.
///
/// The ring has room for every request at its largest, so counting requests is all the space
/// accounting that posting needs. In each constructor, zero requests or SGEs count as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    side: Side,
    requests: u32,
    sges: u32,
    ring_size: u32,
}

impl Geometry {
    /// A UD send queue or any receive queue for `requests` of `sges` SGEs, if there can be one.
    pub fn new(side: Side, requests: u32, sges: u32) -> Option<Self> {
        let sges = sges.max(1);
        Self::of_wqes(side, requests, sges, wqe::ud_size(side, sges)?)
    }

    /// A receive queue whose WQEs each have room for an overflow buffer too, if there can be one.
    pub fn with_overflow(requests: u32, sges: u32) -> Option<Self> {
        let sges = sges.max(1);
        let wqe_size = wqe::ud_size(Side::Receive, sges.checked_add(1)?)?;
        Self::of_wqes(Side::Receive, requests, sges, wqe_size)
    }

    /// The send queue of an RC requester, if there can be one.
    pub fn of_transfers(requests: u32, sges: u32) -> Option<Self> {
        Self::of_wqes(Side::Send, requests, sges.max(1), rc::fixed_size(sges)?)
    }

    /// The MMQ of an RC requester, if there can be one.
    pub fn of_key_changes(requests: u32) -> Option<Self> {
        Self::of_wqes(Side::Send, requests, 1, rc::KEY_WQE_SIZE)
    }

    fn of_wqes(side: Side, requests: u32, sges: u32, wqe_size: u32) -> Option<Self> {
        let requests = requests.max(1);
        let ring_size = wqe_size
            .checked_mul(requests)?
            .checked_next_power_of_two()?;
        Some(Self {
            side,
            requests,
            sges,
            ring_size: ring_size.max(DEVICE_PAGE_SIZE),
        })
    }

    /// The side of the queue.
    pub const fn side(&self) -> Side {
        self.side
    }

    /// How many requests can be pending.
    pub const fn requests(&self) -> u32 {
        self.requests
    }

    /// How many SGEs a request can have.
    pub const fn sges(&self) -> u32 {
        self.sges
    }

    /// The size of the ring in bytes.
    pub const fn ring_size(&self) -> u32 {
        self.ring_size
    }
}
