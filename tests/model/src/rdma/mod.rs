// SPDX-License-Identifier: GPL-2.0

//! The RNIC, which is the RDMA engine of the NIC.
//!
//! A send takes this path:
//!
//! 1. `doorbells` notes the new WQEs, and queues a task for the fabric.
//! 2. `requester` consumes a WQE, and `decode` turns it into a request for the whole message.
//! 3. The fabric passes the request to `responder` on the destination NIC, which places the data,
//!    completes a receive, and returns a response.
//! 4. `requester` completes the send, or blocks it for a retry. On an RC QP, `acks` writes the CQE.
//!    If a step fails, `error` moves the QP to ERR.

mod acks;
pub mod cqe;
mod decode;
mod doorbells;
mod error;
mod kernel_checks;
mod mmq;
mod mmq_state;
pub mod path;
pub mod qp;
pub mod qp_type;
pub mod queue_state;
pub mod request;
mod requester;
mod requester_state;
mod responder;
pub mod ring_fault;
pub mod seq_num;
pub mod vendor_error;
mod wqe_format;
pub mod wqe_trace;

use std::collections::BTreeSet;
use std::net::Ipv6Addr;

use crate::eth::Mac;

/// The QPN to which peers address a GSI QP. It is also the id of the QP's receive queue, unless
/// each port has its own GSI QP.
pub const MANA_GSI_QPN: u32 = 1;

// A work queue's subtype is the low two bits of its id.
/// The requester's send queue, or the responder's receive queue.
pub const SUBTYPE_MAIN: u32 = 0;
/// The requester's receive queue, which holds the destination buffers of READs.
pub const SUBTYPE_REQUESTER_RQ: u32 = 1;
/// The responder's send queue, which no driver posts to.
pub const SUBTYPE_RESPONDER_SQ: u32 = 1;
/// The memory-management queue (MMQ), which Linux 7.3 calls `MANA_RC_SEND_QUEUE_FMR`.
pub const SUBTYPE_MMQ: u32 = 2;

/// The RDMA adapter, which the driver creates when it probes.
#[derive(Default)]
pub struct Adapter {
    pub handle: u64,
    /// The EQ for QP-fatal events.
    pub notify_eq_id: u32,
    /// The driver has asked for errors to be reported as CQEs.
    pub reports_error_cqes: bool,
    pub macs: Vec<Mac>,
    pub addresses: Vec<Ipv6Addr>,
    /// Every address that has ever been configured. A send may race with the removal of its source
    /// address, so using a removed address is no violation.
    pub past_addresses: BTreeSet<Ipv6Addr>,
    /// The QPNs of the QPs whose request is blocked.
    pub blocked_qps: BTreeSet<u32>,
}
