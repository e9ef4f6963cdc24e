// SPDX-License-Identifier: GPL-2.0

//! Doorbells (`union gdma_doorbell_entry`): 64-bit writes that give the device a queue's position.

use super::{QueueId, MASK_24_BITS};

const WQE_CNT_SHIFT: u32 = 24;
const TAIL_PTR_SHIFT: u32 = 32;
const ARM_SHIFT: u32 = 63;

/// The registers of a doorbell page, by their offsets in bytes (`DOORBELL_OFFSET_*`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum DoorbellOffset {
    /// Takes the producer offset of an SQ.
    Sq = 0x000,
    /// Takes the producer offset of an RQ.
    Rq = 0x400,
    /// Takes the PSN whose acknowledgement is to produce a CQE.
    ArmPsn = 0x408,
    /// Takes the consumer index of a CQ, and can arm the CQ.
    Cq = 0x800,
    /// Takes the consumer index of an EQ, and can arm the EQ.
    Eq = 0xff8,
}

/// Work queue `id` is written up to byte `tail_ptr`, and has `wqe_cnt` new WQEs.
#[inline]
pub(crate) const fn wq(id: QueueId, tail_ptr: u32, wqe_cnt: u8) -> u64 {
    (tail_ptr as u64) << TAIL_PTR_SHIFT | (wqe_cnt as u64) << WQE_CNT_SHIFT | id.get() as u64
}

/// Asks an RC QP for one CQE when `psn` is acknowledged.
#[inline]
pub(crate) const fn arm_psn(requester_rq: QueueId, psn: u32) -> u64 {
    wq(requester_rq, psn & MASK_24_BITS, 1)
}

/// CQ `id` is read up to entry `index`. With `arm`, asks for an event when that entry is written.
#[inline]
pub(crate) const fn cq(id: QueueId, index: u32, arm: bool) -> u64 {
    (arm as u64) << ARM_SHIFT | wq(id, index, 0)
}

/// EQ `id` is read up to entry `index`. Asks for an interrupt when that entry is written.
pub(crate) const fn arm_eq(id: u32, index: u32) -> u64 {
    1 << ARM_SHIFT | (index as u64) << TAIL_PTR_SHIFT | id as u16 as u64
}
