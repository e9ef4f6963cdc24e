// SPDX-License-Identifier: GPL-2.0

//! The simplest implementation of what the data path should do.
//!
//! There are no rings or indices here. WRs and CQEs are lists, and stale CQEs are marked.

use std::collections::{BTreeMap, VecDeque};

use gdma::{
    hw::{rc_wqe::ImmOrInv, status::WcStatus},
    poll::MissedEvents,
    post::PostError,
    wc::WcSink,
};

use crate::rig::{device::Cqe, failed, flushed, received, sent, Completion, Polled, Queue, BUFFER};

#[derive(Clone, Copy)]
pub struct Wr {
    pub wr_id: u64,
    signaled: bool,
    buffer_size: u32,
    /// None if it was posted in the error state.
    pub wqe_offset: Option<u32>,
}

#[derive(Default)]
pub struct State {
    pub pending: VecDeque<Wr>,
    pub position: u32,
    pub posted: u32,
    pub dropped: u32,
    pub in_error: bool,
    pub capacity: usize,
    failed: bool,
}

#[derive(Default)]
pub struct Reference {
    pub queues: BTreeMap<Queue, State>,
    /// The unread CQEs, each with whether it is stale.
    pub unread: VecDeque<(Cqe, bool)>,
    pub flush_list: VecDeque<Queue>,
    pub dropped: u64,
}

/// The queue that `cqe` is for. Ours all have the subtype 0.
fn queue_of(cqe: &Cqe) -> Queue {
    Queue {
        id: cqe.queue.id & !3,
        ..cqe.queue
    }
}

impl Reference {
    pub const MAX_SGES: usize = 2;

    pub fn create(&mut self, queue: Queue, capacity: usize, position: u32) {
        let state = State {
            capacity,
            position,
            ..State::default()
        };
        self.queues.insert(queue, state);
        self.reset(queue);
    }

    pub fn destroy(&mut self, queue: Queue) {
        self.reset(queue);
        self.queues.remove(&queue);
    }

    pub fn reset(&mut self, queue: Queue) {
        let state = self.state(queue);
        state.pending.clear();
        (state.in_error, state.failed) = (false, false);
        self.flush_list.retain(|&other| other != queue);
        for (cqe, stale) in &mut self.unread {
            *stale |= queue_of(cqe) == queue;
        }
    }

    /// Returns whether there is anything to flush.
    pub fn flush(&mut self, queue: Queue) -> bool {
        self.state(queue).in_error = true;
        let has_work = !self.state(queue).pending.is_empty();
        if has_work && !self.flush_list.contains(&queue) {
            self.flush_list.push_back(queue);
        }
        has_work
    }

    pub fn post(
        &mut self,
        queue: Queue,
        wr_id: u64,
        signaled: bool,
        sges: usize,
    ) -> Result<(), PostError> {
        let state = self.state(queue);
        if sges > Self::MAX_SGES && !state.in_error {
            return Err(PostError::TooManySges);
        }
        if state.pending.len() == state.capacity {
            return Err(PostError::Full);
        }
        state.posted += 1;
        state.pending.push_back(Wr {
            wr_id,
            signaled: signaled || !queue.sends,
            buffer_size: sges as u32 * BUFFER,
            wqe_offset: (!state.in_error).then_some(state.position),
        });
        if !state.in_error {
            let before_data = if queue.sends { 48 } else { 16 };
            let size = (before_data + 16 * sges.max(1) as u32).next_multiple_of(32);
            state.position = state.position.wrapping_add(size);
        }
        Ok(())
    }

    pub fn arming(&self) -> MissedEvents {
        match (self.flush_list.len(), self.unread.len()) {
            (0, 0) => MissedEvents::None,
            (0, _) => MissedEvents::Cqes,
            _ => MissedEvents::Flush,
        }
    }

    pub fn poll(&mut self, budget: usize) -> Polled {
        let mut polled = Polled {
            budget,
            ..Polled::default()
        };
        while polled.has_room() {
            if let Some((cqe, stale)) = self.unread.pop_front() {
                self.take(&cqe, stale, &mut polled);
            } else if let Some(queue) = self.flush_list.pop_front() {
                self.flush_wrs(queue, &mut polled);
            } else {
                break;
            }
        }
        polled
    }

    fn take(&mut self, cqe: &Cqe, stale: bool, polled: &mut Polled) {
        let queue = queue_of(cqe);
        let Some(state) = self.queues.get_mut(&queue) else {
            self.dropped += 1;
            return;
        };
        if stale || state.failed || state.apply(queue, cqe.body, polled).is_none() {
            state.dropped += 1;
            self.dropped += 1;
        }
    }

    fn flush_wrs(&mut self, queue: Queue, polled: &mut Polled) {
        let state = self.state(queue);
        for wr in state
            .pending
            .drain(..polled.budget.min(state.pending.len()))
        {
            state.failed = true;
            report(polled, flushed(queue, wr.wr_id));
        }
        self.flush(queue);
    }

    fn state(&mut self, queue: Queue) -> &mut State {
        self.queues.get_mut(&queue).unwrap()
    }
}

impl State {
    /// Returns `None` if the CQE is to be dropped.
    fn apply(&mut self, queue: Queue, body: [u32; 5], polled: &mut Polled) -> Option<()> {
        let [w0, w1, w2, w3, w4] = body;
        let error_wc = |wr_id, code| failed(queue, wr_id, WcStatus::from_vendor_err(code), code);
        match (queue.sends, w0 as u8) {
            (_, 34) => {
                self.failed = true;
                if self
                    .pending
                    .front()
                    .is_some_and(|oldest| oldest.wqe_offset.is_some())
                {
                    report(
                        polled,
                        error_wc(self.pending.pop_front()?.wr_id, w0 >> 8 & 0x3ff),
                    );
                }
                polled.qp_failed(&queue.id);
            }
            (true, _) => {
                let Wr {
                    wr_id, signaled, ..
                } = self.retire_through(w1)?;
                match w0 >> 8 & 0x1ff {
                    0 if signaled => report(polled, sent(queue.id, wr_id)),
                    0 => {}
                    code => report(polled, error_wc(wr_id, code)),
                }
            }
            (false, cqe_type) => {
                let Wr {
                    wr_id, buffer_size, ..
                } = self.retire_through(w4)?;
                let mut completion = received(queue.id, wr_id, w1.min(buffer_size));
                completion.wc.src_qp = Some(w2 & 0xff_ffff);
                if cqe_type == 2 {
                    completion.wc.ex = ImmOrInv::ImmData(w3);
                }
                report(polled, completion);
            }
        }
        Some(())
    }

    /// Retires the WR at `wqe_offset` and those before it, if they are all unsignaled.
    fn retire_through(&mut self, wqe_offset: u32) -> Option<Wr> {
        let unit = |wqe_offset: u32| wqe_offset / 32 % (1 << 24);
        let named = |wr: &Wr| wr.wqe_offset.map(unit) == Some(unit(wqe_offset));
        let index = self.pending.iter().position(named)?;
        if self.pending.range(..index).any(|wr| wr.signaled) {
            return None;
        }
        self.pending.drain(..=index).next_back()
    }
}

fn report(polled: &mut Polled, completion: Completion) {
    polled.push(&completion.qp, completion.wc);
}
