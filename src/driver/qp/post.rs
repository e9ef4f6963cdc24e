// SPDX-License-Identifier: GPL-2.0

//! Posting to the two work queues of a UD or GSI QP.
//!
//! Each queue has a lock of its own, which polling never takes. A post therefore does not learn of
//! an error CQE at once. That is harmless: the move to the error state takes the lock, and flushes
//! whatever was posted before it.

use gdma::{
    wire::{
        wqe::{SendFlags, UdSend},
        QueueKey, Side,
    },
    PostError, WorkQueue,
};
use kernel::prelude::*;

use super::control::Control;
use crate::{
    driver::{cq::PolledCq, device::Device, engine::Kernel},
    mana::Port,
    rdma::{
        details::Details,
        lock::{new_irq_lock, IrqLock},
        qp::QpInit,
        qp_attr::{Change, State},
        wr::{Datagram, Receives, Sends},
    },
};

const MIN_MTU: u32 = 256;
const MAX_MTU: u32 = 4096;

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

/// A work queue, and where it completes.
pub(super) struct Half {
    pub(super) queue: WorkQueue<Kernel>,
    pub(super) cq: PolledCq,
    pub(super) key: QueueKey,
}

/// What the QP adds to each send.
pub(super) struct SendSettings {
    port: Port,
    link_mtu: u32,
    /// `link_mtu`, rounded down to an MTU that InfiniBand has.
    mtu: u32,
    next_psn: u32,
    dma_key: u32,
    /// The flags that every send gets.
    always: SendFlags,
}

impl SendSettings {
    pub(super) fn new(init: &QpInit<'_, Device>, port: Port) -> Self {
        Self {
            port,
            link_mtu: 0,
            mtu: MIN_MTU,
            next_psn: 0,
            dma_key: init.dma_key,
            always: SendFlags::new(false, init.signal_all, false),
        }
    }

    /// Follows the port's MTU, which can change at any time.
    #[inline]
    fn refresh_mtu(&mut self) {
        let link_mtu = self.port.netdev().mtu();
        if link_mtu != self.link_mtu {
            let log = link_mtu.clamp(MIN_MTU, MAX_MTU).checked_ilog2();
            (self.link_mtu, self.mtu) =
                (link_mtu, log.map_or(MIN_MTU, |log| 1u32.wrapping_shl(log)));
        }
    }

    #[inline(always)]
    fn describe(&self, datagram: &Datagram<'_, Device>) -> Result<UdSend> {
        let flags = datagram.flags;
        if flags.inline {
            return Err(EINVAL);
        }
        Ok(UdSend {
            address_vector: datagram.ah.sge(self.dma_key),
            remote_qp: datagram.remote_qp,
            qkey: datagram.qkey,
            psn: self.next_psn,
            mtu: self.mtu,
            flags: SendFlags::new(flags.fence, flags.signalled, flags.solicited).union(self.always),
        })
    }
}

/// What the lock of a work queue protects.
struct Poster<S> {
    mode: Mode,
    queue: WorkQueue<Kernel>,
    settings: S,
}

/// The CQ of a work queue, and the key that it knows the queue by.
struct Completion {
    cq: PolledCq,
    key: QueueKey,
}

impl<S> Poster<S> {
    fn new(queue: WorkQueue<Kernel>, settings: S) -> Self {
        Self {
            mode: Mode::Closed,
            queue,
            settings,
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

#[inline]
fn errno(error: PostError) -> Error {
    match error {
        PostError::Full => ENOMEM,
        PostError::TooManySges => EINVAL,
    }
}

/// The work queues of a QP.
#[pin_data]
pub(super) struct Queues {
    #[pin]
    send: IrqLock<Poster<SendSettings>>,
    #[pin]
    receive: IrqLock<Poster<()>>,
    send_completion: Completion,
    receive_completion: Completion,
}

impl Queues {
    pub(super) fn new(send: Half, receive: Half, settings: SendSettings) -> impl PinInit<Self> {
        let split = |Half { queue, cq, key }| (queue, Completion { cq, key });
        let ((send, send_completion), (receive, receive_completion)) =
            (split(send), split(receive));
        pin_init!(Self {
            send <- new_irq_lock!(Poster::new(send, settings), c"Queues::send"),
            receive <- new_irq_lock!(Poster::new(receive, ()), c"Queues::receive"),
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
                // Only the id is read here: the marker of `ib_drain_sq` is not a datagram.
                return poster.divert(&self.send_completion, |queue| {
                    sends.post_ids(|id| queue.push_withheld(id).map_err(errno))
                });
            }

            let Poster {
                queue, settings, ..
            } = poster;
            settings.refresh_mtu();
            let result = sends.post_datagrams(|datagram| {
                queue
                    .push_send(datagram.id, &settings.describe(&datagram)?, datagram.sges)
                    .map_err(errno)?;
                settings.next_psn = settings.next_psn.wrapping_add(1);
                Ok(())
            });
            queue.commit();
            result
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
            let result = receives.post_each(|receive| {
                queue
                    .push_receive(receive.id(), receive.sges()?)
                    .map_err(errno)
            });
            queue.commit();
            result
        })
    }

    /// Catches up with `change`, which the firmware has made.
    pub(super) fn follow(&self, control: &Control, change: &Change) {
        let state = control.attributes.state;
        self.send.with(|send| {
            send.settings.port.clone_from(control.port());
            send.settings.next_psn = change.send_psn.unwrap_or(send.settings.next_psn);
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
