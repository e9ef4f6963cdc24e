// SPDX-License-Identifier: GPL-2.0

//! The commands that create and destroy objects, and the checks of memory keys.

use serde_json::json;

use super::support::guest::{build_request, guests, sge};
use super::support::hw::{
    IB_QPS_ERR, IB_QPS_RESET, IB_QPS_RTS, IB_QPT_UD, MR_LOCAL_READ, MR_LOCAL_WRITE, MR_REMOTE_READ,
    MR_TYPE_DM, MR_TYPE_GPA, MR_TYPE_GVA, MR_TYPE_ZBVA, PAGE_SIZE, PD_SHORT_PDN, QUEUE_EQ,
    STATUS_MORE_ENTRIES,
};
use super::support::rnic::{rnics, KERNEL_DOORBELL_PAGE};
use crate::firmware::STATUS_REFUSED;
use crate::mr::{access, AccessError};

#[test]
fn a_dma_region_is_usable_only_with_all_its_pages() {
    let [mut guest] = guests();
    let pd = guest.command("create_pd", &[]).u64("pd");
    let fields = [
        ("length", 3 * PAGE_SIZE),
        ("page_count", 3),
        ("list_length", 1),
    ];
    let reply = guest.send(&build_request("create_dma_region", &fields, &[PAGE_SIZE]));
    assert_eq!(reply.u32("status"), STATUS_MORE_ENTRIES);
    let region = reply.u64("region");
    let mr = [
        ("pd", pd),
        ("type", MR_TYPE_ZBVA),
        ("region", region),
        ("rights", MR_LOCAL_READ),
    ];
    guest.command_status("create_mr", &mr);
    guest.expect_violation("lacks pages");

    let mut add = |pages: &[u64]| {
        let fields = [("region", region), ("list_length", pages.len() as u64)];
        guest
            .send(&build_request("add_pages", &fields, pages))
            .u32("status")
    };
    assert_eq!(
        [
            add(&[PAGE_SIZE]),
            add(&[PAGE_SIZE, PAGE_SIZE]),
            add(&[PAGE_SIZE])
        ],
        [STATUS_MORE_ENTRIES, STATUS_REFUSED, 0]
    );
    guest.expect_violation("too many pages");
    guest.command("create_mr", &mr);
    guest.command_status("destroy_dma_region", &[("region", region)]);
    guest.expect_violation("does not exist");
}

#[test]
fn an_inconsistent_page_list_is_a_violation() {
    let [mut guest] = guests();
    guest.create_dma_region(&[PAGE_SIZE], 1, PAGE_SIZE);
    guest.expect_violation("page count");
    guest.create_dma_region(&[PAGE_SIZE + 8], 0, PAGE_SIZE);
    guest.expect_violation("not aligned");
    guest.create_dma_region(&[PAGE_SIZE, PAGE_SIZE], PAGE_SIZE, 1);
    guest.expect_violation("offset");
}

#[test]
fn an_access_is_checked_for_pd_flags_and_bounds() {
    let [mut guest] = guests();
    let pd = guest.command("create_pd", &[]);
    let (low, high) = (guest.allocate(1), guest.allocate(1));
    guest.write(high + PAGE_SIZE - 2, b"ab");
    guest.write(low, b"cd");
    let region = guest.create_dma_region(&[high, low], PAGE_SIZE - 2, 4);
    let start = 0x7fff_0ffe;
    let mr = guest.command(
        "create_mr",
        &[
            ("pd", pd.u64("pd")),
            ("type", MR_TYPE_GVA),
            ("region", region),
            ("start", start),
            ("rights", MR_LOCAL_READ | MR_REMOTE_READ),
        ],
    );
    let (pd, lkey, rkey) = (pd.u32("pd_id"), mr.u32("lkey"), mr.u32("rkey"));

    let nic = guest.nic();
    let read = |pd, sge, needed_access| {
        nic.objects
            .mr_table
            .gather(&nic.memory, pd, &[sge], needed_access)
    };
    assert_eq!(
        read(pd, sge(start, lkey, 4), access::LOCAL_READ).unwrap(),
        b"abcd"
    );
    assert_eq!(
        read(pd, sge(start + 1, rkey, 2), access::REMOTE_READ).unwrap(),
        b"bc"
    );
    assert_eq!(
        read(pd + 1, sge(start, lkey, 4), access::LOCAL_READ),
        Err(AccessError::Key)
    );
    assert_eq!(
        read(pd, sge(start, lkey, 4), access::REMOTE_READ),
        Err(AccessError::Key)
    );
    assert_eq!(
        read(pd, sge(start, lkey, 4), access::LOCAL_WRITE),
        Err(AccessError::Rights)
    );
    assert_eq!(
        read(pd, sge(start - 1, lkey, 1), access::LOCAL_READ),
        Err(AccessError::Bounds)
    );
    assert_eq!(
        read(pd, sge(start + 1, lkey, 4), access::LOCAL_READ),
        Err(AccessError::Bounds)
    );
}

