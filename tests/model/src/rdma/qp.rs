// SPDX-License-Identifier: GPL-2.0

//! A QP's state, and the commands that change it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::requester::Requester;
use super::{Path, Psn, GSI_QP, MMQ, READ_QUEUE};
use crate::config::ResetPositions;
use crate::eth::Mac;
use crate::fabric::Work;
use crate::nic::Nic;
use crate::objects::FIRST_USER_DOORBELL;
use crate::queue::{Cqe, Owner, Side, Wqe};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum QpType {
    Gsi,
    Ud,
    Rc,
    Uc,
}

impl QpType {
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Gsi | Self::Ud)
    }
}

/// There is no SQE state: an error stops the whole QP.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Reset,
    Init,
    Rtr,
    Rts,
    Sqd,
    Err,
}

impl State {
    /// From `enum ib_qp_state`.
    pub fn from_verbs(state: u32) -> Option<Self> {
        match state {
            0 => Some(Self::Reset),
            1 => Some(Self::Init),
            2 => Some(Self::Rtr),
            3 => Some(Self::Rts),
            4 => Some(Self::Sqd),
            6 => Some(Self::Err),
            _ => None,
        }
    }

    pub fn may_become(self, next: Self) -> bool {
        use State::{Err, Init, Reset, Rtr, Rts, Sqd};
        matches!(
            (self, next),
            (_, Reset | Err)
                | (Reset | Init, Init)
                | (Init, Rtr)
                | (Rtr, Rts)
                | (Rts | Sqd, Rts | Sqd)
        )
    }

    pub(super) fn receives(self) -> bool {
        matches!(self, Self::Rtr | Self::Rts | Self::Sqd)
    }
}

/// What a modify command sets, in the encoding of the verbs.
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub path: Option<Path>,
    /// In bytes.
    pub mtu: u32,
    pub access: u32,
    pub qkey: u32,
    pub dest_qp: u32,
    pub timeout: u32,
    pub retries: u32,
    pub rnr_retries: u32,
    pub rnr_timer: u32,
}

/// The work queues of a QP that a driver posts to. Only RC has the middle two.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Send,
    Mmq,
    /// The buffers of READs.
    Read,
    Recv,
}

/// What the command that creates an RC QP chooses about its queues.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub has_mmq: bool,
    /// The size of every WQE of the send queue, if it is fixed.
    pub wqe_size: Option<u32>,
    /// The QP is the kernel's, so every bit of its WQEs is known.
    pub is_kernel: bool,
}

/// The vport of a GSI QP, where each has its own.
#[derive(Clone, Copy)]
pub struct Port {
    pub index: usize,
    pub mac: Mac,
}

/// A failure that a test has asked for.
#[derive(Clone, Copy)]
pub struct Injected {
    /// The value of [`Half::executed`] at which to fail.
    pub at: u64,
    pub code: u32,
    /// How many packets of the request get through first.
    pub packets: u32,
}

/// What becomes of the CQEs of one side.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CqeGate {
    #[default]
    Open,
    Stall,
    Swallow,
}

/// The send side, the MMQ or the receive side of a QP.
#[derive(Default)]
pub struct Half {
    /// The id of its main work queue.
    pub wq: u32,
    pub cq: u32,
    /// How many WQEs it has started on.
    pub executed: u64,
    pub failure: Option<Injected>,
    /// While it is held: how many WQEs may still run.
    pub allowance: Option<u64>,
    /// It waits for a timer before it looks at its ring.
    pub is_delayed: bool,
    pub gate: CqeGate,
    pub stalled: VecDeque<Cqe>,
}

impl Half {
    pub fn new(wq: u32, cq: u32) -> Self {
        Self {
            wq,
            cq,
            ..Self::default()
        }
    }

    pub(super) fn may_start(&self) -> bool {
        self.allowance != Some(0) && !self.is_delayed
    }

    /// Counts a WQE, and fails if a test wants this one to.
    pub(super) fn start_wqe(&mut self) -> Result<(), Injected> {
        self.executed += 1;
        self.allowance = self.allowance.map(|left| left - 1);
        self.failure
            .take_if(|failure| failure.at == self.executed)
            .map_or(Ok(()), Err)
    }
}

