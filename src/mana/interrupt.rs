// SPDX-License-Identifier: GPL-2.0

//! Handlers on the MSI-X vectors of mana.ko, which the driver shares with Ethernet.
//!
//! mana.ko keeps a list of EQs for each vector. On an interrupt, `mana_gd_intr` passes each of them
//! to the vector's `handler`, under RCU. The driver reads its EQs itself, so it lists a placeholder
//! for each, and replaces that handler with [`dispatch`] for as long as any placeholder is listed.
//!
//! [`dispatch`] also protects mana.ko's own EQs from the driver's interrupts. `mana_gd_create_eq`
//! lists an EQ before it sets the EQ's head. An interrupt in between takes the zeroed ring for
//! events and moves the head past the test event, so the netdev fails to come up.

use core::{mem, ptr};

use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::{
        atomic::{atomic_load, Acquire, Atomic, Relaxed},
        barrier::{smp_mb, Read},
        rcu, Arc,
    },
    types::Opaque,
};

use super::Gdma;
use crate::bindings;

/// The type of `gdma_irq_context::handler`. The argument is a `gdma_queue`.
type EqHandler = unsafe extern "C" fn(*mut c_void);

/// The [`EqHandler`] that [`dispatch`] has replaced. mana.ko has the same one on every vector.
static MANA_EQ_HANDLER: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

/// The id of an EQ that the firmware has not created yet (`INVALID_QUEUE_ID`).
const INVALID_QUEUE_ID: u32 = u32::MAX;

/// Is called for every interrupt of a vector, whichever EQ has raised it.
pub(crate) trait InterruptHandler: Send + Sync {
    /// Runs in hard interrupt context.
    fn handle(&self);
}

/// Which MSI-X vector an EQ is to use.
#[derive(Clone, Copy)]
pub(crate) enum Vector {
    /// That of the command channel.
    Channel,
    /// That of this completion vector of the RNIC.
    Rnic(u16),
    /// That of this queue of a vport. Like Ethernet's queues, it gets one that no other port uses,
    /// if there are enough.
    Vport(u16),
}

/// An entry of the driver in a vector's list of EQs.
///
/// # Invariants
///
/// `queue` has the type `GDMA_INVALID_QUEUE`, which no EQ of mana.ko has. To mana.ko's handler it
/// is an EQ that is always empty, with `eqe` as its ring.
#[repr(C)]
struct Placeholder {
    queue: Opaque<bindings::gdma_queue>,
    eqe: Opaque<bindings::gdma_eqe>,
    handler: Arc<dyn InterruptHandler>,
}

impl Placeholder {
    fn new(gdma: &Gdma, handler: Arc<dyn InterruptHandler>) -> Result<Pin<KBox<Self>>> {
        let placeholder = Self {
            queue: Opaque::zeroed(),
            eqe: Opaque::zeroed(),
            handler,
        };
        let placeholder = KBox::pin(placeholder, GFP_KERNEL)?;
        // SAFETY: The queue holds only integers and nullable pointers, for which zero is valid.
        // Nothing else can reach it yet.
        let queue = unsafe { &mut *placeholder.queue.get() };
        // INVARIANT: The head is in lap 1 of a ring of one entry, and that entry stays in lap 0.
        queue.type_ = bindings::GDMA_INVALID_QUEUE;
        queue.gdma_dev = gdma.function;
        queue.queue_mem_ptr = placeholder.eqe.get().cast();
        queue.queue_size = size_of::<bindings::gdma_eqe>() as u32;
        queue.head = 1;
        Ok(placeholder)
    }
}

/// A handler on a vector, until it is dropped or its function is detached.
///
/// Dropping it waits for a running call, and may sleep.
pub(crate) struct Interrupt {
    /// Finds its [`Hook`] among those of `gdma`.
    placeholder: usize,
    msix_index: u32,
    gdma: Arc<Gdma>,
}

impl Interrupt {
    /// Calls `handler` for each interrupt of `vector`.
    pub(crate) fn new(
        gdma: &Arc<Gdma>,
        vector: Vector,
        handler: Arc<dyn InterruptHandler>,
    ) -> Result<Self> {
        let mut hooks = gdma.hooks.lock();
        if !gdma.is_attached() {
            return Err(ENODEV);
        }
        // SAFETY: The function is attached, and detaching drops the hooks under this lock.
        let hook = unsafe { Hook::new(gdma, vector, handler) }?;
        let (placeholder, msix_index) =
            (hook.placeholder_address(), hook.msix_index.unsigned_abs());
        hooks.push(hook, GFP_KERNEL)?;
        Ok(Self {
            placeholder,
            msix_index,
            gdma: gdma.clone(),
        })
    }

    /// The vector's index in the MSI-X table.
    pub(crate) fn msix_index(&self) -> u32 {
        self.msix_index
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        (self.gdma.hooks.lock()).retain(|hook| hook.placeholder_address() != self.placeholder);
    }
}

/// What an [`Interrupt`] has of mana.ko.
///
/// # Invariants
///
/// This owns a reference from `mana_gd_get_gic` to `gic`, taken from `context` with
/// `use_msi_bitmap`. `placeholder` is in the list of `gic`, whose handler is [`dispatch`].
pub(super) struct Hook {
    context: *mut bindings::gdma_context,
    gic: *mut bindings::gdma_irq_context,
    msix_index: c_int,
    use_msi_bitmap: bool,
    placeholder: Pin<KBox<Placeholder>>,
}

