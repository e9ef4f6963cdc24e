// SPDX-License-Identifier: GPL-2.0

//! Fast registration and invalidation.

use serde_json::json;

use super::guest::sge;
use super::kernel_driver::{
    connect, failed, psn, End, ALL_FEATURES, READ, SEND_INVALIDATE, START, WRITE,
};
use crate::queue::Sge;

/// Two ends, and the key with a new tag under which the second has registered an MR.
fn registered() -> (End, End, u32, [Sge; 2]) {
    let [a, mut b] = connect(json!({}));
    let (key, (buffer, halves)) = (b.fast_mr(2) + 1, b.registration());
    b.register(key, &buffer);
    assert_eq!(b.cqes(), [("mmq", 8, 1)]);
    (a, b, key, halves)
}

fn write(end: &mut End, key: u32, address: u64) {
    let data = end.rnic.buffer(b"abcd");
    end.post(WRITE, data, sge(address, key, 4));
}

#[test]
fn a_registered_mr_maps_its_pages() {
    let (mut a, b, key, halves) = registered();
    let back = a.rnic.buffer(&[0; 4]);
    write(&mut a, key, START);
    a.post(READ, back, sge(START, key, 4));
    assert_eq!(halves.map(|half| b.rnic.contents(half)), [b"ab", b"cd"]);
    assert_eq!(a.rnic.contents(back), b"abcd");
    let mr = &b.op("fast_mrs", json!({}))[0];
    assert_eq!([&mr["rkey"], &mr["pages"], &mr["length"]], [key, 2, 4]);
}

#[test]
fn an_old_tag_a_wrong_range_and_an_invalidated_key_give_no_access() {
    for (age, offset, invalidated) in [(1, 0, false), (0, 1, false), (0, 0, true)] {
        let (mut a, mut b, key, _) = registered();
        if invalidated {
            b.invalidate(key);
        }
        write(&mut a, key - age, START + offset);
        assert_eq!(a.cqes(), [("send", failed(0x162), psn(0))]);
    }
}

#[test]
fn a_send_can_invalidate() {
    let (mut a, mut b, key, _) = registered();
    b.receive(1);
    a.post(SEND_INVALIDATE, Sge::EMPTY, sge(0, key, 0));
    assert_eq!(b.rnic.cqes()[0][..4], [5, 0, psn(0), key]);
    assert_eq!(b.op("fast_mrs", json!({}))[0]["registered"], false);

    let (mut a, mut b, key, _) = registered();
    b.receive(1);
    a.post(SEND_INVALIDATE, Sge::EMPTY, sge(0, key + 1, 0));
    assert_eq!(a.cqes(), [("send", failed(0x162), psn(0))]);
    assert_eq!(b.op("fast_mrs", json!({}))[0]["registered"], true);
}

#[test]
fn a_bad_request_gives_its_vendor_code() {
    type Request = fn(&mut End, u32, &[u32]);
    let cases: [(u32, Request); 7] = [
        (0x220, |end, key, _| end.invalidate(key + 0x1_0000)),
        (0x222, |end, key, _| end.invalidate(key + 1)),
        (0x223, |end, _, _| {
            end.rnic.pd = end
                .rnic
                .guest
                .command("create_pd", &[("flags", 2)])
                .u64("pd");
            let key = end.fast_mr(1);
            end.invalidate(key);
        }),
        (0x224, |end, _, _| end.invalidate(end.rnic.key)),
        (0x225, |end, _, buffer| {
            let key = end.fast_mr(1);
            end.register(key, buffer);
        }),
        (0x226, |end, _, buffer| {
            let key = end.fast_mr(1);
            end.register(key, &buffer[16..]);
        }),
        (0x227, |end, key, buffer| end.register(key + 1, buffer)),
    ];
    for (code, request) in cases {
        let (_a, mut b, key, _) = registered();
        let (buffer, _) = b.registration();
        request(&mut b, key, &buffer);
        assert_eq!(b.cqes(), [("mmq", failed(code), 2)]);
    }
}

#[test]
fn a_malformed_buffer_is_a_violation() {
    for (word, flip, complaint) in [
        (0, 1, "not marked valid"),
        (2, 8, "not aligned"),
        (16, 1, "reserved bits"),
        (17, 1 << 22, "standing right"),
        (17, 1 << 24, "virtual addressing"),
    ] {
        let [mut a, _b] = connect(json!({}));
        let (key, (mut buffer, _)) = (a.fast_mr(2), a.registration());
        buffer[word] ^= flip;
        a.register(key, &buffer);
        a.rnic.guest.expect_violation(complaint);
    }

    let [mut a, _b] = connect(json!({}));
    let (key, (buffer, _)) = (a.fast_mr(2), a.registration());
    a.register(key, &buffer[..30]);
    a.rnic
        .guest
        .expect_violation("does not end with a descriptor");
}

#[test]
fn the_list_may_have_one_page_more_than_the_length_needs() {
    for (needed, is_legal) in [(8, true), (7, false)] {
        let [mut a, _b] = connect(json!({}));
        let (key, (two_pages, _)) = (a.fast_mr(9), a.registration());
        let mut buffer = [&two_pages[..2].repeat(16), &two_pages[16..]].concat();
        buffer[38] = (needed - 1) * 4096;
        a.register(key, &buffer);
        if is_legal {
            assert_eq!(a.cqes(), [("mmq", 8, 1)]);
        } else {
            a.rnic.guest.expect_violation("does not follow");
        }
    }
}

#[test]
fn the_buffer_is_oob_data_only_with_feature_bit_8() {
    let [mut a, _b] = connect(json!({"feature_flags": ALL_FEATURES & !(1 << 8)}));
    let (key, (buffer, _)) = (a.fast_mr(2), a.registration());
    let mut words = a.register_wqe(key, &buffer);
    words[1] &= !(1 << 11);
    a.post_mmq(&words);
    assert_eq!(a.cqes(), [("mmq", 8, 1)]);
    a.register(key, &buffer);
    a.rnic.guest.expect_violation("feature bit 8");
}

#[test]
fn a_fast_mr_needs_the_feature_a_willing_pd_and_a_sane_size() {
    for (withheld, pd_flags, pages, complaint) in [
        (1 << 9, 3, 1, "not offered"),
        (0, 1, 1, "does not allow fast MRs"),
        (0, 3, 505, "so many pages"),
    ] {
        let [mut a, _b] = connect(json!({"feature_flags": ALL_FEATURES & !withheld}));
        let guest = &mut a.rnic.guest;
        let pd = guest.command("create_pd", &[("flags", pd_flags)]).u64("pd");
        assert_ne!(
            guest.status(
                "create_mr",
                &[("pd", pd), ("type", 3), ("reserved_pages", pages)]
            ),
            0
        );
        guest.expect_violation(complaint);
    }
}
