// SPDX-License-Identifier: GPL-2.0

//! A minimal RDMA driver.

use std::net::Ipv4Addr;

use super::guest::{build_request, build_wqe, guests, sge, Guest, Ring};
use super::hw::{
    ADDR_OP_ADD, AV_DEST_IPV4, AV_DEST_MAC, AV_HOP_LIMIT, AV_SRC_IPV4, CQE_ERROR, CQE_INFO,
    CQE_IS_SQ, CQE_TYPE_MASK, CQE_VENDOR_ERROR_SHIFT, DOORBELL_ARM, DOORBELL_OFFSET_CQ,
    DOORBELL_OFFSET_PSN, DOORBELL_OFFSET_RQ, DOORBELL_OFFSET_SQ, DOORBELL_WQE_CNT_SHIFT,
    ERROR_CQE_REQUEST, HEADER_MTU_SHIFT, HEADER_OOB_IN_SGL, IB_ACCESS_READ_WRITE, IB_MTU_1024,
    IB_QPS_INIT, IB_QPS_RTS, IB_QPT_UD, IB_QP_ALL_ATTRIBUTES, IB_QP_STATE, MASK_24_BITS,
    MR_TYPE_GPA, PAGE_SIZE, PD_ALLOW_FAST_MR, PD_ALLOW_GPA_MR, RC_NO_MMQ, RNR_RETRY_INFINITE,
    ROCE_V2_PORT, SGID_TYPE_IPV4,
};
use crate::bits::reversed;
use crate::objects::GdmaDevice;
use crate::queue::wqe::Sge;

pub const KERNEL_DOORBELL_PAGE: u32 = GdmaDevice::Rdma as u32;
pub const QKEY: u32 = 0x1234;
pub const MTU: u32 = 1024;
/// Chosen so that PSNs wrap after two packets.
pub const FIRST_PSN: u32 = 0xff_fffe;

/// A guest with an adapter, a PD, an MR for all of its memory, and a CQ.
pub struct TestRnic {
    pub guest: Guest,
    pub eq: Ring,
    pub cq: Ring,
    pub adapter: u64,
    pub pd: u64,
    pub cq_handle: u64,
    pub lkey: u32,
}

#[derive(Default)]
pub struct TestQp {
    pub handle: u64,
    pub sq: Ring,
    pub rq: Ring,
    pub read_rq: Ring,
}

pub fn rnics<const N: usize>() -> [TestRnic; N] {
    guests().map(TestRnic::probe)
}

pub fn ip_address(nic: usize) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, nic as u8 + 1)
}

fn reversed_gid(nic: usize) -> [u8; 16] {
    reversed(&ip_address(nic).to_ipv6_mapped().octets())
}

fn reversed_mac(nic: usize) -> [u8; 6] {
    [1, nic as u8 + 1, 0, 0, 0, 2]
}

/// The PSN of a QP's packet number `index`, counting from 0.
pub fn psn(index: u32) -> u32 {
    (FIRST_PSN + index) & MASK_24_BITS
}

/// Returns the vendor error code of an error CQE, and whether the CQE is for a send queue.
pub fn parse_error(cqe: &[u32; 16]) -> (u32, bool) {
    assert_eq!(cqe[0] & CQE_TYPE_MASK, CQE_ERROR, "not an error CQE");
    (
        cqe[0] >> CQE_VENDOR_ERROR_SHIFT,
        cqe[CQE_INFO] & CQE_IS_SQ != 0,
    )
}

/// Connects the RC QPs of two guests, and moves them to RTS.
pub fn connect_qps(ends: [(&mut TestRnic, &TestQp); 2], attributes: &[(&str, u64)]) {
    let [(a, a_qp), (b, b_qp)] = ends;
    a.move_to_rts(a_qp, b.guest.index, b_qp.rq.id, attributes);
    b.move_to_rts(b_qp, a.guest.index, a_qp.rq.id, attributes);
}

