// SPDX-License-Identifier: GPL-2.0

//! The RNIC. A send WQE becomes one [`Request`], which the fabric hands to the responder; its
//! [`Response`] ends the WQE.

mod acks;
mod completion;
mod describe;
mod doorbells;
mod kernel_format;
mod mmq;
mod path;
mod qp;
mod requester;
mod responder;
mod wqe;

use std::collections::BTreeSet;
use std::net::Ipv6Addr;

pub use completion::kind as cqe_kind;
pub use describe::describe;
pub use path::{Path, ROCE_PORT};
pub use qp::{CqeGate, Half, Injected, Layout, Port, Qp, QpType, Role, State};

use crate::bits::bit;
use crate::eth::Mac;
use crate::queue::Sge;

/// The number by which peers know a GSI QP, and its receive queue's id unless each port has one.
pub const GSI_QP: u32 = 1;
/// The subtype of the requester's receive queue, which has the buffers of READs.
pub const READ_QUEUE: u32 = 1;
/// The subtype of the responder's send queue, which no driver posts to.
pub const RESPONDER_QUEUE: u32 = 1;
/// The subtype of the memory-management queue.
pub const MMQ: u32 = 2;
const MAX_MESSAGE_SIZE: u64 = 16 << 20;

/// The RDMA side of a NIC, once the driver has created it.
#[derive(Default)]
pub struct Adapter {
    pub handle: u64,
    /// The EQ for QP-fatal events.
    pub eq: u32,
    pub error_cqes: bool,
    pub macs: Vec<Mac>,
    pub addresses: Vec<Ipv6Addr>,
    /// Every address that it has had: a request may race with the removal of its source address.
    pub past_addresses: BTreeSet<Ipv6Addr>,
    /// The QPs that have a request waiting for a responder.
    pub waiters: BTreeSet<u32>,
}

/// A 24-bit sequence number.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize)]
pub struct Psn(u32);

impl Psn {
    pub fn new(value: u32) -> Self {
        Self(value & 0xff_ffff)
    }

    fn plus(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }

    fn previous(self) -> Self {
        self.plus(u32::MAX)
    }

    fn is_before(self, other: Self) -> bool {
        bit(self.0.wrapping_sub(other.0), 23)
    }
}

/// What a request asks of the responder.
pub enum Operation {
    Datagram { source_qp: u32, qkey: u32 },
    Send { invalidate: Option<u32> },
    Write { remote: Sge },
    Read { remote: Sge, local: Vec<Sge> },
}

/// One message on the fabric, and what its sender must remember of it.
pub struct Request {
    pub path: Path,
    kind: QpType,
    dest_qp: u32,
    operation: Operation,
    payload: Vec<u8>,
    immediate: Option<u32>,
    psn: Psn,
    /// How many packets, and so PSNs, it would take on a wire.
    packets: u32,
    /// Where its WQE starts.
    position: u32,
    signalled: bool,
}

/// The responder's answer. Only RC listens to it.
pub enum Response {
    /// With the data of a READ.
    Ack(Vec<u8>),
    /// No receive is posted. It has the code of the time to wait.
    NotReady(u32),
    Nak(Nak),
    Silence,
}

/// Why a responder refuses, by the code on the wire.
#[derive(Clone, Copy)]
pub enum Nak {
    InvalidRequest = 1,
    Access = 2,
    Operation = 3,
}
