// SPDX-License-Identifier: GPL-2.0

//! Waiting for a QP's CQEs, and putting them into words.

use super::cq::{cqe_type, Cqe, RETRIES_EXCEEDED};
use super::qp::{Qp, QpKind, Queue};
use super::wqe::SendWr;
use super::FIRST_PSN;
use crate::error::{wait_for, Error, Result};
use crate::json::Json;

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

    /// Waits for the next CQE. Gives `None` if the QP has had a fatal event and has no CQE.
    pub fn next_cqe_or_fatal_event(&mut self, expected: &str) -> Result<Option<Cqe>> {
        wait_for(expected, || {
            // In this order, so that a CQE that was written before the event is not missed.
            let has_failed = self.has_had_fatal_event()?;
            let cqe = self.cq.poll()?;
            Ok((cqe.is_some() || has_failed).then_some(cqe))
        })
    }

    /// Waits for the next CQE, which must satisfy `is_expected`.
    pub fn expect_cqe(
        &mut self,
        expected: &str,
        is_expected: impl Fn(&Cqe) -> bool,
    ) -> Result<Cqe> {
        match self.next_cqe_or_fatal_event(expected)? {
            Some(cqe) if is_expected(&cqe) => Ok(cqe),
            Some(cqe) => Err(self.unexpected(&cqe, expected)),
            None => Err(Error::Failed(format!(
                "expected {expected}, but got a QP-fatal event"
            ))),
        }
    }

    /// Posts a request, and waits until it has succeeded.
    pub fn execute(&mut self, wr: &SendWr) -> Result {
        if self.kind == QpKind::Uc {
            self.post_send(wr)?;
            let is_done = |cqe: &Cqe| cqe.is_sq() && cqe.cqe_type() == cqe_type::SEND_DONE;
            return self.expect_cqe("the CQE of the request", is_done).map(drop);
        }
        // As the drivers do, arm the first PSN, and then the last if the first CQE is not for it.
        self.arm_psn(self.next.psn);
        let last_psn = self.post_send(wr)?;
        let is_not_beyond = |cqe: &Cqe| cqe.is_ack() && cqe.seq_num() <= last_psn;
        if self
            .expect_cqe("the ACK CQE of the request", is_not_beyond)?
            .seq_num()
            != last_psn
        {
            self.arm_psn(last_psn);
            let is_last = |cqe: &Cqe| cqe.is_ack() && cqe.seq_num() == last_psn;
            self.expect_cqe("the ACK CQE of the request's last packet", is_last)?;
        }
        self.retire_sends()
    }
}
