// SPDX-License-Identifier: GPL-2.0

//! Event queues, through which the device announces completions and failed QPs.

use core::{
    ptr::{self, NonNull},
    sync::atomic::{AtomicU64, Ordering},
};

use gdma::wire::QueueId;
use kernel::{
    error::{from_err_ptr, to_result},
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, SpinLockIrq},
};

use super::{gate::Gate, port::Claim, Gdma};
use crate::bindings;

/// Hears of the completion events of a CQ, in hard interrupt context.
pub(crate) trait CqListener: Send + Sync {
    /// The CQ may have new entries.
    fn completion(&self);
}

/// Hears of failed QPs, in hard interrupt context.
pub(crate) trait FatalListener: Send + Sync {
    /// The QP whose receive queue is `id` has failed.
    fn qp_failed(&self, id: QueueId);
}

/// A reference to an interrupt vector.
///
/// # Invariants
///
/// This owns a reference from `mana_gd_get_gic` to vector `index`.
struct Interrupt {
    index: c_int,
    gdma: Arc<Gdma>,
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the reference is ours to drop.
        unsafe { bindings::mana_gd_put_gic(self.gdma.context, false, self.index) };
    }
}

/// An EQ that this driver made.
///
/// # Invariants
///
/// This owns `raw`, which is on `interrupt`. Its callback, if any, goes to `_listener`.
struct OwnEq {
    raw: NonNull<bindings::gdma_queue>,
    interrupt: Interrupt,
    _listener: Option<Arc<dyn FatalListener>>,
}

impl Drop for OwnEq {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the queue is ours. This waits for its interrupt handler.
        unsafe { bindings::mana_gd_destroy_queue(self.interrupt.gdma.context, self.raw.as_ptr()) };
    }
}

#[expect(dead_code, reason = "each is held only to keep the queue")]
enum Owner {
    Driver(OwnEq),
    Vport(Arc<Claim>),
}

/// A CQ whose events come through an EQ.
pub(super) struct Subscriber {
    pub(super) gate: Arc<Gate>,
    pub(super) listener: Arc<dyn CqListener>,
}

/// An event queue.
///
/// Under load, the device replaces completion events with one throttle event, which names no CQ.
/// mana.ko then only counts it and calls the EQ's child CQs. So one subscriber stands in as the
/// child, and all are woken whenever the count has moved.
///
/// # Invariants
///
/// `_owner` keeps `raw` valid. Its first child is null or the stub of a subscriber.
#[pin_data]
pub(crate) struct EventQueue {
    raw: NonNull<bindings::gdma_queue>,
    throttles_seen: AtomicU64,
    #[pin]
    subscribers: SpinLockIrq<RBTree<u32, Subscriber>>,
    _owner: Owner,
}

// SAFETY: Any thread can destroy an EQ.
unsafe impl Send for EventQueue {}
// SAFETY: The only field of the queue that we write is the child, under our lock.
unsafe impl Sync for EventQueue {}

