// SPDX-License-Identifier: GPL-2.0

//! Commands for the QPs of the RDMA function.
//!
//! A QP takes over the DMA regions of its queues. The reply lists their ids in the same order.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::{rnic::Features, Handle};
use crate::wire::{
    address::{reversed, Path},
    rc,
    wqe::UNIT_SIZE,
};

/// The objects that a QP is made from.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub struct Parents {
    /// The adapter.
    pub adapter: Handle,
    /// The protection domain.
    pub pd: Handle,
    /// The CQ of the send side.
    pub send_cq: Handle,
    /// The CQ of the receive side.
    pub receive_cq: Handle,
}

/// The doorbell page and the limits of a QP.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub struct Shape {
    /// The doorbell page that may post to it.
    pub doorbell: u32,
    /// The most pending sends.
    pub sends: u32,
    /// The most pending receives.
    pub receives: u32,
    /// The most SGEs in a send.
    pub send_sges: u32,
    /// The most SGEs in a receive.
    pub receive_sges: u32,
}

/// Creates an RC QP.
///
/// Its queues are the requester's and the responder's send queues, the memory-management queue,
/// and the requester's and the responder's receive queues. The last one's id is the QP number.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateRcQp {
    parents: Parents,
    regions: [Handle; 5],
    unused: [u64; 2],
    flags: u64,
    shape: Shape,
    /// The size of a fixed-size WQE, in basic units.
    wqe_units: u32,
}
command!(CreateRcQp = 0x3000a to Function -> RcQpCreated);
creates!(CreateRcQp, handle_end: 8, reply_end: 28, |command, reply| -> DestroyConnectedQp {
    DestroyConnectedQp(command.parents.adapter, reply.handle)
});

impl CreateRcQp {
    const NO_MEMORY_MANAGEMENT_QUEUE: u64 = 1 << 1;
    const FIXED_SIZE: u64 = 1 << 3;
    const MSN_IN_WQE: u64 = 1 << 4;

    /// A QP with all queues but the memory-management one, unless `keys` is its region.
    pub fn new(parents: Parents, regions: [Handle; 4], keys: Option<Handle>, shape: Shape) -> Self {
        let [send, responses, reads, receive] = regions;
        Self {
            parents,
            regions: [send, responses, keys.unwrap_or_default(), reads, receive],
            unused: [0; 2],
            flags: keys.map_or(Self::NO_MEMORY_MANAGEMENT_QUEUE, |_| 0),
            shape,
            wqe_units: 0,
        }
    }

    /// Gives its sends WQEs of a fixed size, if there is one for their SGEs.
    pub fn with_fixed_size(self, offered: Features) -> Option<Self> {
        let msn = if offered.has(Features::MSN_IN_WQE) {
            Self::MSN_IN_WQE
        } else {
            0
        };
        Some(Self {
            flags: self.flags | Self::FIXED_SIZE | msn,
            wqe_units: rc::fixed_size(self.shape.send_sges)? / UNIT_SIZE,
            ..self
        })
    }
}

/// The reply to [`CreateRcQp`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct RcQpCreated {
    /// The new QP.
    pub handle: Handle,
    /// The ids of its queues.
    pub ids: [u32; 5],
    reserved: u32,
}

/// Creates a UC QP.
///
/// Its queues are the send queue, the receive queue, whose id is the QP number, and the
/// memory-management queue.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateUcQp {
    parents: Parents,
    regions: [Handle; 3],
    flags: u64,
    shape: Shape,
    reserved: u32,
}
command!(CreateUcQp = 0x30020 to Function -> UcQpCreated);
creates!(CreateUcQp, handle_end: 8, reply_end: 20, |command, reply| -> DestroyConnectedQp {
    DestroyConnectedQp(command.parents.adapter, reply.handle)
});

impl CreateUcQp {
    /// A QP on `regions`.
    pub const fn new(parents: Parents, regions: [Handle; 3], shape: Shape) -> Self {
        Self {
            parents,
            regions,
            flags: 0,
            shape,
            reserved: 0,
        }
    }
}

