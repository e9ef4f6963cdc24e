// SPDX-License-Identifier: GPL-2.0

//! `post_send` on an RC QP.
//!
//! Sends, RDMA writes and RDMA reads go to the SQ. Fast registrations and local invalidations go to
//! the memory-management queue (MMQ). Both rings share one shadow queue, so that the WRs
//! complete in posting order.

use super::{
    num_sge,
    ring::WqRing,
    shadow_wqe::{ShadowWqe, WrSeq},
    size::WqSize,
    split_sg_list, total_length, PostError, WorkQueue,
};
use crate::{
    hw::{
        rc_wqe::{self, psn_distance, MmOp, RcWqe, SeqNumbers, SqOp, MAX_MSG_SIZE, MIN_WQE_SIZE},
        wqe::{unit_from_halves, GdmaSge, WqeFlags, MAX_SQE_SIZE},
    },
    platform::Platform,
    wc::WcOpcode,
};

/// The most packets from the oldest pending WR to the newest.
///
/// PSNs wrap at 24 bits, so two PSNs can be put in order only if they are less than 2^23 apart.
const PSN_WINDOW: u32 = 1 << 22;

/// The state that posting needs on an RC QP, besides the [`WorkQueue`] of its SQ.
pub struct RcRequester<P: Platform> {
    /// The requester's RQ, which takes the destination buffers of RDMA reads.
    read_rq: WqRing<P>,
    max_sge_rd: u32,
    mmq: WqRing<P>,
    sq_wqe_size: u32,
    log2_mtu: u32,
    seq: SeqNumbers,
    /// No pending WR ends before this PSN. It is updated only when the window seems full.
    window_start: u32,
    /// The last WR went to the MMQ, so the next one on the SQ has to wait for it.
    last_was_mm_op: bool,
}

impl<P: Platform> RcRequester<P> {
    /// The WQEs of `read_rq` must have room for `max_sge_rd` SGEs.
    pub fn new(sq_size: WqSize, read_rq: WqRing<P>, max_sge_rd: u32, mmq: WqRing<P>) -> Self {
        Self {
            read_rq,
            max_sge_rd,
            mmq,
            sq_wqe_size: rc_wqe::fixed_wqe_size(sq_size.max_sge).unwrap_or(MAX_SQE_SIZE),
            log2_mtu: 0,
            seq: SeqNumbers::starting_at(0),
            window_start: 0,
            last_was_mm_op: false,
        }
    }

    /// Starts a connection. `mtu` is in bytes, and a power of two.
    pub fn start(&mut self, seq: SeqNumbers, mtu: u32) {
        self.log2_mtu = mtu.trailing_zeros();
        (self.seq, self.window_start) = (seq, seq.psn);
        self.last_was_mm_op = false;
    }

    /// Writes a send, an RDMA write or an RDMA read.
    #[inline(always)]
    pub fn post_send<S: Copy + Into<GdmaSge>>(
        &mut self,
        sq: &mut WorkQueue<P>,
        wr_id: P::WrId,
        op: SqOp,
        flags: WqeFlags,
        sg_list: &[S],
    ) -> Result<(), PostError> {
        let (opcode, max_sge) = match op {
            SqOp::Send(_) => (WcOpcode::Send, sq.max_sge),
            SqOp::RdmaWrite(..) => (WcOpcode::RdmaWrite, sq.max_sge),
            SqOp::RdmaRead(_) => (WcOpcode::RdmaRead, self.max_sge_rd),
        };
        let (mut first, mut rest) = split_sg_list(sg_list, max_sge)?;
        let length = total_length(first, rest);
        if length > MAX_MSG_SIZE {
            return Err(PostError::TooLong);
        }
        let seq = self.seq;
        let further_packets = length.saturating_sub(1).wrapping_shr(self.log2_mtu);
        let last_psn = seq.psn.wrapping_add(further_packets);
        if psn_distance(self.window_start, last_psn) >= PSN_WINDOW {
            self.advance_window(sq, last_psn)?;
        }
        sq.push_shadow(ShadowWqe::rc_requester(
            wr_id, opcode, last_psn, flags, length,
        ))?;

        if opcode == WcOpcode::RdmaRead {
            let unit = unit_from_halves(
                rc_wqe::read_buffers_header(seq, num_sge(rest)),
                first.half_unit(),
            );
            let offset = self.read_rq.write_unit(self.read_rq.head, unit);
            self.read_rq.finish_wqe(offset, rest.iter().copied());
            self.seq.rsn = seq.rsn.wrapping_add(1);
            (first, rest) = (GdmaSge::DUMMY, &[]);
        }
        let sge_counts = (num_sge(rest), rc_wqe::sge_slots(self.sq_wqe_size));
        let mtu = 1u32.wrapping_shl(self.log2_mtu);
        let mut wqe = RcWqe::for_sq(op, flags, seq, length, sge_counts, mtu);
        if core::mem::take(&mut self.last_was_mm_op) {
            wqe.wait_for_mmq(seq.fsn);
        }
        write_fixed_size_wqe(&mut sq.ring, wqe, first, rest, self.sq_wqe_size);
        self.seq.psn = last_psn.wrapping_add(1);
        self.seq.ssn = seq.ssn.wrapping_add(1);
        Ok(())
    }

