// SPDX-License-Identifier: GPL-2.0

//! Converts the RDMA core's addresses to those of the device.

use gdma::hw::av::{GidType, Path};

use crate::rdma::{ah::AhAttr, gid::Gid};

pub(super) fn gid_type(gid: Gid) -> GidType {
    if gid.is_ipv6 {
        GidType::Ipv6
    } else {
        GidType::Ipv4
    }
}

pub(super) fn path(attr: &AhAttr, udp_src_port: u16) -> Path {
    Path {
        gid_type: gid_type(attr.sgid),
        sgid: attr.sgid.raw,
        dgid: attr.dgid,
        dmac: attr.dmac,
        udp_src_port,
        flow_label: attr.flow_label,
        hop_limit: attr.hop_limit,
        traffic_class: attr.traffic_class,
    }
}
