// SPDX-License-Identifier: GPL-2.0

//! Hashes, checksums and segmentation.

use std::net::{IpAddr, SocketAddr};

use crate::eth::packet::{checksum, fill_checksums, segment, Packet};
use crate::eth::rss::toeplitz;

/// The key of Microsoft's "Verifying the RSS Hash Calculation".
pub fn key() -> [u8; 40] {
    let key = "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa";
    hex::decode(key).unwrap().try_into().unwrap()
}

/// That page's source, destination, hash of the addresses, and hash with the ports.
pub const VECTORS: [(&str, &str, u32, u32); 8] = [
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
fn flow(source: &str, dest: &str) -> (Vec<u8>, Vec<u8>) {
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

/// A TCP frame to the first port of NIC 1, with FIN, PSH and ACK but no checksums.
pub fn tcp_frame(source: &str, dest: &str, payload: &[u8]) -> Vec<u8> {
    let (addresses, ports) = flow(source, dest);
    let length = 20 + payload.len() as u16;
    let ip = if addresses.len() == 8 {
        let [high, low] = (20 + length).to_be_bytes();
        vec![0x08, 0x00, 0x45, 0, high, low, 0, 0, 0x40, 0, 64, 6, 0, 0]
    } else {
        let [high, low] = length.to_be_bytes();
        vec![0x86, 0xdd, 0x60, 0, 0, 0, high, low, 6, 64]
    };
    let tcp = [
        0xff, 0xff, 0xff, 0xfe, 0, 0, 0, 0, 0x50, 0x19, 0, 0, 0, 0, 0, 0,
    ];
    [
        &[2, 0, 0, 0, 2, 1, 2, 0, 0, 0, 1, 1],
        &ip[..],
        &addresses,
        &ports,
        &tcp,
        payload,
    ]
    .concat()
}

#[test]
fn toeplitz_gives_the_published_hashes() {
    for (source, dest, without_ports, with_ports) in VECTORS {
        let (addresses, ports) = flow(source, dest);
        assert_eq!(toeplitz(&key(), &addresses), without_ports, "{source}");
        assert_eq!(
            toeplitz(&key(), &[addresses, ports].concat()),
            with_ports,
            "{source}"
        );
    }
}

#[test]
fn the_checksum_is_that_of_rfc_1071() {
    assert_eq!(
        checksum(&[&[0x00, 0x01, 0xf2, 0x03], &[0xf4, 0xf5, 0xf6, 0xf7]]),
        !0xddf2
    );
    assert_eq!(checksum(&[&[0x12]]), !0x1200);
}

#[test]
fn a_changed_byte_spoils_the_checksum() {
    let mut frame = tcp_frame(VECTORS[0].0, VECTORS[0].1, b"odd");
    fill_checksums(&mut frame, true, true);
    let verdicts = |frame: &[u8]| {
        let packet = Packet::parse(frame).unwrap();
        (
            packet.ip_checksum_is_good(frame),
            packet.transport_checksum_is_good(frame),
        )
    };
    assert_eq!(verdicts(&frame), (Some(true), Some(true)));
    *frame.last_mut().unwrap() ^= 1;
    assert_eq!(verdicts(&frame), (Some(true), Some(false)));
}

#[test]
fn segments_continue_the_sequence_and_only_the_last_ends_it() {
    for (source, dest, ..) in [VECTORS[0], VECTORS[5]] {
        let large = tcp_frame(source, dest, b"abcdefg");
        let frames = segment(&large, large.len() - 7, 3).unwrap();
        let expected: [(&[u8], u32, u8); 3] = [
            (b"abc", 0xffff_fffe, 0x10),
            (b"def", 1, 0x10),
            (b"g", 4, 0x19),
        ];
        assert_eq!(frames.len(), 3);
        for (frame, (payload, sequence, flags)) in frames.iter().zip(expected) {
            let packet = Packet::parse(frame).unwrap();
            assert_eq!(packet.transport_checksum_is_good(frame), Some(true));
            let tcp = &frame[packet.transport];
            assert_eq!(
                (&tcp[20..], &tcp[4..8], tcp[13]),
                (payload, &sequence.to_be_bytes()[..], flags)
            );
        }
    }
}
