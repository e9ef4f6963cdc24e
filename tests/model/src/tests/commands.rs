// SPDX-License-Identifier: GPL-2.0

//! The lives of objects.

use serde_json::json;

use super::guest::{guests, request, sge, PAGE};
use super::verbs::{rnics, ERR, KERNEL_PAGE, RESET, RTS};
use crate::firmware::STATUS_REFUSED;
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
        [0x105, STATUS_REFUSED, 0]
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
    assert_eq!(guest.status("create_mr", &mr(60, 5)), STATUS_REFUSED);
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
fn ids_and_handles_are_reused_at_once() {
    let [mut rnic] = rnics();
    let (first, handle) = rnic.create_cq();
    let destroy = [("adapter", rnic.adapter), ("cq", handle)];
    rnic.guest.command("destroy_cq", &destroy);
    rnic.guest.status("destroy_cq", &destroy);
    rnic.guest.expect_violation("does not exist");
    let (second, new_handle) = rnic.create_cq();
    assert_eq!((second.id, new_handle), (first.id, handle));
}

#[test]
fn an_mr_gets_an_old_handle_but_a_new_key() {
    let [mut rnic] = rnics();
    let fields = [("pd", rnic.pd), ("type", 1)];
    let [first, _] = [(); 2].map(|()| rnic.guest.command("create_mr", &fields));
    rnic.guest.command("destroy_mr", &[("mr", first.u64("mr"))]);
    let again = rnic.guest.command("create_mr", &fields);
    assert_eq!(again.u64("mr"), first.u64("mr"));
    assert_ne!(again.u32("lkey"), first.u32("lkey"));
}

#[test]
fn the_newest_qp_is_found_whatever_its_handle() {
    let [mut rnic] = rnics();
    let (old, _) = (rnic.ud_qp(), rnic.ud_qp());
    rnic.guest.command(
        "destroy_ud_qp",
        &[("adapter", rnic.adapter), ("qp", old.handle)],
    );
    let new = rnic.ud_qp();
    assert_eq!(new.handle, old.handle);
    assert_eq!(rnic.guest.op("qp", json!({}))["qp"], new.rq.id);
}

#[test]
fn the_defaults_are_those_of_the_real_device() {
    let [mut guest] = guests();
    let caps = guest.command("query_adapter_caps", &[]);
    assert_eq!(caps.u32("max_requester_sq_size") / 512, 2048);
    assert_eq!(caps.u32("max_requester_rq_size") / 256, 2048);
    let vport = guest.command("query_vport", &[]);
    assert_eq!((vport.u64("vport"), vport.u32("max_rq")), (0, 32));
    assert_eq!(
        guest.command("query_max_resources", &[]).u32("max_msix"),
        33
    );
    assert_eq!(
        guest.command("query_timeout", &[]).u32("timeout_ms"),
        60_000
    );
    assert_eq!(guest.status("create_dm", &[]), 0x1d);
}

#[test]
fn max_qp_wr_limits_the_ring_of_a_qp_but_not_a_cq() {
    let [mut rnic] = rnics();
    rnic.guest.op("configure", json!({"max_qp_wr": 16}));
    let region = rnic.guest.region(&[PAGE; 64], 0, 64 * PAGE);
    let shared = [("adapter", rnic.adapter), ("doorbell", KERNEL_PAGE.into())];
    let qp = [
        ("pd", rnic.pd),
        ("send_cq", rnic.cq_handle),
        ("recv_cq", rnic.cq_handle),
        ("type", 4),
        ("sq_region", region),
        ("rq_region", rnic.guest.new_ring().1),
    ];
    assert_eq!(
        rnic.guest
            .status("create_ud_qp", &[&shared[..], &qp].concat()),
        STATUS_REFUSED
    );
    let cq = [("region", region), ("eq_id", rnic.eq.id.into())];
    rnic.guest.command("create_cq", &[shared, cq].concat());
}

#[test]
fn err_to_err_can_be_refused() {
    let [mut rnic] = rnics();
    let qp = rnic.ud_qp();
    assert_eq!([ERR, ERR].map(|state| rnic.set_state(&qp, state)), [0, 0]);
    rnic.guest
        .op("configure", json!({"refuse_err_to_err": true}));
    assert_eq!(
        [ERR, RESET, ERR].map(|state| rnic.set_state(&qp, state)),
        [STATUS_REFUSED, 0, 0]
    );
}

#[test]
fn dma_to_the_unmapped_part_of_a_mapping_is_a_violation() {
    let [mut guest] = guests();
    let first = guest.allocate(3);
    guest.write(first + 2 * PAGE, b"kept");
    guest.nic().memory.unmap(first + PAGE..first + 2 * PAGE);
    guest.write(first + PAGE - 1, b"x");
    assert_eq!(guest.read(first + 2 * PAGE, 4), b"kept");
    guest.write(first + PAGE - 1, b"xy");
    guest.expect_violation(&format!("DMA write at {:#x}", first + PAGE));
    guest.read(first + 2 * PAGE - 1, 1);
    guest.expect_violation("DMA read");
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
    assert_eq!(rnic.guest.status("create_cq", &fields), STATUS_REFUSED);
    assert_eq!(rnic.guest.op("objects", json!({}))["dma_region"], 1);

    let qp = rnic.create_datagram_qp(4);
    assert_eq!(
        [RTS, ERR, RTS].map(|state| rnic.set_state(&qp, state)),
        [STATUS_REFUSED, 0, STATUS_REFUSED]
    );
}
