// SPDX-License-Identifier: GPL-2.0

//! The memory-management queue of an RC QP. It runs beside the send queue, and only fences order
//! the two.

use std::collections::VecDeque;

use super::completion::{code, kind};
use super::wqe::{
    flag, fsn, has_flag, has_oob_fence, is_signalled, opcode, psn, require, ssn, Failure,
    EXTENDED_OOB, LOCAL_INV, REG_MR,
};
use super::{kernel_format, Psn, Role, State};
use crate::config::{FEATURE_EXTENDED_WQES, FEATURE_REG_MR_AS_OOB};
use crate::keys::Registration;
use crate::nic::Nic;
use crate::queue::{Cqe, Side, Wqe};

/// The last MMQ request that was posted before some request of the send queue.
#[derive(Clone, Copy)]
pub struct Predecessor {
    pub fsn: Psn,
    pub next_psn: Psn,
    next_ssn: Psn,
}

/// How far the MMQ has run, and how far ahead the model has read it.
#[derive(Default)]
pub struct MmqState {
    /// All FSNs before this one are done.
    pub next_fsn: Psn,
    /// The FSN after the newest that a doorbell has announced.
    unused_fsn: Psn,
    /// How many of the ring's pending bytes have been checked.
    surveyed: u32,
    /// For the requests that the send queue has yet to start, oldest first.
    predecessors: VecDeque<Predecessor>,
}

impl MmqState {
    pub(super) fn start() -> Self {
        Self {
            next_fsn: Psn::new(1),
            unused_fsn: Psn::new(1),
            ..Self::default()
        }
    }

    /// The MMQ request that was posted just before `send`, if one was.
    pub(super) fn take_predecessor(&mut self, send: &Wqe) -> Option<Predecessor> {
        self.predecessors
            .front()
            .filter(|first| first.next_ssn == ssn(send))?;
        self.predecessors.pop_front()
    }

    /// Notes a new WQE. The send queue has started on all SSNs before `unstarted_ssn`.
    fn announce(&mut self, wqe: &Wqe, unstarted_ssn: Psn) -> Result<(), Failure> {
        let new = Predecessor {
            fsn: psn(wqe),
            next_psn: fsn(wqe),
            next_ssn: ssn(wqe),
        };
        require(new.fsn == self.unused_fsn, "the FSN is out of sequence")?;
        let last = self.predecessors.back().copied();
        require(
            !new.next_ssn
                .is_before(last.map_or(unstarted_ssn, |last| last.next_ssn)),
            "its next SSN has been used already",
        )?;
        if let Some(last) = last.filter(|last| last.next_ssn == new.next_ssn) {
            require(
                last.next_psn == new.next_psn,
                "its next PSN has moved without the SSN",
            )?;
            self.predecessors.pop_back();
        }
        self.predecessors.push_back(new);
        self.unused_fsn = new.fsn.plus(1);
        self.surveyed += wqe.size;
        Ok(())
    }
}

impl Nic {
    /// Runs as many of a QP's MMQ requests as may run now.
    pub fn run_mmq(&mut self, number: u32) {
        let qp = self.objects.qps.get(&number);
        if self.rdma_stopped || !qp.is_some_and(|qp| qp.layout.has_mmq && qp.state == State::Rts) {
            return;
        }
        let code = match self.try_mmq(number) {
            Ok(()) => return,
            Err(Failure::Error(code)) => code,
            Err(Failure::Malformed(why)) => {
                self.violations
                    .report(format_args!("MMQ WQE of QP {number}: {why}"));
                code::BAD_SEND_WQE
            }
        };
        self.stop_qp(number, Some((Role::Mmq, code)));
    }

    fn try_mmq(&mut self, number: u32) -> Result<(), Failure> {
        self.survey_mmq(number)?;
        while let Some(wqe) = self.next_mmq_request(number) {
            self.run_mmq_request(number, &wqe)?;
        }
        Ok(())
    }

