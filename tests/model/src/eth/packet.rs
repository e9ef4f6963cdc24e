// SPDX-License-Identifier: GPL-2.0

//! IP, TCP and UDP headers, as far as the checksum and segmentation offloads need them.

use std::ops::Range;

pub const ETH_HEADER_SIZE: usize = 14;

/// Where the IP header starts.
const IP: usize = ETH_HEADER_SIZE;
const IPV4_LENGTH: usize = IP + 2;
const IPV4_ID: usize = IP + 4;
const IPV4_FRAGMENT: usize = IP + 6;
const IPV4_CHECKSUM: usize = IP + 10;
const IPV6_LENGTH: usize = IP + 4;
const IPV6_HEADER_SIZE: usize = 40;

const TCP_SEQUENCE: Range<usize> = 4..8;
const TCP_FLAGS: usize = 13;
const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// The transports that the device knows, by their IP protocol number.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Tcp = 6,
    Udp = 17,
}

impl Protocol {
    fn checksum_offset(self) -> usize {
        match self {
            Self::Tcp => 16,
            Self::Udp => 6,
        }
    }
}

/// Where the parts of an IP packet are in its frame.
pub struct Packet {
    pub is_ipv6: bool,
    /// The source address, then the destination.
    pub addresses: Range<usize>,
    /// All after the IP header.
    pub transport: Range<usize>,
    /// `None` for a fragment too.
    pub protocol: Option<Protocol>,
}

fn be16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn set_be16(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..][..2].copy_from_slice(&value.to_be_bytes());
}

/// The Internet checksum (RFC 1071) of some parts, all but the last of even length.
pub fn checksum(parts: &[&[u8]]) -> u16 {
    let words = parts.iter().flat_map(|part| part.chunks(2));
    let mut sum: u64 = words
        .map(|pair| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0)))
        .sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}

impl Packet {
    /// Finds the IP packet in an untagged frame.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let (is_ipv6, addresses, transport, number) = match frame.get(12..IP)? {
            [0x08, 0x00] if frame.len() >= IP + 20 && frame[IP] & 0xf >= 5 => {
                let transport = IP + usize::from(frame[IP] & 0xf) * 4
                    ..IP + usize::from(be16(frame, IPV4_LENGTH));
                let is_whole = be16(frame, IPV4_FRAGMENT) & 0x3fff == 0;
                (
                    false,
                    IP + 12..IP + 20,
                    transport,
                    is_whole.then_some(frame[IP + 9]),
                )
            }
            [0x86, 0xdd] if frame.len() >= IP + IPV6_HEADER_SIZE => {
                let start = IP + IPV6_HEADER_SIZE;
                (
                    true,
                    IP + 8..start,
                    start..start + usize::from(be16(frame, IPV6_LENGTH)),
                    Some(frame[IP + 6]),
                )
            }
            _ => return None,
        };
        let len = frame.get(transport.clone())?.len();
        let present = |protocol: &Protocol| {
            number == Some(*protocol as u8) && len >= protocol.checksum_offset() + 2
        };
        Some(Self {
            is_ipv6,
            addresses,
            transport,
            protocol: [Protocol::Tcp, Protocol::Udp].into_iter().find(present),
        })
    }

    fn ip_sum(&self, frame: &[u8]) -> u16 {
        checksum(&[&frame[IP..self.transport.start]])
    }

    fn transport_sum(&self, frame: &[u8], protocol: Protocol) -> u16 {
        let length = (self.transport.len() as u16).to_be_bytes();
        checksum(&[
            &frame[self.addresses.clone()],
            &[0, protocol as u8],
            &length,
            &frame[self.transport.clone()],
        ])
    }

    /// `None` if there is no such checksum.
    pub fn ip_checksum_is_good(&self, frame: &[u8]) -> Option<bool> {
        (!self.is_ipv6).then(|| self.ip_sum(frame) == 0)
    }

    /// `None` if there is no such checksum.
    pub fn transport_checksum_is_good(&self, frame: &[u8]) -> Option<bool> {
        let protocol = self.protocol?;
        let omitted = protocol == Protocol::Udp
            && be16(frame, self.transport.start + protocol.checksum_offset()) == 0;
        (!omitted).then(|| self.transport_sum(frame, protocol) == 0)
    }
}

/// Computes those of the wanted checksums that the frame has.
pub fn fill_checksums(frame: &mut [u8], ip: bool, transport: bool) {
    let Some(packet) = Packet::parse(frame) else {
        return;
    };
    if ip && !packet.is_ipv6 {
        set_be16(frame, IPV4_CHECKSUM, 0);
        set_be16(frame, IPV4_CHECKSUM, packet.ip_sum(frame));
    }
    if let Some(protocol) = packet.protocol.filter(|_| transport) {
        let at = packet.transport.start + protocol.checksum_offset();
        set_be16(frame, at, 0);
        // To UDP, zero would mean that there is no checksum.
        let sum = packet.transport_sum(frame, protocol);
        set_be16(
            frame,
            at,
            if sum == 0 && protocol == Protocol::Udp {
                0xffff
            } else {
                sum
            },
        );
    }
}

/// Cuts a large TCP packet, whose IP length is unset, into frames of `segment_size` bytes of
/// payload.
pub fn segment(large: &[u8], header_size: usize, segment_size: usize) -> Option<Vec<Vec<u8>>> {
    let (header, payload) = large.split_at_checked(header_size)?;
    if header_size < IP + IPV6_HEADER_SIZE || segment_size == 0 {
        return None;
    }
    let is_ipv6 = header[IP] >> 4 == 6;
    let last = payload.len().div_ceil(segment_size).checked_sub(1)?;

    let build = |(index, part): (usize, &[u8])| {
        let mut frame = [header, part].concat();
        let ip_length = (frame.len() - IP) as u16;
        if is_ipv6 {
            set_be16(
                &mut frame,
                IPV6_LENGTH,
                ip_length.wrapping_sub(IPV6_HEADER_SIZE as u16),
            );
        } else {
            set_be16(&mut frame, IPV4_LENGTH, ip_length);
            set_be16(
                &mut frame,
                IPV4_ID,
                be16(header, IPV4_ID).wrapping_add(index as u16),
            );
        }
        let packet =
            Packet::parse(&frame).filter(|packet| packet.protocol == Some(Protocol::Tcp))?;
        let tcp = &mut frame[packet.transport];
        let sequence = u32::from_be_bytes(tcp[TCP_SEQUENCE].try_into().ok()?)
            .wrapping_add((index * segment_size) as u32);
        tcp[TCP_SEQUENCE].copy_from_slice(&sequence.to_be_bytes());
        if index != 0 {
            tcp[TCP_FLAGS] &= !TCP_CWR;
        }
        if index != last {
            tcp[TCP_FLAGS] &= !TCP_FIN_PSH;
        }
        fill_checksums(&mut frame, true, true);
        Some(frame)
    };
    payload
        .chunks(segment_size)
        .enumerate()
        .map(build)
        .collect()
}
