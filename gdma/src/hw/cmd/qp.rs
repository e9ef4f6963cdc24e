// SPDX-License-Identifier: GPL-2.0

//! Commands for the QPs of the RDMA function.
//!
//! A QP takes over the DMA regions of its queues. The reply lists their ids in the same order.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::{rnic::Features, Handle};
use crate::hw::{
    av::{reversed, Path},
    rc_wqe::fixed_wqe_size,
    wqe::BU_SIZE,
};

// `enum mana_ib_command_code`.
const MANA_IB_CREATE_UD_QP: u32 = 0x30006;
const MANA_IB_DESTROY_UD_QP: u32 = 0x30007;
const MANA_IB_CREATE_RC_QP: u32 = 0x3000a;
const MANA_IB_DESTROY_RNIC_QP: u32 = 0x3000b;
const MANA_IB_SET_QP_STATE: u32 = 0x3000d;
const MANA_IB_CREATE_UC_QP: u32 = 0x30020;

/// The handles at the start of every command that creates a QP.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub struct QpHandles {
    pub adapter: Handle,
    pub pd: Handle,
    pub send_cq: Handle,
    pub recv_cq: Handle,
}

/// The doorbell page and the `ib_qp_cap` in every command that creates a QP.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub struct QpDoorbellAndCap {
    /// The doorbell page that may post to the QP.
    pub doorbell_page: u32,
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
}

/// `struct mana_rnic_create_qp_req`.
///
/// The queues are the requester's SQ, the responder's SQ, the memory-management queue (MMQ), the
/// requester's RQ and the responder's RQ, whose id is the QP number.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateRcQp {
    handles: QpHandles,
    dma_region: [Handle; 5],
    deprecated: [u64; 2],
    flags: u64,
    limits: QpDoorbellAndCap,
    wqe_size_in_bu: u32,
}
command!(CreateRcQp = MANA_IB_CREATE_RC_QP to OwnFunction -> RcQpCreated);
creates!(CreateRcQp, min_reply_size_for_handle: 8, min_reply_size: 28,
    |command, reply| -> DestroyRnicQp {
    DestroyRnicQp(command.handles.adapter, reply.handle)
});

impl CreateRcQp {
    // `enum mana_rnic_create_rc_flags`.
    const FLAG_NO_MMQ: u64 = 1 << 1;
    const FLAG_FIXED_SIZE_WQE: u64 = 1 << 3;
    const FLAG_MSN_IN_WQE: u64 = 1 << 4;

    /// `regions` are the DMA regions of the four queues other than the MMQ, which is optional.
    pub fn new(
        handles: QpHandles,
        regions: [Handle; 4],
        mmq: Option<Handle>,
        limits: QpDoorbellAndCap,
    ) -> Self {
        let [requester_sq, responder_sq, requester_rq, responder_rq] = regions;
        let (mmq, flags) = mmq.map_or((Handle(0), Self::FLAG_NO_MMQ), |mmq| (mmq, 0));
        Self {
            handles,
            dma_region: [requester_sq, responder_sq, mmq, requester_rq, responder_rq],
            deprecated: [0; 2],
            flags,
            limits,
            wqe_size_in_bu: 0,
        }
    }

    /// Asks for fixed-size WQEs on the SQ. Returns `None` if `max_send_sge` is too large for them.
    pub fn with_fixed_size_wqes(self, offered: Features) -> Option<Self> {
        let msn = if offered.has(Features::MSN_IN_WQE) {
            Self::FLAG_MSN_IN_WQE
        } else {
            0
        };
        Some(Self {
            flags: self.flags | Self::FLAG_FIXED_SIZE_WQE | msn,
            wqe_size_in_bu: fixed_wqe_size(self.limits.max_send_sge)? / BU_SIZE,
            ..self
        })
    }
}

/// `struct mana_rnic_create_qp_resp`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct RcQpCreated {
    pub handle: Handle,
    pub queue_ids: [u32; 5],
    reserved: u32,
}

/// `struct mana_rnic_create_uc_qp_req`.
///
/// The queues are the SQ, the RQ, whose id is the QP number, and the MMQ.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateUcQp {
    handles: QpHandles,
    dma_region: [Handle; 3],
    flags: u64,
    limits: QpDoorbellAndCap,
    reserved: u32,
}
command!(CreateUcQp = MANA_IB_CREATE_UC_QP to OwnFunction -> UcQpCreated);
creates!(CreateUcQp, min_reply_size_for_handle: 8, min_reply_size: 20,
    |command, reply| -> DestroyRnicQp {
    DestroyRnicQp(command.handles.adapter, reply.handle)
});

impl CreateUcQp {
    pub const fn new(
        handles: QpHandles,
        dma_region: [Handle; 3],
        limits: QpDoorbellAndCap,
    ) -> Self {
        Self {
            handles,
            dma_region,
            flags: 0,
            limits,
            reserved: 0,
        }
    }
}

