// SPDX-License-Identifier: GPL-2.0

//! Each quirk changes the fields that it documents, and no others.

use serde_json::json;

use super::support::guest::{build_request, guests, Guest};
use super::support::hw::{
    ALL_FEATURES, CQE_INFO, CQE_TYPE_MASK, CQE_UD, DEFAULT_FEATURES, EQE_COMPLETION, EQE_QP_FATAL,
    MASK_24_BITS, OOB_SIGNALED, STATUS_MORE_ENTRIES,
};
use super::support::rnic::{rnics, ud_send_wqe, QKEY};
use crate::bits::le_word;

const ALL_ONES: u32 = u32::MAX;

// Word indices in a reply.
const REPLY_OPCODE: usize = 1;
const REPLY_VERSION: usize = 2;
const REPLY_SIZE: usize = 3;
const REPLY_DEVICE: usize = 4;
const REPLY_ACTIVITY: usize = 5;
const REPLY_STATUS: usize = 6;
const REPLY_BODY: usize = 8;
/// In the reply to `query_max_resources`.
const MAX_DOORBELLS: usize = 13;
/// In the reply to `query_adapter_caps`.
const FEATURE_FLAGS: usize = 26;

// Word indices in the two CQEs of `loopback`, concatenated.
const RECV_TYPE: usize = 0;
const RECV_MSG_LEN: usize = 1;
const RECV_IMM_DATA: usize = 3;
const RECV_INFO: usize = CQE_INFO;
const SEND_TYPE: usize = 16;
const SEND_OFFSETS: usize = 17;
const SEND_INFO: usize = 16 + CQE_INFO;

const SGE_OFFSET_MASK: u32 = 0x1f;
const SUBTYPE_MASK: u32 = 3;

// The reserved bits in words of CQEs and EQEs.
const RECV_TYPE_RESERVED: u32 = !CQE_TYPE_MASK;
const SEND_TYPE_RESERVED: u32 = ALL_ONES << 17;
const ID_RESERVED: u32 = !MASK_24_BITS;
const CQE_INFO_RESERVED: u32 = 0xf << 25;
const EQE_INFO_RESERVED: u32 = 0x1fff_ff00;

fn turn_on(guest: &Guest, quirk: Option<&str>) {
    guest.op("configure", json!({"quirks": Vec::from_iter(quirk)}));
}

fn reply_words(quirk: Option<&str>, name: &str) -> Vec<u32> {
    let [mut guest] = guests();
    turn_on(&guest, quirk);
    let reply = guest
        .send_raw_request(&build_request(name, &[("activity", 77)], &[]).bytes)
        .unwrap();
    if let Some(quirk) = quirk {
        assert_ne!(guest.op("quirks", json!({}))[quirk], 0, "{quirk}");
    }
    (0..reply.len() / 4)
        .map(|index| le_word(&reply, index))
        .collect()
}

/// The index and new value of each word that differs.
fn changed_words(usual: &[u32], found: &[u32]) -> Vec<(usize, u32)> {
    let pairs = usual.iter().zip(found).enumerate();
    pairs
        .filter(|(_, (old, new))| old != new)
        .map(|(index, (_, &new))| (index, new))
        .collect()
}

