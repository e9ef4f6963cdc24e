// SPDX-License-Identifier: GPL-2.0

//! Vports, sending and receiving frames, and receive steering.

use serde_json::json;

use super::support::frames::{rss_test_key, tcp_frame, RSS_TEST_VECTORS};
use super::support::guest::{build_request, build_wqe, guests, sge, Guest, Ring};
use super::support::hw::{DOORBELL_OFFSET_RQ, DOORBELL_OFFSET_SQ, PAGE_SIZE, QUEUE_RQ, QUEUE_SQ};
use crate::firmware::STATUS_REFUSED;
use crate::objects::GdmaDevice;

const ETH: GdmaDevice = GdmaDevice::Eth;

// `struct mana_tx_short_oob`.
const COMP_TCP_CSUM: u32 = 1 << 5;
const SUPPRESS_TXCQE: u32 = 1 << 7;
const VCQ_NUM_SHIFT: u32 = 8;
const SHORT_VP_OFFSET_SHIFT: u32 = 24;

// `struct mana_cqe_header` and `struct mana_rxcomp_oob`.
const ETH_CQE_TYPE_MASK: u32 = 0x3f;
const CQE_COMPLETION: u32 = 1 << 6;
const CQE_RX_OKAY: u32 = 1;
const CQE_RX_TRUNCATED: u32 = 4;
const CQE_TX_OKAY: u32 = 32;
const CQE_TX_INVALID_OOB: u32 = 35;
const RX_TCP_CSUM_SUCCEED: u32 = 1 << 27;

struct TestWqObject {
    handle: u64,
    wq: Ring,
    cq: Ring,
}

/// A guest whose vport has one send queue and four receive queues with RSS.
struct Netdev {
    guest: Guest,
    vport: u64,
    vport_offset: u32,
    tx: TestWqObject,
    rx: [TestWqObject; 4],
    buffer: u64,
}

impl Netdev {
    fn open(mut guest: Guest) -> Self {
        let vport = guest.command("query_vport", &[]).u64("vport");
        let owner = [
            ("vport", vport),
            ("pd_id", ETH.pdid().into()),
            ("doorbell", ETH.doorbell_page().into()),
        ];
        let vport_offset = guest.command("config_vport_tx", &owner).u32("vport_offset");
        let eq = guest.create_eq(ETH).id.into();
        let [tx, rx @ ..] = [QUEUE_SQ, QUEUE_RQ, QUEUE_RQ, QUEUE_RQ, QUEUE_RQ].map(|wq_type| {
            let ((wq, wq_region), (cq, cq_region)) = (guest.new_ring(), guest.new_ring());
            let rings = [
                ("wq_region", wq_region),
                ("cq_region", cq_region),
                ("wq_size", PAGE_SIZE),
                ("cq_size", PAGE_SIZE),
            ];
            let reply = guest.command(
                "create_wq_object",
                &[
                    &rings[..],
                    &[("vport", vport), ("type", wq_type), ("eq_id", eq)],
                ]
                .concat(),
            );
            TestWqObject {
                handle: reply.u64("wq_object"),
                wq: wq.with_id(reply.u32("wq_id")),
                cq: cq.with_id(reply.u32("cq_id")),
            }
        });
        let buffer = guest.allocate(1);
        let mut netdev = Self {
            guest,
            vport,
            vport_offset,
            tx,
            rx,
            buffer,
        };
        assert_eq!(netdev.steer(true), 0);
        netdev
    }

    fn steer(&mut self, enable: bool) -> u32 {
        let table: Vec<u64> = (0..64).map(|index| self.rx[index % 4].handle).collect();
        let fields = [
            ("vport", self.vport),
            ("table_entries", 64),
            ("table_offset", 120),
            ("rx_enable", enable.into()),
            ("rss_enable", 1),
            ("update_default", 1),
            ("update_key", 1),
            ("update_table", 1),
            ("default", self.rx[3].handle),
        ];
        let mut steer = build_request("config_vport_rx", &fields, &table);
        steer.set_bytes("key", &rss_test_key());
        self.guest.send(&steer).u32("status")
    }

    fn post_receive(&mut self, queue: usize, len: usize) {
        let wqe = build_wqe(0, &[0; 2], &[sge(self.buffer, ETH.gpa_mkey(), len)]);
        self.guest.post(
            ETH.doorbell_page(),
            DOORBELL_OFFSET_RQ,
            &mut self.rx[queue].wq,
            &wqe,
        );
    }

