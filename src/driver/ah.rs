// SPDX-License-Identifier: GPL-2.0

//! Address handles. Each is an address vector that the device reads with every send.

use gdma::wire::address::{AddressVector, IpVersion, Path};
use kernel::prelude::*;

use super::device::Device;
use crate::{
    mana::DmaPoolBlock,
    rdma::{self, ah::Route, gid::Gid},
};

/// An address handle.
pub(crate) struct Ah(DmaPoolBlock<AddressVector>);

impl rdma::ah::Ah<Device> for Ah {
    fn create(device: &Device, route: &Route) -> Result<Self> {
        let vector = AddressVector::from(&path(route, route.datagram_port()));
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

pub(super) fn path(route: &Route, source_port: u16) -> Path {
    Path {
        version: ip_version(route.source),
        source: route.source.bytes,
        destination: route.destination,
        destination_mac: route.destination_mac,
        source_port,
        flow_label: route.flow_label,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
    }
}
