// SPDX-License-Identifier: GPL-2.0

//! Converts the RDMA core's addresses to those of the device.

use gdma::hw::av::{IpVersion, Path};

use crate::rdma::{ah::AhAttr, gid::Gid};

pub(super) fn ip_version(gid: Gid) -> IpVersion {
    if gid.is_ipv6 {
        IpVersion::Ipv6
    } else {
        IpVersion::Ipv4
    }
}

pub(super) fn path(attr: &AhAttr, udp_src_port: u16) -> Path {
    Path {
        ip_version: ip_version(attr.sgid),
        sgid: attr.sgid.raw,
        dgid: attr.dgid,
        dmac: attr.dmac,
        udp_src_port,
        flow_label: attr.flow_label,
        hop_limit: attr.hop_limit,
        traffic_class: attr.traffic_class,
    }
}
