// SPDX-License-Identifier: GPL-2.0

//! Address handles.

use gdma::hw::av::AddressVector;
use kernel::prelude::*;

use super::{av::path, device::Device};
use crate::{
    mana::DmaPoolBlock,
    rdma::{self, ah::AhAttr},
};

/// An AH is an address vector in DMA memory, which the device reads for every send.
pub(crate) struct Ah(DmaPoolBlock<AddressVector>);

impl rdma::ah::Ah<Device> for Ah {
    fn create_ah(device: &Device, attr: &AhAttr) -> Result<Self> {
        let av = AddressVector::from(&path(attr, attr.flow_label_to_udp_sport()));
        Ok(Self(device.rnic()?.av_pool.store(av)?))
    }
}

impl Ah {
    #[inline]
    pub(super) fn av_address(&self) -> u64 {
        self.0.dma_address()
    }
}