/// The reply to [`CreateUcQp`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct UcQpCreated {
    /// The new QP.
    pub handle: Handle,
    /// The ids of its queues.
    pub ids: [u32; 3],
    reserved: u32,
}

/// Destroys an RC or UC QP: the adapter, then the QP.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyConnectedQp(pub Handle, pub Handle);
command!(DestroyConnectedQp = 0x3000b to Function -> ());
destroys!(DestroyConnectedQp, Qp, |it| it.1);

/// Creates a UD or GSI QP.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateUdQp {
    /// What it is made from.
    pub parents: Parents,
    /// The send queue, then the receive queue, whose id is the QP number.
    pub regions: [Handle; 2],
    /// The value of `enum ib_qp_type`.
    pub qp_type: u32,
    /// Its doorbell page and limits.
    pub shape: Shape,
}
command!(CreateUdQp = 0x30006 to Function -> UdQpCreated);
creates!(CreateUdQp, handle_end: 8, reply_end: 16, |command, reply| -> DestroyUdQp {
    DestroyUdQp(command.parents.adapter, reply.handle)
});

/// Creates the GSI QP of one port, which starts out in INIT.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreatePortGsiQp {
    qp: CreateUdQp,
    mac: [u8; 6],
    flags: u16,
}
command!(CreatePortGsiQp = 0x30006 to Function -> UdQpCreated, version: 2);
creates!(CreatePortGsiQp, handle_end: 8, reply_end: 16, |command, reply| -> DestroyUdQp {
    command.qp.destroy(reply)
});

impl CreatePortGsiQp {
    const START_IN_INIT: u16 = 1;

    /// The QP `qp`, on the port that has `mac`.
    pub fn new(qp: CreateUdQp, mac: [u8; 6]) -> Self {
        Self {
            qp,
            mac: reversed(mac),
            flags: Self::START_IN_INIT,
        }
    }
}

/// The reply to [`CreateUdQp`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct UdQpCreated {
    /// The new QP.
    pub handle: Handle,
    /// The ids of its queues.
    pub ids: [u32; 2],
}

/// Destroys a UD or GSI QP: the adapter, then the QP.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyUdQp(pub Handle, pub Handle);
command!(DestroyUdQp = 0x30007 to Function -> ());
destroys!(DestroyUdQp, Qp, |it| it.1);

/// A [`Path`] as a connected QP is given it.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Connection {
    source: [u8; 16],
    destination: [u8; 16],
    source_mac: [u8; 6],
    destination_mac: [u8; 6],
    source_version: u8,
    destination_version: u8,
    hop_limit: u8,
    dscp: u8,
    source_port: u16,
    destination_port: u16,
    flow_label: u32,
}

impl Connection {
    const ROCE_V2_PORT: u16 = 4791;

    /// The connection along `path` from the port with `source_mac`.
    pub fn new(path: &Path, source_mac: [u8; 6]) -> Self {
        Self {
            source: reversed(path.source),
            destination: reversed(path.destination),
            source_mac: reversed(source_mac),
            destination_mac: reversed(path.destination_mac),
            source_version: path.version as u8,
            destination_version: path.version as u8,
            hop_limit: path.hop_limit,
            dscp: path.dscp(),
            source_port: path.source_port,
            destination_port: Self::ROCE_V2_PORT,
            flow_label: path.flow_label,
        }
    }
}

/// Changes the state or the attributes of a QP.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
#[expect(missing_docs, reason = "masks and values are those of `ib_qp_attr`")]
pub struct ModifyQp {
    pub adapter: Handle,
    pub qp: Handle,
    pub mask: u64,
    pub state: u32,
    pub path_mtu: u32,
    pub receive_psn: u32,
    pub send_psn: u32,
    pub remote_qp: u32,
    pub inbound_reads: u32,
    pub retries: u32,
    pub rnr_retries: u32,
    pub min_rnr_timer: u32,
    pub rate_limit: u32,
    pub connection: Connection,
    pub reserved: u64,
    pub qkey: u32,
    pub access: u32,
    pub ack_timeout: u8,
    pub outbound_reads: u8,
    pub padding: [u8; 6],
}
command!(ModifyQp = 0x3000d to Function -> (), version: 3);
