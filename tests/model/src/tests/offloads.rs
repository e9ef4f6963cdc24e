// SPDX-License-Identifier: GPL-2.0

//! RSS hashes, checksums and TCP segmentation.

use super::support::frames::{
    flow, rss_test_key, tcp_frame, FIRST_TCP_SEQUENCE, RSS_TEST_VECTORS, TCP_ACK, TCP_FIN,
    TCP_HEADER_SIZE, TCP_PSH,
};
use crate::eth::packet::{checksum, fill_checksums, segment, Packet};
use crate::eth::rss::toeplitz;

#[test]
fn toeplitz_gives_the_published_hashes() {
    for (source, dest, without_ports, with_ports) in RSS_TEST_VECTORS {
        let (addresses, ports) = flow(source, dest);
        assert_eq!(
            toeplitz(&rss_test_key(), &addresses),
            without_ports,
            "{source}"
        );
        assert_eq!(
            toeplitz(&rss_test_key(), &[addresses, ports].concat()),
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
fn a_changed_payload_byte_fails_the_tcp_checksum() {
    let mut frame = tcp_frame(RSS_TEST_VECTORS[0].0, RSS_TEST_VECTORS[0].1, b"odd");
    fill_checksums(&mut frame, true, true);
    let results = |frame: &[u8]| {
        let packet = Packet::parse(frame).unwrap();
        (
            packet.ip_checksum_is_good(frame),
            packet.transport_checksum_is_good(frame),
        )
    };
    assert_eq!(results(&frame), (Some(true), Some(true)));
    *frame.last_mut().unwrap() ^= 1;
    assert_eq!(results(&frame), (Some(true), Some(false)));
}

#[test]
fn segments_have_consecutive_sequence_numbers_and_only_the_last_has_fin() {
    for (source, dest, ..) in [RSS_TEST_VECTORS[0], RSS_TEST_VECTORS[5]] {
        let large = tcp_frame(source, dest, b"abcdefg");
        let frames = segment(&large, large.len() - 7, 3).unwrap();
        let expected: [(&[u8], u32, u8); 3] = [
            (b"abc", FIRST_TCP_SEQUENCE, TCP_ACK),
            (b"def", 1, TCP_ACK),
            (b"g", 4, TCP_FIN | TCP_PSH | TCP_ACK),
        ];
        assert_eq!(frames.len(), 3);
        for (frame, (payload, sequence, flags)) in frames.iter().zip(expected) {
            let packet = Packet::parse(frame).unwrap();
            assert_eq!(packet.transport_checksum_is_good(frame), Some(true));
            let tcp = &frame[packet.transport];
            assert_eq!(
                (&tcp[TCP_HEADER_SIZE..], &tcp[4..8], tcp[13]),
                (payload, &sequence.to_be_bytes()[..], flags)
            );
        }
    }
}
