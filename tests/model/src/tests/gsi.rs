// SPDX-License-Identifier: GPL-2.0

//! GSI QPs: either one for all ports, or one for each port.

use serde_json::json;

use super::support::guest::build_request;
use super::support::hw::{
    ADDR_OP_ADD, ALL_FEATURES, AV_DEST_MAC, CQE_INFO, CQE_UD, DEFAULT_FEATURES, IB_QPT_GSI,
    MASK_24_BITS, UD_START_IN_INIT,
};
use super::support::rnic::{rnics, ud_send_wqe, TestQp, TestRnic, QKEY};
use crate::eth::Vport;
use crate::firmware::commands;
use crate::firmware::message::{Message, REQUEST_HEADER};

// The longer `struct mana_rnic_create_udqp_req`, which ends with a MAC address and flags.
const LONG_REQUEST_SIZE: u64 = 120;
const VERSION_ALL_PORTS: u64 = 1;
const VERSION_PER_PORT: u64 = 2;
const FLAGS_SHIFT: u32 = 48;

/// The MAC address of a port of NIC 0, as a firmware command holds it.
fn mac(port: u64) -> u64 {
    0x0200_0000_0101 + port
}

/// Tries to create a GSI QP with the longer request.
fn create_gsi_qp(rnic: &mut TestRnic, version: u64, mac: u64, flags: u64) -> Option<TestQp> {
    let ((sq, sq_region), (rq, rq_region)) = (rnic.guest.new_ring(), rnic.guest.new_ring());
    let fields = [
        ("sq_region", sq_region),
        ("rq_region", rq_region),
        ("type", IB_QPT_GSI),
        ("version", version),
        ("size", LONG_REQUEST_SIZE),
    ];
    let fields = [&rnic.common_qp_fields()[..], &fields].concat();
    let long = commands()
        .find(|command| command.name == "create_ud_qp")
        .unwrap();
    let bytes = build_request("create_ud_qp", &fields, &[mac | flags << FLAGS_SHIFT]).bytes;
    let reply = rnic
        .guest
        .send(&Message::new(REQUEST_HEADER, long.request, bytes));
    (reply.u32("status") == 0).then(|| TestQp {
        handle: reply.u64("qp"),
        sq: sq.with_id(reply.u32("sq_id")),
        rq: rq.with_id(reply.u32("rq_id")),
        ..TestQp::default()
    })
}

fn two_ports(features: u64) -> TestRnic {
    let [mut rnic] = rnics();
    rnic.guest
        .op("configure", json!({"feature_flags": features}));
    rnic.guest.nic().objects.vports.push(Vport::new(0, 1));
    let fields = [
        ("adapter", rnic.adapter),
        ("operation", ADDR_OP_ADD),
        ("mac", mac(1)),
    ];
    rnic.guest.command("config_mac", &fields);
    rnic
}

#[test]
fn a_datagram_for_qp_1_reaches_the_port_with_its_mac_address() {
    let mut rnic = two_ports(ALL_FEATURES);
    let mut qps = [0, 1].map(|port| {
        create_gsi_qp(&mut rnic, VERSION_PER_PORT, mac(port), UD_START_IN_INIT).unwrap()
    });
    assert!(create_gsi_qp(&mut rnic, VERSION_PER_PORT, mac(1), UD_START_IN_INIT).is_none());
    let first = rnic.guest.op("qp", json!({"qp": 1}));
    assert_eq!(
        (&first["state"], &first["port"]),
        (&json!("init"), &json!(0))
    );
    for qp in &mut qps {
        rnic.move_to_rts(qp, 0, 0, &[]);
        let buffer = rnic.buffer(&[0; 64]);
        rnic.post_recv(qp, &[buffer]);
    }

    let av = rnic.av(0, 0);
    rnic.guest
        .write(av.address + AV_DEST_MAC as u64, &mac(1).to_le_bytes()[..6]);
    for dest_qp in [qps[1].rq.id, 1] {
        assert_eq!(rnic.cqes().len(), 0);
        rnic.post_send(&mut qps[0], &ud_send_wqe(0, dest_qp, QKEY, &[av]));
    }
    let [cqe] = rnic.cqes()[..] else {
        panic!("not one CQE")
    };
    assert_eq!((cqe[CQE_INFO] & MASK_24_BITS, cqe[2]), (qps[1].rq.id, 1));
}

#[test]
fn the_gsi_qp_can_be_destroyed_and_created_again() {
    let [mut rnic] = rnics();
    for _ in 0..2 {
        let mut qp = rnic.create_ud_qp(IB_QPT_GSI);
        assert_eq!(qp.rq.id, 1);
        rnic.move_to_rts(&qp, 0, 0, &[]);
        let (buffer, av) = (rnic.buffer(&[0; 64]), rnic.av(0, 0));
        rnic.post_recv(&mut qp, &[buffer]);
        rnic.post_send(&mut qp, &ud_send_wqe(0, 1, QKEY, &[av]));
        assert_eq!(
            rnic.cqes().iter().map(|cqe| cqe[0]).collect::<Vec<_>>(),
            [CQE_UD]
        );
        rnic.guest.op("qp_fatal", json!({"qp": 1}));
        rnic.guest.command(
            "destroy_ud_qp",
            &[("adapter", rnic.adapter), ("qp", qp.handle)],
        );
    }
}

#[test]
fn the_longer_create_request_must_match_its_version_and_the_features() {
    for (features, version, mac, flags, violation) in [
        (
            DEFAULT_FEATURES,
            VERSION_PER_PORT,
            mac(0),
            UD_START_IN_INIT,
            "where that is offered",
        ),
        (ALL_FEATURES, VERSION_PER_PORT, mac(0), 0, "start in INIT"),
        (
            ALL_FEATURES,
            VERSION_PER_PORT,
            mac(2),
            UD_START_IN_INIT,
            "no vport's",
        ),
        (
            ALL_FEATURES,
            VERSION_ALL_PORTS,
            mac(0),
            0,
            "version 1 has no MAC",
        ),
    ] {
        let mut rnic = two_ports(features);
        assert!(create_gsi_qp(&mut rnic, version, mac, flags).is_none());
        rnic.guest.expect_violation(violation);
    }
    assert_eq!(
        create_gsi_qp(&mut two_ports(DEFAULT_FEATURES), VERSION_ALL_PORTS, 0, 0)
            .unwrap()
            .rq
            .id,
        1
    );
}
