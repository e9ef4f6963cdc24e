// SPDX-License-Identifier: GPL-2.0

//! Ethernet frames and RSS test vectors.

use std::net::{IpAddr, SocketAddr};

pub const TCP_FIN: u8 = 0x01;
pub const TCP_PSH: u8 = 0x08;
pub const TCP_ACK: u8 = 0x10;
pub const TCP_HEADER_SIZE: usize = 20;

/// Chosen so that sequence numbers wrap after two bytes.
pub const FIRST_TCP_SEQUENCE: u32 = 0xffff_fffe;

/// The first byte of an IPv4 header without options.
pub const IPV4_VERSION_AND_IHL: u8 = 0x45;
const IPV4_HEADER_SIZE: u16 = 20;
const IPV4_DONT_FRAGMENT: u16 = 0x4000;
const IPV6_VERSION: u8 = 0x60;
const IPPROTO_TCP: u8 = 6;
const HOP_LIMIT: u8 = 64;
const ETH_P_IP: u16 = 0x0800;
const ETH_P_IPV6: u16 = 0x86dd;

/// The key of Microsoft's "Verifying the RSS Hash Calculation".
pub fn rss_test_key() -> [u8; 40] {
    let key = "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa";
    hex::decode(key).unwrap().try_into().unwrap()
}

/// That document's test vectors: source, destination, hash of the addresses, and hash of the
/// addresses and ports.
pub const RSS_TEST_VECTORS: [(&str, &str, u32, u32); 8] = [
    (
        "66.9.149.187:2794",
        "161.142.100.80:1766",
        0x323e_8fc2,
        0x51cc_c178,
    ),
    (
        "199.92.111.2:14230",
        "65.69.140.83:4739",
        0xd718_262a,
        0xc626_b0ea,
    ),
    (
        "24.19.198.95:12898",
        "12.22.207.184:38024",
        0xd2d0_a5de,
        0x5c2b_394a,
    ),
    (
        "38.27.205.30:48228",
        "209.142.163.6:2217",
        0x8298_9176,
        0xafc7_327f,
    ),
    (
        "153.39.163.191:44251",
        "202.188.127.2:1303",
        0x5d18_09c5,
        0x10e8_28a2,
    ),
    (
        "[3ffe:2501:200:1fff::7]:2794",
        "[3ffe:2501:200:3::1]:1766",
        0x2cc1_8cd5,
        0x4020_7d3d,
    ),
    (
        "[3ffe:501:8::260:97ff:fe40:efab]:14230",
        "[ff02::1]:4739",
        0x0f0c_461c,
        0xdde5_1bbf,
    ),
    (
        "[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251",
        "[fe80::200:f8ff:fe21:67cf]:38024",
        0x4b61_e985,
        0x02d1_feef,
    ),
];

/// The addresses and the ports of a flow, as on the wire.
pub fn flow(source: &str, dest: &str) -> (Vec<u8>, Vec<u8>) {
    let ends = [source, dest].map(|end| end.parse::<SocketAddr>().unwrap());
    let addresses = ends.map(|end| match end.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    });
    (
        addresses.concat(),
        ends.map(|end| end.port().to_be_bytes()).concat(),
    )
}

/// Builds a TCP frame to the first port of NIC 1, with FIN, PSH and ACK set and no checksums.
pub fn tcp_frame(source: &str, dest: &str, payload: &[u8]) -> Vec<u8> {
    let (dest_mac, source_mac) = ([2, 0, 0, 0, 2, 1], [2, 0, 0, 0, 1, 1]);
    let (addresses, ports) = flow(source, dest);
    let tcp_length = (TCP_HEADER_SIZE + payload.len()) as u16;
    let is_ipv4 = addresses.len() == 8;
    let type_and_ip_header = if is_ipv4 {
        [
            ETH_P_IP.to_be_bytes(),
            [IPV4_VERSION_AND_IHL, 0],
            (IPV4_HEADER_SIZE + tcp_length).to_be_bytes(),
            [0; 2], // Identification.
            IPV4_DONT_FRAGMENT.to_be_bytes(),
            [HOP_LIMIT, IPPROTO_TCP],
            [0; 2], // Checksum.
        ]
        .concat()
    } else {
        [
            ETH_P_IPV6.to_be_bytes(),
            [IPV6_VERSION, 0],
            [0; 2], // Flow label.
            tcp_length.to_be_bytes(),
            [IPPROTO_TCP, HOP_LIMIT],
        ]
        .concat()
    };
    let data_offset = (TCP_HEADER_SIZE as u8 / 4) << 4;
    [
        &dest_mac[..],
        &source_mac,
        &type_and_ip_header,
        &addresses,
        &ports,
        &FIRST_TCP_SEQUENCE.to_be_bytes(),
        &[0; 4], // Acknowledgement number.
        &[data_offset, TCP_FIN | TCP_PSH | TCP_ACK],
        &[0; 6], // Window, checksum and urgent pointer.
        payload,
    ]
    .concat()
}
