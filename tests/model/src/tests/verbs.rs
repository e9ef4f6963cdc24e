// SPDX-License-Identifier: GPL-2.0

//! Just enough of an RDMA driver.

use std::net::Ipv4Addr;

use super::guest::{guests, request, sge, wqe, Guest, Ring, PAGE};
use crate::bits::reversed;
use crate::doorbell;
use crate::objects::Device;
use crate::queue::Sge;

pub const KERNEL_PAGE: u32 = Device::Rdma as u32;
pub const QKEY: u32 = 0x1234;
pub const MTU: u32 = 1024;
/// Just before the wrap.
pub const FIRST_PSN: u32 = 0xff_fffe;
pub const SIGNALLED: u32 = 1 << 6;

pub const RESET: u64 = 0;
pub const RTS: u64 = 3;
pub const ERR: u64 = 6;

/// A guest with an adapter, a PD, a key to all its memory and a CQ.
pub struct Rnic {
    pub guest: Guest,
    pub eq: Ring,
    pub cq: Ring,
    pub adapter: u64,
    pub pd: u64,
    pub cq_handle: u64,
    pub key: u32,
}

#[derive(Default)]
pub struct TestQp {
    pub handle: u64,
    pub sq: Ring,
    pub rq: Ring,
    pub read_rq: Ring,
    /// How many requests and packets it has sent.
    pub sent: (u32, u32),
}

pub fn rnics<const N: usize>() -> [Rnic; N] {
    guests().map(Rnic::probe)
}

pub fn ip(nic: usize) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, nic as u8 + 1)
}

fn wire_ip(nic: usize) -> [u8; 16] {
    reversed(&ip(nic).to_ipv6_mapped().octets())
}

fn wire_mac(nic: usize) -> [u8; 6] {
    [1, nic as u8 + 1, 0, 0, 0, 2]
}

/// The vendor code of an error CQE, and whether it is the send queue's.
pub fn error(cqe: &[u32; 16]) -> (u32, bool) {
    assert_eq!(cqe[0] & 0xff, 34, "not an error CQE");
    (cqe[0] >> 8, cqe[15] & 1 << 24 != 0)
}

impl Rnic {
    fn probe(mut guest: Guest) -> Self {
        let eq = guest.create_eq(Device::Rdma);
        let adapter = guest
            .command(
                "create_adapter",
                &[("eq_id", eq.id.into()), ("features", 2)],
            )
            .u64("adapter");
        let mut mac = request("config_mac", &[("adapter", adapter), ("operation", 1)], &[]);
        mac.set_bytes("mac", &wire_mac(guest.index));
        guest.send(&mac);
        let mut address = request(
            "config_ip",
            &[("adapter", adapter), ("operation", 1), ("type", 1)],
            &[],
        );
        address.set_bytes("ip", &wire_ip(guest.index));
        guest.send(&address);

        let pd = guest.command("create_pd", &[("flags", 3)]).u64("pd");
        let key = guest
            .command("create_mr", &[("pd", pd), ("type", 1)])
            .u32("lkey");
        let mut rnic = Self {
            guest,
            eq,
            cq: Ring::default(),
            adapter,
            pd,
            cq_handle: 0,
            key,
        };
        (rnic.cq, rnic.cq_handle) = rnic.create_cq();
        rnic
    }

    pub fn create_cq(&mut self) -> (Ring, u64) {
        let (ring, region) = self.guest.new_ring();
        let fields = [
            ("adapter", self.adapter),
            ("region", region),
            ("eq_id", self.eq.id.into()),
            ("doorbell", KERNEL_PAGE.into()),
        ];
        let reply = self.guest.command("create_cq", &fields);
        (
            Ring {
                id: reply.u32("cq_id"),
                ..ring
            },
            reply.u64("cq"),
        )
    }

    pub fn cqes(&mut self) -> Vec<[u32; 16]> {
        self.guest.poll(&mut self.cq)
    }

    pub fn errors(&mut self) -> Vec<(u32, bool)> {
        self.cqes().iter().map(error).collect()
    }

    pub fn events(&mut self) -> Vec<(u8, u32)> {
        self.guest.events(&mut self.eq)
    }

    /// Rings the CQ at the `index`-th entry ever.
    pub fn ring_cq(&self, index: u32, arm: bool) {
        self.guest.ring(
            KERNEL_PAGE,
            doorbell::CQ,
            self.cq.id,
            ((64 + index) % 512) | u32::from(arm) << 31,
        );
    }

    /// A buffer that holds `data`.
    pub fn buffer(&mut self, data: &[u8]) -> Sge {
        let address = self.guest.allocate((data.len() as u64).div_ceil(PAGE));
        self.guest.write(address, data);
        sge(address, self.key, data.len())
    }

    pub fn contents(&self, buffer: Sge) -> Vec<u8> {
        self.guest.read(buffer.address, buffer.length as usize)
    }

