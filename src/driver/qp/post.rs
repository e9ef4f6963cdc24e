// SPDX-License-Identifier: GPL-2.0

//! Posting to the two work queues of a kernel QP.
//!
//! Each queue has a lock of its own, which polling never takes. A post therefore does not learn of
//! an error CQE at once. That is harmless: the move to the error state takes the lock, and flushes
//! whatever was posted before it.

use gdma::{
    wire::{QueueKey, Side},
    WorkQueue,
};
use kernel::prelude::*;

use super::{control::Control, datagram::DatagramSender, half::Half, reliable::ReliableSender};
use crate::{
    driver::{
        cq::PolledCq,
        device::Device,
        engine::{errno, Kernel},
    },
    rdma::{
        details::Details,
        lock::{new_irq_lock, IrqLock},
        qp_attr::{Change, State},
        wr::{Receives, Sends},
    },
};

/// What a post does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// It is refused.
    Closed,
    /// It goes to the device.
    Open,
    /// It is accepted and flushed. Only a reset ends this.
    Flushing,
}

/// What turns the requests of the send side into WQEs.
pub(super) enum Sender {
    Datagram(DatagramSender),
    Reliable(KBox<ReliableSender>),
}

/// How the device is told of receives.
#[derive(Clone, Copy)]
enum Receiver {
    Plain,
    Counting,
}

/// What the lock of a work queue protects.
struct Poster<S> {
    mode: Mode,
    queue: WorkQueue<Kernel>,
    kind: S,
}

/// The CQ of a work queue, and the key that it knows the queue by.
struct Completion {
    cq: PolledCq,
    key: QueueKey,
}

impl<S> Poster<S> {
    fn new(queue: WorkQueue<Kernel>, kind: S) -> Self {
        Self {
            mode: Mode::Closed,
            queue,
            kind,
        }
    }

    /// Follows the QP into `state`. `open` is whether that state takes posts on this side.
    fn enter(&mut self, state: State, open: bool, completion: &Completion) {
        match state {
            State::Reset => {
                self.mode = Mode::Closed;
                completion.cq.reset(completion.key);
            }
            State::Error => {
                self.mode = Mode::Flushing;
                completion.cq.flush(completion.key);
            }
            _ if open && self.mode == Mode::Closed => self.mode = Mode::Open,
            _ => {}
        }
    }

    /// Serves a post to a queue that is not open. `withhold` pushes the requests.
    #[inline]
    fn divert(
        &mut self,
        completion: &Completion,
        withhold: impl FnOnce(&mut WorkQueue<Kernel>) -> Result,
    ) -> Result {
        if self.mode == Mode::Closed {
            return Err(EINVAL);
        }
        let result = withhold(&mut self.queue);
        self.queue.commit();
        completion.cq.flush(completion.key);
        result
    }
}

/// The work queues of a QP.
#[pin_data]
pub(super) struct Queues {
    #[pin]
    send: IrqLock<Poster<Sender>>,
    #[pin]
    receive: IrqLock<Poster<Receiver>>,
    send_completion: Completion,
    receive_completion: Completion,
}

impl Queues {
    pub(super) fn new(send: Half, receive: Half, sender: Sender) -> impl PinInit<Self> {
        let receiver = match sender {
            Sender::Datagram(_) => Receiver::Plain,
            Sender::Reliable(_) => Receiver::Counting,
        };
        let split = |Half { queue, cq, key }| (queue, Completion { cq, key });
        let ((send, send_completion), (receive, receive_completion)) =
            (split(send), split(receive));
        pin_init!(Self {
            send <- new_irq_lock!(Poster::new(send, sender), c"Queues::send"),
            receive <- new_irq_lock!(Poster::new(receive, receiver), c"Queues::receive"),
            send_completion,
            receive_completion,
        })
    }

    pub(super) fn completion(&self, side: Side) -> (&PolledCq, QueueKey) {
        let completion = match side {
            Side::Send => &self.send_completion,
            Side::Receive => &self.receive_completion,
        };
        (&completion.cq, completion.key)
    }

    #[inline]
    pub(super) fn post_sends(&self, sends: &mut Sends<'_, Device>) -> Result {
        self.send.with(|poster| {
            if poster.mode != Mode::Open {
                // Only the id is read here: the marker of `ib_drain_sq` is a write, even on a UD QP.
                return poster.divert(&self.send_completion, |queue| {
                    sends.post_ids(|id| queue.push_withheld(id).map_err(errno))
                });
            }

            match &mut poster.kind {
                Sender::Datagram(sender) => sender.post(&mut poster.queue, sends),
                Sender::Reliable(sender) => {
                    sends.lend(|sends| sender.post(&mut poster.queue, sends))
                }
            }
        })
    }

    #[inline]
    pub(super) fn post_receives(&self, receives: &mut Receives<'_>) -> Result {
        self.receive.with(|poster| {
            if poster.mode != Mode::Open {
                return poster.divert(&self.receive_completion, |queue| {
                    receives.post_each(|receive| queue.push_withheld(receive.id()).map_err(errno))
                });
            }

            let queue = &mut poster.queue;
            let result;
            match poster.kind {
                Receiver::Plain => {
                    result = receives.post_each(|receive| {
                        queue
                            .push_receive(receive.id(), receive.sges()?)
                            .map_err(errno)
                    });
                    queue.commit();
                }
                Receiver::Counting => {
                    result = receives.post_each(|receive| {
                        queue
                            .push_counted(receive.id(), receive.sges()?)
                            .map_err(errno)
                    });
                    queue.commit_counted();
                }
            }
            result
        })
    }

    /// Catches up with `change`, which the firmware has made.
    pub(super) fn follow(&self, control: &Control, change: &Change) {
        let state = control.attributes.state;
        self.send.with(|send| {
            match (&mut send.kind, change.send_psn) {
                (Sender::Datagram(sender), _) => sender.follow(control, change),
                (Sender::Reliable(sender), Some(psn)) => {
                    sender.start(&control.attributes);
                    self.send_completion.cq.start(self.send_completion.key, psn);
                }
                (Sender::Reliable(_), None) => {}
            }
            send.enter(state, state == State::ReadyToSend, &self.send_completion);
        });
        self.receive
            .with(|receive| receive.enter(state, true, &self.receive_completion));
    }

    /// Flushes all sends from now on, without a word to the firmware.
    pub(super) fn flush_sends(&self) {
        self.send
            .with(|send| send.enter(State::Error, false, &self.send_completion));
    }

    pub(super) fn describe(&self, details: &mut Details) -> Result {
        let names = [
            (
                Side::Send,
                [
                    c"sq_producer",
                    c"sq_consumer",
                    c"sq_flushing",
                    c"sq_dropped",
                ],
            ),
            (
                Side::Receive,
                [
                    c"rq_producer",
                    c"rq_consumer",
                    c"rq_flushing",
                    c"rq_dropped",
                ],
            ),
        ];
        for (side, names) in names {
            let (cq, key) = self.completion(side);
            let stats = cq.queue_stats(key).ok_or(ENOENT)?;
            let values = [
                stats.producer,
                stats.consumer,
                stats.flushing.into(),
                stats.dropped,
            ];
            names
                .into_iter()
                .zip(values)
                .try_for_each(|(name, value)| details.put(name, value))?;
        }
        Ok(())
    }
}
