// SPDX-License-Identifier: GPL-2.0

//! Address vectors, against `struct mana_ib_av`.

use std::net::Ipv6Addr;

use gdma::hw::av::{AddressVector, IpVersion, Path};
use zerocopy::IntoBytes;

fn gid(text: &str) -> [u8; 16] {
    text.parse::<Ipv6Addr>().unwrap().octets()
}

pub fn ipv6_path() -> Path {
    Path {
        ip_version: IpVersion::Ipv6,
        sgid: gid("1011:1213:1415:1617:1819:1a1b:1c1d:1e1f"),
        dgid: gid("2021:2223:2425:2627:2829:2a2b:2c2d:2e2f"),
        dmac: [0x30, 0x31, 0x32, 0x33, 0x34, 0x35],
        udp_src_port: 0xc1c2,
        flow_label: 0xf_1234,
        hop_limit: 0xfe,
        traffic_class: 0xb7,
    }
}

pub fn ipv4_path() -> Path {
    Path {
        ip_version: IpVersion::Ipv4,
        sgid: gid("::ffff:192.0.2.1"),
        dgid: gid("::ffff:198.51.100.7"),
        ..ipv6_path()
    }
}

#[test]
fn ipv6_addresses_are_reversed_whole() {
    let expected = [
        &[0x2f, 0x2e, 0x2d, 0x2c, 0x2b, 0x2a, 0x29, 0x28][..],
        &[0x27, 0x26, 0x25, 0x24, 0x23, 0x22, 0x21, 0x20],
        &[0x35, 0x34, 0x33, 0x32, 0x31, 0x30, 0xc2, 0xc1],
        &[0x1f, 0x1e, 0x1d, 0x1c, 0x1b, 0x1a, 0x19, 0x18],
        &[0x17, 0x16, 0x15, 0x14, 0x13, 0x12, 0x11, 0x10],
        &[0xfe, 0x00, 0xd0, 0x82, 0, 0, 0, 0],
    ];
    let vector = AddressVector::from(&ipv6_path());
    assert_eq!(vector.as_bytes(), expected.concat());
    assert_eq!(AddressVector::SIZE, 48);
}

#[test]
fn ipv4_addresses_are_reversed_in_place_and_only_the_destination_is_marked() {
    let expected = [
        &[0; 10][..],
        &[0xff, 0xff, 7, 100, 51, 198],
        &[0x35, 0x34, 0x33, 0x32, 0x31, 0x30, 0xc2, 0xc1],
        &[0; 12],
        &[1, 2, 0, 192],
        &[0xfe, 0x00, 0xd0, 0x02, 0, 0, 0, 0],
    ];
    let vector = AddressVector::from(&ipv4_path());
    assert_eq!(vector.as_bytes(), expected.concat());
}
