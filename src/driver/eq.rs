// SPDX-License-Identifier: GPL-2.0

//! Event queues (EQs), and the way from their interrupts to CQs and QPs.
//!
//! The driver creates and reads its EQs itself. mana.ko would free a ring whose destroy has failed,
//! would not pass throttle events on, and would look CQs up in a table that Ethernet shares.

use gdma::{
    command::eq::{CreateEq, GenerateTestEqe, EQ_SIZE},
    wire::QueueId,
    EqRing, Event,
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
    firmware::{Firmware, Object},
    memory::create_on,
    queue::Queue,
};
use crate::mana::{Doorbell, GdmaDev, Interrupt, InterruptHandler, Ring, Vector};

/// How long to wait for a test event, as in mana.ko, and how often to look for it.
const TEST_EVENT_TIMEOUT: Delta = Delta::from_secs(30);
const TEST_EVENT_INTERVAL: Delta = Delta::from_micros(200);

/// Receives the events of a CQ, in hard interrupt context.
pub(super) trait CqListener: Send + Sync {
    /// The entry that the CQ was armed for has been written.
    fn completion(&self);

    /// The device has left out completion events, perhaps one for this CQ.
    fn throttled(&self) {
        self.completion();
    }
}

/// Receives the events of failed QPs, in hard interrupt context.
pub(super) trait FatalListener: Send + Sync {
    /// The QP whose receive queue is `id` has failed.
    fn qp_failed(&self, id: QueueId);
}

struct State {
    /// Present while the EQ exists in the firmware, so that no doorbell names a free id.
    ring: Option<EqRing<Ring, Doorbell>>,
    cqs: RBTree<u32, Arc<dyn CqListener>>,
    test_event_seen: bool,
}

/// The part of an EQ that its interrupt uses. Listeners run under the lock.
#[pin_data]
struct Dispatcher {
    #[pin]
    state: SpinLockIrq<State>,
    fatal: Option<Arc<dyn FatalListener>>,
    mdev: Arc<GdmaDev>,
}

impl InterruptHandler for Dispatcher {
    fn handle(&self) {
        let state = &mut *self.state.lock();
        let Some(ring) = &mut state.ring else { return };
        ring.poll(|event| match event {
            Event::Completion(id) => {
                // An event can outlive its CQ.
                if let Some(cq) = state.cqs.get(&id.get()) {
                    cq.completion();
                }
            }
            Event::Throttle => state.cqs.values().for_each(|cq| cq.throttled()),
            Event::Test => state.test_event_seen = true,
            Event::QpFatal(id) => {
                if let Some(listener) = &self.fatal {
                    listener.qp_failed(id);
                }
            }
            Event::Service(eqe_type) => self.mdev.request_service(eqe_type),
        });
    }
}

/// An event queue.
pub(super) struct EventQueue {
    id: u32,
    /// Its test event has arrived, so it may have had CQs.
    tested: bool,
    dispatcher: Arc<Dispatcher>,
    _object: Object<1>,
    _interrupt: Interrupt,
}

impl EventQueue {
    /// An EQ for failed QPs. It shares the interrupt of the command channel.
    pub(super) fn for_failures(
        firmware: &Arc<Firmware>,
        listener: Arc<dyn FatalListener>,
    ) -> Result<Arc<Self>> {
        Self::create(firmware, Vector::Channel, Some(listener))
    }

    /// `count` EQs for CQs. `vector` gives the interrupt of each.
    pub(super) fn for_completions(
        firmware: &Arc<Firmware>,
        count: u16,
        vector: fn(u16) -> Vector,
    ) -> Result<CompletionEqs> {
        let mut eqs = KVec::with_capacity(count.into(), GFP_KERNEL)?;
        for index in 0..count {
            eqs.push(Self::create(firmware, vector(index), None)?, GFP_KERNEL)?;
        }
        Ok(CompletionEqs(eqs))
    }

    fn create(
        firmware: &Arc<Firmware>,
        vector: Vector,
        fatal: Option<Arc<dyn FatalListener>>,
    ) -> Result<Arc<Self>> {
        let mdev = &firmware.mdev;
        let state = State {
            ring: None,
            cqs: RBTree::new(),
            test_event_seen: false,
        };
        let dispatcher = pin_init!(Dispatcher {
            state <- new_spinlock_irq!(state, "EventQueue::state"),
            fatal,
            mdev: mdev.clone(),
        });
        let dispatcher = Arc::pin_init(dispatcher, GFP_KERNEL)?;
        let doorbell = Doorbell::new(mdev)?;
        let interrupt = Interrupt::new(mdev, vector, dispatcher.clone())?;

        let (mut queue, ring) = Queue::in_kernel(firmware, EQ_SIZE)?;
        let command = CreateEq::new(
            mdev.pdid(),
            mdev.doorbell_page(),
            queue.region.handle()?,
            interrupt.msix_index,
        );
        let (id, object) = create_on(firmware, &command, [&mut queue.region])?;
        let mut eq = Self {
            id,
            tested: false,
            dispatcher,
            _object: object,
            _interrupt: interrupt,
        };
        eq.dispatcher.state.lock().ring = Some(EqRing::new(id, ring, doorbell));
        // The EQ starts armed. If it has interrupted already, it will not again until it is read.
        eq.dispatcher.handle();
        eq.test()?;
        eq.tested = true;
        Ok(Arc::new(eq, GFP_KERNEL)?)
    }

    /// Asks for a test event and waits for it. All earlier events have been handled by then.
    fn test(&self) -> Result {
        let Dispatcher { state, mdev, .. } = &*self.dispatcher;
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

    /// The device's id for the queue.
    pub(super) fn id(&self) -> u32 {
        self.id
    }

    /// Passes the events of CQ `id` to `listener`. Fails if the firmware gave that id out twice.
    pub(super) fn add_cq(
        self: &Arc<Self>,
        id: QueueId,
        listener: Arc<dyn CqListener>,
    ) -> Result<CqEntry> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        match self.dispatcher.state.lock().cqs.entry(id.get()) {
            Entry::Vacant(entry) => entry.insert(listener, node),
            Entry::Occupied(_) => return Err(EPROTO),
        };
        Ok(CqEntry {
            eq: self.clone(),
            id,
        })
    }
}

impl Drop for EventQueue {
    fn drop(&mut self) {
        // Like mana.ko, drain the EQ first. It is destroyed even if that fails.
        if self.tested {
            let _ = self.test();
        }
        let _freed_after_unlocking = self.dispatcher.state.lock().ring.take();
    }
}

/// The EQs for the CQs of the RNIC, or of a vport.
pub(super) struct CompletionEqs(KVec<Arc<EventQueue>>);

impl CompletionEqs {
    /// The EQ of completion vector `vector`. There may be fewer EQs than vectors.
    pub(super) fn get(&self, vector: u32) -> Result<&Arc<EventQueue>> {
        let index = (vector as usize).checked_rem(self.0.len());
        index.and_then(|index| self.0.get(index)).ok_or(EINVAL)
    }
}

/// A CQ's entry in the table of its EQ. Dropping it waits for a running call of the listener.
///
/// Drop it before the firmware frees the CQ's id.
pub(super) struct CqEntry {
    eq: Arc<EventQueue>,
    id: QueueId,
}

impl Drop for CqEntry {
    fn drop(&mut self) {
        let state = &self.eq.dispatcher.state;
        let _freed_after_unlocking = state.lock().cqs.remove_node(&self.id.get());
    }
}
