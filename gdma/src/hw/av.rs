// SPDX-License-Identifier: GPL-2.0

//! Address vectors. The device takes all network addresses with their bytes reversed.

use zerocopy_derive::{Immutable, IntoBytes};

#[inline]
pub(crate) fn reversed<const N: usize>(mut bytes: [u8; N]) -> [u8; N] {
    bytes.reverse();
    bytes
}

/// The IP version of a GID (`enum sgid_entry_type`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpVersion {
    /// The GID is an IPv4-mapped IPv6 address.
    Ipv4 = 1,
    /// The GID is an IPv6 address.
    Ipv6 = 2,
}

/// The path to a peer. Addresses are in network order.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names are those of `struct rdma_ah_attr`")]
pub struct Path {
    pub ip_version: IpVersion,
    pub sgid: [u8; 16],
    pub dgid: [u8; 16],
    pub dmac: [u8; 6],
    pub udp_src_port: u16,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

impl Path {
    /// The traffic class without its ECN bits, which the device sets itself.
    pub(crate) const fn dscp(&self) -> u8 {
        const ECN_BITS: u32 = 2;
        self.traffic_class >> ECN_BITS
    }
}

/// The destination of a UD send, which its first SGE points to (`struct mana_ib_av`).
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub struct AddressVector {
    dest_ip: [u8; 16],
    dest_mac: [u8; 6],
    udp_src_port: u16,
    src_ip: [u8; 16],
    /// The bit fields `hop_limit`, `dscp` and `is_ipv6`.
    ip_fields: u32,
    reserved: u32,
}

impl AddressVector {
    /// The size in bytes.
    pub const SIZE: u32 = size_of::<Self>() as u32;

    const DSCP_SHIFT: u32 = 20;
    const IS_IPV6: u32 = 1 << 31;
}

impl From<&Path> for AddressVector {
    fn from(path: &Path) -> Self {
        // Unlike in firmware commands, an IPv4 address is reversed within its own four bytes.
        // Only the destination keeps the `::ffff:` prefix.
        let ipv4 = |[.., a, b, c, d]: [u8; 16], prefix: u8| {
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, prefix, prefix, d, c, b, a]
        };
        let (dest_ip, src_ip, is_ipv6) = match path.ip_version {
            IpVersion::Ipv4 => (ipv4(path.dgid, 0xff), ipv4(path.sgid, 0), 0),
            IpVersion::Ipv6 => (reversed(path.dgid), reversed(path.sgid), Self::IS_IPV6),
        };
        let dscp = u32::from(path.dscp()) << Self::DSCP_SHIFT;
        Self {
            dest_ip,
            dest_mac: reversed(path.dmac),
            udp_src_port: path.udp_src_port,
            src_ip,
            ip_fields: u32::from(path.hop_limit) | dscp | is_ipv6,
            reserved: 0,
        }
    }
}
