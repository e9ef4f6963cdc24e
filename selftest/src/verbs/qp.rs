// SPDX-License-Identifier: GPL-2.0

//! RC and UC QPs: creating them, changing their state, and posting.

use std::collections::VecDeque;

use super::context::Object;
use super::cq::{Cq, Cqe};
use super::memory::Pd;
use super::qp_attr::{Path, QpAttr, QpState, Retries, FIRST_PSN};
use super::split;
use super::wq::WorkQueue;
use super::wqe::{self, LocalInv, Opcode, SendWr, SeqNums, Sge};
use crate::error::Result;
use crate::sys::{Command, Doorbell, PAGE_SIZE};

const CREATE_QP: Command = Command(24, "ibv_create_qp");
const MODIFY_QP: Command = Command(26, "ibv_modify_qp");
const DESTROY_QP: Command = Command(27, "ibv_destroy_qp");

// `enum ib_qp_type`.
const IB_QPT_RC: u32 = 2;
const IB_QPT_UC: u32 = 3;

// `comp_mask` of the extended `struct mana_ib_create_rc_qp`.
const FIXED_SIZE_WQE: u32 = 1 << 0;
const WITH_MMQ: u32 = 1 << 1;

/// The low bits of a queue's id, which tell the queues of one QP apart.
const QUEUE_TYPE_MASK: u32 = 3;

/// No step sends enough for a sequence number to wrap.
const FIRST_SEQ_NUMS: SeqNums = SeqNums {
    psn: FIRST_PSN,
    ssn: 1,
    rsn: 1,
    fsn: 1,
};

#[derive(Clone, Copy, PartialEq)]
pub enum QpKind {
    Uc,
    /// RC as rdma-core has it.
    Rc,
    /// RC as the kernel has it, with fixed-size WQEs and an MMQ.
    KernelRc,
}

/// Fields of `struct ibv_qp_cap`. `max_wr` is for both sends and receives.
#[derive(Clone, Copy)]
pub struct QpCap {
    pub max_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
}

impl QpCap {
    pub const SMALL: Self = Self {
        max_wr: 4,
        max_send_sge: 2,
        max_recv_sge: 2,
    };
}

/// A QP's work queues, under the names that the model's configuration has for them.
#[derive(Clone, Copy, PartialEq)]
pub enum Queue {
    Send,
    Mmq,
    Read,
    Recv,
}

impl Queue {
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Mmq => "mmq",
            Self::Read => "read",
            Self::Recv => "recv",
        }
    }
}

/// A QP with a CQ of its own for all its queues.
pub struct Qp<'a> {
    object: Object<'a>,
    pub cq: Cq<'a>,
    pub kind: QpKind,
    pub next: SeqNums,
    /// The positions of the receives that have no CQE yet, oldest first.
    pub(super) pending_recvs: VecDeque<u32>,
    /// The newest CQE that was skipped in this wait, to explain a time-out.
    pub(super) skipped_cqe: Option<Cqe>,
    pub(super) armed_psn: Option<u32>,
    attr: QpAttr,
    fixed_wqe_size: Option<usize>,
    user_handle: u32,
    sq: WorkQueue,
    mmq: WorkQueue,
    read_rq: WorkQueue,
    rq: WorkQueue,
    _responder_sq: WorkQueue,
}

/// The `queue_buf` and `queue_size` arrays of a create request.
fn describe_queues(queues: &[&WorkQueue]) -> Vec<u32> {
    let addresses = queues.iter().flat_map(|wq| split(wq.memory.address()));
    addresses
        .chain(queues.iter().map(|wq| wq.memory.len() as u32))
        .collect()
}

impl<'a> Qp<'a> {
    pub fn new(pd: &Pd<'a>, cq: Cq<'a>, path: Path, kind: QpKind, cap: QpCap) -> Result<Self> {
        let context = pd.0.context;
        let send_wqe_size = wqe::max_send_wqe_size(cap.max_send_sge);
        let fixed_wqe_size = (kind == QpKind::KernelRc).then(|| send_wqe_size.next_power_of_two());
        let has_trailer = kind == QpKind::Rc || kind == QpKind::KernelRc && !context.has_pow2_rc_sq;
        let (max_wr, one_page) = (cap.max_wr as usize, || WorkQueue::new(PAGE_SIZE, false));
        let mut sq = WorkQueue::new(
            max_wr * fixed_wqe_size.unwrap_or(send_wqe_size),
            has_trailer,
        )?;
        let mut rq = WorkQueue::new(max_wr * wqe::max_recv_wqe_size(cap.max_recv_sge), false)?;
        let (mut mmq, mut read_rq, responder_sq) = (one_page()?, one_page()?, one_page()?);

        let (user_handle, is_rc) = (context.new_user_handle(), kind != QpKind::Uc);
        let (cq_handle, srq_handle, max_inline_data) = (cq.object.handle, 0, 0);
        let mut request = vec![
            user_handle,
            0,
            pd.0.handle,
            cq_handle,
            cq_handle,
            srq_handle,
        ];
        request.extend([cap.max_wr, cap.max_wr, cap.max_send_sge, cap.max_recv_sge]);
        request.extend([
            max_inline_data,
            if is_rc { IB_QPT_RC } else { IB_QPT_UC } << 8,
        ]);
        if is_rc {
            request.extend(describe_queues(&[&sq, &responder_sq, &read_rq, &rq]));
        } else {
            request.extend(describe_queues(&[&sq, &rq, &mmq]));
            request.push(0);
        }
        if kind == QpKind::KernelRc {
            request.extend(describe_queues(&[&mmq]));
            request.push(FIXED_SIZE_WQE | WITH_MMQ);
        }

        // The driver's part of the response, which has the queues' ids, starts at word 8.
        let response: [u32; 14] = context.command(CREATE_QP, &request)?;
        let [handle, .., id0, id1, id2, id3, id4, _] = response;
        if is_rc {
            (sq.id, read_rq.id, rq.id, mmq.id) = (id0, id2, id3, id4);
        } else {
            (sq.id, rq.id, mmq.id) = (id0, id1, id2);
        }
        Ok(Self {
            object: Object {
                context,
                handle,
                destroy: |context, handle| context.command(DESTROY_QP, &[handle, 0]).map(|[_]| ()),
            },
            cq,
            kind,
            next: FIRST_SEQ_NUMS,
            pending_recvs: VecDeque::new(),
            skipped_cqe: None,
            armed_psn: None,
            attr: QpAttr {
                is_rc,
                path,
                retries: Retries::USUAL,
                dest_qp_num: 0,
            },
            fixed_wqe_size,
            user_handle,
            sq,
            mmq,
            read_rq,
            rq,
            _responder_sq: responder_sq,
        })
    }