/// `struct mana_rnic_create_uc_qp_resp`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct UcQpCreated {
    pub handle: Handle,
    pub queue_ids: [u32; 3],
    reserved: u32,
}

/// Destroys an RC or UC QP, given the adapter and the QP (`struct mana_rnic_destroy_rnic_qp_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyRnicQp(pub Handle, pub Handle);
command!(DestroyRnicQp = MANA_IB_DESTROY_RNIC_QP to OwnFunction -> ());
destroys!(DestroyRnicQp, Qp, |it| it.1);

/// Creates a UD or GSI QP (`struct mana_rnic_create_udqp_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateUdQp {
    pub handles: QpHandles,
    /// The SQ, and then the RQ, whose id is the QP number.
    pub dma_region: [Handle; 2],
    /// The value of `enum ib_qp_type`.
    pub qp_type: u32,
    pub limits: QpDoorbellAndCap,
}
command!(CreateUdQp = MANA_IB_CREATE_UD_QP to OwnFunction -> UdQpCreated);
creates!(CreateUdQp, min_reply_size_for_handle: 8, min_reply_size: 16,
    |command, reply| -> DestroyUdQp {
    DestroyUdQp(command.handles.adapter, reply.handle)
});

/// Version 2 of [`CreateUdQp`]. It creates the GSI QP of one port, in the INIT state.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreatePortGsiQp {
    qp: CreateUdQp,
    mac: [u8; 6],
    flags: u16,
}
command!(CreatePortGsiQp = MANA_IB_CREATE_UD_QP to OwnFunction -> UdQpCreated, version: 2);
creates!(CreatePortGsiQp, min_reply_size_for_handle: 8, min_reply_size: 16,
    |command, reply| -> DestroyUdQp {
    command.qp.destroy(reply)
});

impl CreatePortGsiQp {
    const FLAG_CREATE_IN_INIT: u16 = 1;

    /// `mac` selects the port.
    pub fn new(qp: CreateUdQp, mac: [u8; 6]) -> Self {
        Self {
            qp,
            mac: reversed(mac),
            flags: Self::FLAG_CREATE_IN_INIT,
        }
    }
}

/// `struct mana_rnic_create_udqp_resp`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct UdQpCreated {
    pub handle: Handle,
    pub queue_ids: [u32; 2],
}

/// Destroys a UD or GSI QP, given the adapter and the QP (`struct mana_rnic_destroy_udqp_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyUdQp(pub Handle, pub Handle);
command!(DestroyUdQp = MANA_IB_DESTROY_UD_QP to OwnFunction -> ());
destroys!(DestroyUdQp, Qp, |it| it.1);

/// The path of a connected QP (`struct mana_ib_ah_attr`).
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct QpPath {
    src_addr: [u8; 16],
    dest_addr: [u8; 16],
    src_mac: [u8; 6],
    dest_mac: [u8; 6],
    src_addr_type: u8,
    dest_addr_type: u8,
    hop_limit: u8,
    /// `traffic_class` in C, but it holds only the DSCP.
    dscp: u8,
    src_port: u16,
    dest_port: u16,
    flow_label: u32,
}

impl QpPath {
    const ROCE_V2_UDP_DPORT: u16 = 4791;

    pub fn new(path: &Path, src_mac: [u8; 6]) -> Self {
        Self {
            src_addr: reversed(path.sgid),
            dest_addr: reversed(path.dgid),
            src_mac: reversed(src_mac),
            dest_mac: reversed(path.dmac),
            src_addr_type: path.ip_version as u8,
            dest_addr_type: path.ip_version as u8,
            hop_limit: path.hop_limit,
            dscp: path.dscp(),
            src_port: path.udp_src_port,
            dest_port: Self::ROCE_V2_UDP_DPORT,
            flow_label: path.flow_label,
        }
    }
}

/// The command for `modify_qp` (`struct mana_rnic_set_qp_state_req`).
///
/// The mask and the values are those of `struct ib_qp_attr`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct SetQpState {
    pub adapter: Handle,
    pub qp_handle: Handle,
    pub attr_mask: u64,
    pub qp_state: u32,
    pub path_mtu: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qpn: u32,
    pub max_dest_rd_atomic: u32,
    pub retry_cnt: u32,
    pub rnr_retry: u32,
    pub min_rnr_timer: u32,
    pub rate_limit: u32,
    pub ah_attr: QpPath,
    pub reserved1: u64,
    pub qkey: u32,
    pub qp_access_flags: u32,
    pub local_ack_timeout: u8,
    pub max_rd_atomic: u8,
    pub reserved2: [u8; 6],
}
command!(SetQpState = MANA_IB_SET_QP_STATE to OwnFunction -> (), version: 3);