    /// Sends a frame, and returns the types of the CQEs.
    fn transmit(&mut self, flags: u32, frame: &[u8]) -> Vec<u32> {
        self.guest.write(self.buffer, frame);
        let wqe = build_wqe(
            0,
            &[
                flags | self.tx.cq.id << VCQ_NUM_SHIFT,
                self.vport_offset << SHORT_VP_OFFSET_SHIFT,
            ],
            &[sge(self.buffer, ETH.gpa_mkey(), frame.len())],
        );
        self.guest.post(
            ETH.doorbell_page(),
            DOORBELL_OFFSET_SQ,
            &mut self.tx.wq,
            &wqe,
        );
        self.guest
            .poll::<16>(&mut self.tx.cq)
            .iter()
            .map(|cqe| cqe[0] & ETH_CQE_TYPE_MASK)
            .collect()
    }

    fn received(&mut self, queue: usize) -> Vec<[u32; 16]> {
        self.guest.poll(&mut self.rx[queue].cq)
    }
}

#[test]
fn flows_go_to_the_queue_of_their_hash() {
    let [mut a, mut b] = guests().map(Netdev::open);
    for (source, dest, _, hash) in RSS_TEST_VECTORS {
        let (frame, queue) = (tcp_frame(source, dest, b"data"), hash as usize % 4);
        b.post_receive(queue, 2048);
        assert_eq!(a.transmit(COMP_TCP_CSUM, &frame), [CQE_TX_OKAY]);
        let [cqe] = b.received(queue)[..] else {
            panic!("{source} is not on queue {queue}")
        };
        assert_eq!(
            (cqe[0], cqe[2], cqe[4]),
            (CQE_COMPLETION | CQE_RX_OKAY, frame.len() as u32, hash)
        );
        assert_ne!(cqe[1] & RX_TCP_CSUM_SUCCEED, 0, "the TCP checksum is good");
    }
}

#[test]
fn a_broadcast_reaches_the_default_queue_of_every_other_vport() {
    let [mut a, mut b, mut c] = guests().map(Netdev::open);
    a.post_receive(3, 64);
    b.post_receive(3, 64);
    c.post_receive(3, 59);
    assert_eq!(a.transmit(SUPPRESS_TXCQE, &[0xff; 60]), [0; 0]);
    assert_eq!(b.guest.read(b.buffer, 60), [0xff; 60]);
    assert_eq!(
        (
            a.received(3).len(),
            b.received(3)[0][0],
            c.received(3)[0][0]
        ),
        (
            0,
            CQE_COMPLETION | CQE_RX_OKAY,
            CQE_COMPLETION | CQE_RX_TRUNCATED
        )
    );
}

#[test]
fn dropped_frames_are_counted() {
    let [mut a, mut b] = guests().map(Netdev::open);
    a.transmit(0, &[0xff; 60]);
    b.steer(false);
    a.transmit(0, &[0xff; 60]);
    let stats = b.guest.command("query_stats", &[]);
    assert_eq!(
        (
            stats.u64("rx_discards_no_wqe"),
            stats.u64("rx_vport_disabled")
        ),
        (1, 1)
    );
    assert_eq!(a.guest.op("counters", json!({}))["tx_broadcast_bytes"], 120);
}

#[test]
fn a_send_for_another_vport_is_a_violation() {
    let [mut netdev] = guests().map(Netdev::open);
    netdev.vport_offset += 1;
    assert_eq!(
        netdev.transmit(SUPPRESS_TXCQE, &[0xff; 60]),
        [CQE_TX_INVALID_OOB]
    );
    netdev.guest.expect_violation("names another vport");
}

#[test]
fn steering_to_a_destroyed_queue_is_a_violation() {
    let [mut netdev] = guests().map(Netdev::open);
    let [first, second] =
        [0, 1].map(|index| [("type", QUEUE_RQ), ("wq_object", netdev.rx[index].handle)]);
    netdev.guest.command("destroy_wq_object", &first);
    netdev
        .guest
        .expect_violation("while traffic is steered to it");
    assert_eq!(netdev.steer(true), STATUS_REFUSED);
    netdev
        .guest
        .expect_violation("no receive queue of the vport");
    assert_eq!(netdev.steer(false), 0);
    netdev.guest.command("destroy_wq_object", &second);
}

#[test]
fn configuring_a_vport_that_has_queues_is_a_violation() {
    let [mut netdev] = guests().map(Netdev::open);
    let pd = netdev.guest.command("create_pd", &[]).u64("pd_id");
    netdev.guest.command(
        "config_vport_tx",
        &[
            ("vport", netdev.vport),
            ("pd_id", pd),
            ("doorbell", ETH.doorbell_page().into()),
        ],
    );
    netdev.guest.expect_violation("new owner");
}
