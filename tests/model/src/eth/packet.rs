// SPDX-License-Identifier: GPL-2.0

//! IP, TCP and UDP headers, as far as the checksum and segmentation offloads need them.

use std::ops::Range;

pub const ETH_HEADER_SIZE: usize = 14;
const ETHER_TYPE: usize = 12;
const ETH_P_IP: u16 = 0x0800;
const ETH_P_IPV6: u16 = 0x86dd;

pub const IPV4_HEADER_SIZE: usize = 20;
pub const IPV6_HEADER_SIZE: usize = 40;
/// In the first byte of the IP header.
pub const IP_VERSION_SHIFT: u32 = 4;
const IPV4_IHL_MASK: u8 = 0xf;
/// The more-fragments flag and the fragment offset.
const IPV4_FRAGMENT_MASK: u16 = 0x3fff;

// Offsets in an untagged frame.
const IP: usize = ETH_HEADER_SIZE;
const IPV4_LENGTH: usize = IP + 2;
const IPV4_ID: usize = IP + 4;
const IPV4_FRAGMENT: usize = IP + 6;
const IPV4_PROTOCOL: usize = IP + 9;
const IPV4_CHECKSUM: usize = IP + 10;
const IPV4_ADDRESSES: Range<usize> = IP + 12..IP + IPV4_HEADER_SIZE;
const IPV6_LENGTH: usize = IP + 4;
const IPV6_NEXT_HEADER: usize = IP + 6;
const IPV6_ADDRESSES: Range<usize> = IP + 8..IP + IPV6_HEADER_SIZE;

// Offsets in the transport header.
const TCP_SEQUENCE: Range<usize> = 4..8;
const TCP_FLAGS: usize = 13;
const TCP_CHECKSUM: usize = 16;
const UDP_CHECKSUM: usize = 6;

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
            Self::Tcp => TCP_CHECKSUM,
            Self::Udp => UDP_CHECKSUM,
        }
    }
}

/// The byte ranges of the parts of an IP packet in its frame.
pub struct Packet {
    pub is_ipv6: bool,
    /// The source address, then the destination.
    pub addresses: Range<usize>,
    /// The transport header and the payload.
    pub transport: Range<usize>,
    /// `None` for a fragment, or for any protocol but TCP and UDP.
    pub protocol: Option<Protocol>,
}

fn be16(bytes: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}

fn set_be16(bytes: &mut [u8], offset: usize, value: u16) {
    bytes[offset..][..2].copy_from_slice(&value.to_be_bytes());
}

/// The Internet checksum (RFC 1071) of the concatenated `parts`. Only the last part may have an odd
/// length.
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
        let ihl_bytes = usize::from(frame.get(IP)? & IPV4_IHL_MASK) * 4;
        let (is_ipv6, addresses, transport, protocol_number) = match be16(frame, ETHER_TYPE) {
            ETH_P_IP if frame.len() >= IP + IPV4_HEADER_SIZE && ihl_bytes >= IPV4_HEADER_SIZE => {
                let transport = IP + ihl_bytes..IP + usize::from(be16(frame, IPV4_LENGTH));
                let is_fragment = be16(frame, IPV4_FRAGMENT) & IPV4_FRAGMENT_MASK != 0;
                (
                    false,
                    IPV4_ADDRESSES,
                    transport,
                    (!is_fragment).then_some(frame[IPV4_PROTOCOL]),
                )
            }
            ETH_P_IPV6 if frame.len() >= IP + IPV6_HEADER_SIZE => {
                let start = IP + IPV6_HEADER_SIZE;
                let transport = start..start + usize::from(be16(frame, IPV6_LENGTH));
                (
                    true,
                    IPV6_ADDRESSES,
                    transport,
                    Some(frame[IPV6_NEXT_HEADER]),
                )
            }
            _ => return None,
        };
        let len = frame.get(transport.clone())?.len();
        let present = |protocol: &Protocol| {
            protocol_number == Some(*protocol as u8) && len >= protocol.checksum_offset() + 2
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

    /// Returns `None` for IPv6, whose header has no checksum.
    pub fn ip_checksum_is_good(&self, frame: &[u8]) -> Option<bool> {
        (!self.is_ipv6).then(|| self.ip_sum(frame) == 0)
    }

    /// Returns `None` if the packet has no TCP or UDP checksum.
    pub fn transport_checksum_is_good(&self, frame: &[u8]) -> Option<bool> {
        let protocol = self.protocol?;
        let omitted = protocol == Protocol::Udp
            && be16(frame, self.transport.start + protocol.checksum_offset()) == 0;
        (!omitted).then(|| self.transport_sum(frame, protocol) == 0)
    }
}

/// Fills in the IPv4 header checksum and the TCP or UDP checksum, if asked to and if the frame has
/// them.
pub fn fill_checksums(frame: &mut [u8], ip: bool, transport: bool) {
    let Some(packet) = Packet::parse(frame) else {
        return;
    };
    if ip && !packet.is_ipv6 {
        set_be16(frame, IPV4_CHECKSUM, 0);
        set_be16(frame, IPV4_CHECKSUM, packet.ip_sum(frame));
    }
    if let Some(protocol) = packet.protocol.filter(|_| transport) {
        let offset = packet.transport.start + protocol.checksum_offset();
        set_be16(frame, offset, 0);
        // A UDP checksum of zero means that there is none, so it is sent as 0xffff.
        let sum = packet.transport_sum(frame, protocol);
        set_be16(
            frame,
            offset,
            if sum == 0 && protocol == Protocol::Udp {
                0xffff
            } else {
                sum
            },
        );
    }
}

/// TCP segmentation: splits a large frame into frames with at most `segment_size` bytes of payload.
/// The IP length of the large frame is ignored.
pub fn segment(frame: &[u8], header_size: usize, segment_size: usize) -> Option<Vec<Vec<u8>>> {
    let (header, payload) = frame.split_at_checked(header_size)?;
    if header_size < IP + IPV6_HEADER_SIZE || segment_size == 0 {
        return None;
    }
    let is_ipv6 = header[IP] >> IP_VERSION_SHIFT == 6;
    let last = payload.len().div_ceil(segment_size).checked_sub(1)?;

    let build = |(index, chunk): (usize, &[u8])| {
        let mut frame = [header, chunk].concat();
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