#[test]
fn two_mrs_over_the_same_device_memory_share_its_bytes() {
    let [mut guest] = guests();
    let pd = guest.command("create_pd", &[("flags", PD_SHORT_PDN)]);
    assert!(pd.u32("pd_id") <= 0xffff);
    let dm = guest.command("create_dm", &[("length", 64)]).u64("dm");
    let mr = |offset, length| {
        [
            ("pd", pd.u64("pd")),
            ("type", MR_TYPE_DM),
            ("dm", dm),
            ("offset", offset),
            ("length", length),
            ("rights", MR_LOCAL_READ | MR_LOCAL_WRITE),
        ]
    };
    assert_eq!(
        guest.command_status("create_mr", &mr(60, 5)),
        STATUS_REFUSED
    );
    let [whole, tail] =
        [mr(0, 64), mr(60, 4)].map(|mr| guest.command("create_mr", &mr).u32("lkey"));

    let nic = &mut *guest.nic();
    let (mr_table, pd) = (&mut nic.objects.mr_table, pd.u32("pd_id"));
    mr_table
        .scatter(
            &nic.memory,
            pd,
            &[sge(1, tail, 2)],
            access::LOCAL_WRITE,
            b"hi",
        )
        .unwrap();
    assert_eq!(
        mr_table
            .gather(&nic.memory, pd, &[sge(60, whole, 4)], access::LOCAL_READ)
            .unwrap(),
        b"\0hi\0"
    );
}

#[test]
fn a_gpa_mr_needs_the_pd_flag_and_dma_needs_a_mapping() {
    let [mut guest] = guests();
    let pd = guest.command("create_pd", &[]).u64("pd");
    guest.command_status("create_mr", &[("pd", pd), ("type", MR_TYPE_GPA)]);
    guest.expect_violation("does not allow bus addresses");
    guest.write(0x1000, b"x");
    guest.expect_violation("DMA write at 0x1000");
}

#[test]
fn destroying_an_object_in_use_is_a_violation() {
    let [mut rnic] = rnics();
    rnic.ud_qp();
    let guest = &mut rnic.guest;
    guest.command(
        "destroy_eq",
        &[("type", QUEUE_EQ), ("eq_id", rnic.eq.id.into())],
    );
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
    rnic.guest.command_status("destroy_cq", &destroy);
    rnic.guest.expect_violation("does not exist");
    let (second, new_handle) = rnic.create_cq();
    assert_eq!((second.id, new_handle), (first.id, handle));
}

#[test]
fn a_new_mr_reuses_a_handle_but_not_a_key() {
    let [mut rnic] = rnics();
    let fields = [("pd", rnic.pd), ("type", MR_TYPE_GPA)];
    let [first, _] = [(); 2].map(|()| rnic.guest.command("create_mr", &fields));
    rnic.guest.command("destroy_mr", &[("mr", first.u64("mr"))]);
    let again = rnic.guest.command("create_mr", &fields);
    assert_eq!(again.u64("mr"), first.u64("mr"));
    assert_ne!(again.u32("lkey"), first.u32("lkey"));
}

