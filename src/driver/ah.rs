// SPDX-License-Identifier: GPL-2.0

//! Address handles. Each is an address vector that the device reads with every send.

use gdma::wire::address::{AddressVector, IpVersion, Path};
use kernel::prelude::*;

use super::device::Device;
use crate::{
    mana::DmaPoolBlock,
    rdma::{self, ah::AhAttr, gid::Gid},
};

/// An address handle.
pub(crate) struct Ah(DmaPoolBlock<AddressVector>);

impl rdma::ah::Ah<Device> for Ah {
    fn create_ah(device: &Device, route: &AhAttr) -> Result<Self> {
        let vector = AddressVector::from(&path(route, route.flow_label_to_udp_sport()));
        Ok(Self(device.rnic()?.address_vectors.store(vector)?))
    }
}

impl Ah {
    /// The DMA address of the address vector.
    #[inline]
    pub(super) fn address(&self) -> u64 {
        self.0.dma_address()
    }
}

pub(super) fn ip_version(gid: Gid) -> IpVersion {
    if gid.is_ipv6 {
        IpVersion::V6
    } else {
        IpVersion::V4
    }
}

pub(super) fn path(route: &AhAttr, source_port: u16) -> Path {
    Path {
        version: ip_version(route.sgid),
        source: route.sgid.raw,
        destination: route.dgid,
        destination_mac: route.dmac,
        source_port,
        flow_label: route.flow_label,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
    }
}
