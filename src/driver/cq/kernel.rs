// SPDX-License-Identifier: GPL-2.0

//! CQs of kernel clients: `poll_cq`, `req_notify_cq` and the calls of the completion handler.
//!
//! This file adds the lock and the work item. `gdma/src/poll.rs` turns CQEs into work completions,
//! and `src/driver/wc.rs` writes each of them as an `ib_wc`.

use core::sync::atomic::{AtomicBool, Ordering};

use gdma::{
    hw::{QueueId, QueueKey},
    poll::{
        CompletionQueue, CqRing, EmptyHint, MissedEvents, QueueCompleter, QueueStats, QueueTables,
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
    time::Msecs,
};

use crate::{
    driver::{
        eq::CqListener,
        platform::{enomem, Kernel},
    },
    incident::Incident,
    kernel_ext::{
        lock::{new_irqsave_lock, IrqSaveLock},
        work::{new_owned_work, OwnedWork, WorkFunc, WorkHandle},
    },
    mana::{Doorbell, GdmaDev, Ring},
    rdma::{self, cq::CompHandler, nldev::ResEntry, wc::WcArray},
};

/// The part of a CQ that its EQ, its work item and its QPs also refer to.
#[pin_data]
struct CqInner {
    #[pin]
    cq: IrqSaveLock<CompletionQueue<Kernel>>,
    empty_hint: EmptyHint<Kernel>,
    /// The `kernel` crate's atomic would add a call to each poll.
    has_had_rc_qp: AtomicBool,
    comp_handler: CompHandler,
    /// An overrun lasts for the life of the CQ, and is reported only once.
    overrun_reported: AtomicFlag,
    mdev: Arc<GdmaDev>,
}

impl CqInner {
    #[cold]
    #[inline(never)]
    fn report_overrun(&self, cq: &CompletionQueue<Kernel>) -> Error {
        if !self.overrun_reported.xchg(true, Relaxed) {
            let cq_id = cq.stats().id.get();
            let log = &self.mdev.log;
            log.report(
                Incident::CqOverrun,
                fmt!("CQ {cq_id} is overrun, and has lost CQEs"),
            );
        }
        EOVERFLOW
    }
}

impl CqListener for CqInner {
    fn on_completion_event(&self) {
        // The poll that follows will find a CQE, so it need not look before it locks.
        self.empty_hint.invalidate();
        if self.cq.with(CompletionQueue::disarm) {
            self.comp_handler.call();
        }
    }
}

/// The device sends no event for flushed WRs, and a verb may not call the completion handler. So
/// this work item calls the handler for them.
impl WorkFunc for CqInner {
    fn run(&self) -> Option<Msecs> {
        self.comp_handler.call();
        None
    }
}

/// A counted reference to a kernel client's CQ.
#[derive(Clone)]
pub(crate) struct KernelCq {
    inner: Arc<CqInner>,
    flush_event: WorkHandle,
}

impl rdma::cq::KernelCq for KernelCq {
    #[inline]
    fn is_known_empty(&self) -> bool {
        self.inner.empty_hint.is_empty()
    }

    #[inline]
    fn has_had_rc_qp(&self) -> bool {
        self.inner.has_had_rc_qp.load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn poll_cq(&self, wcs: &mut WcArray<'_>, expect_rc: bool) -> Result {
        let inner = &*self.inner;
        inner.cq.with(
            #[inline(always)]
            |cq| {
                match expect_rc {
                    true => cq.poll_cq(wcs, &inner.empty_hint),
                    false => cq.poll_cq_expecting_ud(wcs, &inner.empty_hint),
                }
                if wcs.count() != 0 {
                    wcs.trace();
                    return Ok(());
                }
                if cq.is_overrun() {
                    return Err(inner.report_overrun(cq));
                }
                Ok(())
            },
        )
    }

    #[inline]
    fn req_notify_cq(&self, report_missed_events: bool) -> bool {
        self.inner.cq.with(|cq| {
            let missed = cq.arm();
            if missed == MissedEvents::Flush && !report_missed_events && cq.disarm() {
                self.flush_event.schedule();
            }
            report_missed_events && missed != MissedEvents::None
        })
    }
}

impl KernelCq {
    /// Also returns the work item for flush events, which must be dropped with the CQ.
    pub(super) fn new(
        mdev: &Arc<GdmaDev>,
        id: QueueId,
        ring: Ring,
        comp_handler: CompHandler,
    ) -> Result<(Self, OwnedWork)> {
        let cq_ring = CqRing::new(id, ring.clone(), Doorbell::new(mdev)?);
        let cq = CompletionQueue::new(cq_ring, mdev.clone()).map_err(enomem)?;
        let inner = pin_init!(CqInner {
            cq <- new_irqsave_lock!(cq, c"CqInner::cq"),
            empty_hint: EmptyHint::new(ring),
            has_had_rc_qp: AtomicBool::new(false),
            comp_handler,
            overrun_reported: AtomicFlag::new(false),
            mdev: mdev.clone(),
        });
        let inner = Arc::pin_init(inner, GFP_KERNEL)?;
        let work = new_owned_work!(Reclaim, inner.clone())?;
        let flush_event = work.handle();
        Ok((Self { inner, flush_event }, work))
    }

    pub(super) fn listener(&self) -> Arc<dyn CqListener> {
        self.inner.clone()
    }

    /// Makes polls flush the pending WRs of work queue `key`, and notifies an armed consumer.
    pub(crate) fn flush_queue(&self, key: QueueKey) {
        self.inner.cq.with(|cq| {
            self.inner.empty_hint.invalidate();
            if cq.flush_queue(key) {
                self.flush_event.schedule();
            }
        });
    }

    /// Discards the pending WRs and the unread CQEs of work queue `key`.
    pub(crate) fn reset_queue(&self, key: QueueKey) {
        self.inner.cq.with(|cq| cq.reset_queue(key));
    }

    /// Starts the connection of the RC SQ `key`.
    pub(crate) fn start_rc(&self, key: QueueKey, sq_psn: u32) {
        self.inner.cq.with(|cq| cq.start_rc(key, sq_psn));
    }

    pub(crate) fn queue_stats(&self, key: QueueKey) -> Option<QueueStats> {
        self.inner.cq.with(|cq| cq.queue_stats(key))
    }

    pub(crate) fn has_unread_cqe(&self) -> bool {
        self.inner.cq.with(|cq| cq.has_unread_cqe())
    }

    /// Runs `destroy`, which detaches a QP from `cqs` and destroys it in the firmware. CQEs that
    /// arrive for that QP meanwhile are not logged.
    pub(crate) fn while_destroying(cqs: [&Self; 2], destroy: impl FnOnce()) {
        for cq in cqs {
            cq.inner.cq.with(CompletionQueue::begin_destroy);
        }
        destroy();
        for cq in cqs {
            cq.inner.cq.with(CompletionQueue::end_destroy);
        }
    }

    /// Starts completing the WRs of work queue `key`. Fails if the CQ already has that key.
    pub(crate) fn attach(
        &self,
        key: QueueKey,
        mut completer: QueueCompleter<Kernel>,
    ) -> Result<CqAttachment> {
        self.inner
            .has_had_rc_qp
            .fetch_or(completer.is_rc(), Ordering::Relaxed);
        let lock = &self.inner.cq;
        // Larger tables are allocated without the lock, so another QP may fill them meanwhile.
        while let Err((refused, capacity)) = lock.with(|cq| {
            let capacity = cq.capacity_needed();
            cq.attach(completer).map_err(|refused| (refused, capacity))
        }) {
            let capacity = capacity.ok_or_else(|| self.refuse_duplicate_id())?;
            let tables = QueueTables::new(capacity).map_err(enomem)?;
            lock.with(|cq| cq.grow(tables));
            completer = refused;
        }
        Ok(CqAttachment {
            inner: self.inner.clone(),
            key,
        })
    }

    pub(crate) fn refuse_duplicate_id(&self) -> Error {
        let log = &self.inner.mdev.log;
        log.bad_reply(fmt!("a new QP has a queue id that is in use on its CQ"))
    }

    pub(super) fn fill_res_cq_entry(&self, entry: &mut ResEntry) -> Result {
        let stats = self.inner.cq.with(|cq| cq.stats());
        entry.put_driver_u64(c"cq_id", stats.id.get())?;
        entry.put_driver_u64(c"consumer", stats.consumer)?;
        entry.put_driver_u64(c"flushing", stats.flushing as u64)?;
        entry.put_driver_u64(c"overrun", stats.overrun)?;
        entry.put_driver_u64(c"dropped", stats.dropped)
    }
}

/// Keeps a work queue attached to its CQ. Once this is dropped, no completion refers to its QP.
pub(crate) struct CqAttachment {
    inner: Arc<CqInner>,
    key: QueueKey,
}

impl CqAttachment {
    /// Attaches work queue `key` in place of the present one, and returns the old completer. On
    /// failure it gives `new` back. Drop either of them where sleeping is allowed.
    pub(crate) fn replace(
        &mut self,
        key: QueueKey,
        new: QueueCompleter<Kernel>,
    ) -> Result<Option<QueueCompleter<Kernel>>, QueueCompleter<Kernel>> {
        let old = self.inner.cq.with(|cq| cq.replace(self.key, new))?;
        self.key = key;
        Ok(old)
    }
}

impl Drop for CqAttachment {
    fn drop(&mut self) {
        self.inner.cq.with(|cq| cq.detach(self.key));
    }
}
