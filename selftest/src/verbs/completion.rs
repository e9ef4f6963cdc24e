// SPDX-License-Identifier: GPL-2.0

//! Waiting for a QP's CQEs, and putting them into words.

use super::cq::{cqe_type, Cqe, MIN_CQ_ENTRIES, RETRIES_EXCEEDED};
use super::qp::{Qp, QpKind, Queue};
use super::wqe::{SendWr, WQE_BU_SIZE};
use super::FIRST_PSN;
use crate::error::{wait_for, Error, Result};
use crate::json::Json;

/// The most CQEs that are read in a row, so that a device that never stops cannot hang the run.
const BATCH: u32 = MIN_CQ_ENTRIES;

impl Qp<'_> {
    /// Describes a CQE without the ids, which differ between runs. PSNs count from the QP's first.
    pub fn describe(&self, cqe: &Cqe) -> String {
        let queue = self.queue_of(cqe);
        let what = match cqe.cqe_type() {
            cqe_type::ERROR => format!("error {:#x}", cqe.vendor_err()),
            cqe_type::ARMED_PSN => format!("syndrome {:#x}", cqe.syndrome()),
            other => format!("type {other}"),
        };
        let position = match (queue, cqe.seq_num().checked_sub(FIRST_PSN)) {
            (Some(Queue::Recv), _) => String::new(),
            (Some(Queue::Mmq), _) => format!(" at FSN {}", cqe.seq_num()),
            (_, Some(packet)) => format!(" at packet {packet}"),
            (_, None) => format!(" at PSN {}", cqe.seq_num()),
        };
        format!(
            "{what} for {}{position}",
            queue.map_or("another queue", Queue::name)
        )
    }

    pub fn describe_all(&self, cqes: &[Cqe]) -> Json {
        Json::array(cqes.iter().map(|cqe| self.describe(cqe)))
    }

    /// The error for a CQE that came in the place of `expected`.
    fn unexpected(&self, cqe: &Cqe, expected: &str) -> Error {
        let hint = if cqe.is_error() && cqe.vendor_err() == RETRIES_EXCEEDED {
            ": the port gets no answer from its own address"
        } else {
            ""
        };
        Error::Failed(format!(
            "expected {expected}, but got a CQE with {}{hint}",
            self.describe(cqe)
        ))
    }

    /// Reads the next CQE that `is_skipped` does not take.
    fn poll_past(
        &mut self,
        is_skipped: &mut impl FnMut(&mut Self, &Cqe) -> bool,
    ) -> Result<Option<Cqe>> {
        for _ in 0..BATCH {
            match self.cq.poll()? {
                Some(cqe) if is_skipped(self, &cqe) => self.skipped_cqe = Some(cqe),
                other => return Ok(other),
            }
        }
        Ok(None)
    }

    /// Whether questions skip a CQE. An error is part of the answer, whichever queue it names.
    fn is_unrelated(&mut self, cqe: &Cqe) -> bool {
        !self.owns(cqe) && !cqe.is_error()
    }

    /// Reads the next CQE for this QP, if it has been written.
    pub fn poll(&mut self) -> Result<Option<Cqe>> {
        self.poll_past(&mut Self::is_unrelated)
    }

    /// Reads all the CQEs for this QP that have been written.
    pub fn poll_all(&mut self) -> Result<Vec<Cqe>> {
        std::iter::from_fn(|| self.poll().transpose())
            .take(BATCH as usize)
            .collect()
    }

    /// Waits, under one time-out, for a CQE that `is_skipped` does not take or for a fatal event.
    fn wait_past(
        &mut self,
        expected: &str,
        mut is_skipped: impl FnMut(&mut Self, &Cqe) -> bool,
    ) -> Result<Option<Cqe>> {
        self.skipped_cqe = None;
        let result = wait_for(expected, || {
            // In this order, so that a CQE that was written before the event is not missed.
            let has_failed = self.has_had_fatal_event()?;
            let cqe = self.poll_past(&mut is_skipped)?;
            Ok((cqe.is_some() || has_failed).then_some(cqe))
        });
        match (result, &self.skipped_cqe) {
            (Err(Error::TimedOut(why)), Some(cqe)) => Err(Error::TimedOut(format!(
                "{why}; the last CQE had {}",
                self.describe(cqe)
            ))),
            (result, _) => result,
        }
    }

    /// Waits for the next CQE. Gives `None` if the QP has had a fatal event and has no CQE.
    pub fn next_cqe_or_fatal_event(&mut self, expected: &str) -> Result<Option<Cqe>> {
        self.wait_past(expected, Self::is_unrelated)
    }

    /// Takes the CQEs that rdma-core ignores. It arms again after a NAK, which may have disarmed.
    fn skip_ignored(&mut self, cqe: &Cqe) -> bool {
        if !self.owns(cqe) {
            return true;
        }
        if let Some(psn) = self.armed_psn.filter(|_| cqe.is_nak()) {
            self.arm_psn(psn);
        }
        cqe.is_nak()
    }

    /// Fails unless a wait has ended in a CQE that satisfies `is_expected`.
    fn require(
        &self,
        cqe: Option<Cqe>,
        expected: &str,
        is_expected: impl Fn(&Cqe) -> bool,
    ) -> Result<Cqe> {
        match cqe {
            Some(cqe) if is_expected(&cqe) => Ok(cqe),
            Some(cqe) => Err(self.unexpected(&cqe, expected)),
            None => Err(Error::Failed(format!(
                "expected {expected}, but got a QP-fatal event"
            ))),
        }
    }

    /// Waits for the next CQE that rdma-core would not ignore, which must satisfy `is_expected`.
    pub fn expect_cqe(
        &mut self,
        expected: &str,
        is_expected: impl Fn(&Cqe) -> bool,
    ) -> Result<Cqe> {
        let cqe = self.wait_past(expected, Self::skip_ignored)?;
        self.require(cqe, expected, is_expected)
    }

    /// Waits for the CQE of a receive, at any position.
    pub fn expect_any_receive(&mut self, receive_type: u32) -> Result<Cqe> {
        let expected = format!("a CQE of type {receive_type} for recv");
        let cqe = self.expect_cqe(&expected, |cqe| cqe.cqe_type() == receive_type)?;
        match self.queue_of(&cqe) {
            Some(Queue::Recv) => Ok(cqe),
            _ => Err(self.unexpected(&cqe, &expected)),
        }
    }

    /// Waits for the CQE of the oldest receive. rdma-core drops one with another position.
    pub fn expect_receive(&mut self, receive_type: u32) -> Result<Cqe> {
        let cqe = self.expect_any_receive(receive_type)?;
        let (offset, unit) = (cqe.rx_wqe_offset(), WQE_BU_SIZE as u32);
        match self.pending_recvs.pop_front() {
            Some(position) if position / unit == offset / unit => Ok(cqe),
            Some(position) => Err(Error::Failed(format!(
                "the receive at {position} has rx_wqe_offset {offset}, so rdma-core would drop it"
            ))),
            None => Err(Error::Failed(
                "a receive that was not posted has a CQE".into(),
            )),
        }
    }

    /// Arms a request's first PSN, as the drivers do, posts it, and returns its last PSN.
    pub fn post_armed_send(&mut self, wr: &SendWr) -> Result<u32> {
        self.arm_psn(self.next.psn);
        self.post_send(wr)
    }

    /// Waits until the newest request, which is armed, is acknowledged.
    pub fn expect_ack(&mut self, last_psn: u32) -> Result {
        let expected = "the ACK CQE of the request";
        let cqe = self.wait_past(expected, |qp, cqe| {
            let is_earlier = qp.owns(cqe) && cqe.is_ack() && cqe.seq_num() < last_psn;
            if is_earlier {
                qp.arm_psn(last_psn);
            }
            is_earlier || qp.skip_ignored(cqe)
        })?;
        self.require(cqe, expected, |cqe| {
            cqe.is_ack() && cqe.seq_num() == last_psn
        })?;
        self.retire_sends()
    }

    /// Posts a request, and waits until it has succeeded.
    pub fn execute(&mut self, wr: &SendWr) -> Result {
        if self.kind == QpKind::Uc {
            self.post_send(wr)?;
            let is_done = |cqe: &Cqe| cqe.is_sq() && cqe.cqe_type() == cqe_type::SEND_DONE;
            return self.expect_cqe("the CQE of the request", is_done).map(drop);
        }
        let last_psn = self.post_armed_send(wr)?;
        self.expect_ack(last_psn)
    }
}
