// SPDX-License-Identifier: GPL-2.0

//! `post_send` on a UD or GSI QP.
//!
//! | Basic unit of the WQE | Contents |
//! |---|---|
//! | 0 | The header, and the `ud_send` form of `struct rdma_send_oob` |
//! | 1 | An SGE that points to the address vector, and the first data SGE |
//! | 2 | The second data SGE, if there is one |

use super::{shadow_wqe::ShadowWqe, split_sg_list, PostError, WorkQueue};
use crate::{
    hw::{
        av::AddressVector,
        wqe::{
            client_data_unit, join_words, unit_from_halves, GdmaSge, WqeFlags, CLIENT_OOB_IN_SGL,
            INLINE_OOB_24_BYTES, OOB_PSN_SHIFT,
        },
        MASK_24_BITS,
    },
    platform::Platform,
};

const WQE_TYPE_UD_SEND: u32 = 0;

/// The destination and the flags of a UD send.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names are those of `struct ib_ud_wr`")]
pub struct UdSendWr {
    /// The DMA address of the [`AddressVector`].
    pub av_address: u64,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
    pub send_flags: WqeFlags,
}

/// The fields of a UD send that come from its QP, already encoded for the WQE.
#[derive(Clone, Copy, Debug)]
pub struct UdSender {
    /// The header of a WQE with one data SGE.
    header: u64,
    /// The second half of the SGE for the address vector.
    av_key_and_size: u64,
    /// The first word of the OOB: `wqe_type`, the QP's flags and the next PSN.
    psn_and_flags: u32,
}

impl UdSender {
    /// For a QP that reads address vectors through `av_lkey`, and adds `qp_flags` to every send.
    pub const fn new(av_lkey: u32, qp_flags: WqeFlags, mtu: u32) -> Self {
        Self {
            header: Self::header(mtu),
            av_key_and_size: join_words(av_lkey, AddressVector::SIZE),
            psn_and_flags: WQE_TYPE_UD_SEND | qp_flags.0,
        }
    }

    /// Writes a send to `sq`.
    #[inline(always)]
    pub fn post_send<P: Platform, S: Copy + Into<GdmaSge>>(
        &mut self,
        sq: &mut WorkQueue<P>,
        wr_id: P::WrId,
        wr: &UdSendWr,
        sg_list: &[S],
    ) -> Result<(), PostError> {
        // One SGE is the common case. With its own arm it compiles to straight-line code.
        match sg_list {
            [only] => self.write_wqe::<P, S>(sq, wr_id, wr, || (*only).into(), &[]),
            _ => split_sg_list(sg_list, sq.max_sge)
                .and_then(|(first, rest)| self.write_wqe(sq, wr_id, wr, || first, rest)),
        }
    }

    /// `first` is a closure so that the SGE is loaded late. Loading it early spills registers.
    #[inline(always)]
    fn write_wqe<P: Platform, S: Copy + Into<GdmaSge>>(
        &mut self,
        sq: &mut WorkQueue<P>,
        wr_id: P::WrId,
        wr: &UdSendWr,
        first: impl FnOnce() -> GdmaSge,
        rest: &[S],
    ) -> Result<(), PostError> {
        let wqe_offset = sq.ring.head;
        let flags = WqeFlags(self.psn_and_flags).union(wr.send_flags);
        sq.push_shadow(ShadowWqe::ud_send(wr_id, wqe_offset, flags.is_signaled()))?;

        let psn_and_flags = self.psn_and_flags | wr.send_flags.0;
        self.psn_and_flags = self.psn_and_flags.wrapping_add(1 << OOB_PSN_SHIFT);
        let header_and_oob = [
            // Adds the further SGEs to `num_sge`.
            self.header.wrapping_add(join_words(0, rest.len() as u32)),
            join_words(psn_and_flags, wr.remote_qpn & MASK_24_BITS),
            join_words(wr.remote_qkey, 0),
            0,
        ];
        let offset = sq.ring.write_unit(wqe_offset, header_and_oob);
        let av_sge = [wr.av_address, self.av_key_and_size];
        let sges = unit_from_halves(av_sge, first().half_unit());
        let offset = sq.ring.write_unit(offset, sges);
        sq.ring.finish_wqe(offset, rest.iter().copied());
        Ok(())
    }

    /// Sets the path MTU in bytes.
    #[inline]
    pub fn set_mtu(&mut self, mtu: u32) {
        self.header = Self::header(mtu);
    }

    /// Sets the PSN of the next send.
    pub fn set_psn(&mut self, psn: u32) {
        let flags = self.psn_and_flags & !(u32::MAX << OOB_PSN_SHIFT);
        self.psn_and_flags = psn << OOB_PSN_SHIFT | flags;
    }

    const fn header(mtu: u32) -> u64 {
        const NUM_SGE: u32 = 2;
        let flags = NUM_SGE | INLINE_OOB_24_BYTES | CLIENT_OOB_IN_SGL | client_data_unit(mtu);
        join_words(0, flags)
    }
}
