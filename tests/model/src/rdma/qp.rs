// SPDX-License-Identifier: GPL-2.0

//! Queue pairs, and their state transitions.

use serde::{Deserialize, Serialize};

use super::path::Path;
use super::qp_type::QpType;
use super::queue_state::QueueState;
use super::requester_state::Requester;
use super::ring_fault::RingFault;
use super::seq_num::SeqNum;
use super::{MANA_GSI_QPN, SUBTYPE_MMQ, SUBTYPE_REQUESTER_RQ};
use crate::config::ResetPositions;
use crate::eth::Mac;
use crate::nic::Nic;
use crate::objects::FIRST_USER_DOORBELL;
use crate::queue::wq::{WqOwner, WqType};
use crate::queue::wqe::Wqe;
use crate::task::Task;

// `enum ib_qp_state`.
const IB_QPS_RESET: u32 = 0;
const IB_QPS_INIT: u32 = 1;
const IB_QPS_RTR: u32 = 2;
const IB_QPS_RTS: u32 = 3;
const IB_QPS_SQD: u32 = 4;
const IB_QPS_ERR: u32 = 6;

/// There is no SQE state: every error moves the QP to ERR.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum QpState {
    Reset,
    Init,
    Rtr,
    Rts,
    Sqd,
    Err,
}

impl QpState {
    pub fn from_ib_qp_state(state: u32) -> Option<Self> {
        match state {
            IB_QPS_RESET => Some(Self::Reset),
            IB_QPS_INIT => Some(Self::Init),
            IB_QPS_RTR => Some(Self::Rtr),
            IB_QPS_RTS => Some(Self::Rts),
            IB_QPS_SQD => Some(Self::Sqd),
            IB_QPS_ERR => Some(Self::Err),
            _ => None,
        }
    }

    pub fn can_move_to(self, next: Self) -> bool {
        use QpState::{Err, Init, Reset, Rtr, Rts, Sqd};
        matches!(
            (self, next),
            (_, Reset | Err)
                | (Reset | Init, Init)
                | (Init, Rtr)
                | (Rtr, Rts)
                | (Rts | Sqd, Rts | Sqd)
        )
    }

    pub(super) fn can_receive(self) -> bool {
        matches!(self, Self::Rtr | Self::Rts | Self::Sqd)
    }
}

/// The attributes that `modify_qp` sets, named and encoded as in `struct ib_qp_attr`.
#[derive(Clone, Copy, Default)]
pub struct QpAttr {
    pub path: Option<Path>,
    /// In bytes, and not as an `enum ib_mtu`.
    pub path_mtu: u32,
    pub qp_access_flags: u32,
    pub qkey: u32,
    pub dest_qpn: u32,
    pub timeout: u32,
    pub retry_cnt: u32,
    pub rnr_retry: u32,
    pub min_rnr_timer: u32,
}

/// The work queues of a QP that a driver posts to.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum QpQueue {
    Send,
    /// The memory-management queue of an RC QP.
    Mmq,
    /// The requester's receive queue of an RC QP, which holds the destination buffers of READs.
    Read,
    Recv,
}

/// The options with which an RC QP was created. Other types of QP have the defaults.
#[derive(Clone, Copy, Default)]
pub struct RcOptions {
    pub has_mmq: bool,
    /// The size of every WQE of the send queue, if that size is fixed.
    pub fixed_wqe_size: Option<u32>,
    /// The kernel posts to this QP, so every bit of its WQEs is known and is checked.
    pub is_kernel: bool,
}

/// The vport of a GSI QP, if each port has its own GSI QP.
#[derive(Clone, Copy)]
pub struct GsiPort {
    pub index: usize,
    pub mac: Mac,
}

pub struct Qp {
    pub handle: u64,
    /// A newer QP has a greater serial number.
    pub serial: u32,
    pub qp_type: QpType,
    pub pd: u32,
    pub state: QpState,
    pub attr: QpAttr,
    pub rc_options: RcOptions,
    pub gsi_port: Option<GsiPort>,
    pub send: QueueState,
    pub mmq: QueueState,
    pub recv: QueueState,
    pub requester: Requester,
    /// The PSN that the responder expects next.
    pub expected_psn: SeqNum,
    /// A test wants the next receive CQE to report this length.
    pub false_length: Option<u32>,
    /// The newest send WQE of a UD or GSI QP, for tests to inspect.
    pub last_ud_send: Option<Wqe>,
}

