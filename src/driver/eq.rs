// SPDX-License-Identifier: GPL-2.0

//! Event queues (EQs). Their interrupts deliver completion events to CQs and fatal events to QPs.
//!
//! The driver creates and reads its EQs itself. mana.ko would free a ring whose destroy has failed,
//! would not pass throttle events on, and would look CQs up in a table that Ethernet shares.

use gdma::{
    eq::EqRing,
    hw::{
        cmd::eq::{CreateEq, GenerateTestEqe, EQ_SIZE},
        eqe::Eqe,
        QueueId,
    },
};
use kernel::{
    io::poll::read_poll_timeout,
    new_spinlock_irq,
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::{Arc, SpinLockIrq},
    time::Delta,
};

use super::{
    dma_region::create_with_regions,
    fw::{Firmware, FwObject},
    qp_table::QpTable,
    queue::Queue,
};
use crate::{
    incident::Incident,
    mana::{Doorbell, GdmaDev, Interrupt, InterruptHandler, Ring, Vector},
};

/// How long to wait for a test event, as in mana.ko, and how often to look for it.
const TEST_EVENT_TIMEOUT: Delta = Delta::from_secs(30);
const TEST_EVENT_INTERVAL: Delta = Delta::from_micros(200);

/// Receives the events of a CQ, in hard interrupt context and under the lock of the EQ.
pub(super) trait CqListener: Send + Sync {
    /// The device has written the CQE that the CQ was armed for.
    fn on_completion_event(&self);

    /// The device has dropped completion events, and one of them may have been for this CQ.
    fn on_throttle_event(&self) {
        self.on_completion_event();
    }
}

struct EqState {
    /// The EQ's id and ring, only while it exists in the firmware, so that no doorbell is stale.
    ring: Option<(u32, EqRing<Ring, Doorbell>)>,
    /// The CQs, by their ids.
    cqs: RBTree<u32, Arc<dyn CqListener>>,
    test_event_seen: bool,
}

/// The part of an EQ that its interrupt uses.
#[pin_data]
struct EqHandler {
    #[pin]
    state: SpinLockIrq<EqState>,
    /// Only the EQ for fatal events has this.
    qps: Option<Arc<QpTable>>,
    mdev: Arc<GdmaDev>,
}

impl InterruptHandler for EqHandler {
    fn handle(&self) {
        let state = &mut *self.state.lock();
        let Some((id, ring)) = &mut state.ring else {
            return;
        };
        let (id, log) = (*id, &self.mdev.log);
        let recover = |incident, what: &str| {
            log.report(incident, fmt!("EQ {id} {what}"));
            state.cqs.values().for_each(|cq| cq.on_throttle_event());
        };
        ring.poll(|eqe| match eqe {
            Eqe::Completion(cq_id) => {
                // The CQ may have been destroyed since the device wrote the event.
                if let Some(cq) = state.cqs.get(&cq_id.get()) {
                    cq.on_completion_event();
                }
            }
            Eqe::Throttle => recover(Incident::ThrottleEvent, "is throttled"),
            Eqe::Overrun => recover(Incident::EqOverrun, "is overrun, and has lost events"),
            Eqe::Test => state.test_event_seen = true,
            Eqe::QpFatal(rq_id) => {
                if let Some(qps) = &self.qps {
                    qps.on_fatal_event(log, rq_id);
                }
            }
            Eqe::Service(eqe_type) => self.mdev.request_service(eqe_type),
            Eqe::Unknown(eqe_type) => {
                log.report(
                    Incident::UnknownEvent,
                    fmt!("EQ {id} has an event of the unknown type {eqe_type}"),
                );
            }
        });
    }
}

/// An EQ, with its interrupt handler.
pub(super) struct Eq {
    id: u32,
    /// The first test event has arrived. An EQ that fails that test is not drained when dropped.
    passed_test: bool,
    handler: Arc<EqHandler>,
    _fw_object: FwObject,
    _interrupt: Interrupt,
}

impl Eq {
    /// The EQ that reports failed QPs. It shares the interrupt of the command channel.
    pub(super) fn for_fatal_events(fw: &Arc<Firmware>, qps: Arc<QpTable>) -> Result<Arc<Self>> {
        Self::create(fw, Vector::Channel, Some(qps))
    }

