// SPDX-License-Identifier: GPL-2.0

//! The way from a completion interrupt to a CQ.
//!
//! mana.ko's interrupt handler looks a CQ up by its id in a table that both functions and the
//! Ethernet driver share. It reads the table under RCU, and warns about an empty slot. Freeing an
//! entry with its CQ would therefore cost a grace period, and a late event would still warn.
//!
//! So each id gets a gate, which stays in the table until the function is unbound or someone else
//! is given the id. Destroying a CQ only closes its gate.

use core::{mem::ManuallyDrop, ptr};

use gdma::wire::QueueId;
use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{rcu, Arc, SpinLockIrq},
    time::{delay::fsleep, Delta},
    types::Opaque,
};

use super::{
    roster::{Member, Roster},
    CqListener, EventQueue, Gdma,
};
use crate::bindings;

/// The Ethernet driver leaves its slot just after the firmware has freed the id. Wait this often
/// and this long for that, before concluding that the id is really in use.
const VACANCY_CHECKS: u32 = 50;
const VACANCY_PAUSE: Delta = Delta::from_millis(10);

#[derive(Default)]
struct Target {
    /// A closed gate has none.
    listener: Option<Arc<dyn CqListener>>,
    /// This outlasts closing, because a throttle event may be on its way to the gate just then.
    roster: Option<Arc<Roster>>,
}

/// # Invariants
///
/// `stub` describes a CQ whose callback is [`Self::interrupt`], and never changes. Once it has been
/// in the table, the gate lives until a grace period after it has left.
#[pin_data]
#[repr(C)]
pub(super) struct Gate {
    #[pin]
    stub: Opaque<bindings::gdma_queue>,
    #[pin]
    target: SpinLockIrq<Target>,
}

// SAFETY: The stub is only read, and all else is `Send`.
unsafe impl Send for Gate {}
// SAFETY: The stub is only read, and all else is under the lock.
unsafe impl Sync for Gate {}

impl Gate {
    const CALLBACK: unsafe extern "C" fn(*mut c_void, *mut bindings::gdma_queue) = Self::interrupt;

    fn new(id: u32) -> Result<Arc<Self>> {
        // SAFETY: A queue holds only integers and nullable pointers, for which zero is valid.
        let mut stub: bindings::gdma_queue = unsafe { core::mem::zeroed() };
        stub.type_ = bindings::GDMA_CQ;
        stub.id = id;
        stub.__bindgen_anon_1.cq =
            ManuallyDrop::new(bindings::gdma_queue__bindgen_ty_1__bindgen_ty_2 {
                callback: Some(Self::CALLBACK),
                context: ptr::null_mut(),
                parent: ptr::null_mut(),
            });
        let gate = pin_init!(Self {
            stub: Opaque::new(stub),
            target <- new_spinlock_irq!(Target::default(), "Gate::target"),
        });
        Arc::pin_init(gate, GFP_KERNEL)
    }

    pub(super) fn stub(&self) -> *mut bindings::gdma_queue {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// # Safety
    ///
    /// `stub` must come from [`Self::stub`], and have been read under the RCU lock that is held.
    unsafe extern "C" fn interrupt(_context: *mut c_void, stub: *mut bindings::gdma_queue) {
        // SAFETY: By the invariant, the gate outlives the caller's RCU section.
        let gate = unsafe { &*stub.cast::<Self>() };
        let target = gate.target.lock();
        if let Some(listener) = &target.listener {
            listener.completion();
        }
        if let Some(roster) = &target.roster {
            roster.make_up_for_throttling();
        }
    }

    /// Puts the gate into `slot`, if that is empty or holds a closed gate of either function.
    ///
    /// # Safety
    ///
    /// `slot` must be in the CQ table, and the gate must be kept as its invariant says.
    unsafe fn try_occupy(&self, slot: *mut *mut bindings::gdma_queue) -> bool {
        let _rcu = rcu::read_lock();
        // SAFETY: The slot is valid. Each user of the table keeps its entry, a CQ, for a grace
        // period after taking it out. An entry with our callback is a gate.
        unsafe {
            let occupant = slot.read_volatile();
            let vacant = occupant.is_null()
                || (*occupant)
                    .__bindgen_anon_1
                    .cq
                    .callback
                    .is_some_and(|callback| ptr::fn_addr_eq(callback, Self::CALLBACK))
                    && (*occupant.cast::<Self>()).target.lock().listener.is_none();
            vacant && bindings::rs_cmpxchg_queue(slot, occupant, self.stub()) == occupant
        }
    }
}

/// All gates that a function has ever had, by CQ id.
pub(super) struct Gates(RBTree<u32, Arc<Gate>>);

impl Gates {
    pub(super) fn new() -> Self {
        Self(RBTree::new())
    }

