// SPDX-License-Identifier: GPL-2.0

//! Posting to the two work queues of a kernel QP.
//!
//! Each queue has a lock of its own, which polling never takes. A post therefore does not learn of
//! an error CQE at once. That is harmless: the move to the error state takes the lock, and flushes
//! whatever was posted before it.

use gdma::{
    page::DEVICE_PAGE_SIZE,
    wire::{wqe::Sge, QueueKey, Side},
    QueueStats, Tracker, WorkQueue,
};
use kernel::{dma::Coherent, prelude::*, sync::Arc};

use super::{control::Control, datagram::DatagramSender, half::Half, reliable::ReliableSender};
use crate::{
    driver::{
        cq::{Attachment, PolledCq},
        device::Device,
        engine::{errno, Kernel},
    },
    kernel_ext::lock::{new_irqsave_lock, IrqSaveLock},
    mana::GdmaDev,
    rdma::{
        nldev::ResEntry,
        qp_attr::{QpAttrChange, QpState},
        send_wr::SendWrList,
        wr::RecvWrList,
    },
};

/// What a post does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// It is refused.
    Closed,
    /// It goes to the device.
    Open,
    /// It is written to the ring, and waits there while a GSI QP is being replaced.
    Paused,
    /// It is accepted, and is flushed once the device has let go of the requests before it.
    Stopping,
    /// It is accepted and flushed. Only a reset ends this.
    Flushing,
}

/// What turns the requests of the send side into WQEs.
pub(super) enum Sender {
    Datagram(DatagramSender),
    Reliable(KBox<ReliableSender>),
}

/// How receives become WQEs, and how the device is told of them.
pub(super) enum Receiver {
    Plain,
    Counting,
    Gsi(Option<OverflowBuffer>),
}

/// The last buffer of every GSI receive. Nothing reads it.
///
/// Any peer can send a datagram that is longer than a MAD, and the device may fail the whole QP if
/// that does not fit. With this buffer the largest one fits, and the MAD layer gets its start.
pub(super) struct OverflowBuffer {
    sge: Sge,
    _page: Coherent<[u8]>,
}

impl OverflowBuffer {
    /// `lkey` is the PD's key for all memory.
    pub(super) fn new(mdev: &Arc<GdmaDev>, lkey: u32) -> Result<Self> {
        let page = Coherent::zeroed_slice(mdev.device(), DEVICE_PAGE_SIZE as usize, GFP_KERNEL)?;
        let sge = Sge {
            address: page.dma_address(),
            key: lkey,
            length: DEVICE_PAGE_SIZE,
        };
        Ok(Self { sge, _page: page })
    }
}

/// What the lock of a work queue protects, whichever side it is.
struct Poster {
    mode: Mode,
    queue: WorkQueue<Kernel>,
    /// The key that the CQ knows the queue by.
    key: QueueKey,
}

impl Poster {
    fn set_mode(&mut self, mode: Mode, cq: &PolledCq) {
        match (core::mem::replace(&mut self.mode, mode), mode) {
            (Mode::Paused, Mode::Paused) => {}
            (Mode::Paused, Mode::Open) => self.queue.commit(),
            (Mode::Paused, _) => self.queue.withdraw(),
            _ => {}
        }
        match mode {
            Mode::Closed => cq.reset(self.key),
            Mode::Flushing => cq.flush(self.key),
            _ => {}
        }
    }

    /// Serves a post that the device will never see. `withhold` pushes the requests.
    #[inline]
    fn divert(
        &mut self,
        cq: &PolledCq,
        withhold: impl FnOnce(&mut WorkQueue<Kernel>) -> Result,
    ) -> Result {
        if self.mode == Mode::Closed {
            return Err(EINVAL);
        }
        let result = withhold(&mut self.queue);
        self.queue.publish();
        if self.mode == Mode::Flushing {
            cq.flush(self.key);
        }
        result
    }
}

/// The work queues of a QP.
#[pin_data]
pub(super) struct Queues {
    #[pin]
    send: IrqSaveLock<(Poster, Sender)>,
    #[pin]
    receive: IrqSaveLock<(Poster, Receiver)>,
    send_cq: PolledCq,
    receive_cq: PolledCq,
}

impl Queues {
    pub(super) fn new(
        send: Half,
        receive: Half,
        sender: Sender,
        receiver: Receiver,
    ) -> impl PinInit<Self> {
        let split = |Half { queue, cq, key }| {
            (
                Poster {
                    mode: Mode::Closed,
                    queue,
                    key,
                },
                cq,
            )
        };
        let ((send, send_cq), (receive, receive_cq)) = (split(send), split(receive));
        pin_init!(Self {
            send <- new_irqsave_lock!((send, sender), c"Queues::send"),
            receive <- new_irqsave_lock!((receive, receiver), c"Queues::receive"),
            send_cq,
            receive_cq,
        })
    }

    pub(super) fn cq(&self, side: Side) -> &PolledCq {
        match side {
            Side::Send => &self.send_cq,
            Side::Receive => &self.receive_cq,
        }
    }

    pub(super) fn key(&self, side: Side) -> QueueKey {
        self.with_poster(side, |poster| poster.key)
    }

    pub(super) fn stats(&self, side: Side) -> Option<QueueStats> {
        self.cq(side).queue_stats(self.key(side))
    }

