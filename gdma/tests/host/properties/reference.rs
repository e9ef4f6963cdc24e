// SPDX-License-Identifier: GPL-2.0

//! What the engine should do, said as simply as possible.
//!
//! There are no rings or indices here. Requests and CQEs are lists, and stale CQEs are marked.

use std::collections::{BTreeMap, VecDeque};

use gdma::{wire::status::Failure, Arming, Outcome, PostError, Sink};

use crate::rig::{device::Cqe, failed, flushed, Completion, Polled, Queue, BUFFER};

#[derive(Clone, Copy)]
pub struct Request {
    pub id: u64,
    signalled: bool,
    room: u32,
    /// None if it was posted in the error state.
    pub start: Option<u32>,
}

#[derive(Default)]
pub struct State {
    pub pending: VecDeque<Request>,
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
    pub turns: VecDeque<Queue>,
    pub dropped: u64,
}

/// The queue that `cqe` is for. Ours all have the subtype 0.
fn addressee(cqe: &Cqe) -> Queue {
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
        self.turns.retain(|&other| other != queue);
        for (cqe, stale) in &mut self.unread {
            *stale |= addressee(cqe) == queue;
        }
    }

    /// Returns whether there is anything to flush.
    pub fn flush(&mut self, queue: Queue) -> bool {
        self.state(queue).in_error = true;
        let has_work = !self.state(queue).pending.is_empty();
        if has_work && !self.turns.contains(&queue) {
            self.turns.push_back(queue);
        }
        has_work
    }

    pub fn post(
        &mut self,
        queue: Queue,
        id: u64,
        signalled: bool,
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
        state.pending.push_back(Request {
            id,
            signalled: signalled || !queue.sends,
            room: sges as u32 * BUFFER,
            start: (!state.in_error).then_some(state.position),
        });
        if !state.in_error {
            let before_data = if queue.sends { 48 } else { 16 };
            let size = (before_data + 16 * sges.max(1) as u32).next_multiple_of(32);
            state.position = state.position.wrapping_add(size);
        }
        Ok(())
    }

    pub fn arming(&self) -> Arming {
        match (self.turns.len(), self.unread.len()) {
            (0, 0) => Arming::Idle,
            (0, _) => Arming::Entries,
            _ => Arming::FlushWork,
        }
    }

    pub fn poll(&mut self, room: usize) -> Polled {
        let mut polled = Polled {
            room,
            ..Polled::default()
        };
        while polled.has_room() {
            if let Some((cqe, stale)) = self.unread.pop_front() {
                self.take(&cqe, stale, &mut polled);
            } else if let Some(queue) = self.turns.pop_front() {
                self.take_turn(queue, &mut polled);
            } else {
                break;
            }
        }
        polled
    }

    fn take(&mut self, cqe: &Cqe, stale: bool, polled: &mut Polled) {
        let queue = addressee(cqe);
        let Some(state) = self.queues.get_mut(&queue) else {
            self.dropped += 1;
            return;
        };
        if stale || state.failed || state.apply(queue, cqe.body, polled).is_none() {
            state.dropped += 1;
            self.dropped += 1;
        }
    }

    fn take_turn(&mut self, queue: Queue, polled: &mut Polled) {
        let state = self.state(queue);
        for request in state.pending.drain(..polled.room.min(state.pending.len())) {
            state.failed = true;
            report(polled, flushed(queue, request.id));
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
        let blame = |id, code| failed(queue, id, Failure::from_vendor_code(code), code);
        match (queue.sends, w0 as u8) {
            (_, 34) => {
                self.failed = true;
                if self
                    .pending
                    .front()
                    .is_some_and(|oldest| oldest.start.is_some())
                {
                    report(polled, blame(self.pending.pop_front()?.id, w0 >> 8 & 0x3ff));
                }
                polled.fault(&queue.id);
            }
            (true, _) => {
                let Request { id, signalled, .. } = self.retire_through(w1)?;
                match w0 >> 8 & 0x1ff {
                    0 if signalled => polled.complete(&queue.id, id, Outcome::Sent),
                    0 => {}
                    code => report(polled, blame(id, code)),
                }
            }
            (false, kind) => {
                let Request { id, room, .. } = self.retire_through(w4)?;
                let outcome = Outcome::Received {
                    length: w1.min(room),
                    source_qp: w2 & 0xff_ffff,
                    immediate: (kind == 2).then_some(w3),
                };
                polled.complete(&queue.id, id, outcome);
            }
        }
        Some(())
    }

    /// Retires the request at `start` and those before it, if they are all unsignalled.
    fn retire_through(&mut self, start: u32) -> Option<Request> {
        let unit = |start: u32| start / 32 % (1 << 24);
        let named = |request: &Request| request.start.map(unit) == Some(unit(start));
        let index = self.pending.iter().position(named)?;
        if self.pending.range(..index).any(|request| request.signalled) {
            return None;
        }
        self.pending.drain(..=index).next_back()
    }
}

fn report(polled: &mut Polled, completion: Completion) {
    polled.complete(&completion.qp, completion.id, completion.outcome);
}
