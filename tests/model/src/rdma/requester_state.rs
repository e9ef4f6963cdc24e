// SPDX-License-Identifier: GPL-2.0

//! The sending state of a QP.

use std::collections::VecDeque;
use std::time::Instant;

use super::mmq_state::MmqState;
use super::request::RdmaRequest;
use super::seq_num::SeqNum;

/// The PSN that the driver has armed, and how much it has been told.
#[derive(Default)]
pub struct AckState {
    pub armed_psn: Option<SeqNum>,
    /// The first PSN that no CQE has reported as acknowledged.
    pub(super) first_unreported: SeqNum,
    /// The last PSN of each acknowledged message that has not been reported. It stays empty if
    /// acknowledgements are coalesced.
    pub(super) message_ends: VecDeque<SeqNum>,
}

/// Why an RC request must be retried.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BlockReason {
    RnrNak,
    NoResponse,
}

/// A QP's sequence numbers, and its request in progress.
#[derive(Default)]
pub struct Requester {
    /// The PSN of the next request. All earlier PSNs are acknowledged.
    pub next_psn: SeqNum,
    pub next_ssn: SeqNum,
    pub next_rsn: u16,
    pub acks: AckState,
    pub mmq: MmqState,
    /// The type of the WQE that has been consumed from the ring but has not completed.
    pub(super) current_wqe_type: Option<u32>,
    /// How many packets of the failed request count as acknowledged.
    pub(super) packets_before_failure: u32,
    /// The request in progress, while it waits to be retried.
    pub(super) blocked_request: Option<RdmaRequest>,
    /// Why the request in progress is blocked, and when its retries run out, if they ever do.
    pub(super) blocked_by: Option<(BlockReason, Option<Instant>)>,
}

impl Requester {
    /// Restarts all sequence numbers, as setting `sq_psn` does.
    pub fn start_at(&mut self, psn: SeqNum) {
        *self = Self {
            next_psn: psn,
            next_ssn: SeqNum::new(1),
            next_rsn: 1,
            acks: AckState {
                first_unreported: psn,
                ..AckState::default()
            },
            mmq: MmqState::new(),
            ..Self::default()
        };
    }
}