impl Hook {
    /// # Safety
    ///
    /// `gdma` must stay attached until the result is dropped.
    unsafe fn new(gdma: &Gdma, vector: Vector, handler: Arc<dyn InterruptHandler>) -> Result<Self> {
        let placeholder = Placeholder::new(gdma, handler)?;
        // SAFETY: By its invariant, the context is valid.
        let (usable, msi_sharing) =
            unsafe { ((*gdma.context).num_msix_usable, (*gdma.context).msi_sharing) };
        let (index, use_msi_bitmap) = match vector {
            Vector::Channel => (0, false),
            Vector::Rnic(index) => (u32::from(index).saturating_add(1), false),
            Vector::Vport(index) => (u32::from(index).saturating_add(1), !msi_sharing),
        };
        let mut msix_index = index.checked_rem(usable).ok_or(ENOSPC)?.try_into()?;
        // SAFETY: The context is valid.
        let gic = from_err_ptr(unsafe {
            bindings::mana_gd_get_gic(gdma.context, use_msi_bitmap, &mut msix_index)
        })?;

        // SAFETY: The reference that was just taken keeps `gic` valid. Its lock guards the list,
        // and the driver changes the handler only under that lock. The placeholder is pinned, and
        // `drop` takes it off the list a grace period before it is freed.
        unsafe {
            let flags = bindings::rs_spin_lock_irqsave(&raw mut (*gic).lock);
            if !bindings::rs_gic_has_placeholder(gic) {
                let original = (*gic).handler.map_or(ptr::null_mut(), |f| f as *mut c_void);
                MANA_EQ_HANDLER.store(original, Relaxed);
                bindings::rs_gic_set_handler(gic, Some(dispatch));
            }
            bindings::rs_gic_add_eq(gic, placeholder.queue.get());
            bindings::rs_spin_unlock_irqrestore(&raw mut (*gic).lock, flags);
        }
        // INVARIANT: The reference, the list and the handler were set up above.
        Ok(Self {
            context: gdma.context,
            gic,
            msix_index,
            use_msi_bitmap,
            placeholder,
        })
    }

    fn placeholder_address(&self) -> usize {
        self.placeholder.queue.get().addr()
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        let gic = self.gic;
        // SAFETY: By the invariant, `gic` is valid and lists the placeholder. Its lock is held.
        unsafe {
            let flags = bindings::rs_spin_lock_irqsave(&raw mut (*gic).lock);
            bindings::rs_gic_remove_eq(self.placeholder.queue.get());
            if !bindings::rs_gic_has_placeholder(gic) {
                bindings::rs_gic_set_handler(gic, mana_eq_handler());
            }
            bindings::rs_spin_unlock_irqrestore(&raw mut (*gic).lock, flags);
        }
        // After this no interrupt uses the placeholder. After the last, none runs this module.
        rcu::synchronize_rcu();
        // SAFETY: By the invariant, the reference is ours to drop.
        unsafe { bindings::mana_gd_put_gic(self.context, self.use_msi_bitmap, self.msix_index) };
    }
}

fn mana_eq_handler() -> Option<EqHandler> {
    // Whoever has found `dispatch` on a vector must also find the handler that it replaced.
    smp_mb(Read);
    // SAFETY: The pointer is null or was an `EqHandler`, and this module keeps mana.ko loaded.
    unsafe { mem::transmute::<*mut c_void, Option<EqHandler>>(MANA_EQ_HANDLER.load(Relaxed)) }
}

/// # Safety
///
/// `entry` must be a `gdma_queue` that was found in a vector's list, under the RCU lock that is
/// still held.
unsafe extern "C" fn dispatch(entry: *mut c_void) {
    let queue = entry.cast::<bindings::gdma_queue>();
    // SAFETY: An entry stays valid for a grace period after it has left the list. Its type is set
    // before it is listed, and only a `Placeholder` has this one.
    unsafe {
        if (*queue).type_ == bindings::GDMA_INVALID_QUEUE {
            return (*entry.cast::<Placeholder>()).handler.handle();
        }
    }
    // mana.ko sets the head, then rings a doorbell to create the EQ, and then sets the id. The EQ
    // gets no event before that.
    // SAFETY: The queue is valid, as above. mana.ko sets the id with a single aligned store.
    if unsafe { atomic_load(&raw mut (*queue).id, Acquire) } != INVALID_QUEUE_ID {
        if let Some(handler) = mana_eq_handler() {
            // SAFETY: This is the call that mana.ko would have made.
            unsafe { handler(entry) };
        }
    }
}

impl Gdma {
    /// The id of the PD that the function got when mana.ko registered it.
    pub(crate) fn pdid(&self) -> u32 {
        // SAFETY: By the invariant, the function is valid.
        unsafe { (*self.function).pdid }
    }

    /// Hands mana.ko the device's request for a reset, in any context.
    pub(crate) fn request_service(&self, eqe_type: u8) {
        // SAFETY: By the invariant, the context is valid.
        unsafe { bindings::rs_mana_request_service(self.context, eqe_type) };
    }
}
