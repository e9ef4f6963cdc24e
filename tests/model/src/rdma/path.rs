// SPDX-License-Identifier: GPL-2.0

//! RoCE v2 addressing.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::bits::{bit, bits, reversed, word};
use crate::eth::packet::checksum;
use crate::eth::Mac;

pub const ROCE_PORT: u32 = 4791;
pub const AV_SIZE: u32 = 48;

const GRH_SIZE: usize = 40;
const UDP: u8 = 17;
/// The UDP, base transport and datagram headers, and the invariant CRC.
const DATAGRAM_OVERHEAD: usize = 8 + 12 + 8 + 4;

/// The way from one adapter to another. IPv4 addresses are mapped into IPv6, as in a GID.
#[derive(Clone, Copy)]
pub struct Path {
    pub source: Ipv6Addr,
    pub dest: Ipv6Addr,
    pub dest_mac: Mac,
    pub hop_limit: u8,
    pub dscp: u8,
}

impl Path {
    /// Decodes the address vector of a UD send.
    pub fn from_av(av: &[u8]) -> Result<Self, &'static str> {
        let options = word(av, 10);
        if bits(options, 19, 8) != 0 || bits(options, 30, 26) != 0 || word(av, 11) != 0 {
            return Err("the address vector has reserved bits set");
        }
        let ip = |field: &[u8]| match bit(options, 31) {
            true => Ipv6Addr::from(reversed::<16>(field)),
            false => Ipv4Addr::from(reversed::<4>(&field[12..])).to_ipv6_mapped(),
        };
        Ok(Self {
            dest: ip(&av[..16]),
            dest_mac: reversed(&av[16..22]),
            source: ip(&av[24..40]),
            hop_limit: bits(options, 7, 0) as u8,
            dscp: bits(options, 25, 20) as u8,
        })
    }

    /// What precedes a datagram in its receive buffer: an IPv6 header, or 20 zero bytes and an IPv4
    /// header.
    pub fn grh(&self, payload_size: usize) -> [u8; GRH_SIZE] {
        let length = (payload_size.next_multiple_of(4) + DATAGRAM_OVERHEAD) as u16;
        let class = self.dscp << 2;
        let mut grh = [0; GRH_SIZE];
        if let (Some(source), Some(dest)) =
            (self.source.to_ipv4_mapped(), self.dest.to_ipv4_mapped())
        {
            let [high, low] = (length + 20).to_be_bytes();
            let dont_fragment = 0x40;
            grh[20..30].copy_from_slice(&[
                0x45,
                class,
                high,
                low,
                0,
                0,
                dont_fragment,
                0,
                self.hop_limit,
                UDP,
            ]);
            grh[32..36].copy_from_slice(&source.octets());
            grh[36..].copy_from_slice(&dest.octets());
            let sum = checksum(&[&grh[20..]]);
            grh[30..32].copy_from_slice(&sum.to_be_bytes());
        } else {
            let [high, low] = length.to_be_bytes();
            grh[..8].copy_from_slice(&[
                0x60 | class >> 4,
                class << 4,
                0,
                0,
                high,
                low,
                UDP,
                self.hop_limit,
            ]);
            grh[8..24].copy_from_slice(&self.source.octets());
            grh[24..].copy_from_slice(&self.dest.octets());
        }
        grh
    }
}
