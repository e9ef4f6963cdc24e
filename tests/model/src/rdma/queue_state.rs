// SPDX-License-Identifier: GPL-2.0

//! The state of one queue of a QP, and the faults that a test has injected into it.

use std::collections::VecDeque;

use crate::queue::cq::Cqe;

/// An error with which a test wants a future WQE to fail.
#[derive(Clone, Copy)]
pub struct InjectedError {
    /// The WQE fails if it brings [`QueueState::wqes_started`] to this value.
    pub at_wqe: u64,
    pub vendor_error: u32,
    /// How many packets of the request count as acknowledged before the error.
    pub good_packets: u32,
}

/// What happens to the CQEs of a queue.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CqeDelivery {
    #[default]
    Immediate,
    /// Keep them in [`QueueState::stalled_cqes`].
    Stall,
    /// Discard them.
    Swallow,
}

/// The state of a QP's send queue, MMQ or receive queue.
#[derive(Default)]
pub struct QueueState {
    pub wq_id: u32,
    pub cq_id: u32,
    pub wqes_started: u64,
    pub injected_error: Option<InjectedError>,
    /// While a test holds the queue: how many more WQEs may start.
    pub wqes_allowed: Option<u64>,
    /// The queue waits for a timer, because of `send_delay_ms` or `mmq_delay_ms`.
    pub is_delayed: bool,
    pub cqe_delivery: CqeDelivery,
    pub stalled_cqes: VecDeque<Cqe>,
}

impl QueueState {
    pub fn new(wq_id: u32, cq_id: u32) -> Self {
        Self {
            wq_id,
            cq_id,
            ..Self::default()
        }
    }

    pub(super) fn may_start(&self) -> bool {
        self.wqes_allowed != Some(0) && !self.is_delayed
    }

    /// Counts a WQE as started, and returns the injected error if this is the WQE to fail.
    pub(super) fn start_wqe(&mut self) -> Result<(), InjectedError> {
        self.wqes_started += 1;
        self.wqes_allowed = self.wqes_allowed.map(|left| left - 1);
        self.injected_error
            .take_if(|error| error.at_wqe == self.wqes_started)
            .map_or(Ok(()), Err)
    }
}