impl TestRnic {
    fn probe(mut guest: Guest) -> Self {
        let eq = guest.create_eq(GdmaDevice::Rdma);
        let adapter = guest
            .command(
                "create_adapter",
                &[("eq_id", eq.id.into()), ("features", ERROR_CQE_REQUEST)],
            )
            .u64("adapter");
        let mut mac = build_request(
            "config_mac",
            &[("adapter", adapter), ("operation", ADDR_OP_ADD)],
            &[],
        );
        mac.set_bytes("mac", &reversed_mac(guest.index));
        guest.send(&mac);
        let mut address = build_request(
            "config_ip",
            &[
                ("adapter", adapter),
                ("operation", ADDR_OP_ADD),
                ("type", SGID_TYPE_IPV4),
            ],
            &[],
        );
        address.set_bytes("ip", &reversed_gid(guest.index));
        guest.send(&address);

        let pd = guest
            .command(
                "create_pd",
                &[("flags", PD_ALLOW_GPA_MR | PD_ALLOW_FAST_MR)],
            )
            .u64("pd");
        let lkey = guest
            .command("create_mr", &[("pd", pd), ("type", MR_TYPE_GPA)])
            .u32("lkey");
        let mut rnic = Self {
            guest,
            eq,
            cq: Ring::default(),
            adapter,
            pd,
            cq_handle: 0,
            lkey,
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
            ("doorbell", KERNEL_DOORBELL_PAGE.into()),
        ];
        let reply = self.guest.command("create_cq", &fields);
        (ring.with_id(reply.u32("cq_id")), reply.u64("cq"))
    }

    pub fn cqes(&mut self) -> Vec<[u32; 16]> {
        self.guest.poll(&mut self.cq)
    }

    pub fn errors(&mut self) -> Vec<(u32, bool)> {
        self.cqes().iter().map(parse_error).collect()
    }

    pub fn events(&mut self) -> Vec<(u8, u32)> {
        self.guest.events(&mut self.eq)
    }

    /// Rings the CQ's doorbell for its CQE number `index`, counting from 0.
    pub fn ring_cq(&self, index: u32, arm: bool) {
        let entries = 64;
        let tail_ptr = (entries + index) % (8 * entries);
        let arm_bit = if arm { DOORBELL_ARM } else { 0 };
        self.guest.ring_doorbell(
            KERNEL_DOORBELL_PAGE,
            DOORBELL_OFFSET_CQ,
            self.cq.id,
            tail_ptr | arm_bit,
        );
    }

    pub fn arm_psn(&self, qp: &TestQp, psn: u32) {
        let id_and_count = qp.read_rq.id | 1 << DOORBELL_WQE_CNT_SHIFT;
        self.guest
            .ring_doorbell(KERNEL_DOORBELL_PAGE, DOORBELL_OFFSET_PSN, id_and_count, psn);
    }

    /// Allocates a buffer that holds `data`.
    pub fn buffer(&mut self, data: &[u8]) -> Sge {
        let address = self.guest.allocate((data.len() as u64).div_ceil(PAGE_SIZE));
        self.guest.write(address, data);
        sge(address, self.lkey, data.len())
    }

    pub fn read_buffer(&self, buffer: Sge) -> Vec<u8> {
        self.guest.read(buffer.address, buffer.size as usize)
    }

