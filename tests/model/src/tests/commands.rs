// SPDX-License-Identifier: GPL-2.0

//! The lives of objects.

use serde_json::json;

use super::guest::{guests, request, sge, PAGE};
use super::verbs::{rnics, ERR, KERNEL_PAGE, RTS};
use crate::keys::{Denied, LOCAL_READ, LOCAL_WRITE, REMOTE_READ};

#[test]
fn a_region_is_usable_once_all_its_pages_have_come() {
    let [mut guest] = guests();
    let pd = guest.command("create_pd", &[]).u64("pd");
    let fields = [("length", 3 * PAGE), ("page_count", 3), ("list_length", 1)];
    let reply = guest.send(&request("create_dma_region", &fields, &[PAGE]));
    assert_eq!(reply.u32("status"), 0x105);
    let region = reply.u64("region");
    let mr = [("pd", pd), ("type", 4), ("region", region), ("rights", 1)];
    guest.status("create_mr", &mr);
    guest.expect_violation("lacks pages");

    let mut add = |pages: &[u64]| {
        let fields = [("region", region), ("list_length", pages.len() as u64)];
        guest
            .send(&request("add_pages", &fields, pages))
            .u32("status")
    };
    assert_eq!(
        [add(&[PAGE]), add(&[PAGE, PAGE]), add(&[PAGE])],
        [0x105, 1, 0]
    );
    guest.expect_violation("too many pages");
    guest.command("create_mr", &mr);
    guest.status("destroy_dma_region", &[("region", region)]);
    guest.expect_violation("does not exist");
}

#[test]
fn a_region_that_does_not_add_up_is_a_violation() {
    let [mut guest] = guests();
    guest.region(&[PAGE], 1, PAGE);
    guest.expect_violation("page count");
    guest.region(&[PAGE + 8], 0, PAGE);
    guest.expect_violation("not aligned");
    guest.region(&[PAGE, PAGE], PAGE, 1);
    guest.expect_violation("offset");
}

#[test]
fn a_key_checks_domain_rights_and_bounds() {
    let [mut guest] = guests();
    let pd = guest.command("create_pd", &[]);
    let (low, high) = (guest.allocate(1), guest.allocate(1));
    guest.write(high + PAGE - 2, b"ab");
    guest.write(low, b"cd");
    let region = guest.region(&[high, low], PAGE - 2, 4);
    let start = 0x7fff_0ffe;
    let mr = guest.command(
        "create_mr",
        &[
            ("pd", pd.u64("pd")),
            ("type", 2),
            ("region", region),
            ("start", start),
            ("rights", 5),
        ],
    );
    let (pd, lkey, rkey) = (pd.u32("pd_id"), mr.u32("lkey"), mr.u32("rkey"));

    let nic = guest.nic();
    let read = |pd, sge, right| nic.objects.keys.gather(&nic.memory, pd, &[sge], right);
    assert_eq!(read(pd, sge(start, lkey, 4), LOCAL_READ).unwrap(), b"abcd");
    assert_eq!(
        read(pd, sge(start + 1, rkey, 2), REMOTE_READ).unwrap(),
        b"bc"
    );
    assert_eq!(
        read(pd + 1, sge(start, lkey, 4), LOCAL_READ),
        Err(Denied::Key)
    );
    assert_eq!(read(pd, sge(start, lkey, 4), REMOTE_READ), Err(Denied::Key));
    assert_eq!(
        read(pd, sge(start, lkey, 4), LOCAL_WRITE),
        Err(Denied::Rights)
    );
    assert_eq!(
        read(pd, sge(start - 1, lkey, 1), LOCAL_READ),
        Err(Denied::Bounds)
    );
    assert_eq!(
        read(pd, sge(start + 1, lkey, 4), LOCAL_READ),
        Err(Denied::Bounds)
    );
}

#[test]
fn keys_into_device_memory_share_its_bytes() {
    let [mut guest] = guests();
    let pd = guest.command("create_pd", &[("flags", 4)]);
    assert!(pd.u32("pd_id") <= 0xffff);
    let dm = guest.command("create_dm", &[("length", 64)]).u64("dm");
    let mr = |offset, length| {
        [
            ("pd", pd.u64("pd")),
            ("type", 5),
            ("dm", dm),
            ("offset", offset),
            ("length", length),
            ("rights", 3),
        ]
    };
    assert_eq!(guest.status("create_mr", &mr(60, 5)), 1);
    let [whole, tail] =
        [mr(0, 64), mr(60, 4)].map(|mr| guest.command("create_mr", &mr).u32("lkey"));

    let nic = &mut *guest.nic();
    let (keys, pd) = (&mut nic.objects.keys, pd.u32("pd_id"));
    keys.scatter(&nic.memory, pd, &[sge(1, tail, 2)], LOCAL_WRITE, b"hi")
        .unwrap();
    assert_eq!(
        keys.gather(&nic.memory, pd, &[sge(60, whole, 4)], LOCAL_READ)
            .unwrap(),
        b"\0hi\0"
    );
}

#[test]
fn bus_addresses_need_a_pd_that_allows_them_and_a_mapping() {
    let [mut guest] = guests();
    let pd = guest.command("create_pd", &[]).u64("pd");
    guest.status("create_mr", &[("pd", pd), ("type", 1)]);
    guest.expect_violation("does not allow bus addresses");
    guest.write(0x1000, b"x");
    guest.expect_violation("DMA write at 0x1000");
}

#[test]
fn destroying_what_is_in_use_is_a_violation() {
    let [mut rnic] = rnics();
    rnic.ud_qp();
    let guest = &mut rnic.guest;
    guest.command("destroy_eq", &[("type", 4), ("eq_id", rnic.eq.id.into())]);
    guest.expect_violation("EQ 2 is destroyed while in use");
    guest.command("destroy_pd", &[("pd", rnic.pd)]);
    guest.expect_violation("destroyed while in use");
    guest.command(
        "destroy_cq",
        &[("adapter", rnic.adapter), ("cq", rnic.cq_handle)],
    );
    guest.expect_violation("CQ 2 is destroyed while in use");
    guest.command("destroy_adapter", &[("adapter", rnic.adapter)]);
    guest.expect_violation("adapter is destroyed while");
}

#[test]
fn ids_are_reused_at_once_and_handles_never() {
    let [mut rnic] = rnics();
    let (first, handle) = rnic.create_cq();
    let destroy = [("adapter", rnic.adapter), ("cq", handle)];
    rnic.guest.command("destroy_cq", &destroy);
    assert_eq!(rnic.create_cq().0.id, first.id);
    rnic.guest.status("destroy_cq", &destroy);
    rnic.guest.expect_violation("does not exist");
    assert_eq!(rnic.create_datagram_qp(1).rq.id, 1);
}

#[test]
fn a_users_bad_value_is_refused_without_blame_or_loss() {
    let [mut rnic] = rnics();
    let region = rnic.guest.region(&[PAGE; 3], 0, 3 * PAGE);
    let fields = [
        ("adapter", rnic.adapter),
        ("region", region),
        ("eq_id", rnic.eq.id.into()),
        ("doorbell", KERNEL_PAGE.into()),
    ];
    assert_eq!(rnic.guest.status("create_cq", &fields), 1);
    assert_eq!(rnic.guest.op("objects", json!({}))["dma_region"], 1);

    let qp = rnic.create_datagram_qp(4);
    assert_eq!(
        [RTS, ERR, RTS].map(|state| rnic.set_state(&qp, state)),
        [1, 0, 1]
    );
}
