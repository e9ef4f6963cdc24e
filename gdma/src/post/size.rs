// SPDX-License-Identifier: GPL-2.0

//! The sizes of work queues.

use crate::hw::{
    page::MANA_PAGE_SIZE,
    rc_wqe::{fixed_wqe_size, MIN_WQE_SIZE},
    wqe::{BU_SIZE, MAX_RECV_SGE, MAX_UD_SEND_SGE, SGE_SIZE},
    Side,
};

/// The bytes before the data SGEs: the header, the OOB and, in a send, the address vector's SGE.
const UD_SEND_SGL_OFFSET: u32 = 48;
const RECV_SGL_OFFSET: u32 = 16;

/// The limits of a work queue, and the size of its ring.
///
/// The ring holds `max_wr` WQEs of the largest size, so posting only has to count WRs. Each
/// constructor raises a limit of 0 to 1, and returns `None` if a limit is too large.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WqSize {
    /// Whether it is an SQ or an RQ.
    pub side: Side,
    /// The most pending WRs.
    pub max_wr: u32,
    /// The most SGEs in a WR.
    pub max_sge: u32,
    /// The size of the ring in bytes.
    pub ring_size: u32,
}

impl WqSize {
    /// The SQ of a UD or GSI QP.
    pub fn ud_sq(max_wr: u32, max_sge: u32) -> Option<Self> {
        let wqe_size = wqe_size(UD_SEND_SGL_OFFSET, max_sge, MAX_UD_SEND_SGE)?;
        Self::new(Side::Send, max_wr, max_sge, wqe_size)
    }

    /// Any RQ.
    pub fn rq(max_wr: u32, max_sge: u32) -> Option<Self> {
        let wqe_size = wqe_size(RECV_SGL_OFFSET, max_sge, MAX_RECV_SGE)?;
        Self::new(Side::Recv, max_wr, max_sge, wqe_size)
    }

    /// An RQ whose WQEs have room for one more SGE, the overflow buffer.
    pub fn rq_with_overflow(max_wr: u32, max_sge: u32) -> Option<Self> {
        let max_sge = max_sge.max(1);
        let size = Self::rq(max_wr, max_sge.checked_add(1)?)?;
        Some(Self { max_sge, ..size })
    }

    /// The requester's SQ of an RC QP.
    pub fn rc_sq(max_wr: u32, max_sge: u32) -> Option<Self> {
        Self::new(Side::Send, max_wr, max_sge, fixed_wqe_size(max_sge)?)
    }

    /// The MMQ of an RC QP.
    pub fn mmq(max_wr: u32) -> Option<Self> {
        Self::new(Side::Send, max_wr, 1, MIN_WQE_SIZE)
    }

    fn new(side: Side, max_wr: u32, max_sge: u32, wqe_size: u32) -> Option<Self> {
        let max_wr = max_wr.max(1);
        let ring_size = wqe_size.checked_mul(max_wr)?.checked_next_power_of_two()?;
        Some(Self {
            side,
            max_wr,
            max_sge: max_sge.max(1),
            ring_size: ring_size.max(MANA_PAGE_SIZE),
        })
    }
}

fn wqe_size(sgl_offset: u32, max_sge: u32, sge_limit: u32) -> Option<u32> {
    let sgl_size = (max_sge <= sge_limit).then(|| max_sge.max(1).wrapping_mul(SGE_SIZE))?;
    sgl_offset
        .wrapping_add(sgl_size)
        .checked_next_multiple_of(BU_SIZE)
}
