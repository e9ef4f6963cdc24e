// SPDX-License-Identifier: GPL-2.0

//! CQs that the kernel polls: the engine under its lock, and the waking of the consumer.

use gdma::{
    wire::{QueueId, QueueKey},
    Arming, CompletionQueue, CqRing, Lookout, QueueStats, Room, Tracker, Wake,
};
use kernel::{prelude::*, sync::Arc, time::Msecs};

use crate::{
    driver::{
        engine::{no_memory, Kernel},
        eq::CqListener,
    },
    kernel_ext::{
        lock::{new_irqsave_lock, IrqSaveLock},
        work::{new_owned_work, OwnedWork, WorkFunc, WorkHandle},
    },
    mana::{Doorbell, GdmaDev, Ring},
    rdma::{
        cq::{CompHandler, KernelCq},
        nldev::ResEntry,
        wc::WcArray,
    },
};

#[pin_data]
struct Shared {
    #[pin]
    engine: IrqSaveLock<CompletionQueue<Kernel>>,
    lookout: Lookout<Kernel>,
    handler: CompHandler,
}

impl CqListener for Shared {
    fn completion(&self) {
        if self.engine.with(CompletionQueue::disarm) == Wake::Yes {
            self.handler.call();
        }
    }
}

/// Announces flush work. That comes up inside verbs, where no handler may run.
impl WorkFunc for Shared {
    fn run(&self) -> Option<Msecs> {
        self.handler.call();
        None
    }
}

/// A CQ of the kernel.
#[derive(Clone)]
pub(crate) struct PolledCq {
    shared: Arc<Shared>,
    wake_up: WorkHandle,
}

impl PolledCq {
    /// Also returns the work item for wake-ups, which is to be dropped with the CQ.
    pub(super) fn new(
        mdev: &Arc<GdmaDev>,
        id: QueueId,
        ring: Ring,
        handler: CompHandler,
    ) -> Result<(Self, OwnedWork)> {
        let engine = CompletionQueue::new(CqRing::new(id, ring.clone(), Doorbell::new(mdev)?))
            .map_err(no_memory)?;
        let shared = pin_init!(Shared {
            engine <- new_irqsave_lock!(engine, c"PolledCq::engine"), lookout: Lookout::new(ring),
            handler,
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;
        let wake_ups = new_owned_work!(Reclaim, shared.clone())?;
        let wake_up = wake_ups.handle();
        Ok((Self { shared, wake_up }, wake_ups))
    }

    pub(super) fn listener(&self) -> Arc<dyn CqListener> {
        self.shared.clone()
    }

    /// Has polls flush what is pending on queue `key`, and wakes the consumer for it.
    pub(in crate::driver) fn flush(&self, key: QueueKey) {
        self.shared.engine.with(|engine| {
            self.shared.lookout.dismiss();
            self.wake(engine.flush(key));
        });
    }

    /// Discards what is pending on queue `key`, and its unread CQEs.
    pub(in crate::driver) fn reset(&self, key: QueueKey) {
        self.shared.engine.with(|engine| engine.reset(key));
    }

    /// Starts the connection of the RC requester `key`, whose first packet is `psn`.
    pub(in crate::driver) fn start(&self, key: QueueKey, psn: u32) {
        self.shared.engine.with(|engine| engine.start(key, psn));
    }

    pub(in crate::driver) fn queue_stats(&self, key: QueueKey) -> Option<QueueStats> {
        self.shared.engine.with(|engine| engine.queue_stats(key))
    }

    /// Whether the consumer has yet to poll a CQE.
    pub(in crate::driver) fn has_unread(&self) -> bool {
        self.shared.engine.with(|engine| engine.has_unread())
    }

    /// Starts completing the requests of queue `key`. Fails if another queue here has that key.
    pub(in crate::driver) fn attach(
        &self,
        key: QueueKey,
        mut tracker: Tracker<Kernel>,
    ) -> Result<Attachment> {
        let engine = &self.shared.engine;
        while let Err((refused, needed)) = engine.with(|engine| {
            let needed = engine.room_needed();
            engine.attach(tracker).map_err(|refused| (refused, needed))
        }) {
            let room = Room::new(needed.ok_or(EPROTO)?).map_err(no_memory)?;
            engine.with(|engine| engine.grow(room));
            tracker = refused;
        }
        Ok(Attachment {
            shared: self.shared.clone(),
            key,
        })
    }

    pub(super) fn describe(&self, details: &mut ResEntry) -> Result {
        let stats = self.shared.engine.with(|engine| engine.stats());
        details.put_driver_u64(c"cq_id", stats.id.get())?;
        details.put_driver_u64(c"consumer", stats.consumer)?;
        details.put_driver_u64(c"flushing", stats.flushing as u64)?;
        details.put_driver_u64(c"overrun", stats.overrun)?;
        details.put_driver_u64(c"dropped", stats.dropped)
    }

    #[inline]
    fn wake(&self, wake: Wake) {
        if wake == Wake::Yes {
            self.wake_up.schedule();
        }
    }
}

impl KernelCq for PolledCq {
    #[inline]
    fn is_known_empty(&self) -> bool {
        self.shared.lookout.is_idle()
    }

    #[inline(always)]
    fn poll_cq(&self, completions: &mut WcArray<'_>) -> Result {
        let shared = &*self.shared;
        shared.engine.with(|engine| {
            engine.poll(completions);
            if completions.count() != 0 {
                shared.lookout.dismiss();
                return Ok(());
            }
            shared.lookout.update(engine);
            if engine.is_overrun() {
                return Err(EOVERFLOW);
            }
            Ok(())
        })
    }

    #[inline]
    fn req_notify_cq(&self, report_missed: bool) -> bool {
        self.shared.engine.with(|engine| {
            let waiting = engine.arm();
            if waiting == Arming::FlushWork && !report_missed {
                self.wake(engine.disarm());
            }
            report_missed && waiting != Arming::Idle
        })
    }
}

/// A work queue's place in a CQ. Once this is dropped, no poll names its QP.
pub(in crate::driver) struct Attachment {
    shared: Arc<Shared>,
    key: QueueKey,
}

impl Attachment {
    /// Gives the place to the queue `key`. Drop the result where sleeping is allowed.
    pub(in crate::driver) fn replace(
        &mut self,
        key: QueueKey,
        tracker: Tracker<Kernel>,
    ) -> Result<Option<Tracker<Kernel>>, Tracker<Kernel>> {
        let old = self
            .shared
            .engine
            .with(|engine| engine.replace(self.key, tracker))?;
        self.key = key;
        Ok(old)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.shared.engine.with(|engine| engine.detach(self.key));
    }
}
