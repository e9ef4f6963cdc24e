// SPDX-License-Identifier: GPL-2.0

//! One run of `gdma` beside the reference.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use gdma::{
    hw::status::WcStatus,
    poll::{MissedEvents, QueueStats, QueueTables},
    wc::WcOpcode,
};

use super::{reference::Reference, Step};
use crate::rig::{device::Cqe, Completion, Origins, Queue, Rig};

pub struct History {
    rig: Rig,
    reference: Reference,
    entries: usize,
    origins: Origins,
    last_id: u64,
    /// The WRs that have not completed, each with whether it needs a work completion.
    open: BTreeMap<Queue, VecDeque<(u64, bool)>>,
    /// The WRs that the device has carried out.
    done: BTreeSet<u64>,
    /// No CQE was forged so far.
    honest: bool,
    /// The consumer has armed the CQ and its handler has not been called.
    armed: bool,
    /// The device has written a CQE since then.
    event_owed: bool,
}

impl History {
    pub fn new(entries: u32, origins: Origins) -> Self {
        Self {
            rig: Rig::new(entries, origins),
            reference: Reference::default(),
            entries: entries as usize,
            origins,
            last_id: 0,
            open: BTreeMap::new(),
            done: BTreeSet::new(),
            honest: true,
            armed: false,
            event_owed: false,
        }
    }

    /// Takes `step`, on `queue` if it is about one, and checks all that can be seen afterwards.
    pub fn take(&mut self, step: Step, queue: Queue) {
        let qp = queue.id;
        let exists = self.open.contains_key(&queue);
        match step {
            Step::Poll { budget } => self.poll(budget),
            Step::Arm => {
                assert_eq!(self.rig.cq.arm(), self.reference.arming());
                self.armed = true;
            }
            Step::Interrupt => {
                let due = self.rig.device().events > 0;
                let handler_calls = self.rig.take_handler_calls();
                self.check_handler_calls(handler_calls, due);
            }
            Step::Grow { queues } => drop(self.rig.cq.grow(QueueTables::new(queues).unwrap())),
            Step::Recreate { capacity } => self.recreate(qp, capacity),
            _ if !exists => {}
            Step::Destroy => self.destroy(qp),
            Step::Post { signaled, sges } => self.post(queue, signaled, sges),
            Step::MoveToError => self.move_to_error(qp),
            Step::Reset => {
                self.rig.reset(qp);
                for queue in Queue::both(qp) {
                    self.reference.reset(queue);
                    self.open.insert(queue, VecDeque::new());
                }
            }
            _ if self.reference.unread.len() == self.entries => {}
            Step::Execute { length } => self.execute(queue, length),
            Step::Fail { code } => {
                self.rig.device().stop(qp);
                self.write(Cqe::error(queue, code));
            }
            Step::Forge { id, body } => self.forge(id.unwrap_or(qp), queue, body),
            Step::ForgeForPendingWr {
                nth,
                cqe_type,
                length,
            } => {
                let state = &self.reference.queues[&queue];
                let wqe_offset = state.pending.get(nth).and_then(|wr| wr.wqe_offset);
                let wqe_offset = wqe_offset.unwrap_or(state.position);
                let w1 = if queue.sends { wqe_offset } else { length };
                self.forge(qp, queue, [cqe_type, w1, !0, length, wqe_offset]);
            }
        }
        self.check_state();
    }

    /// Drains every QP, and checks that no WR is left without a completion.
    pub fn finish(mut self) {
        for queue in Vec::from_iter(self.open.keys().copied()) {
            self.move_to_error(queue.id);
        }
        self.poll(usize::MAX);
        for (queue, open) in &self.open {
            let owed = |&(_, reported): &(u64, bool)| reported || self.honest;
            assert!(!open.iter().any(owed), "{queue:?} still has {open:?}");
        }
    }

    fn recreate(&mut self, qp: u32, capacity: usize) {
        if self.open.contains_key(&Queue::send(qp)) {
            self.destroy(qp);
        }
        (self.rig).create(qp, capacity as u32, Reference::MAX_SGES as u32);
        for queue in Queue::both(qp) {
            self.reference.create(queue, capacity, self.origins.ring);
            self.open.insert(queue, VecDeque::new());
        }
    }

    fn destroy(&mut self, qp: u32) {
        self.rig.destroy(qp);
        for queue in Queue::both(qp) {
            self.reference.destroy(queue);
            self.open.remove(&queue);
        }
    }

