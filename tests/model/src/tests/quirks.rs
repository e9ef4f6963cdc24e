// SPDX-License-Identifier: GPL-2.0

//! Each quirk changes what it says, and nothing else.

use serde_json::json;

use super::guest::{guests, request, Guest};
use super::verbs::{datagram, rnics, QKEY, SIGNALLED};
use crate::bits::word;

const ALL: u32 = u32::MAX;

fn turn_on(guest: &Guest, quirk: Option<&str>) {
    guest.op("configure", json!({"quirks": Vec::from_iter(quirk)}));
}

fn reply_words(quirk: Option<&str>, name: &str) -> Vec<u32> {
    let [mut guest] = guests();
    turn_on(&guest, quirk);
    let reply = guest
        .exchange(&request(name, &[("activity", 77)], &[]).bytes)
        .unwrap();
    if let Some(quirk) = quirk {
        assert_ne!(guest.op("quirks", json!({}))[quirk], 0, "{quirk}");
    }
    (0..reply.len() / 4)
        .map(|index| word(&reply, index))
        .collect()
}

/// The index and new value of each word that differs.
fn changes(usual: &[u32], found: &[u32]) -> Vec<(usize, u32)> {
    let pairs = usual.iter().zip(found).enumerate();
    pairs
        .filter(|(_, (old, new))| old != new)
        .map(|(index, (_, &new))| (index, new))
        .collect()
}

#[test]
fn a_quirk_changes_these_words_of_a_reply() {
    let (pd, caps, refused) = ("create_pd", "query_adapter_caps", "create_dm");
    let junk = 0x5a5a_5a5a;
    for (quirk, command, length, expected) in [
        ("opcode_not_echoed", pd, 12, &[(1, 0)][..]),
        ("version_not_echoed", pd, 12, &[(2, 0)]),
        ("device_not_echoed", pd, 12, &[(4, ALL)]),
        ("activity_not_echoed", pd, 12, &[(5, 0)]),
        ("own_activity_ids", pd, 12, &[(5, 1)]),
        ("reply_size_unset", pd, 12, &[(3, 0)]),
        ("reply_size_padded", pd, 12, &[(3, 64)]),
        (
            "reply_reserved_junk",
            pd,
            12,
            &[(0, ALL), (7, ALL), (11, ALL)],
        ),
        ("reply_unused_junk", "query_max_resources", 18, &[(13, ALL)]),
        ("reply_unused_zero", "query_max_resources", 18, &[(13, 0)]),
        ("replies_without_padding", pd, 11, &[(3, 44)]),
        ("old_reply_versions", caps, 26, &[(2, 1), (3, 104)]),
        ("longer_replies", pd, 14, &[(3, 56)]),
        ("success_as_more_entries", pd, 12, &[(6, 0x105)]),
        ("refusals_with_junk", refused, 10, &[(8, junk), (9, junk)]),
        ("refusals_without_body", refused, 8, &[(3, 32)]),
        (
            "unknown_feature_bits",
            caps,
            28,
            &[(26, !0xc380), (27, ALL)],
        ),
        ("handles_from_zero", pd, 12, &[(8, 0), (9, 0)]),
    ] {
        let (usual, found) = (
            reply_words(None, command),
            reply_words(Some(quirk), command),
        );
        assert_eq!(
            (found.len(), &changes(&usual, &found)[..]),
            (length, expected),
            "{quirk}"
        );
    }
}

#[test]
fn understated_limits_are_not_enforced() {
    let [mut guest] = guests();
    turn_on(&guest, Some("understated_limits"));
    assert_eq!(
        guest.command("query_adapter_caps", &[]).u32("max_pd_count"),
        1
    );
    guest.command("create_pd", &[]);
    guest.command("create_pd", &[]);
}

/// The CQEs of a datagram of one byte that a QP sends to itself. The receive's comes first.
fn loopback(quirk: Option<&str>, flags: u32) -> Vec<[u32; 16]> {
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let (buffer, sges) = (rnic.buffer(&[0; 41]), [rnic.av(0, 0), rnic.buffer(b"x")]);
    turn_on(&rnic.guest, quirk);
    rnic.post_recv(&mut qp, &[buffer]);
    let send = datagram(flags, qp.rq.id, QKEY, &sges);
    rnic.post_send(&mut qp, &send);
    rnic.cqes()
}

#[test]
fn a_quirk_changes_these_words_of_a_datagrams_cqes() {
    let usual = loopback(None, SIGNALLED).concat();
    for (quirk, expected) in [
        ("cqe_unused_junk", &[(3, ALL), (17, 0x1f)][..]),
        (
            "cqe_subtype_bits",
            &[(15, usual[15] | 3), (31, usual[31] | 3)],
        ),
        ("padded_receive_lengths", &[(1, 44)]),
        ("receive_lengths_with_crc", &[(1, 45)]),
        ("unknown_cqe_types", &[(0, 20), (16, 63)]),
    ] {
        let found = loopback(Some(quirk), SIGNALLED).concat();
        assert_eq!(changes(&usual, &found), expected, "{quirk}");
    }
    let [receive, send] = loopback(Some("cqe_reserved_junk"), SIGNALLED)[..] else {
        panic!("not two CQEs")
    };
    assert_eq!(receive[..6], [!0xfe, 41, usual[2] | 0xff << 24, 0, 0, ALL]);
    assert_eq!(send[..3], [ALL << 17 | 1, 0, ALL]);
    assert_eq!(send[15], usual[31] | 0xf << 25);
}

#[test]
fn a_quirk_adds_cqes() {
    let types_and_queues = |quirk, flags| -> Vec<_> {
        let cqes = loopback(quirk, flags);
        cqes.iter()
            .map(|cqe| (cqe[0], cqe[15] & 0xff_ffff))
            .collect()
    };
    let [receive, send] = types_and_queues(None, SIGNALLED)[..] else {
        panic!("not two CQEs")
    };
    for (quirk, expected) in [
        (None, &[receive][..]),
        (Some("unsignalled_send_cqes"), &[receive, send]),
        (Some("extra_cqes_for_no_queue"), &[(20, 0xff_fffc), receive]),
        (
            Some("extra_cqes_for_live_queues"),
            &[(20, receive.1), receive],
        ),
    ] {
        assert_eq!(types_and_queues(quirk, 0), expected);
    }
}

#[test]
fn a_quirk_changes_or_adds_events() {
    let events = |quirk| {
        let [mut rnic] = rnics();
        rnic.ud_qp();
        turn_on(&rnic.guest, quirk);
        rnic.guest.op("qp_fatal", json!({}));
        rnic.guest.op("cq_event", json!({}));
        rnic.guest.poll::<4>(&mut rnic.eq)
    };
    let [fatal, completion] = events(None)[..] else {
        panic!("not two events")
    };
    let reserved = 0x1fff_ff00;
    assert_eq!(
        events(Some("eqe_reserved_junk")),
        [
            [fatal[0], ALL, ALL, fatal[3] | reserved],
            [
                completion[0] | 0xff << 24,
                ALL,
                ALL,
                completion[3] | reserved
            ]
        ]
    );
    assert_eq!(events(Some("fatal_event_subtype_bits"))[0][0], fatal[0] | 3);
    let types = events(Some("unknown_eqe_types"))
        .into_iter()
        .map(|eqe| eqe[3] as u8);
    assert_eq!(types.collect::<Vec<_>>(), [2, 176, 63, 3]);
}
