// SPDX-License-Identifier: GPL-2.0

//! A QP's state, and the doorbells and commands that change it.

use std::collections::VecDeque;

use serde::Serialize;

use super::requester::Requester;
use super::{Path, Psn, READ_QUEUE};
use crate::doorbell::Doorbell;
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

/// What becomes of the CQEs of one side.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CqeGate {
    #[default]
    Open,
    Stall,
    Swallow,
}

/// The send or the receive side of a QP.
#[derive(Default)]
pub struct Half {
    /// The id of its main work queue.
    pub wq: u32,
    pub cq: u32,
    /// How many WQEs it has started on.
    pub executed: u64,
    /// The value of `executed` at which to fail, and the vendor code.
    pub failure: Option<(u64, u32)>,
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

    /// Counts a WQE, and fails with a vendor code if a test wants this one to.
    pub(super) fn start_wqe(&mut self) -> Result<(), u32> {
        self.executed += 1;
        self.failure
            .take_if(|(at, _)| *at == self.executed)
            .map_or(Ok(()), |(_, code)| Err(code))
    }
}

/// A queue pair.
pub struct Qp {
    pub handle: u64,
    pub kind: QpType,
    pub pd: u32,
    pub state: State,
    pub attributes: Attributes,
    pub send: Half,
    pub recv: Half,
    pub requester: Requester,
    /// The PSN that the responder takes next.
    pub expected_psn: Psn,
    /// While sends are held: how many may still run.
    pub send_allowance: Option<u64>,
    /// The length for the next receive CQE, in place of the true one.
    pub false_length: Option<u32>,
    /// The newest send of a UD QP.
    pub last_datagram: Option<Wqe>,
}

impl Qp {
    pub fn new(handle: u64, kind: QpType, pd: u32, send: Half, recv: Half) -> Self {
        Self {
            handle,
            kind,
            pd,
            state: State::Reset,
            attributes: Attributes::default(),
            send,
            recv,
            requester: Requester::default(),
            expected_psn: Psn::default(),
            send_allowance: None,
            false_length: None,
            last_datagram: None,
        }
    }

    pub fn number(&self) -> u32 {
        self.recv.wq
    }

    pub fn half(&mut self, side: Side) -> &mut Half {
        match side {
            Side::Send => &mut self.send,
            Side::Recv => &mut self.recv,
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

    /// Takes a send or receive doorbell for a queue of a QP.
    pub fn ring_qp(&mut self, number: u32, side: Side, doorbell: Doorbell) -> Result<(), String> {
        let qp = self.qp(number);
        let (kind, state, send_queue) = (qp.kind, qp.state, qp.send.wq);
        if side == Side::Send && doorbell.id() != send_queue {
            return Err("only the requester's send queue takes WQEs".into());
        }
        if kind.is_datagram() && doorbell.count() != 0 {
            return Err("the count must be 0 for UD".into());
        }
        let wq = self.objects.wq(side, doorbell.id());
        if state == State::Err {
            wq.skip_to(doorbell.argument());
            return Ok(());
        }
        let start = wq.advance(doorbell.argument())?;
        match side {
            Side::Send => self.work.push_back(Work::Run(number)),
            Side::Recv if kind.is_datagram() => self.trace_receives(number, start),
            Side::Recv => self.work.push_back(Work::WakeWaiters),
        }
        Ok(())
    }

    /// Takes the doorbell that asks for a CQE once a PSN is acknowledged.
    pub fn arm_psn(&mut self, doorbell: Doorbell) -> Result<(), String> {
        let wq = self.objects.wqs.get_mut(&(Side::Recv, doorbell.id()));
        let number = doorbell.id().wrapping_sub(READ_QUEUE);
        let wq = wq
            .filter(|wq| wq.owner == Owner::Qp(number))
            .ok_or("that is no requester's receive queue")?;
        wq.bell.ring(doorbell.page, doorbell.value)?;
        if doorbell.count() != 1 {
            return Err("the count must be 1".into());
        }
        self.qp(number).requester.armed_at = Some(Psn::new(doorbell.argument()));
        self.report_acknowledged(number);
        Ok(())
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
        qp.recv.stalled.clear();
        for wq in self
            .objects
            .wqs
            .values_mut()
            .filter(|wq| wq.owner == Owner::Qp(number))
        {
            // rdma-core always starts again from 0.
            if wq.bell.page >= FIRST_USER_DOORBELL {
                wq.skip_to(0);
            } else {
                wq.reset();
            }
        }
    }
}