    fn post(&mut self, queue: Queue, signaled: bool, sges: usize) {
        // An empty list becomes the address 1, so no `wr_id` is 1.
        self.last_id += 2;
        let wr_id = self.last_id;
        let result = self.rig.post(queue, wr_id, signaled, sges);
        assert_eq!(result, self.reference.post(queue, wr_id, signaled, sges));
        if result.is_ok() {
            let open = self.open.get_mut(&queue).unwrap();
            open.push_back((wr_id, signaled || !queue.sends));
        }
        let due = self.reference.queues[&queue].in_error && self.reference.flush(queue);
        self.check_flush_handler_calls(due);
    }

    fn move_to_error(&mut self, qp: u32) {
        self.rig.move_to_error(qp);
        let due = Queue::both(qp).map(|queue| self.reference.flush(queue));
        self.check_flush_handler_calls(due.contains(&true));
    }

    fn execute(&mut self, queue: Queue, length: u32) {
        let Some(wqe) = self.rig.device().fetch(queue) else {
            return;
        };
        let pending = &self.reference.queues[&queue].pending;
        if let Some(wr) = pending
            .iter()
            .find(|it| it.wqe_offset == Some(wqe.wqe_offset))
        {
            assert!(wqe.buffers == [1] || wqe.buffers.iter().all(|&it| it == wr.wr_id));
            self.done.insert(wr.wr_id);
        } else {
            assert!(!self.honest, "{wqe:?} is no pending wr");
        }
        if !queue.sends {
            self.write(Cqe::received(queue.id, wqe.wqe_offset, length));
        } else if wqe.signaled {
            self.write(Cqe::sent(queue.id, wqe.wqe_offset));
        }
    }

    fn forge(&mut self, id: u32, like: Queue, body: [u32; 5]) {
        self.honest = false;
        self.write(Cqe::of(Queue { id, ..like }, body));
    }

    fn write(&mut self, cqe: Cqe) {
        self.rig.device().write(cqe);
        self.reference.unread.push_back((cqe, false));
        self.event_owed |= self.armed;
    }

    fn poll(&mut self, budget: usize) {
        let polled = self.rig.poll_into(budget);
        let expected = self.reference.poll(budget);
        assert_eq!(polled.completions, expected.completions);
        assert_eq!(polled.failed_qps, expected.failed_qps);
        let is_idle = self.reference.arming() == MissedEvents::None;
        assert!(is_idle || !self.rig.empty_hint.is_empty());

        polled
            .completions
            .iter()
            .for_each(|it| self.check_completion(it));
    }

    /// Checks, without the reference, that WRs complete once and in order.
    fn check_completion(&mut self, &Completion { qp, wc }: &Completion) {
        let queue = match wc.opcode {
            WcOpcode::Send => Queue::send(qp),
            WcOpcode::Recv => Queue::receive(qp),
            _ => panic!("{wc:?} on a UD QP"),
        };
        let (wr_id, succeeded) = (wc.wr_id, wc.status == WcStatus::Success);
        let open = self.open.get_mut(&queue).unwrap();
        loop {
            let (oldest, reported) = open.pop_front().expect("a wr completed twice");
            if self.honest && (succeeded || oldest != wr_id) {
                assert!(self.done.contains(&oldest), "{oldest} is a false success");
            }
            if oldest == wr_id {
                return;
            }
            assert!(!reported, "{wr_id} overtook {oldest}");
        }
    }

    fn check_flush_handler_calls(&mut self, due: bool) {
        let handler_calls = std::mem::take(&mut self.rig.handler_calls);
        self.check_handler_calls(handler_calls, due);
    }

    fn check_handler_calls(&mut self, handler_calls: u32, due: bool) {
        assert_eq!(handler_calls, u32::from(due && self.armed));
        if due {
            (self.armed, self.event_owed) = (false, false);
        }
    }

    fn check_state(&mut self) {
        let lost = self.event_owed && self.rig.device().events == 0;
        assert!(!lost, "a completion event was lost");

        let has_work = self.reference.arming() != MissedEvents::None;
        assert!(
            !(has_work && self.rig.empty_hint.is_empty()),
            "the hint hides a completion"
        );

        let cq = self.rig.cq.stats();
        assert_eq!(
            (cq.flushing, cq.dropped, cq.overrun),
            (
                self.reference.flush_list.len(),
                self.reference.dropped,
                false
            )
        );
        for (&queue, state) in &self.reference.queues {
            let producer = self.origins.shadow.wrapping_add(state.posted);
            let expected = QueueStats {
                producer,
                consumer: producer.wrapping_sub(state.pending.len() as u32),
                flushing: state.in_error,
                dropped: state.dropped,
            };
            assert_eq!(self.rig.stats(queue), expected, "{queue:?}");
        }
    }
}
