// SPDX-License-Identifier: GPL-2.0

//! The sequence numbers of a QP's memory-management queue (MMQ).

use std::collections::VecDeque;

use super::seq_num::SeqNum;
use super::wqe_format::{require_wqe, WqeError};
use crate::queue::wqe::Wqe;

/// The last MMQ request that was posted before a send. That send must be fenced on it.
#[derive(Clone, Copy)]
pub struct PrecedingMmqRequest {
    pub fsn: SeqNum,
    /// The PSN of the send.
    pub next_psn: SeqNum,
    /// The SSN of the send.
    next_ssn: SeqNum,
}

/// The progress of the MMQ. Its WQEs are checked when they are posted, and may run later.
#[derive(Default)]
pub struct MmqState {
    /// The FSN of the next request to run.
    pub next_fsn: SeqNum,
    /// The FSN that the next posted request must have.
    pub(super) next_posted_fsn: SeqNum,
    /// How many bytes of pending WQEs have been checked, counted from the consumer position.
    pub(super) checked_bytes: u32,
    /// One entry for each send that follows an MMQ request and has not started, oldest first.
    preceding_requests: VecDeque<PrecedingMmqRequest>,
}

impl MmqState {
    pub(super) fn new() -> Self {
        Self {
            next_fsn: SeqNum::new(1),
            next_posted_fsn: SeqNum::new(1),
            ..Self::default()
        }
    }

    /// Removes and returns the MMQ request that was posted just before `send`, if there is one.
    pub(super) fn take_preceding_request(&mut self, send: &Wqe) -> Option<PrecedingMmqRequest> {
        self.preceding_requests
            .front()
            .filter(|first| first.next_ssn == send.ssn())?;
        self.preceding_requests.pop_front()
    }

    /// Checks the sequence numbers of a newly posted WQE, and records them. `first_unstarted_ssn`
    /// is the SSN of the first send that has not started.
    pub(super) fn record_posted(
        &mut self,
        wqe: &Wqe,
        first_unstarted_ssn: SeqNum,
    ) -> Result<(), WqeError> {
        let new = PrecedingMmqRequest {
            fsn: wqe.mmq_fsn(),
            next_psn: wqe.mmq_next_psn(),
            next_ssn: wqe.mmq_next_ssn(),
        };
        require_wqe(
            new.fsn == self.next_posted_fsn,
            "the FSN is out of sequence",
        )?;
        let last = self.preceding_requests.back().copied();
        require_wqe(
            !new.next_ssn
                .is_before(last.map_or(first_unstarted_ssn, |last| last.next_ssn)),
            "its next SSN has been used already",
        )?;
        if let Some(last) = last.filter(|last| last.next_ssn == new.next_ssn) {
            require_wqe(
                last.next_psn == new.next_psn,
                "its next PSN has moved without the SSN",
            )?;
            self.preceding_requests.pop_back();
        }
        self.preceding_requests.push_back(new);
        self.next_posted_fsn = new.fsn.plus(1);
        self.checked_bytes += wqe.size;
        Ok(())
    }
}