#[test]
fn reply_quirks_change_only_the_expected_words() {
    let (pd, caps, refused) = ("create_pd", "query_adapter_caps", "create_dm");
    let junk = 0x5a5a_5a5a;
    for (quirk, command, length, expected) in [
        ("opcode_not_echoed", pd, 12, &[(REPLY_OPCODE, 0)][..]),
        ("version_not_echoed", pd, 12, &[(REPLY_VERSION, 0)]),
        ("device_not_echoed", pd, 12, &[(REPLY_DEVICE, ALL_ONES)]),
        ("activity_not_echoed", pd, 12, &[(REPLY_ACTIVITY, 0)]),
        ("own_activity_ids", pd, 12, &[(REPLY_ACTIVITY, 1)]),
        ("reply_size_unset", pd, 12, &[(REPLY_SIZE, 0)]),
        ("reply_size_padded", pd, 12, &[(REPLY_SIZE, 64)]),
        (
            "reply_reserved_junk",
            pd,
            12,
            &[(0, ALL_ONES), (7, ALL_ONES), (11, ALL_ONES)],
        ),
        (
            "reply_unused_junk",
            "query_max_resources",
            18,
            &[(MAX_DOORBELLS, ALL_ONES)],
        ),
        (
            "reply_unused_zero",
            "query_max_resources",
            18,
            &[(MAX_DOORBELLS, 0)],
        ),
        ("replies_without_padding", pd, 11, &[(REPLY_SIZE, 44)]),
        (
            "old_reply_versions",
            caps,
            26,
            &[(REPLY_VERSION, 1), (REPLY_SIZE, 104)],
        ),
        ("longer_replies", pd, 14, &[(REPLY_SIZE, 56)]),
        (
            "success_as_more_entries",
            pd,
            12,
            &[(REPLY_STATUS, STATUS_MORE_ENTRIES)],
        ),
        (
            "refusals_with_junk",
            refused,
            10,
            &[(REPLY_BODY, junk), (REPLY_BODY + 1, junk)],
        ),
        ("refusals_without_body", refused, 8, &[(REPLY_SIZE, 32)]),
        (
            "unknown_feature_bits",
            caps,
            28,
            &[
                (FEATURE_FLAGS, !(ALL_FEATURES & !DEFAULT_FEATURES) as u32),
                (FEATURE_FLAGS + 1, ALL_ONES),
            ],
        ),
        (
            "handles_from_zero",
            pd,
            12,
            &[(REPLY_BODY, 0), (REPLY_BODY + 1, 0)],
        ),
    ] {
        let (usual, found) = (
            reply_words(None, command),
            reply_words(Some(quirk), command),
        );
        assert_eq!(
            (found.len(), &changed_words(&usual, &found)[..]),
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

/// Sends a datagram of one byte from a QP to itself, and returns the CQEs. The receive's CQE comes
/// first.
fn loopback(quirk: Option<&str>, flags: u32) -> Vec<[u32; 16]> {
    let [mut rnic] = rnics();
    let mut qp = rnic.ud_qp();
    let (buffer, sges) = (rnic.buffer(&[0; 41]), [rnic.av(0, 0), rnic.buffer(b"x")]);
    turn_on(&rnic.guest, quirk);
    rnic.post_recv(&mut qp, &[buffer]);
    let send = ud_send_wqe(flags, qp.rq.id, QKEY, &sges);
    rnic.post_send(&mut qp, &send);
    rnic.cqes()
}

#[test]
fn cqe_quirks_change_only_the_expected_words() {
    let usual = loopback(None, OOB_SIGNALED).concat();
    for (quirk, expected) in [
        (
            "cqe_unused_junk",
            &[(RECV_IMM_DATA, ALL_ONES), (SEND_OFFSETS, SGE_OFFSET_MASK)][..],
        ),
        (
            "cqe_subtype_bits",
            &[
                (RECV_INFO, usual[RECV_INFO] | SUBTYPE_MASK),
                (SEND_INFO, usual[SEND_INFO] | SUBTYPE_MASK),
            ],
        ),
        ("padded_receive_lengths", &[(RECV_MSG_LEN, 44)]),
        ("receive_lengths_with_crc", &[(RECV_MSG_LEN, 45)]),
        ("unknown_cqe_types", &[(RECV_TYPE, 20), (SEND_TYPE, 63)]),
    ] {
        let found = loopback(Some(quirk), OOB_SIGNALED).concat();
        assert_eq!(changed_words(&usual, &found), expected, "{quirk}");
    }
    let [receive, send] = loopback(Some("cqe_reserved_junk"), OOB_SIGNALED)[..] else {
        panic!("not two CQEs")
    };
    assert_eq!(
        receive[..6],
        [
            RECV_TYPE_RESERVED | CQE_UD,
            41,
            usual[2] | ID_RESERVED,
            0,
            0,
            ALL_ONES
        ]
    );
    assert_eq!(send[..3], [SEND_TYPE_RESERVED | CQE_UD, 0, ALL_ONES]);
    assert_eq!(send[CQE_INFO], usual[SEND_INFO] | CQE_INFO_RESERVED);
}

#[test]
fn some_quirks_add_cqes() {
    let types_and_queues = |quirk, flags| -> Vec<_> {
        let cqes = loopback(quirk, flags);
        cqes.iter()
            .map(|cqe| (cqe[0], cqe[CQE_INFO] & MASK_24_BITS))
            .collect()
    };
    let [receive, send] = types_and_queues(None, OOB_SIGNALED)[..] else {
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
fn eqe_quirks_change_or_add_events() {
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
    assert_eq!(
        events(Some("eqe_reserved_junk")),
        [
            [fatal[0], ALL_ONES, ALL_ONES, fatal[3] | EQE_INFO_RESERVED],
            [
                completion[0] | ID_RESERVED,
                ALL_ONES,
                ALL_ONES,
                completion[3] | EQE_INFO_RESERVED
            ]
        ]
    );
    assert_eq!(
        events(Some("fatal_event_subtype_bits"))[0][0],
        fatal[0] | SUBTYPE_MASK
    );
    let types = events(Some("unknown_eqe_types"))
        .into_iter()
        .map(|eqe| eqe[3] as u8);
    assert_eq!(
        types.collect::<Vec<_>>(),
        [2, EQE_QP_FATAL, 63, EQE_COMPLETION]
    );
}