    fn get_or_create(&mut self, id: u32) -> Result<Arc<Gate>> {
        if let Some(gate) = self.0.get(&id) {
            return Ok(gate.clone());
        }
        let gate = Gate::new(id)?;
        self.0.try_create_and_insert(id, gate.clone(), GFP_KERNEL)?;
        Ok(gate)
    }

    /// Empties the slots that still hold our gates. A grace period must pass before they are freed.
    pub(super) fn withdraw(&self, gdma: &Gdma) {
        for (&id, gate) in self.0.iter() {
            if let Ok(slot) = gdma.cq_slot(id) {
                // SAFETY: The slot is valid, and is changed only if it is ours.
                unsafe { bindings::rs_cmpxchg_queue(slot, gate.stub(), ptr::null_mut()) };
            }
        }
    }
}

impl Gdma {
    fn cq_slot(&self, id: u32) -> Result<*mut *mut bindings::gdma_queue> {
        // SAFETY: By the invariant, the context is valid.
        let (table, slots) = unsafe { ((*self.context).cq_table, (*self.context).max_num_cqs) };
        if id < slots {
            Ok(table.wrapping_add(id as usize))
        } else {
            Err(EINVAL)
        }
    }
}

/// Passes the events of a CQ to a listener. Dropping it waits for a call that is under way.
///
/// Drop it before the firmware frees the id.
pub(crate) struct OpenGate {
    id: u32,
    gate: Arc<Gate>,
    eq: Arc<EventQueue>,
    _gdma: Arc<Gdma>,
}

impl OpenGate {
    /// Opens the gate of CQ `id`, whose events come through `eq`. Fails if the id is in use.
    pub(crate) fn new(
        gdma: &Arc<Gdma>,
        id: QueueId,
        eq: &Arc<EventQueue>,
        listener: Arc<dyn CqListener>,
    ) -> Result<Self> {
        let id = id.get();
        let slot = gdma.cq_slot(id)?;
        let mut gates = gdma.gates.lock();
        let gate = gates.get_or_create(id)?;
        let member = Member {
            gate: gate.clone(),
            listener: listener.clone(),
        };
        let member = RBTreeNode::new(id, member, GFP_KERNEL)?;

        // SAFETY: The slot is in the table. `gates` keeps the gate until `Gdma` is dropped, which
        // withdraws it and then waits for a grace period.
        let mut attempts = (0..VACANCY_CHECKS).map(|_| unsafe { gate.try_occupy(slot) });
        while !attempts.next().ok_or(EINVAL)? {
            fsleep(VACANCY_PAUSE);
        }

        let target = Target {
            listener: Some(listener),
            roster: Some(eq.roster.clone()),
        };
        let _freed_after_unlocking = core::mem::replace(&mut *gate.target.lock(), target);
        eq.roster.add(member);
        Ok(Self {
            id,
            gate,
            eq: eq.clone(),
            _gdma: gdma.clone(),
        })
    }
}

impl Drop for OpenGate {
    fn drop(&mut self) {
        self.eq.roster.remove(self.id);
        let _freed_after_unlocking = self.gate.target.lock().listener.take();
    }
}
