// SPDX-License-Identifier: GPL-2.0

//! The WQE format that all work queues share: a header, an inline out-of-band block (OOB), and
//! SGEs.

use std::ops::Range;

use crate::bits::{le_value, le_words, BitField};

/// The basic unit: the size of every WQE is a multiple of it.
pub const WQE_BU_SIZE: u32 = 32;
pub const WQE_HEADER_SIZE: usize = 8;
pub const SGE_SIZE: usize = 16;

pub const INLINE_OOB_SMALL_SIZE: usize = 8;
pub const INLINE_OOB_LARGE_SIZE: usize = 24;
/// 32 bytes of OOB and 8 of padding. It was added after Linux 7.3.
pub const INLINE_OOB_EXTENDED_SIZE: usize = 40;

/// `struct gdma_wqe`, with the fields that were added after Linux 7.3.
pub mod wqe_header {
    use super::BitField;

    /// How many of the SGE slots, at the end, are only padding.
    pub const PADDING_SGES: BitField = BitField::bits(0, 4, 0);
    pub const GENERATION: BitField = BitField::bit(0, 5);
    /// Includes `last_vbytes`, which RDMA does not use.
    pub const RESERVED: BitField = BitField::bits(0, 31, 6);
    /// The number of SGE slots, padding included.
    pub const NUM_SGE: BitField = BitField::bits(1, 7, 0);
    pub const INLINE_OOB_SIZE_DIV4: BitField = BitField::bits(1, 10, 8);
    /// The first SGE points at more OOB data, and not at payload.
    pub const CLIENT_OOB_IN_SGL: BitField = BitField::bit(1, 11);
    pub const CHECK_RSN: BitField = BitField::bit(1, 12);
    pub const FENCE: BitField = BitField::bit(1, 13);
    pub const EXTENDED_FENCE: BitField = BitField::bit(1, 14);
    /// The MTU of an RDMA send, or the segment size of an Ethernet send.
    pub const CLIENT_DATA_UNIT: BitField = BitField::bits(1, 29, 16);
    pub const CHECK_SN: BitField = BitField::bit(1, 30);

    // The values of `INLINE_OOB_SIZE_DIV4`.
    pub const OOB_CODE_SMALL: u32 = 2;
    pub const OOB_CODE_LARGE: u32 = 6;
    pub const OOB_CODE_EXTENDED: u32 = 7;
}

/// A `struct gdma_sge`.
#[derive(Clone, Copy, PartialEq)]
pub struct Sge {
    pub address: u64,
    pub mem_key: u32,
    pub size: u32,
}

impl Sge {
    pub const ADDRESS_BYTES: Range<usize> = 0..8;
    pub const MEM_KEY_BYTES: Range<usize> = 8..12;
    const SIZE_BYTES: Range<usize> = 12..16;

    /// The SGE that drivers post for a request that has no buffers.
    pub const EMPTY: Self = Self {
        address: 1,
        mem_key: 0,
        size: 0,
    };

    fn parse(bytes: &[u8]) -> Self {
        Self {
            address: le_value(&bytes[Self::ADDRESS_BYTES]),
            mem_key: le_value(&bytes[Self::MEM_KEY_BYTES]) as u32,
            size: le_value(&bytes[Self::SIZE_BYTES]) as u32,
        }
    }
}

/// A WQE, copied out of its ring.
#[derive(Clone)]
pub struct Wqe {
    /// The free-running position of the WQE in its queue, in bytes.
    pub position: u32,
    /// The number of bytes that the WQE occupies in the ring.
    pub size: u32,
    /// The WQE up to the end of the last SGE that is not padding.
    pub words: Vec<u32>,
    /// The size of the inline OOB in bytes.
    pub oob_size: usize,
    pub sges: Vec<Sge>,
}

impl Wqe {
    /// `bytes` holds the header, `oob_size` bytes of OOB, and the SGEs that are not padding.
    pub fn new(position: u32, size: u32, oob_size: usize, bytes: &[u8]) -> Self {
        let sges = bytes[WQE_HEADER_SIZE + oob_size..]
            .chunks(SGE_SIZE)
            .map(Sge::parse)
            .collect();
        Self {
            position,
            size,
            words: le_words(bytes),
            oob_size,
            sges,
        }
    }

    pub fn header(&self) -> &[u32] {
        &self.words[..WQE_HEADER_SIZE / 4]
    }

    pub fn oob(&self) -> &[u32] {
        &self.words[WQE_HEADER_SIZE / 4..][..self.oob_size / 4]
    }

    pub fn oob_in_sgl(&self) -> bool {
        wqe_header::CLIENT_OOB_IN_SGL.is_set(self.header())
    }

    pub fn client_data_unit(&self) -> u32 {
        wqe_header::CLIENT_DATA_UNIT.get(self.header())
    }

    /// The total size of the buffers that the SGEs name.
    pub fn sgl_size(&self) -> u64 {
        self.sges.iter().map(|sge| u64::from(sge.size)).sum()
    }
}
