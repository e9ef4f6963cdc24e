// SPDX-License-Identifier: GPL-2.0

//! Event queues, through which the device announces completions and failed QPs.

use core::ptr::{self, NonNull};

use gdma::wire::QueueId;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};

use super::{port::Claim, roster::Roster, Gdma};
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

/// An event queue.
///
/// # Invariants
///
/// `_owner` keeps `raw` valid.
pub(crate) struct EventQueue {
    raw: NonNull<bindings::gdma_queue>,
    pub(super) roster: Arc<Roster>,
    _owner: Owner,
}

// SAFETY: Any thread can destroy an EQ.
unsafe impl Send for EventQueue {}
// SAFETY: Shared access only reads the queue's id.
unsafe impl Sync for EventQueue {}

impl Drop for EventQueue {
    fn drop(&mut self) {
        self.roster.retire();
    }
}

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

    /// `owner` must be that of `raw`.
    fn wrap(raw: NonNull<bindings::gdma_queue>, owner: Owner) -> Result<Arc<Self>> {
        // SAFETY: The owner keeps the queue, and `drop` retires the roster before the owner goes.
        let roster = unsafe { Roster::new(raw) }?;
        Ok(Arc::new(
            Self {
                raw,
                roster,
                _owner: owner,
            },
            GFP_KERNEL,
        )?)
    }

    /// The device's id for the queue.
    pub(crate) fn id(&self) -> u32 {
        // SAFETY: By the invariant, the queue is valid, and its id is fixed.
        unsafe { (*self.raw.as_ptr()).id }
    }
}

/// The fields that only an EQ has, without making a reference to them.
pub(super) fn eq_part(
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