    /// Whether the oldest WQE of the send queue is fenced on an MMQ request that has yet to run.
    pub(super) fn send_waits_for_mmq(&self, number: u32) -> bool {
        let qp = &self.objects.qps[&number];
        let mmq = &qp.requester.mmq;
        let waits = |wqe: Wqe| {
            // A fence on an FSN that nobody has announced is reported when the WQE runs.
            wqe.oob_size() == EXTENDED_OOB
                && has_oob_fence(&wqe)
                && mmq.next_fsn.is_before(fsn(&wqe))
                && !mmq.unused_fsn.is_before(fsn(&wqe))
        };
        mmq.next_fsn != mmq.unused_fsn
            && self.objects.wqs[&(Side::Send, qp.send.wq)]
                .peek(&self.memory)
                .is_some_and(waits)
    }

    /// Checks the new WQEs, even of a held queue: they say which sends must be fenced.
    fn survey_mmq(&mut self, number: u32) -> Result<(), Failure> {
        let qp = self.objects.qps.get_mut(&number).expect("the QP exists");
        let (wq, requester) = (
            &self.objects.wqs[&(Side::Send, qp.mmq.wq)],
            &mut qp.requester,
        );
        let unstarted_ssn = requester
            .next_ssn
            .plus(requester.busy_with.is_some().into());
        loop {
            let position = wq.consumer.wrapping_add(requester.mmq.surveyed);
            if position == wq.producer {
                return Ok(());
            }
            let wqe = wq
                .read(&self.memory, position)
                .map_err(Failure::Malformed)?;
            require(
                self.config.offers(FEATURE_EXTENDED_WQES),
                "MMQ requests are not offered",
            )?;
            require(
                matches!(opcode(&wqe), REG_MR | LOCAL_INV),
                "the opcode is not for the MMQ",
            )?;
            kernel_format::check_mmq(&wqe, self.config.offers(FEATURE_REG_MR_AS_OOB))?;
            requester.mmq.announce(&wqe, unstarted_ssn)?;
        }
    }

    /// Takes the oldest WQE from the ring, unless a test or its fence holds it.
    fn next_mmq_request(&mut self, number: u32) -> Option<Wqe> {
        let qp = self
            .objects
            .qps
            .get_mut(&number)
            .filter(|qp| qp.mmq.may_start())?;
        let wq = self.objects.wqs.get_mut(&(Side::Send, qp.mmq.wq))?;
        let wqe = wq.peek(&self.memory)?;
        if has_flag(&wqe, flag::FENCE) && qp.requester.next_ssn.is_before(ssn(&wqe)) {
            return None;
        }
        // A driver that rewrites a pending WQE can make it longer than it was.
        qp.requester.mmq.surveyed = qp.requester.mmq.surveyed.saturating_sub(wqe.size);
        wq.pop(&self.memory).ok()?
    }

    fn run_mmq_request(&mut self, number: u32, wqe: &Wqe) -> Result<(), Failure> {
        let qp = self.qp(number);
        let (pd, id, requester) = (qp.pd, qp.mmq.wq, &qp.requester);
        require(
            wqe.oob_size() == EXTENDED_OOB && psn(wqe) == requester.mmq.next_fsn,
            "it was changed after its doorbell",
        )?;
        require(
            ssn(wqe) != requester.next_ssn || fsn(wqe) == requester.next_psn,
            "its next PSN is not the send queue's",
        )?;
        qp.mmq
            .start_wqe()
            .map_err(|failure| Failure::Error(failure.code))?;

        let key = wqe.oob(2);
        let done = if opcode(wqe) == REG_MR {
            let registration = self.read_registration(number, wqe)?;
            self.objects.keys.register(pd, key, registration)
        } else {
            self.objects.keys.invalidate(pd, key)
        };
        done.map_err(Failure::Error)?;

        self.qp(number).requester.mmq.next_fsn = psn(wqe).plus(1);
        if is_signalled(wqe) || self.config.unsignalled_mmq_cqes {
            let words = [kind::MMQ_DONE, fsn(wqe).previous().0, psn(wqe).0];
            self.complete_qp(number, Role::Mmq, Cqe::new(Side::Send, id, &words));
        }
        Ok(())
    }

    fn read_registration(&mut self, number: u32, wqe: &Wqe) -> Result<Registration, Failure> {
        require(
            Registration::fits(wqe.length() as usize),
            "the buffer does not end with a descriptor, within 4 KiB",
        )?;
        let buffer = self
            .read_buffers(number, &wqe.sges)
            .map_err(|_| Failure::Malformed("the key of the REG_MR's buffer is bad".into()))?;
        Registration::parse(&buffer).map_err(|why| Failure::Malformed(why.into()))
    }
}
