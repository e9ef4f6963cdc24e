// SPDX-License-Identifier: GPL-2.0

//! Fast registration and invalidation.

use serde_json::json;

use super::support::guest::sge;
use super::support::hw::{
    wqe_word, ALL_FEATURES, CQE_MMQ_DONE, CQE_SEND_INV, DESCRIPTOR_ADDRESSING_SHIFT,
    DESCRIPTOR_LENGTH, DESCRIPTOR_MAY_INVALIDATE, DESCRIPTOR_OPTIONS, ERR_KEY_ILLEGAL,
    ERR_KEY_NOT_FAST, ERR_KEY_NOT_FOUND, ERR_KEY_PD, ERR_KEY_TAG, ERR_NAK_ACCESS,
    ERR_TOO_FEW_PAGES, ERR_TOO_MANY_PAGES, FEATURE_EXTENDED_WQES, FEATURE_REG_MR_AS_OOB,
    HEADER_OOB_IN_SGL, MR_TYPE_FAST, MR_TYPE_MW1, MR_TYPE_MW2, PAGE_VALID, PD_ALLOW_FAST_MR,
    PD_ALLOW_GPA_MR, WQE_READ, WQE_SEND_INV, WQE_WRITE,
};
use super::support::kernel_rc::{connect, error_word, Endpoint, DESCRIPTOR, FAST_MR_IOVA};
use super::support::rnic::psn;
use crate::queue::wqe::Sge;

/// Connects two endpoints, and registers a fast MR with a new tag at the second. Returns the
/// endpoints, the MR's rkey, and the MR's two parts.
fn connect_with_mr() -> (Endpoint, Endpoint, u32, [Sge; 2]) {
    let [a, mut b] = connect(json!({}));
    let (key, (buffer, parts)) = (b.fast_mr(2) + 1, b.reg_mr_buffer());
    b.register(key, &buffer);
    assert_eq!(b.cqes(), [("mmq", CQE_MMQ_DONE, 1)]);
    (a, b, key, parts)
}

fn write(end: &mut Endpoint, key: u32, address: u64) {
    let data = end.rnic.buffer(b"abcd");
    end.post(WQE_WRITE, data, sge(address, key, 4));
}

#[test]
fn a_registered_mr_maps_its_pages() {
    let (mut a, b, key, parts) = connect_with_mr();
    let back = a.rnic.buffer(&[0; 4]);
    write(&mut a, key, FAST_MR_IOVA);
    a.post(WQE_READ, back, sge(FAST_MR_IOVA, key, 4));
    assert_eq!(parts.map(|part| b.rnic.read_buffer(part)), [b"ab", b"cd"]);
    assert_eq!(a.rnic.read_buffer(back), b"abcd");
    let mr = &b.op("fast_mrs", json!({}))[0];
    assert_eq!([&mr["rkey"], &mr["pages"], &mr["length"]], [key, 2, 4]);
}

#[test]
fn an_old_tag_a_wrong_range_and_an_invalidated_key_give_no_access() {
    for (tags_ago, offset, invalidated) in [(1, 0, false), (0, 1, false), (0, 0, true)] {
        let (mut a, mut b, key, _) = connect_with_mr();
        if invalidated {
            b.invalidate(key);
        }
        write(&mut a, key - tags_ago, FAST_MR_IOVA + offset);
        assert_eq!(a.cqes(), [("send", error_word(ERR_NAK_ACCESS), psn(0))]);
    }
}

#[test]
fn only_a_type_2_window_can_be_invalidated() {
    for (mw_type, outcome) in [
        (MR_TYPE_MW1, error_word(ERR_KEY_NOT_FAST)),
        (MR_TYPE_MW2, CQE_MMQ_DONE),
    ] {
        let [mut a, _b] = connect(json!({}));
        let window = a
            .rnic
            .guest
            .command("create_mr", &[("pd", a.rnic.pd), ("type", mw_type)]);
        a.invalidate(window.u32("rkey"));
        assert_eq!(a.cqes(), [("mmq", outcome, 1)]);
    }
}

#[test]
fn a_send_with_invalidate_needs_the_current_rkey() {
    let (mut a, mut b, key, _) = connect_with_mr();
    b.post_recv(1);
    a.post(WQE_SEND_INV, Sge::EMPTY, sge(0, key, 0));
    assert_eq!(b.rnic.cqes()[0][..4], [CQE_SEND_INV, 0, psn(0), key]);
    assert_eq!(b.op("fast_mrs", json!({}))[0]["registered"], false);

    let (mut a, mut b, key, _) = connect_with_mr();
    b.post_recv(1);
    a.post(WQE_SEND_INV, Sge::EMPTY, sge(0, key + 1, 0));
    assert_eq!(a.cqes(), [("send", error_word(ERR_NAK_ACCESS), psn(0))]);
    assert_eq!(b.op("fast_mrs", json!({}))[0]["registered"], true);
}