    fn with_poster<R>(&self, side: Side, work: impl FnOnce(&mut Poster) -> R) -> R {
        match side {
            Side::Send => self.send.with(|(poster, _)| work(poster)),
            Side::Receive => self.receive.with(|(poster, _)| work(poster)),
        }
    }

    #[inline]
    pub(super) fn post_sends(&self, sends: &mut SendWrList<'_, Device>) -> Result {
        self.send.with(|(poster, sender)| {
            if poster.mode != Mode::Open {
                return sends.with_copy(|sends| self.hold_sends(poster, sender, sends));
            }
            match sender {
                Sender::Datagram(sender) => {
                    let result = sender.push(&mut poster.queue, sends);
                    poster.queue.commit();
                    result
                }
                Sender::Reliable(sender) => {
                    sends.with_copy(|sends| sender.post(&mut poster.queue, sends))
                }
            }
        })
    }

    /// Serves a post to a send queue that is not open.
    #[cold]
    #[inline(never)]
    fn hold_sends(
        &self,
        poster: &mut Poster,
        sender: &mut Sender,
        sends: &mut SendWrList<'_, Device>,
    ) -> Result {
        if let (Mode::Paused, Sender::Datagram(sender)) = (poster.mode, sender) {
            let result = sender.push(&mut poster.queue, sends);
            poster.queue.publish();
            return result;
        }
        // Only the id is read here: the marker of `ib_drain_sq` is a write, even on a UD QP.
        poster.divert(&self.send_cq, |queue| {
            sends.post_each(|wr| queue.push_withheld(wr.wr_id().as_u64()).map_err(errno))
        })
    }

    #[inline]
    pub(super) fn post_receives(&self, receives: &mut RecvWrList<'_>) -> Result {
        self.receive.with(|(poster, receiver)| {
            let queue = &mut poster.queue;
            let result;
            match (poster.mode, &*receiver) {
                (Mode::Open, Receiver::Plain) => {
                    result = receives.post_each(|receive| {
                        queue
                            .push_receive(receive.wr_id().as_u64(), receive.sg_list()?)
                            .map_err(errno)
                    });
                    queue.commit();
                }
                (Mode::Open, Receiver::Counting) => {
                    result = receives.post_each(|receive| {
                        queue
                            .push_counted(receive.wr_id().as_u64(), receive.sg_list()?)
                            .map_err(errno)
                    });
                    queue.commit_counted();
                }
                (mode @ (Mode::Open | Mode::Paused), Receiver::Gsi(overflow)) => {
                    result = receives.post_each(|receive| {
                        let (id, sges) = (receive.wr_id().as_u64(), receive.sg_list()?);
                        match overflow {
                            Some(overflow) => {
                                queue.push_receive_with_overflow(id, sges, overflow.sge)
                            }
                            None => queue.push_receive(id, sges),
                        }
                        .map_err(errno)
                    });
                    queue.publish();
                    if mode == Mode::Open {
                        queue.commit();
                    }
                }
                _ => {
                    result = poster.divert(&self.receive_cq, |queue| {
                        receives.post_each(|receive| {
                            queue.push_withheld(receive.wr_id().as_u64()).map_err(errno)
                        })
                    });
                }
            }
            result
        })
    }

    /// Catches up with `change`, which the firmware has made, and which is no move to ERR.
    pub(super) fn follow(&self, control: &Control, change: &QpAttrChange) {
        self.send
            .with(|(poster, sender)| match (sender, change.sq_psn) {
                (Sender::Datagram(sender), _) => sender.follow(control, change),
                (Sender::Reliable(sender), Some(psn)) => {
                    sender.start(&control.attributes);
                    self.send_cq.start(poster.key, psn);
                }
                (Sender::Reliable(_), None) => {}
            });
        match control.attributes.qp_state {
            QpState::Reset => self.set_modes(Mode::Closed),
            QpState::Rts => self.set_modes(Mode::Open),
            _ => self.set_mode(Side::Receive, Mode::Open),
        }
    }

    pub(super) fn set_mode(&self, side: Side, mode: Mode) {
        self.with_poster(side, |poster| poster.set_mode(mode, self.cq(side)));
    }

    /// Sets the mode of both sides.
    pub(super) fn set_modes(&self, mode: Mode) {
        self.set_mode(Side::Send, mode);
        self.set_mode(Side::Receive, mode);
    }

    /// Moves the pending requests of a paused side to `new`, whose `tracker` takes over `attachment`.
    pub(super) fn replace(
        &self,
        attachment: &mut Attachment,
        mut new: Half,
        tracker: Tracker<Kernel>,
    ) -> Result {
        let _freed_after_unlocking = self
            .with_poster(new.key.side(), |poster| {
                let old_tracker = attachment.replace(new.key, tracker)?;
                new.queue.take_over(&poster.queue);
                core::mem::swap(&mut poster.queue, &mut new.queue);
                poster.key = new.key;
                Ok(old_tracker)
            })
            .map_err(|_: Tracker<Kernel>| EPROTO)?;
        Ok(())
    }

    pub(super) fn describe(&self, details: &mut ResEntry) -> Result {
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
            let stats = self.stats(side).ok_or(ENOENT)?;
            let values = [
                stats.producer,
                stats.consumer,
                stats.flushing.into(),
                stats.dropped,
            ];
            names
                .into_iter()
                .zip(values)
                .try_for_each(|(name, value)| details.put_driver_u64(name, value))?;
        }
        Ok(())
    }
}
