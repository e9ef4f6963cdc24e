// SPDX-License-Identifier: GPL-2.0

//! `post_recv` on any QP. A receive WQE is the header, an empty 8-byte OOB and the SGEs.

use super::{num_sge, shadow_wqe::ShadowWqe, split_sg_list, total_length, PostError, WorkQueue};
use crate::{
    hw::wqe::{join_words, unit_from_halves, GdmaSge, INLINE_OOB_8_BYTES},
    platform::Platform,
};

impl<P: Platform> WorkQueue<P> {
    /// Writes a receive.
    #[inline(always)]
    pub fn post_recv<S>(&mut self, wr_id: P::WrId, sg_list: &[S]) -> Result<(), PostError>
    where
        S: Copy + Into<GdmaSge>,
    {
        // One SGE is the common case. With its own arm it compiles to straight-line code.
        match sg_list {
            [only] => self.write_recv::<S>(wr_id, (*only).into(), &[], None),
            _ => split_sg_list(sg_list, self.max_sge)
                .and_then(|(first, rest)| self.write_recv(wr_id, first, rest, None)),
        }
    }

    /// Writes a receive with one more buffer, `overflow`, for the bytes that `sg_list` cannot hold.
    ///
    /// `byte_len` never counts that buffer. The size of the queue must come from
    /// [`rq_with_overflow`](super::WqSize::rq_with_overflow).
    #[inline]
    pub fn post_recv_with_overflow<S: Copy + Into<GdmaSge>>(
        &mut self,
        wr_id: P::WrId,
        sg_list: &[S],
        overflow: GdmaSge,
    ) -> Result<(), PostError> {
        let (first, rest) = split_sg_list(sg_list, self.max_sge)?;
        self.write_recv(wr_id, first, rest, Some(overflow))
    }

    /// Writes a receive on an RC QP. End the list with [`Self::ring_doorbell_rc_recv`].
    #[inline(always)]
    pub fn post_recv_rc<S>(&mut self, wr_id: P::WrId, sg_list: &[S]) -> Result<(), PostError>
    where
        S: Copy + Into<GdmaSge>,
    {
        // The doorbell's `wqe_cnt` has only eight bits.
        if self.shadow.unpublished() == u8::MAX.into() {
            self.ring_doorbell_rc_recv();
        }
        self.post_recv(wr_id, sg_list)
    }

    /// Rings the doorbell with the number of new receives, for which the responder grants credits.
    #[inline]
    pub fn ring_doorbell_rc_recv(&mut self) {
        let wqe_cnt = self.shadow.unpublished() as u8;
        self.shadow.publish();
        self.ring.ring_doorbell(wqe_cnt);
    }

    #[inline(always)]
    fn write_recv<S: Copy + Into<GdmaSge>>(
        &mut self,
        wr_id: P::WrId,
        first: GdmaSge,
        rest: &[S],
        overflow: Option<GdmaSge>,
    ) -> Result<(), PostError> {
        let (wqe_offset, length) = (self.ring.head, total_length(first, rest));
        self.push_shadow(ShadowWqe::recv(wr_id, wqe_offset, length))?;
        let num_sge = num_sge(rest).wrapping_add(overflow.is_some().into());
        let header_and_oob = [join_words(0, num_sge | INLINE_OOB_8_BYTES), 0];
        let unit = unit_from_halves(header_and_oob, first.half_unit());
        let offset = self.ring.write_unit(wqe_offset, unit);
        let rest = rest.iter().map(|&sge| sge.into());
        self.ring
            .finish_wqe(offset, Iterator::chain(rest, overflow));
        Ok(())
    }
}