    /// Writes a fast registration or a local invalidation.
    #[inline(always)]
    pub fn post_mm_op(
        &mut self,
        sq: &mut WorkQueue<P>,
        wr_id: P::WrId,
        op: MmOp,
        flags: WqeFlags,
    ) -> Result<(), PostError> {
        let opcode = match op {
            MmOp::RegMr { .. } => WcOpcode::RegMr,
            MmOp::LocalInv(_) => WcOpcode::LocalInv,
        };
        sq.push_shadow(ShadowWqe::rc_requester(
            wr_id,
            opcode,
            self.seq.fsn,
            flags,
            0,
        ))?;
        let (wqe, sge) = RcWqe::for_mmq(op, flags, self.seq);
        write_fixed_size_wqe::<P, GdmaSge>(&mut self.mmq, wqe, sge, &[], MIN_WQE_SIZE);
        self.seq.fsn = self.seq.fsn.wrapping_add(1);
        self.last_was_mm_op = true;
        Ok(())
    }

    /// Makes the posted WRs visible to the poller, and then to the device. The SQ comes last,
    /// because its WQEs depend on those of the other two rings.
    #[inline]
    pub fn ring_doorbells(&mut self, sq: &mut WorkQueue<P>) {
        sq.shadow.publish();
        self.read_rq.ring_doorbell(0);
        self.mmq.ring_doorbell(0);
        sq.ring.ring_doorbell(0);
    }

    /// Moves the window to the oldest pending WR on the SQ. Fails if `last_psn` is still outside.
    #[cold]
    fn advance_window(&mut self, sq: &WorkQueue<P>, last_psn: u32) -> Result<(), PostError> {
        let oldest = sq.shadow.pending().find_map(|wqe| match wqe.seq() {
            WrSeq::LastPsn(psn) => Some(psn),
            WrSeq::Fsn(_) => None,
        });
        self.window_start = oldest.unwrap_or(last_psn);
        let fits = psn_distance(self.window_start, last_psn) < PSN_WINDOW;
        fits.then_some(()).ok_or(PostError::Full)
    }
}

/// Unused SGE slots are skipped, not cleared. The header tells the device how many there are.
#[inline(always)]
fn write_fixed_size_wqe<P: Platform, S: Copy + Into<GdmaSge>>(
    ring: &mut WqRing<P>,
    wqe: RcWqe,
    first: GdmaSge,
    rest: &[S],
    wqe_size: u32,
) {
    let (wqe_offset, [unit_0, unit_1]) = (ring.head, wqe.units(first));
    let offset = ring.write_unit(ring.write_unit(wqe_offset, unit_0), unit_1);
    ring.finish_wqe(offset, rest.iter().copied());
    ring.head = wqe_offset.wrapping_add(wqe_size);
}
