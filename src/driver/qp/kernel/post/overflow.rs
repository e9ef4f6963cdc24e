// SPDX-License-Identifier: GPL-2.0

//! The extra receive buffer that keeps an oversized datagram from failing QP 1.

use gdma::hw::{page::MANA_PAGE_SIZE, wqe::GdmaSge};
use kernel::{dma::Coherent, prelude::*};

use crate::mana::GdmaDev;

/// The last SGE of every GSI receive. Nothing reads this buffer.
///
/// Any peer can send a datagram that is longer than a MAD, and the device may fail the whole QP if
/// it does not fit. With this buffer the largest datagram fits, and the MAD layer gets its start.
pub(crate) struct OverflowBuffer {
    pub(super) sge: GdmaSge,
    _page: Coherent<[u8]>,
}

impl OverflowBuffer {
    pub(crate) fn new(mdev: &GdmaDev, local_dma_lkey: u32) -> Result<Self> {
        let page = Coherent::zeroed_slice(mdev.device(), MANA_PAGE_SIZE as usize, GFP_KERNEL)?;
        let sge = GdmaSge {
            address: page.dma_address(),
            mem_key: local_dma_lkey,
            size: MANA_PAGE_SIZE,
        };
        Ok(Self { sge, _page: page })
    }
}