impl Qp {
    pub fn new(handle: u64, qp_type: QpType, pd: u32, send: QueueState, recv: QueueState) -> Self {
        Self {
            handle,
            serial: 0,
            qp_type,
            pd,
            state: QpState::Reset,
            attr: QpAttr::default(),
            rc_options: RcOptions::default(),
            gsi_port: None,
            mmq: QueueState::new(send.wq_id + SUBTYPE_MMQ, send.cq_id),
            send,
            recv,
            requester: Requester::default(),
            expected_psn: SeqNum::default(),
            false_length: None,
            last_ud_send: None,
        }
    }

    /// The id of the QP's receive queue, by which the model identifies the QP.
    pub fn qpn(&self) -> u32 {
        self.recv.wq_id
    }

    /// The QPN that peers see. It differs from [`Self::qpn`] only for the GSI QP of a port.
    pub(super) fn wire_qpn(&self) -> u32 {
        if self.qp_type == QpType::Gsi {
            MANA_GSI_QPN
        } else {
            self.qpn()
        }
    }

    /// The buffers of READs share the state of the send queue.
    pub fn queue_state(&mut self, queue: QpQueue) -> &mut QueueState {
        match queue {
            QpQueue::Send | QpQueue::Read => &mut self.send,
            QpQueue::Mmq => &mut self.mmq,
            QpQueue::Recv => &mut self.recv,
        }
    }

    /// The type and id of a queue's work queue, if the QP has that queue.
    pub fn wq(&self, queue: QpQueue) -> Option<(WqType, u32)> {
        match queue {
            QpQueue::Send => Some((WqType::Send, self.send.wq_id)),
            QpQueue::Mmq => self
                .rc_options
                .has_mmq
                .then_some((WqType::Send, self.mmq.wq_id)),
            QpQueue::Read => (self.qp_type == QpType::Rc)
                .then_some((WqType::Recv, self.recv.wq_id + SUBTYPE_REQUESTER_RQ)),
            QpQueue::Recv => Some((WqType::Recv, self.recv.wq_id)),
        }
    }
}

impl Nic {
    /// Looks up a QP that is known to exist.
    pub fn qp(&mut self, qpn: u32) -> &mut Qp {
        self.objects.qps.get_mut(&qpn).expect("the QP exists")
    }

    pub fn set_qp_state(&mut self, qpn: u32, state: QpState) {
        match state {
            QpState::Reset => self.reset_qp(qpn),
            QpState::Err => self.move_qp_to_err(qpn, None),
            _ => {
                self.qp(qpn).state = state;
                self.tasks
                    .extend([Task::RunQp(qpn), Task::RetryBlockedRequests]);
            }
        }
    }

    fn reset_qp(&mut self, qpn: u32) {
        let qp = self.qp(qpn);
        qp.state = QpState::Reset;
        qp.attr = QpAttr::default();
        qp.requester = Requester::default();
        qp.send.stalled_cqes.clear();
        qp.mmq.stalled_cqes.clear();
        qp.recv.stalled_cqes.clear();
        let has_fixed_wqes = qp.rc_options.fixed_wqe_size.is_some();
        for wq in self
            .objects
            .wqs
            .values_mut()
            .filter(|wq| wq.owner == WqOwner::Qp(qpn))
        {
            match self.config.reset_positions {
                _ if self.ring_fault == Some(RingFault::KeptPositions) => wq.skip_to(wq.producer),
                // rdma-core, whose WQEs vary in size, always restarts at 0.
                _ if wq.doorbell.page >= FIRST_USER_DOORBELL && !has_fixed_wqes => wq.skip_to(0),
                ResetPositions::Rewind => wq.skip_to(0),
                ResetPositions::Keep => wq.skip_to(wq.producer),
                ResetPositions::Either => wq.reset(),
            }
        }
    }
}
