// SPDX-License-Identifier: GPL-2.0

//! GSI QPs: one for all ports, or one on each.

use serde_json::json;

use super::guest::{request, Ring};
use super::kernel_driver::ALL_FEATURES;
use super::verbs::{datagram, rnics, Rnic, TestQp, KERNEL_PAGE, QKEY};
use crate::eth::Vport;
use crate::firmware::commands;
use crate::firmware::message::{Message, REQUEST_HEADER};

/// Port `port` of NIC 0, as commands have it.
fn mac(port: u64) -> u64 {
    0x0200_0000_0101 + port
}

/// Asks for a GSI QP with the request of 120 bytes.
fn create(rnic: &mut Rnic, version: u64, mac: u64, flags: u64) -> Option<TestQp> {
    let ((sq, sq_region), (rq, rq_region)) = (rnic.guest.new_ring(), rnic.guest.new_ring());
    let fields = [
        ("adapter", rnic.adapter),
        ("pd", rnic.pd),
        ("send_cq", rnic.cq_handle),
        ("recv_cq", rnic.cq_handle),
        ("sq_region", sq_region),
        ("rq_region", rq_region),
        ("doorbell", KERNEL_PAGE.into()),
        ("type", 1),
        ("version", version),
        ("size", 120),
    ];
    let long = commands()
        .find(|command| command.name == "create_ud_qp")
        .unwrap();
    let bytes = request("create_ud_qp", &fields, &[mac | flags << 48]).bytes;
    let reply = rnic
        .guest
        .send(&Message::new(REQUEST_HEADER, long.request, bytes));
    (reply.u32("status") == 0).then(|| TestQp {
        handle: reply.u64("qp"),
        sq: Ring {
            id: reply.u32("sq_id"),
            ..sq
        },
        rq: Ring {
            id: reply.u32("rq_id"),
            ..rq
        },
        ..TestQp::default()
    })
}

fn two_ports(features: u64) -> Rnic {
    let [mut rnic] = rnics();
    rnic.guest
        .op("configure", json!({"feature_flags": features}));
    rnic.guest.nic().objects.vports.push(Vport::new(0, 1));
    let fields = [("adapter", rnic.adapter), ("operation", 1), ("mac", mac(1))];
    rnic.guest.command("config_mac", &fields);
    rnic
}

#[test]
fn a_datagram_for_qp_1_reaches_the_port_with_its_mac_address() {
    let mut rnic = two_ports(ALL_FEATURES);
    let mut qps = [0, 1].map(|port| create(&mut rnic, 2, mac(port), 1).unwrap());
    assert!(create(&mut rnic, 2, mac(1), 1).is_none());
    let first = rnic.guest.op("qp", json!({"qp": 1}));
    assert_eq!(
        (&first["state"], &first["port"]),
        (&json!("init"), &json!(0))
    );
    for qp in &mut qps {
        rnic.bring_up(qp, 0, 0, &[]);
        let buffer = rnic.buffer(&[0; 64]);
        rnic.post_recv(qp, &[buffer]);
    }

    let av = rnic.av(0, 0);
    rnic.guest
        .write(av.address + 16, &mac(1).to_le_bytes()[..6]);
    for dest_qp in [qps[1].rq.id, 1] {
        assert_eq!(rnic.cqes().len(), 0);
        rnic.post_send(&mut qps[0], &datagram(0, dest_qp, QKEY, &[av]));
    }
    let [cqe] = rnic.cqes()[..] else {
        panic!("not one CQE")
    };
    assert_eq!((cqe[15] & 0xff_ffff, cqe[2]), (qps[1].rq.id, 1));
}

#[test]
fn qp_1_works_again_once_it_is_destroyed_and_created() {
    let [mut rnic] = rnics();
    for _ in 0..2 {
        let mut qp = rnic.create_datagram_qp(1);
        assert_eq!(qp.rq.id, 1);
        rnic.bring_up(&qp, 0, 0, &[]);
        let (buffer, av) = (rnic.buffer(&[0; 64]), rnic.av(0, 0));
        rnic.post_recv(&mut qp, &[buffer]);
        rnic.post_send(&mut qp, &datagram(0, 1, QKEY, &[av]));
        assert_eq!(
            rnic.cqes().iter().map(|cqe| cqe[0]).collect::<Vec<_>>(),
            [1]
        );
        rnic.guest.op("qp_fatal", json!({"qp": 1}));
        rnic.guest.command(
            "destroy_ud_qp",
            &[("adapter", rnic.adapter), ("qp", qp.handle)],
        );
    }
}

#[test]
fn the_long_request_must_fit_its_version_and_the_features() {
    for (features, version, mac, flags, complaint) in [
        (112, 2, mac(0), 1, "where that is offered"),
        (ALL_FEATURES, 2, mac(0), 0, "start in INIT"),
        (ALL_FEATURES, 2, mac(2), 1, "no vport's"),
        (ALL_FEATURES, 1, mac(0), 0, "version 1 has no MAC"),
    ] {
        let mut rnic = two_ports(features);
        assert!(create(&mut rnic, version, mac, flags).is_none());
        rnic.guest.expect_violation(complaint);
    }
    assert_eq!(create(&mut two_ports(112), 1, 0, 0).unwrap().rq.id, 1);
}
