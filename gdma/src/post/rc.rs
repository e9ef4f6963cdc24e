// SPDX-License-Identifier: GPL-2.0

//! `post_send` on an RC QP.
//!
//! Sends, RDMA writes and RDMA reads go to the SQ. Fast registrations and local invalidations go to
//! the memory-management queue (MMQ). Both rings share one shadow queue, so that the WRs
//! complete in posting order.

use super::{
    num_sge, ring::WqRing, shadow_wqe::ShadowWqe, size::WqSize, split_sg_list, total_length,
    PostError, WorkQueue,
};
use crate::{
    hw::{
        rc_wqe::{
            self, psn_distance, MmOp, RcWqe, SeqNumbers, SqHeader, SqOp, MAX_MSG_SIZE, MIN_WQE_SIZE,
        },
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
    sq_header: SqHeader,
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
        let sq_wqe_size = rc_wqe::fixed_wqe_size(sq_size.max_sge).unwrap_or(MAX_SQE_SIZE);
        Self {
            read_rq,
            max_sge_rd,
            mmq,
            sq_wqe_size,
            sq_header: SqHeader::new(sq_wqe_size, 0),
            log2_mtu: 0,
            seq: SeqNumbers::starting_at(0),
            window_start: 0,
            last_was_mm_op: false,
        }
    }

    /// Starts a connection. `mtu` is in bytes, and a power of two.
    pub fn start(&mut self, seq: SeqNumbers, mtu: u32) {
        self.log2_mtu = mtu.trailing_zeros();
        self.sq_header = SqHeader::new(self.sq_wqe_size, mtu);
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
        let max_sge = match op {
            SqOp::RdmaRead(_) => self.max_sge_rd,
            _ => sq.max_sge,
        };
        // One SGE is the common case. With its own arm it compiles to straight-line code.
        match sg_list {
            [only] => self.write_wqes::<S>(sq, wr_id, op, flags, ((*only).into(), &[])),
            _ => self.write_wqes(sq, wr_id, op, flags, split_sg_list(sg_list, max_sge)?),
        }
    }

    #[inline(always)]
    fn write_wqes<S: Copy + Into<GdmaSge>>(
        &mut self,
        sq: &mut WorkQueue<P>,
        wr_id: P::WrId,
        op: SqOp,
        flags: WqeFlags,
        (mut first, mut rest): (GdmaSge, &[S]),
    ) -> Result<(), PostError> {
        let opcode = match op {
            SqOp::Send(_) => WcOpcode::Send,
            SqOp::RdmaWrite(..) => WcOpcode::RdmaWrite,
            SqOp::RdmaRead(_) => WcOpcode::RdmaRead,
        };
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
        self.seq.psn = last_psn.wrapping_add(1);
        self.seq.ssn = seq.ssn.wrapping_add(1);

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
        let mut wqe = RcWqe::for_sq(self.sq_header, op, flags, seq, length, rest.len());
        if self.last_was_mm_op {
            self.last_was_mm_op = false;
            wqe.wait_for_mmq(self.seq.fsn);
        }
        write_fixed_size_wqe(&mut sq.ring, wqe, first, rest, self.sq_wqe_size);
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
    #[inline(always)]
    pub fn ring_doorbells(&mut self, sq: &mut WorkQueue<P>) {
        sq.shadow.publish();
        self.read_rq.ring_doorbell(0);
        self.mmq.ring_doorbell(0);
        sq.ring.ring_doorbell(0);
    }

    /// Moves the window to the oldest pending WR on the SQ. Fails if `last_psn` is still outside.
    ///
    /// This is rare, but a call would make the posting loop keep its values on the stack.
    #[inline(always)]
    fn advance_window(&mut self, sq: &WorkQueue<P>, last_psn: u32) -> Result<(), PostError> {
        let oldest = sq.shadow.pending().find_map(|wqe| wqe.last_psn());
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
    let wqe_offset = ring.head;
    let offset = ring.write_two_units(wqe_offset, wqe.units(first));
    ring.finish_wqe(offset, rest.iter().copied());
    ring.head = wqe_offset.wrapping_add(wqe_size);
}