impl EventQueue {
    /// An EQ for failed QPs. It shares the interrupt of the command channel.
    pub(crate) fn for_failures<L: FatalListener + 'static>(
        gdma: &Arc<Gdma>,
        listener: Arc<L>,
    ) -> Result<Arc<Self>> {
        let context = Arc::as_ptr(&listener).cast_mut().cast();
        // SAFETY: The context is the listener, which is an `L` as the callback expects.
        unsafe { Self::create(gdma, 0, Some(fatal_event::<L>), context, Some(listener)) }
    }

    /// An EQ for the CQs of completion vector `vector`.
    pub(crate) fn for_completions(gdma: &Arc<Gdma>, vector: u16) -> Result<Arc<Self>> {
        // SAFETY: By its invariant, the context is valid.
        let interrupts = unsafe { (*gdma.context).num_msix_usable };
        let index = u32::from(vector)
            .saturating_add(1)
            .checked_rem(interrupts)
            .ok_or(ENOSPC)?;
        // SAFETY: There is no callback.
        unsafe { Self::create(gdma, index.try_into()?, None, ptr::null_mut(), None) }
    }

    /// # Safety
    ///
    /// It must be sound to call `callback` with `context` for as long as `listener` lives.
    unsafe fn create(
        gdma: &Arc<Gdma>,
        mut index: c_int,
        callback: bindings::gdma_eq_callback,
        context: *mut c_void,
        listener: Option<Arc<dyn FatalListener>>,
    ) -> Result<Arc<Self>> {
        // SAFETY: The context is valid. The reference that this takes keeps its result valid.
        let irq = unsafe {
            (*from_err_ptr(bindings::mana_gd_get_gic(gdma.context, false, &mut index))?).irq
        };
        // INVARIANT: The reference was just taken.
        let interrupt = Interrupt {
            index,
            gdma: gdma.clone(),
        };

        // SAFETY: The spec holds only integers and nullable pointers, for which zero is valid.
        let mut spec: bindings::gdma_queue_spec = unsafe { core::mem::zeroed() };
        spec.type_ = bindings::GDMA_EQ;
        spec.queue_size = bindings::RS_EQ_SIZE;
        spec.__bindgen_anon_1.eq = bindings::gdma_queue_spec__bindgen_ty_1__bindgen_ty_1 {
            callback,
            context,
            log2_throttle_limit: bindings::LOG2_EQ_THROTTLE.try_into()?,
            msix_index: index.try_into()?,
        };
        let mut raw = ptr::null_mut();
        // SAFETY: The pointers are valid, the vector is held, and `OwnEq` keeps the listener until
        // the queue is destroyed.
        to_result(unsafe { bindings::mana_gd_create_mana_eq(gdma.function, &spec, &mut raw) })?;
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: The queue is an EQ, and mana.ko leaves this field to its creator.
        unsafe { (*eq_part(raw)).irq = irq };

        // INVARIANT: The queue was just made so.
        let owner = Owner::Driver(OwnEq {
            raw,
            interrupt,
            _listener: listener,
        });
        Self::wrap(raw, owner)
    }

    /// An EQ of a vport.
    ///
    /// # Safety
    ///
    /// `raw` must be an EQ without children that lasts as long as `claim`, and is wrapped once.
    pub(super) unsafe fn of_vport(
        raw: NonNull<bindings::gdma_queue>,
        claim: Arc<Claim>,
    ) -> Result<Arc<Self>> {
        Self::wrap(raw, Owner::Vport(claim))
    }

    fn wrap(raw: NonNull<bindings::gdma_queue>, owner: Owner) -> Result<Arc<Self>> {
        let queue = pin_init!(Self {
            raw,
            throttles_seen: AtomicU64::new(0),
            subscribers <- new_spinlock_irq!(RBTree::new(), "EventQueue::subscribers"),
            _owner: owner,
        });
        Arc::pin_init(queue, GFP_KERNEL)
    }

    /// The device's id for the queue.
    pub(crate) fn id(&self) -> u32 {
        // SAFETY: By the invariant, the queue is valid, and its id is fixed.
        unsafe { (*self.raw.as_ptr()).id }
    }

    /// Adds a CQ under its id.
    pub(super) fn subscribe(&self, subscriber: RBTreeNode<u32, Subscriber>) {
        self.change_subscribers(|subscribers| subscribers.insert(subscriber));
    }

    /// Removes the CQ `id`. Its listener is not called from here once this returns.
    pub(super) fn unsubscribe(&self, id: u32) {
        self.change_subscribers(|subscribers| subscribers.remove_node(&id));
    }

    /// The node that `change` returns is freed outside the lock.
    fn change_subscribers(
        &self,
        change: impl FnOnce(&mut RBTree<u32, Subscriber>) -> Option<RBTreeNode<u32, Subscriber>>,
    ) {
        let _removed;
        let mut subscribers = self.subscribers.lock();
        _removed = change(&mut subscribers);
        let child = subscribers
            .values()
            .next()
            .map_or(ptr::null_mut(), |first| first.gate.stub());
        // SAFETY: The queue is a valid EQ, whose children the interrupt handler reads under RCU.
        // A stub was published when its gate was made, and lasts until a grace period after all
        // EQs are gone.
        unsafe {
            let children = &raw mut (*eq_part(self.raw)).child_cq;
            children
                .cast::<*mut bindings::gdma_queue>()
                .write_volatile(child);
        }
    }

    /// Wakes every CQ if the device has throttled this queue since the last call.
    pub(super) fn make_up_for_throttling(&self) {
        // SAFETY: By the invariant, the queue is a valid EQ.
        let throttles = unsafe { bindings::rs_eq_throttle_count(self.raw.as_ptr()) };
        if throttles != self.throttles_seen.load(Ordering::Relaxed) {
            self.throttles_seen.store(throttles, Ordering::Relaxed);
            for subscriber in self.subscribers.lock().values() {
                subscriber.listener.completion();
            }
        }
    }
}

/// The fields that only an EQ has, without making a reference to them.
fn eq_part(
    queue: NonNull<bindings::gdma_queue>,
) -> *mut bindings::gdma_queue__bindgen_ty_1__bindgen_ty_1 {
    queue
        .as_ptr()
        .wrapping_byte_add(core::mem::offset_of!(
            bindings::gdma_queue,
            __bindgen_anon_1
        ))
        .cast()
}

/// # Safety
///
/// `context` must point to an `L`, and `event` must be valid.
unsafe extern "C" fn fatal_event<L: FatalListener>(
    context: *mut c_void,
    _queue: *mut bindings::gdma_queue,
    event: *mut bindings::gdma_event,
) {
    // SAFETY: The caller vouches for both.
    let (listener, event) = unsafe { (&*context.cast::<L>(), &*event) };
    let [id, ..] = event.details;
    if u32::from(event.type_) == bindings::GDMA_EQE_RNIC_QP_FATAL {
        if let Some(id) = QueueId::new(id) {
            listener.qp_failed(id);
        }
    }
}
