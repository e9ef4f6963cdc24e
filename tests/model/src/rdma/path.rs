// SPDX-License-Identifier: GPL-2.0

//! RoCE v2 addressing: the address vector of a UD send, and the GRH of a UD receive.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use crate::bits::{le_words, reversed, BitField};
use crate::eth::packet::{
    checksum, Protocol, IPV4_HEADER_SIZE, IPV6_HEADER_SIZE, IP_VERSION_SHIFT,
};
use crate::eth::Mac;

pub const ROCE_V2_UDP_DPORT: u32 = 4791;

// `struct mana_ib_av`. Its addresses are in the opposite of network order.
pub const AV_SIZE: u32 = 48;
const AV_DEST_IP: Range<usize> = 0..16;
const AV_DEST_MAC: Range<usize> = 16..22;
const AV_SRC_IP: Range<usize> = 24..40;
/// The offset of an IPv4 address within `dest_ip` or `src_ip`.
const AV_IPV4_OFFSET: usize = 12;
const AV_HOP_LIMIT: BitField = BitField::bits(10, 7, 0);
const AV_DSCP: BitField = BitField::bits(10, 25, 20);
const AV_IS_IPV6: BitField = BitField::bit(10, 31);
const AV_RESERVED: [BitField; 3] = [
    BitField::bits(10, 19, 8),
    BitField::bits(10, 30, 26),
    BitField::word(11),
];

/// The UDP header, the BTH, the DETH and the ICRC.
const UD_PACKET_OVERHEAD: usize = 8 + 12 + 8 + 4;
/// The DSCP is the upper six bits of the traffic class.
const DSCP_SHIFT: u32 = 2;
const IPV4_DONT_FRAGMENT: u16 = 0x4000;
const IPV4_CHECKSUM_BYTES: Range<usize> = 10..12;
// In the first word of an IPv6 header.
const IPV6_VERSION_SHIFT: u32 = 28;
const IPV6_TCLASS_SHIFT: u32 = 20;

/// The addresses of a message. IPv4 addresses are mapped into IPv6, as in a GID.
#[derive(Clone, Copy)]
pub struct Path {
    pub sgid: Ipv6Addr,
    pub dgid: Ipv6Addr,
    pub dmac: Mac,
    pub hop_limit: u8,
    pub dscp: u8,
}

impl Path {
    /// Decodes the address vector of a UD send.
    pub fn from_av(av: &[u8]) -> Result<Self, &'static str> {
        let words = le_words(av);
        if AV_RESERVED.iter().any(|field| field.is_set(&words)) {
            return Err("the address vector has reserved bits set");
        }
        let gid = |bytes: &[u8]| match AV_IS_IPV6.is_set(&words) {
            true => Ipv6Addr::from(reversed::<16>(bytes)),
            false => Ipv4Addr::from(reversed::<4>(&bytes[AV_IPV4_OFFSET..])).to_ipv6_mapped(),
        };
        Ok(Self {
            sgid: gid(&av[AV_SRC_IP]),
            dgid: gid(&av[AV_DEST_IP]),
            dmac: reversed(&av[AV_DEST_MAC]),
            hop_limit: AV_HOP_LIMIT.get(&words) as u8,
            dscp: AV_DSCP.get(&words) as u8,
        })
    }

    /// The 40 bytes that precede a datagram in its receive buffer: an IPv6 header, or 20 zero bytes
    /// and an IPv4 header.
    pub fn grh(&self, payload_size: usize) -> Vec<u8> {
        let udp_length = (payload_size.next_multiple_of(4) + UD_PACKET_OVERHEAD) as u16;
        match (self.sgid.to_ipv4_mapped(), self.dgid.to_ipv4_mapped()) {
            (Some(source), Some(dest)) => {
                let padding = vec![0; IPV6_HEADER_SIZE - IPV4_HEADER_SIZE];
                [padding, self.ipv4_header(source, dest, udp_length)].concat()
            }
            _ => self.ipv6_header(udp_length),
        }
    }

    fn ipv4_header(&self, source: Ipv4Addr, dest: Ipv4Addr, udp_length: u16) -> Vec<u8> {
        let version_and_ihl = 4 << IP_VERSION_SHIFT | (IPV4_HEADER_SIZE / 4) as u8;
        let total_length = IPV4_HEADER_SIZE as u16 + udp_length;
        let (identification, unset_checksum) = ([0; 2], [0; 2]);
        let mut header = [
            &[version_and_ihl, self.dscp << DSCP_SHIFT][..],
            &total_length.to_be_bytes(),
            &identification,
            &IPV4_DONT_FRAGMENT.to_be_bytes(),
            &[self.hop_limit, Protocol::Udp as u8],
            &unset_checksum,
            &source.octets(),
            &dest.octets(),
        ]
        .concat();
        let sum = checksum(&[&header]);
        header[IPV4_CHECKSUM_BYTES].copy_from_slice(&sum.to_be_bytes());
        header
    }

    fn ipv6_header(&self, udp_length: u16) -> Vec<u8> {
        let traffic_class = u32::from(self.dscp << DSCP_SHIFT);
        let first_word = 6 << IPV6_VERSION_SHIFT | traffic_class << IPV6_TCLASS_SHIFT;
        [
            &first_word.to_be_bytes()[..],
            &udp_length.to_be_bytes(),
            &[Protocol::Udp as u8, self.hop_limit],
            &self.sgid.octets(),
            &self.dgid.octets(),
        ]
        .concat()
    }
}
