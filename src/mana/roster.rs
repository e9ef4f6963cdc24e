// SPDX-License-Identifier: GPL-2.0

//! The CQs of an event queue, for waking them when the device throttles it.
//!
//! Under load, the device replaces completion events with one throttle event, which names no CQ.
//! mana.ko then only counts it and calls the EQ's child CQs. So one of our CQs stands in as the
//! child, and all are woken whenever the count has moved.

use core::ptr::{self, NonNull};

use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, SpinLockIrq},
};

use super::{eq::eq_part, gate::Gate, CqListener};
use crate::bindings;

/// A CQ on a roster.
pub(super) struct Member {
    pub(super) gate: Arc<Gate>,
    pub(super) listener: Arc<dyn CqListener>,
}

/// # Invariants
///
/// While `eq` is there, it is a valid EQ whose first child is null or the stub of a member.
struct State {
    eq: Option<NonNull<bindings::gdma_queue>>,
    throttles_seen: u64,
    members: RBTree<u32, Member>,
}

// SAFETY: An EQ belongs to no thread.
unsafe impl Send for State {}

impl State {
    fn choose_child(&self) {
        let Some(eq) = self.eq else { return };
        let child = self
            .members
            .values()
            .next()
            .map_or(ptr::null_mut(), |first| first.gate.stub());
        // SAFETY: The EQ is valid, and the interrupt handler reads its children under RCU. A stub
        // was published when its gate was opened, and lasts a grace period longer than all EQs.
        unsafe {
            (&raw mut (*eq_part(eq)).child_cq)
                .cast::<*mut bindings::gdma_queue>()
                .write_volatile(child)
        };
    }
}

/// The CQs of an EQ, by id. It can outlive the EQ, so that a closed gate can still reach it.
#[pin_data]
pub(super) struct Roster {
    #[pin]
    state: SpinLockIrq<State>,
}

impl Roster {
    /// # Safety
    ///
    /// `eq` must be an EQ without children, and stay valid until the roster is retired or dropped.
    pub(super) unsafe fn new(eq: NonNull<bindings::gdma_queue>) -> Result<Arc<Self>> {
        let state = State {
            eq: Some(eq),
            throttles_seen: 0,
            members: RBTree::new(),
        };
        Arc::pin_init(
            pin_init!(Self { state <- new_spinlock_irq!(state, "Roster::state") }),
            GFP_KERNEL,
        )
    }

    /// Lets go of the EQ.
    pub(super) fn retire(&self) {
        self.state.lock().eq = None;
    }

    pub(super) fn add(&self, member: RBTreeNode<u32, Member>) {
        let _freed_after_unlocking;
        let mut state = self.state.lock();
        _freed_after_unlocking = state.members.insert(member);
        state.choose_child();
    }

    /// Removes the CQ `id`. Its listener is not called from here once this returns.
    pub(super) fn remove(&self, id: u32) {
        let _freed_after_unlocking;
        let mut state = self.state.lock();
        _freed_after_unlocking = state.members.remove_node(&id);
        state.choose_child();
    }

    /// Wakes every CQ if the device has throttled the EQ since the last call.
    pub(super) fn make_up_for_throttling(&self) {
        let mut state = self.state.lock();
        let Some(eq) = state.eq else { return };
        // SAFETY: By the invariant, the EQ is valid.
        let throttles = unsafe { bindings::rs_eq_throttle_count(eq.as_ptr()) };
        if core::mem::replace(&mut state.throttles_seen, throttles) != throttles {
            for member in state.members.values() {
                member.listener.completion();
            }
        }
    }
}