/// A queue pair.
pub struct Qp {
    pub handle: u64,
    /// Orders QPs by age.
    pub serial: u32,
    pub kind: QpType,
    pub pd: u32,
    pub state: State,
    pub attributes: Attributes,
    pub layout: Layout,
    pub port: Option<Port>,
    pub send: Half,
    pub mmq: Half,
    pub recv: Half,
    pub requester: Requester,
    /// The PSN that the responder takes next.
    pub expected_psn: Psn,
    /// The length for the next receive CQE, in place of the true one.
    pub false_length: Option<u32>,
    /// The newest send of a UD QP.
    pub last_datagram: Option<Wqe>,
}

impl Qp {
    pub fn new(handle: u64, kind: QpType, pd: u32, send: Half, recv: Half) -> Self {
        Self {
            handle,
            serial: 0,
            kind,
            pd,
            state: State::Reset,
            attributes: Attributes::default(),
            layout: Layout::default(),
            port: None,
            mmq: Half::new(send.wq + MMQ, send.cq),
            send,
            recv,
            requester: Requester::default(),
            expected_psn: Psn::default(),
            false_length: None,
            last_datagram: None,
        }
    }

    /// Its receive queue's id, by which the model knows it.
    pub fn number(&self) -> u32 {
        self.recv.wq
    }

    /// The number by which its peers know it.
    pub(super) fn public_number(&self) -> u32 {
        if self.kind == QpType::Gsi {
            GSI_QP
        } else {
            self.number()
        }
    }

    pub fn half(&mut self, role: Role) -> &mut Half {
        match role {
            Role::Send | Role::Read => &mut self.send,
            Role::Mmq => &mut self.mmq,
            Role::Recv => &mut self.recv,
        }
    }

    /// The side and id of a work queue, if the QP has it.
    pub fn queue(&self, role: Role) -> Option<(Side, u32)> {
        match role {
            Role::Send => Some((Side::Send, self.send.wq)),
            Role::Mmq => self.layout.has_mmq.then_some((Side::Send, self.mmq.wq)),
            Role::Read => {
                (self.kind == QpType::Rc).then_some((Side::Recv, self.recv.wq + READ_QUEUE))
            }
            Role::Recv => Some((Side::Recv, self.recv.wq)),
        }
    }
}

impl Nic {
    /// A QP that is known to exist.
    pub fn qp(&mut self, number: u32) -> &mut Qp {
        self.objects.qps.get_mut(&number).expect("the QP exists")
    }

    /// Whether `path` ends at this NIC.
    pub fn is_end_of(&self, path: &Path) -> bool {
        let adapter = self.objects.adapter.as_ref();
        adapter.is_some_and(|adapter| {
            adapter.macs.contains(&path.dest_mac) && adapter.addresses.contains(&path.dest)
        })
    }

    /// Changes a QP's state.
    pub fn move_qp(&mut self, number: u32, state: State) {
        match state {
            State::Reset => self.reset_qp(number),
            State::Err => self.stop_qp(number, None),
            _ => {
                self.qp(number).state = state;
                self.work.extend([Work::Run(number), Work::WakeWaiters]);
            }
        }
    }

    fn reset_qp(&mut self, number: u32) {
        let qp = self.qp(number);
        qp.state = State::Reset;
        qp.attributes = Attributes::default();
        qp.requester = Requester::default();
        qp.send.stalled.clear();
        qp.mmq.stalled.clear();
        qp.recv.stalled.clear();
        for wq in self
            .objects
            .wqs
            .values_mut()
            .filter(|wq| wq.owner == Owner::Qp(number))
        {
            match self.config.reset_positions {
                // rdma-core always starts again from 0.
                _ if wq.bell.page >= FIRST_USER_DOORBELL => wq.skip_to(0),
                ResetPositions::Rewind => wq.skip_to(0),
                ResetPositions::Keep => wq.skip_to(wq.producer),
                ResetPositions::Either => wq.reset(),
            }
        }
    }
}
