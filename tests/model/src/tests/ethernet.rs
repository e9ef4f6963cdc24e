// SPDX-License-Identifier: GPL-2.0

//! Vports and steering.

use serde_json::json;

use super::guest::{guests, request, sge, wqe, Guest, Ring, PAGE};
use super::offloads::{key, tcp_frame, VECTORS};
use crate::doorbell;
use crate::firmware::STATUS_REFUSED;
use crate::objects::Device;

const ETH: Device = Device::Eth;
const TCP_CHECKSUM: u32 = 1 << 5;
const NO_CQE: u32 = 1 << 7;

struct Queue {
    handle: u64,
    wq: Ring,
    cq: Ring,
}

/// A guest whose vport has one send queue and four receive queues with RSS.
struct Netdev {
    guest: Guest,
    vport: u64,
    offset: u32,
    tx: Queue,
    rx: [Queue; 4],
    buffer: u64,
}

impl Netdev {
    fn open(mut guest: Guest) -> Self {
        let vport = guest.command("query_vport", &[]).u64("vport");
        let owner = [
            ("vport", vport),
            ("pd_id", ETH.pd().into()),
            ("doorbell", ETH.doorbell_page().into()),
        ];
        let offset = guest.command("config_vport_tx", &owner).u32("vport_offset");
        let eq = guest.create_eq(ETH).id.into();
        let [tx, rx @ ..] = [1, 2, 2, 2, 2].map(|kind| {
            let ((wq, wq_region), (cq, cq_region)) = (guest.new_ring(), guest.new_ring());
            let rings = [
                ("wq_region", wq_region),
                ("cq_region", cq_region),
                ("wq_size", PAGE),
                ("cq_size", PAGE),
            ];
            let reply = guest.command(
                "create_wq_object",
                &[
                    &rings[..],
                    &[("vport", vport), ("type", kind), ("eq_id", eq)],
                ]
                .concat(),
            );
            Queue {
                handle: reply.u64("wq_object"),
                wq: Ring {
                    id: reply.u32("wq_id"),
                    ..wq
                },
                cq: Ring {
                    id: reply.u32("cq_id"),
                    ..cq
                },
            }
        });
        let buffer = guest.allocate(1);
        let mut netdev = Self {
            guest,
            vport,
            offset,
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
        let mut steer = request("config_vport_rx", &fields, &table);
        steer.set_bytes("key", &key());
        self.guest.send(&steer).u32("status")
    }

    fn post_receive(&mut self, queue: usize, len: usize) {
        let wqe = wqe(0, &[0; 2], &[sge(self.buffer, ETH.key(), len)]);
        self.guest.post(
            ETH.doorbell_page(),
            doorbell::RECV,
            &mut self.rx[queue].wq,
            &wqe,
        );
    }

    /// Sends a frame, and returns the types of the CQEs.
    fn transmit(&mut self, flags: u32, frame: &[u8]) -> Vec<u32> {
        self.guest.write(self.buffer, frame);
        let wqe = wqe(
            0,
            &[flags | self.tx.cq.id << 8, self.offset << 24],
            &[sge(self.buffer, ETH.key(), frame.len())],
        );
        self.guest
            .post(ETH.doorbell_page(), doorbell::SEND, &mut self.tx.wq, &wqe);
        self.guest
            .poll::<16>(&mut self.tx.cq)
            .iter()
            .map(|cqe| cqe[0] & 0x3f)
            .collect()
    }

    fn received(&mut self, queue: usize) -> Vec<[u32; 16]> {
        self.guest.poll(&mut self.rx[queue].cq)
    }
}

#[test]
fn flows_go_to_the_queue_of_their_hash() {
    let [mut a, mut b] = guests().map(Netdev::open);
    for (source, dest, _, hash) in VECTORS {
        let (frame, queue) = (tcp_frame(source, dest, b"data"), hash as usize % 4);
        b.post_receive(queue, 2048);
        assert_eq!(a.transmit(TCP_CHECKSUM, &frame), [32]);
        let [cqe] = b.received(queue)[..] else {
            panic!("{source} is not on queue {queue}")
        };
        assert_eq!((cqe[0], cqe[2], cqe[4]), (0x41, frame.len() as u32, hash));
        assert_ne!(cqe[1] & 1 << 27, 0, "the TCP checksum is good");
    }
}

#[test]
fn a_broadcast_reaches_the_default_queue_of_all_others() {
    let [mut a, mut b, mut c] = guests().map(Netdev::open);
    a.post_receive(3, 64);
    b.post_receive(3, 64);
    c.post_receive(3, 59);
    assert_eq!(a.transmit(NO_CQE, &[0xff; 60]), [0; 0]);
    assert_eq!(b.guest.read(b.buffer, 60), [0xff; 60]);
    assert_eq!(
        (
            a.received(3).len(),
            b.received(3)[0][0],
            c.received(3)[0][0]
        ),
        (0, 0x41, 0x44)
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
    netdev.offset += 1;
    assert_eq!(netdev.transmit(NO_CQE, &[0xff; 60]), [35]);
    netdev.guest.expect_violation("names another vport");
}

#[test]
fn steering_must_not_outlive_its_queues() {
    let [mut netdev] = guests().map(Netdev::open);
    let [first, second] = [0, 1].map(|index| [("type", 2), ("wq_object", netdev.rx[index].handle)]);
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
fn a_vport_has_one_owner_at_a_time() {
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