    pub fn qp_num(&self) -> u32 {
        self.rq.id
    }

    /// Moves the QP to `state`. At RESET its rings restart at 0, as rdma-core's do.
    pub fn modify(&mut self, state: QpState) -> Result {
        let request = self.attr.request(self.object.handle, state);
        let [] = self.object.context.command(MODIFY_QP, &request)?;
        if state == QpState::Reset {
            (self.next, self.armed_psn) = (FIRST_SEQ_NUMS, None);
            self.pending_recvs.clear();
            for wq in [&mut self.sq, &mut self.mmq, &mut self.read_rq, &mut self.rq] {
                wq.rewind()?;
            }
        }
        Ok(())
    }

    /// Takes the QP from RESET to RTS. No PSN is armed.
    pub fn connect(&mut self, dest_qp_num: u32, retries: Retries) -> Result {
        (self.attr.dest_qp_num, self.attr.retries) = (dest_qp_num, retries);
        [QpState::Init, QpState::Rtr, QpState::Rts]
            .into_iter()
            .try_for_each(|state| self.modify(state))
    }

    fn ring(&self, doorbell: Doorbell, wq: &WorkQueue, wqe_cnt: u8) {
        self.object
            .context
            .doorbells
            .ring(doorbell, wq.id, wqe_cnt, wq.producer);
    }

    /// The position of the next receive, as `rx_wqe_offset` counts it.
    pub fn recv_position(&self) -> u32 {
        self.rq.producer
    }

    /// Writes a receive, but does not tell the device.
    pub fn write_recv(&mut self, sges: &[Sge]) -> Result {
        self.pending_recvs.push_back(self.rq.producer);
        self.rq.push(&wqe::recv(sges))
    }

    pub fn ring_recv(&self, wqe_cnt: u8) {
        self.ring(Doorbell::Rq, &self.rq, wqe_cnt);
    }

    pub fn post_recv(&mut self, sges: &[Sge]) -> Result {
        self.write_recv(sges).map(|()| self.ring_recv(1))
    }

    /// Posts a request, and returns the PSN of its last packet.
    pub fn post_send(&mut self, wr: &SendWr) -> Result<u32> {
        let (mtu, is_kernel_format) = (self.attr.path.mtu_bytes(), self.kind == QpKind::KernelRc);
        self.sq
            .push(&wqe::send(wr, self.next, mtu, self.fixed_wqe_size))?;
        if wr.opcode == Opcode::Read {
            self.read_rq
                .push(&wqe::read_buffers(&wr.sg_list, self.next, is_kernel_format))?;
            self.ring(
                Doorbell::Rq,
                &self.read_rq,
                if is_kernel_format { 0 } else { 1 },
            );
            self.next.rsn += 1;
        }
        self.ring(Doorbell::Sq, &self.sq, 0);
        self.next.ssn += 1;
        self.next.psn += wr.len().div_ceil(mtu).max(1);
        Ok(self.next.psn - 1)
    }

    /// Posts to the MMQ, and returns the FSN. No send may follow, because it would need a fence.
    pub fn post_local_inv(&mut self, wr: LocalInv) -> Result<u32> {
        self.mmq.push(&wqe::local_inv(wr, self.next))?;
        self.ring(Doorbell::Sq, &self.mmq, 0);
        self.next.fsn += 1;
        Ok(self.next.fsn - 1)
    }

    /// Asks for a CQE when `psn` is acknowledged.
    pub fn arm_psn(&mut self, psn: u32) {
        self.armed_psn = Some(psn);
        self.object
            .context
            .doorbells
            .ring(Doorbell::Psn, self.read_rq.id, 1, psn);
    }

    /// Notes that every send has been acknowledged.
    pub fn retire_sends(&self) -> Result {
        self.sq.retire_all()
    }

    /// Whether rdma-core would find this QP by a CQE's id. It ignores all other CQEs.
    pub(super) fn owns(&self, cqe: &Cqe) -> bool {
        let wq = if cqe.is_sq() { &self.sq } else { &self.rq };
        (cqe.wq_id() ^ wq.id) & !QUEUE_TYPE_MASK == 0
    }

    /// The queue whose id a CQE has.
    pub fn queue_of(&self, cqe: &Cqe) -> Option<Queue> {
        let candidates = if cqe.is_sq() {
            [(Queue::Send, &self.sq), (Queue::Mmq, &self.mmq)]
        } else {
            [(Queue::Recv, &self.rq), (Queue::Read, &self.read_rq)]
        };
        let found = candidates.into_iter().find(|(_, wq)| wq.id == cqe.wq_id());
        found.map(|(queue, _)| queue)
    }

    pub fn has_had_fatal_event(&self) -> Result<bool> {
        self.object.context.has_had_fatal_event(self.user_handle)
    }
}