#[test]
fn a_bad_reg_mr_or_local_inv_gives_its_vendor_error() {
    type PostRequest = fn(&mut Endpoint, u32, &[u32]);
    let cases: [(u32, PostRequest); 7] = [
        (ERR_KEY_NOT_FOUND, |end, key, _| {
            end.invalidate(key + 0x1_0000)
        }),
        (ERR_KEY_TAG, |end, key, _| end.invalidate(key + 1)),
        (ERR_KEY_PD, |end, _, _| {
            end.rnic.pd = end
                .rnic
                .guest
                .command("create_pd", &[("flags", PD_ALLOW_FAST_MR)])
                .u64("pd");
            let key = end.fast_mr(1);
            end.invalidate(key);
        }),
        (ERR_KEY_NOT_FAST, |end, _, _| end.invalidate(end.rnic.lkey)),
        (ERR_TOO_MANY_PAGES, |end, _, buffer| {
            let key = end.fast_mr(1);
            end.register(key, buffer);
        }),
        (ERR_TOO_FEW_PAGES, |end, _, buffer| {
            let key = end.fast_mr(1);
            end.register(key, &buffer[DESCRIPTOR..]);
        }),
        (ERR_KEY_ILLEGAL, |end, key, buffer| {
            end.register(key + 1, buffer)
        }),
    ];
    for (code, request) in cases {
        let (_a, mut b, key, _) = connect_with_mr();
        let (buffer, _) = b.reg_mr_buffer();
        request(&mut b, key, &buffer);
        assert_eq!(b.cqes(), [("mmq", error_word(code), 2)]);
    }
}

#[test]
fn a_malformed_reg_mr_buffer_is_a_violation() {
    for (word, flip, violation) in [
        (0, PAGE_VALID as u32, "not marked valid"),
        (2, 8, "not aligned"),
        (DESCRIPTOR, 1, "reserved bits"),
        (
            DESCRIPTOR + DESCRIPTOR_OPTIONS,
            DESCRIPTOR_MAY_INVALIDATE,
            "standing right",
        ),
        (
            DESCRIPTOR + DESCRIPTOR_OPTIONS,
            1 << DESCRIPTOR_ADDRESSING_SHIFT,
            "virtual addressing",
        ),
    ] {
        let [mut a, _b] = connect(json!({}));
        let (key, (mut buffer, _)) = (a.fast_mr(2), a.reg_mr_buffer());
        buffer[word] ^= flip;
        a.register(key, &buffer);
        a.rnic.guest.expect_violation(violation);
    }

    let [mut a, _b] = connect(json!({}));
    let (key, (buffer, _)) = (a.fast_mr(2), a.reg_mr_buffer());
    a.register(key, &buffer[..30]);
    a.rnic
        .guest
        .expect_violation("does not end with a descriptor");
}

#[test]
fn the_page_list_may_have_one_page_more_than_the_length_needs() {
    for (needed, is_legal) in [(8, true), (7, false)] {
        let [mut a, _b] = connect(json!({}));
        let (key, (two_pages, _)) = (a.fast_mr(9), a.reg_mr_buffer());
        let mut buffer = [&two_pages[..2].repeat(16), &two_pages[DESCRIPTOR..]].concat();
        buffer[2 * DESCRIPTOR + DESCRIPTOR_LENGTH] = (needed - 1) * 4096;
        a.register(key, &buffer);
        if is_legal {
            assert_eq!(a.cqes(), [("mmq", CQE_MMQ_DONE, 1)]);
        } else {
            a.rnic.guest.expect_violation("does not follow");
        }
    }
}

#[test]
fn the_reg_mr_buffer_is_oob_data_only_with_the_feature() {
    let [mut a, _b] = connect(json!({"feature_flags": ALL_FEATURES & !FEATURE_REG_MR_AS_OOB}));
    let (key, (buffer, _)) = (a.fast_mr(2), a.reg_mr_buffer());
    let mut words = a.reg_mr_wqe(key, &buffer);
    words[wqe_word::FLAGS] &= !HEADER_OOB_IN_SGL;
    a.post_mmq(&words);
    assert_eq!(a.cqes(), [("mmq", CQE_MMQ_DONE, 1)]);
    a.register(key, &buffer);
    a.rnic.guest.expect_violation("feature bit 8");
}

#[test]
fn a_fast_mr_needs_the_feature_the_pd_flag_and_at_most_504_pages() {
    let both = PD_ALLOW_GPA_MR | PD_ALLOW_FAST_MR;
    for (missing_features, pd_flags, pages, violation) in [
        (FEATURE_EXTENDED_WQES, both, 1, "not offered"),
        (0, PD_ALLOW_GPA_MR, 1, "does not allow fast MRs"),
        (0, both, 505, "so many pages"),
    ] {
        let [mut a, _b] = connect(json!({"feature_flags": ALL_FEATURES & !missing_features}));
        let guest = &mut a.rnic.guest;
        let pd = guest.command("create_pd", &[("flags", pd_flags)]).u64("pd");
        assert_ne!(
            guest.command_status(
                "create_mr",
                &[
                    ("pd", pd),
                    ("type", MR_TYPE_FAST),
                    ("reserved_pages", pages)
                ]
            ),
            0
        );
        guest.expect_violation(violation);
    }
}
