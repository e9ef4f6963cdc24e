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

use super::raw::RawGdmaDev;
use crate::{bindings, kernel_ext::log::debug};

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
    /// The vector of the command channel.
    Channel,
    /// The vector for this `comp_vector` of the RNIC.
    Rnic(u16),
    /// The vector for this queue of a vport. As for Ethernet's queues, no other port shares it if
    /// the device has enough vectors.
    Vport(u16),
}

/// Stands for one of the driver's EQs in mana.ko's list of EQs.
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
    fn new(mdev: &RawGdmaDev, handler: Arc<dyn InterruptHandler>) -> Result<Pin<KBox<Self>>> {
        let placeholder = Self {
            queue: Opaque::zeroed(),
            eqe: Opaque::zeroed(),
            handler,
        };
        let placeholder = KBox::pin(placeholder, GFP_KERNEL)?;
        // SAFETY: The queue holds only integers and nullable pointers, for which zero is valid.
        // Nothing else can reach it yet.
        let queue = unsafe { &mut *placeholder.queue.get() };
        // INVARIANT: The ring has one EQE, whose owner bits stay 0. With the head at 1, mana.ko
        // takes that for an EQE that it has read already.
        queue.type_ = bindings::GDMA_INVALID_QUEUE;
        queue.gdma_dev = mdev.function;
        queue.queue_mem_ptr = placeholder.eqe.get().cast();
        queue.queue_size = size_of::<bindings::gdma_eqe>() as u32;
        queue.head = 1;
        Ok(placeholder)
    }
}

/// A [`Placeholder`] in the list of a vector. Dropping it waits for a running interrupt.
///
/// # Invariants
///
/// This owns a reference from `mana_gd_get_gic` to `gic`, taken from `context` with
/// `use_msi_bitmap`. `placeholder` is in the list of `gic`, whose handler is [`dispatch`].
pub(super) struct VectorEntry {
    context: *mut bindings::gdma_context,
    gic: *mut bindings::gdma_irq_context,
    msix_index: c_int,
    use_msi_bitmap: bool,
    placeholder: Pin<KBox<Placeholder>>,
}

impl VectorEntry {
    /// # Safety
    ///
    /// `mdev` must stay attached until the result is dropped.
    pub(super) unsafe fn new(
        mdev: &RawGdmaDev,
        vector: Vector,
        handler: Arc<dyn InterruptHandler>,
    ) -> Result<Self> {
        let placeholder = Placeholder::new(mdev, handler)?;
        // SAFETY: By its invariant, the context is valid.
        let (usable, msi_sharing) =
            unsafe { ((*mdev.context).num_msix_usable, (*mdev.context).msi_sharing) };
        let (index, use_msi_bitmap) = match vector {
            Vector::Channel => (0, false),
            Vector::Rnic(index) => (u32::from(index).saturating_add(1), false),
            Vector::Vport(index) => (u32::from(index).saturating_add(1), !msi_sharing),
        };
        let mut msix_index = index.checked_rem(usable).ok_or(ENOSPC)?.try_into()?;
        // SAFETY: The context is valid.
        let gic = from_err_ptr(unsafe {
            bindings::mana_gd_get_gic(mdev.context, use_msi_bitmap, &mut msix_index)
        })
        .inspect_err(|_| debug(fmt!("mana.ko has no interrupt vector for an EQ")))?;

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
            context: mdev.context,
            gic,
            msix_index,
            use_msi_bitmap,
            placeholder,
        })
    }

    /// Tells this entry from all others.
    pub(super) fn id(&self) -> usize {
        self.placeholder.queue.get().addr()
    }

    pub(super) fn msix_index(&self) -> u32 {
        self.msix_index.unsigned_abs()
    }
}

impl Drop for VectorEntry {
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
        // Wait for interrupts that may still use the placeholder, or still be in `dispatch`.
        rcu::synchronize_rcu();
        // SAFETY: By the invariant, the reference is ours to drop.
        unsafe { bindings::mana_gd_put_gic(self.context, self.use_msi_bitmap, self.msix_index) };
    }
}

fn mana_eq_handler() -> Option<EqHandler> {
    // A CPU that sees `dispatch` on a vector must also see the handler that it replaced.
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
    // Skip an EQ that mana.ko is still creating. It sets the id last, and gets no event before
    // that. SAFETY: The queue is valid, as above. mana.ko sets the id with a single aligned store.
    if unsafe { atomic_load(&raw mut (*queue).id, Acquire) } != INVALID_QUEUE_ID {
        if let Some(handler) = mana_eq_handler() {
            // SAFETY: This is the call that mana.ko would have made.
            unsafe { handler(entry) };
        }
    }
}
