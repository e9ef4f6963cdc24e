// SPDX-License-Identifier: GPL-2.0

//! One run of the engine beside the reference.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use gdma::{Arming, Outcome, QueueStats, Room};

use super::{reference::Reference, Step};
use crate::rig::{device::Cqe, Completion, Origins, Queue, Rig};

pub struct History {
    rig: Rig,
    reference: Reference,
    entries: usize,
    origins: Origins,
    last_id: u64,
    /// The requests that have yet to end, each with whether it has to be reported.
    open: BTreeMap<Queue, VecDeque<(u64, bool)>>,
    /// The requests that the device has carried out.
    done: BTreeSet<u64>,
    /// No CQE was forged so far.
    honest: bool,
    /// The consumer has armed the CQ and has not been woken.
    waiting: bool,
    /// The device has written a CQE during that wait.
    owed: bool,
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
            waiting: false,
            owed: false,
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
                self.waiting = true;
            }
            Step::Interrupt => {
                let due = self.rig.device().events > 0;
                let wakes = self.rig.take_wakes();
                self.check_wakes(wakes, due);
            }
            Step::Grow { queues } => drop(self.rig.cq.grow(Room::new(queues).unwrap())),
            Step::Recreate { capacity } => self.recreate(qp, capacity),
            _ if !exists => {}
            Step::Destroy => self.destroy(qp),
            Step::Post { signalled, sges } => self.post(queue, signalled, sges),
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
            Step::Misname { nth, kind, length } => {
                let state = &self.reference.queues[&queue];
                let start = state.pending.get(nth).and_then(|request| request.start);
                let start = start.unwrap_or(state.position);
                let w1 = if queue.sends { start } else { length };
                self.forge(qp, queue, [kind, w1, !0, length, start]);
            }
        }
        self.check_state();
    }

    /// Drains every QP, and checks that no request is left without an end.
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

    fn post(&mut self, queue: Queue, signalled: bool, sges: usize) {
        // An empty list becomes the address 1, which is to name no request.
        self.last_id += 2;
        let id = self.last_id;
        let result = self.rig.post(queue, id, signalled, sges);
        assert_eq!(result, self.reference.post(queue, id, signalled, sges));
        if result.is_ok() {
            let open = self.open.get_mut(&queue).unwrap();
            open.push_back((id, signalled || !queue.sends));
        }
        let due = self.reference.queues[&queue].in_error && self.reference.flush(queue);
        self.check_flush_wakes(due);
    }

    fn move_to_error(&mut self, qp: u32) {
        self.rig.move_to_error(qp);
        let due = Queue::both(qp).map(|queue| self.reference.flush(queue));
        self.check_flush_wakes(due.contains(&true));
    }

    fn execute(&mut self, queue: Queue, length: u32) {
        let Some(wqe) = self.rig.device().fetch(queue) else {
            return;
        };
        let pending = &self.reference.queues[&queue].pending;
        if let Some(request) = pending.iter().find(|it| it.start == Some(wqe.start)) {
            assert!(wqe.buffers == [1] || wqe.buffers.iter().all(|&it| it == request.id));
            self.done.insert(request.id);
        } else {
            assert!(!self.honest, "{wqe:?} is no pending request");
        }
        if !queue.sends {
            self.write(Cqe::received(queue.id, wqe.start, length));
        } else if wqe.signalled {
            self.write(Cqe::sent(queue.id, wqe.start));
        }
    }

    fn forge(&mut self, id: u32, like: Queue, body: [u32; 5]) {
        self.honest = false;
        self.write(Cqe::of(Queue { id, ..like }, body));
    }

    fn write(&mut self, cqe: Cqe) {
        self.rig.device().write(cqe);
        self.reference.unread.push_back((cqe, false));
        self.owed |= self.waiting;
    }

    fn poll(&mut self, budget: usize) {
        let polled = self.rig.poll_into(budget);
        assert_eq!(polled, self.reference.poll(budget));
        let idle = polled.completions.is_empty() && self.reference.arming() == Arming::Idle;
        assert_eq!(self.rig.lookout.is_idle(), idle);
        polled.completions.iter().for_each(|it| self.close(it));
    }

    /// The rule that clients rely on, checked without the reference.
    fn close(&mut self, &Completion { qp, id, outcome }: &Completion) {
        let (queue, succeeded) = match outcome {
            Outcome::Sent => (Queue::send(qp), true),
            Outcome::Received { .. } => (Queue::receive(qp), true),
            Outcome::Failed { side, .. } => {
                let mut queues = Queue::both(qp).into_iter();
                (queues.find(|it| it.side() == side).unwrap(), false)
            }
            _ => panic!("{outcome:?} on a UD QP"),
        };
        let open = self.open.get_mut(&queue).unwrap();
        loop {
            let (oldest, reported) = open.pop_front().expect("a request ended twice");
            if self.honest && (succeeded || oldest != id) {
                assert!(self.done.contains(&oldest), "{oldest} is a false success");
            }
            if oldest == id {
                return;
            }
            assert!(!reported, "{id} overtook {oldest}");
        }
    }

    fn check_flush_wakes(&mut self, due: bool) {
        let wakes = std::mem::take(&mut self.rig.wakes);
        self.check_wakes(wakes, due);
    }

    fn check_wakes(&mut self, wakes: u32, due: bool) {
        assert_eq!(wakes, u32::from(due && self.waiting));
        if due {
            (self.waiting, self.owed) = (false, false);
        }
    }

    fn check_state(&mut self) {
        let lost = self.owed && self.rig.device().events == 0;
        assert!(!lost, "a wake-up was lost");

        let has_work = self.reference.arming() != Arming::Idle;
        assert!(!(has_work && self.rig.lookout.is_idle()), "work is hidden");

        let cq = self.rig.cq.stats();
        assert_eq!(
            (cq.flushing, cq.dropped, cq.overrun),
            (self.reference.turns.len(), self.reference.dropped, false)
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