    fn create(fw: &Arc<Firmware>, vector: Vector, qps: Option<Arc<QpTable>>) -> Result<Arc<Self>> {
        let mdev = &fw.mdev;
        let state = EqState {
            ring: None,
            cqs: RBTree::new(),
            test_event_seen: false,
        };
        let handler = pin_init!(EqHandler {
            state <- new_spinlock_irq!(state, "EqHandler::state"),
            qps,
            mdev: mdev.clone(),
        });
        let handler = Arc::pin_init(handler, GFP_KERNEL)?;
        let doorbell = Doorbell::new(mdev)?;
        let interrupt = Interrupt::new(mdev, vector, handler.clone())?;

        let (mut queue, ring) = Queue::kernel(fw, EQ_SIZE)?;
        let command = CreateEq::new(
            mdev.pdid(),
            mdev.doorbell_page(),
            queue.region.handle()?,
            interrupt.msix_index,
        );
        let (id, _fw_object) = create_with_regions(fw, &command, &mut [&mut queue.region])?;
        let mut eq = Self {
            id,
            passed_test: false,
            handler,
            _fw_object,
            _interrupt: interrupt,
        };
        eq.handler.state.lock().ring = Some((id, EqRing::new(id, ring, doorbell)));
        // The EQ starts armed. If it has interrupted already, it will not again until it is read.
        eq.handler.handle();
        eq.wait_for_test_event()?;
        eq.passed_test = true;
        Ok(Arc::new(eq, GFP_KERNEL)?)
    }

    /// Asks for a test event and waits for it. All earlier events have been handled by then.
    fn wait_for_test_event(&self) -> Result {
        let EqHandler { state, mdev, .. } = &*self.handler;
        state.lock().test_event_seen = false;
        mdev.send(&GenerateTestEqe(self.id))?;
        let seen = || match state.lock().test_event_seen {
            false if mdev.is_resetting() => Err(ENODEV),
            seen => Ok(seen),
        };
        let result = read_poll_timeout(seen, |&seen| seen, TEST_EVENT_INTERVAL, TEST_EVENT_TIMEOUT);
        if result == Err(ETIMEDOUT) {
            dev_err!(mdev.device(), "mana_ib: EQ {} got no test event\n", self.id);
        }
        result.map(drop)
    }

    pub(super) fn id(&self) -> u32 {
        self.id
    }

    /// Passes the events of a CQ to `listener`. Fails if the firmware gave `cq_id` out twice.
    pub(super) fn add_cq(
        self: &Arc<Self>,
        cq_id: QueueId,
        listener: Arc<dyn CqListener>,
    ) -> Result<EqCqEntry> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        match self.handler.state.lock().cqs.entry(cq_id.get()) {
            Entry::Vacant(entry) => entry.insert(listener, node),
            Entry::Occupied(_) => {
                let log = &self.handler.mdev.log;
                return Err(
                    log.bad_reply(fmt!("a new CQ has the id {}, which is in use", cq_id.get()))
                );
            }
        };
        Ok(EqCqEntry {
            eq: self.clone(),
            cq_id,
        })
    }
}

impl Drop for Eq {
    fn drop(&mut self) {
        // Like mana.ko, drain the EQ first. It is destroyed even if that fails.
        if self.passed_test {
            let _ = self.wait_for_test_event();
        }
        let _freed_after_unlocking = self.handler.state.lock().ring.take();
    }
}

/// The EQs for the CQs of the RNIC, or of a vport.
pub(super) struct CompletionEqs(KVec<Arc<Eq>>);

impl CompletionEqs {
    /// Creates `count` EQs. `vector` gives the interrupt vector for each index.
    pub(super) fn new(fw: &Arc<Firmware>, count: u16, vector: fn(u16) -> Vector) -> Result<Self> {
        let mut eqs = KVec::with_capacity(count.into(), GFP_KERNEL)?;
        for index in 0..count {
            eqs.push(Eq::create(fw, vector(index), None)?, GFP_KERNEL)?;
        }
        Ok(Self(eqs))
    }

    /// There may be fewer EQs than completion vectors, and then some vectors share an EQ.
    pub(super) fn get(&self, comp_vector: u32) -> Result<&Arc<Eq>> {
        let index = (comp_vector as usize).checked_rem(self.0.len());
        index.and_then(|index| self.0.get(index)).ok_or(EINVAL)
    }
}

/// A CQ's entry in the table of its EQ. Dropping it waits for a running call of the listener.
///
/// Drop it before the firmware frees the CQ's id.
pub(super) struct EqCqEntry {
    eq: Arc<Eq>,
    cq_id: QueueId,
}

impl Drop for EqCqEntry {
    fn drop(&mut self) {
        let state = &self.eq.handler.state;
        let _freed_after_unlocking = state.lock().cqs.remove_node(&self.cq_id.get());
    }
}
