// SPDX-License-Identifier: GPL-2.0

//! What the DMA layer allows the NIC's streaming mappings.

use gdma::page::DEVICE_PAGE_SIZE;

use super::Gdma;
use crate::bindings;

impl Gdma {
    /// The most bytes that can be mapped as one piece.
    pub(crate) fn max_dma_mapping_size(&self) -> u32 {
        // SAFETY: By the invariant, the context and its PCI device are valid.
        let size = unsafe { bindings::dma_max_mapping_size((*self.context).dev) };
        size.try_into().unwrap_or(u32::MAX)
    }

    /// Whether a bounce buffer has the same offset in its page as the original.
    ///
    /// Only mana.ko can ask for that, before it maps anything. swiotlb reads the mask again for
    /// each copy, so a later change would misplace the data of Ethernet's live mappings.
    pub(crate) fn dma_keeps_page_offsets(&self) -> bool {
        // SAFETY: By the invariant, the context and its PCI device are valid.
        let mask = unsafe { bindings::rs_dma_get_min_align_mask((*self.context).dev) };
        mask >= DEVICE_PAGE_SIZE - 1
    }
}