    /// The fields that every command to create a QP has, apart from its DMA regions.
    pub fn common_qp_fields(&self) -> [(&'static str, u64); 5] {
        [
            ("adapter", self.adapter),
            ("pd", self.pd),
            ("send_cq", self.cq_handle),
            ("recv_cq", self.cq_handle),
            ("doorbell", KERNEL_DOORBELL_PAGE.into()),
        ]
    }

    pub fn create_qp(&mut self, command: &str, extra: &[(&str, u64)]) -> TestQp {
        let (rq, rq_region) = self.guest.new_ring();
        let fields = [
            &self.common_qp_fields()[..],
            &[("rq_region", rq_region)],
            extra,
        ]
        .concat();
        let reply = self.guest.command(command, &fields);
        let mut qp = TestQp {
            handle: reply.u64("qp"),
            rq,
            ..TestQp::default()
        };
        (qp.sq.id, qp.rq.id) = (reply.u32("sq_id"), reply.u32("rq_id"));
        qp
    }

    /// Creates a GSI or UD QP, in RESET.
    pub fn create_ud_qp(&mut self, qp_type: u64) -> TestQp {
        let (sq, region) = self.guest.new_ring();
        let mut qp = self.create_qp("create_ud_qp", &[("type", qp_type), ("sq_region", region)]);
        qp.sq.address = sq.address;
        qp
    }

    /// Creates a UD QP, and moves it to RTS.
    pub fn ud_qp(&mut self) -> TestQp {
        let qp = self.create_ud_qp(IB_QPT_UD);
        self.move_to_rts(&qp, 0, 0, &[]);
        qp
    }

    /// Creates an RC QP as rdma-core does, with a rollback trailer and no MMQ. It is in RESET.
    pub fn rc_qp(&mut self) -> TestQp {
        let sq = self.guest.allocate(2);
        let sq_region = self
            .guest
            .create_dma_region(&[sq, sq + PAGE_SIZE], 0, PAGE_SIZE + 16);
        let ((_, responder), (read_rq, reads)) = (self.guest.new_ring(), self.guest.new_ring());
        let fields = [
            ("flags", RC_NO_MMQ),
            ("sq_region", sq_region),
            ("responder_sq_region", responder),
            ("read_rq_region", reads),
        ];
        let mut qp = self.create_qp("create_rc_qp", &fields);
        qp.sq.address = sq;
        qp.read_rq = read_rq.with_id(qp.rq.id + 1);
        qp
    }

    pub fn set_state(&mut self, qp: &TestQp, state: u64) -> u32 {
        self.guest.command_status(
            "modify_qp",
            &[
                ("adapter", self.adapter),
                ("qp", qp.handle),
                ("mask", IB_QP_STATE),
                ("state", state),
            ],
        )
    }

    /// Moves a QP from RESET to RTS. An RC QP retries without limit, unless `extra` says otherwise.
    pub fn move_to_rts(&mut self, qp: &TestQp, peer: usize, peer_qpn: u32, extra: &[(&str, u64)]) {
        for state in IB_QPS_INIT..=IB_QPS_RTS {
            let fields = [
                ("adapter", self.adapter),
                ("qp", qp.handle),
                ("mask", IB_QP_ALL_ATTRIBUTES),
                ("state", state),
                ("qkey", QKEY.into()),
                ("access", IB_ACCESS_READ_WRITE),
                ("path_mtu", IB_MTU_1024),
                ("rq_psn", FIRST_PSN.into()),
                ("sq_psn", FIRST_PSN.into()),
                ("dest_qp", peer_qpn.into()),
                ("rnr_retry", RNR_RETRY_INFINITE),
                ("source_type", SGID_TYPE_IPV4),
                ("dest_type", SGID_TYPE_IPV4),
                ("dest_port", ROCE_V2_PORT),
            ];
            let mut modify = build_request("modify_qp", &[&fields, extra].concat(), &[]);
            modify.set_bytes("source_ip", &reversed_gid(self.guest.index));
            modify.set_bytes("source_mac", &reversed_mac(self.guest.index));
            modify.set_bytes("dest_ip", &reversed_gid(peer));
            modify.set_bytes("dest_mac", &reversed_mac(peer));
            assert_eq!(self.guest.send(&modify).u32("status"), 0);
        }
    }

    pub fn post_recv(&self, qp: &mut TestQp, buffers: &[Sge]) {
        self.guest.post(
            KERNEL_DOORBELL_PAGE,
            DOORBELL_OFFSET_RQ,
            &mut qp.rq,
            &build_wqe(0, &[0; 2], buffers),
        );
    }

    pub fn post_send(&self, qp: &mut TestQp, wqe: &[u8]) {
        self.guest
            .post(KERNEL_DOORBELL_PAGE, DOORBELL_OFFSET_SQ, &mut qp.sq, wqe);
    }

    /// Builds an address vector from the IP address of NIC `source` to NIC `dest`.
    pub fn av(&mut self, source: usize, dest: usize) -> Sge {
        let mut av = [0; 48];
        av[AV_DEST_IPV4..][..4].copy_from_slice(&reversed_gid(dest)[..4]);
        av[AV_DEST_MAC..][..6].copy_from_slice(&reversed_mac(dest));
        av[AV_SRC_IPV4..][..4].copy_from_slice(&reversed_gid(source)[..4]);
        av[AV_HOP_LIMIT] = 64;
        self.buffer(&av)
    }
}

/// Builds a UD send. The first of `sges` must be the address vector.
pub fn ud_send_wqe(flags: u32, dest_qpn: u32, qkey: u32, sges: &[Sge]) -> Vec<u8> {
    build_wqe(
        HEADER_OOB_IN_SGL | MTU << HEADER_MTU_SHIFT,
        &[flags, dest_qpn, qkey, 0, 0, 0],
        sges,
    )
}