#[test]
fn ops_default_to_the_newest_qp_even_with_a_reused_handle() {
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
fn the_defaults_are_those_reported_for_the_real_device() {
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
    assert_eq!(guest.command_status("create_dm", &[]), 0x1d);
}

#[test]
fn a_configured_limit_is_reported_and_enforced() {
    let [mut rnic] = rnics();
    let pds = rnic.guest.op("objects", json!({}))["pd"].as_u64().unwrap();
    rnic.guest.op(
        "configure",
        json!({"max_pd_count": pds + 1, "observed": {"any": "thing"}}),
    );
    let caps = rnic.guest.command("query_adapter_caps", &[]);
    assert_eq!(caps.u64("max_pd_count"), pds + 1);
    let statuses = [(); 2].map(|()| rnic.guest.command_status("create_pd", &[]));
    assert_eq!(statuses, [0, STATUS_REFUSED]);
}

#[test]
fn max_qp_wr_limits_the_ring_of_a_qp_but_not_a_cq() {
    let [mut rnic] = rnics();
    rnic.guest.op("configure", json!({"max_qp_wr": 16}));
    let region = rnic
        .guest
        .create_dma_region(&[PAGE_SIZE; 64], 0, 64 * PAGE_SIZE);
    let shared = [
        ("adapter", rnic.adapter),
        ("doorbell", KERNEL_DOORBELL_PAGE.into()),
    ];
    let qp = [
        ("pd", rnic.pd),
        ("send_cq", rnic.cq_handle),
        ("recv_cq", rnic.cq_handle),
        ("type", IB_QPT_UD),
        ("sq_region", region),
        ("rq_region", rnic.guest.new_ring().1),
    ];
    assert_eq!(
        rnic.guest
            .command_status("create_ud_qp", &[&shared[..], &qp].concat()),
        STATUS_REFUSED
    );
    let cq = [("region", region), ("eq_id", rnic.eq.id.into())];
    rnic.guest.command("create_cq", &[shared, cq].concat());
}

#[test]
fn err_to_err_can_be_refused() {
    let [mut rnic] = rnics();
    let qp = rnic.ud_qp();
    assert_eq!(
        [IB_QPS_ERR, IB_QPS_ERR].map(|state| rnic.set_state(&qp, state)),
        [0, 0]
    );
    rnic.guest
        .op("configure", json!({"refuse_err_to_err": true}));
    assert_eq!(
        [IB_QPS_ERR, IB_QPS_RESET, IB_QPS_ERR].map(|state| rnic.set_state(&qp, state)),
        [STATUS_REFUSED, 0, 0]
    );
}

#[test]
fn dma_to_the_unmapped_part_of_a_mapping_is_a_violation() {
    let [mut guest] = guests();
    let first = guest.allocate(3);
    guest.write(first + 2 * PAGE_SIZE, b"kept");
    guest
        .nic()
        .memory
        .unmap(first + PAGE_SIZE..first + 2 * PAGE_SIZE);
    guest.write(first + PAGE_SIZE - 1, b"x");
    assert_eq!(guest.read(first + 2 * PAGE_SIZE, 4), b"kept");
    guest.write(first + PAGE_SIZE - 1, b"xy");
    guest.expect_violation(&format!("DMA write at {:#x}", first + PAGE_SIZE));
    guest.read(first + 2 * PAGE_SIZE - 1, 1);
    guest.expect_violation("DMA read");
}

#[test]
fn a_users_bad_value_is_refused_without_a_violation_and_keeps_the_region() {
    let [mut rnic] = rnics();
    let region = rnic
        .guest
        .create_dma_region(&[PAGE_SIZE; 3], 0, 3 * PAGE_SIZE);
    let fields = [
        ("adapter", rnic.adapter),
        ("region", region),
        ("eq_id", rnic.eq.id.into()),
        ("doorbell", KERNEL_DOORBELL_PAGE.into()),
    ];
    assert_eq!(
        rnic.guest.command_status("create_cq", &fields),
        STATUS_REFUSED
    );
    assert_eq!(rnic.guest.op("objects", json!({}))["dma_region"], 1);

    let qp = rnic.create_ud_qp(IB_QPT_UD);
    assert_eq!(
        [IB_QPS_RTS, IB_QPS_ERR, IB_QPS_RTS].map(|state| rnic.set_state(&qp, state)),
        [STATUS_REFUSED, 0, STATUS_REFUSED]
    );
}
