// SPDX-License-Identifier: GPL-2.0

//! The requests and responses that the fabric carries. The model has no packets: a request is a
//! whole message.

use super::path::Path;
use super::qp_type::QpType;
use super::seq_num::SeqNum;
use crate::queue::wqe::Sge;

/// What a request asks the responder to do.
pub enum Operation {
    UdSend { src_qpn: u32, qkey: u32 },
    Send { invalidate_rkey: Option<u32> },
    Write { remote: Sge },
    Read { remote: Sge, local: Vec<Sge> },
}

/// One message, with the fields that the requester needs to complete its WQE.
pub struct RdmaRequest {
    pub path: Path,
    pub(super) qp_type: QpType,
    pub(super) dest_qpn: u32,
    pub(super) operation: Operation,
    pub(super) payload: Vec<u8>,
    pub(super) imm_data: Option<u32>,
    /// The PSN of the first packet.
    pub(super) psn: SeqNum,
    /// How many packets, and so PSNs, the message would take on a wire.
    pub(super) packets: u32,
    pub(super) wqe_position: u32,
    pub(super) signaled: bool,
}

/// The responder's answer. Only an RC requester acts on it.
pub enum RdmaResponse {
    /// Holds the data of a READ, and is otherwise empty.
    Ack(Vec<u8>),
    /// No receive is posted.
    RnrNak {
        min_rnr_timer: u32,
    },
    Nak(NakCode),
    /// The request reached no QP, or the QP dropped it.
    NoResponse,
}

/// InfiniBand's NAK codes.
#[derive(Clone, Copy)]
pub enum NakCode {
    InvalidRequest = 1,
    RemoteAccessError = 2,
    RemoteOperationalError = 3,
}