    pub fn create_qp(&mut self, command: &str, extra: &[(&str, u64)]) -> TestQp {
        let (rq, rq_region) = self.guest.new_ring();
        let common = [
            ("adapter", self.adapter),
            ("pd", self.pd),
            ("send_cq", self.cq_handle),
            ("recv_cq", self.cq_handle),
            ("doorbell", KERNEL_PAGE.into()),
            ("rq_region", rq_region),
        ];
        let reply = self.guest.command(command, &[&common, extra].concat());
        let mut qp = TestQp {
            handle: reply.u64("qp"),
            rq,
            ..TestQp::default()
        };
        (qp.sq.id, qp.rq.id) = (reply.u32("sq_id"), reply.u32("rq_id"));
        qp
    }

    /// A GSI (1) or UD (4) QP in RESET.
    pub fn create_datagram_qp(&mut self, kind: u64) -> TestQp {
        let (sq, region) = self.guest.new_ring();
        let mut qp = self.create_qp("create_ud_qp", &[("type", kind), ("sq_region", region)]);
        qp.sq.address = sq.address;
        qp
    }

    /// A UD QP in RTS.
    pub fn ud_qp(&mut self) -> TestQp {
        let qp = self.create_datagram_qp(4);
        self.bring_up(&qp, 0, 0, &[]);
        qp
    }

    /// An RC QP in RESET.
    pub fn rc_qp(&mut self) -> TestQp {
        let sq = self.guest.allocate(2);
        let sq_region = self.guest.region(&[sq, sq + PAGE], 0, PAGE + 16);
        let ((_, responder), (read_rq, reads)) = (self.guest.new_ring(), self.guest.new_ring());
        let fields = [
            ("flags", 2),
            ("sq_region", sq_region),
            ("responder_sq_region", responder),
            ("read_rq_region", reads),
        ];
        let mut qp = self.create_qp("create_rc_qp", &fields);
        qp.sq.address = sq;
        qp.read_rq = Ring {
            id: qp.rq.id + 1,
            ..read_rq
        };
        qp
    }

    pub fn set_state(&mut self, qp: &TestQp, state: u64) -> u32 {
        self.guest.status(
            "modify_qp",
            &[
                ("adapter", self.adapter),
                ("qp", qp.handle),
                ("mask", 1),
                ("state", state),
            ],
        )
    }

    /// Takes a QP from RESET to RTS. RC retries for ever, unless `extra` says otherwise.
    pub fn bring_up(&mut self, qp: &TestQp, peer: usize, peer_qp: u32, extra: &[(&str, u64)]) {
        for state in 1..=RTS {
            let fields = [
                ("adapter", self.adapter),
                ("qp", qp.handle),
                ("mask", 0x11_9fc9),
                ("state", state),
                ("qkey", QKEY.into()),
                ("access", 6),
                ("path_mtu", 3),
                ("rq_psn", FIRST_PSN.into()),
                ("sq_psn", FIRST_PSN.into()),
                ("dest_qp", peer_qp.into()),
                ("rnr_retry", 7),
                ("source_type", 1),
                ("dest_type", 1),
                ("dest_port", 4791),
            ];
            let mut modify = request("modify_qp", &[&fields, extra].concat(), &[]);
            modify.set_bytes("source_ip", &wire_ip(self.guest.index));
            modify.set_bytes("source_mac", &wire_mac(self.guest.index));
            modify.set_bytes("dest_ip", &wire_ip(peer));
            modify.set_bytes("dest_mac", &wire_mac(peer));
            assert_eq!(self.guest.send(&modify).u32("status"), 0);
        }
    }

    pub fn post_recv(&self, qp: &mut TestQp, buffers: &[Sge]) {
        self.guest.post(
            KERNEL_PAGE,
            doorbell::RECV,
            &mut qp.rq,
            &wqe(0, &[0; 2], buffers),
        );
    }

    pub fn post_send(&self, qp: &mut TestQp, wqe: &[u8]) {
        self.guest
            .post(KERNEL_PAGE, doorbell::SEND, &mut qp.sq, wqe);
    }

    /// An address vector from the address of NIC `source` to NIC `dest`.
    pub fn av(&mut self, source: usize, dest: usize) -> Sge {
        let mut av = [0; 48];
        av[12..16].copy_from_slice(&wire_ip(dest)[..4]);
        av[16..22].copy_from_slice(&wire_mac(dest));
        av[36..40].copy_from_slice(&wire_ip(source)[..4]);
        av[40] = 64;
        self.buffer(&av)
    }
}

/// A UD send of `sges`, the first of which is the address vector.
pub fn datagram(flags: u32, dest_qp: u32, qkey: u32, sges: &[Sge]) -> Vec<u8> {
    wqe(1 << 11 | MTU << 16, &[flags, dest_qp, qkey, 0, 0, 0], sges)
}
