// SPDX-License-Identifier: GPL-2.0

//! The NIC that the suites run on, and a look into its rings that does not go through the driver.

use core::ptr::NonNull;

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{rcu, Arc, Completion},
};

use crate::{
    bindings,
    mana::{GdmaDev, Ring},
};

extern "C" {
    static mut init_net: c_void;
    fn dev_get_by_index_rcu(net: *mut c_void, index: c_int) -> *mut bindings::net_device;
}

/// Rings of this size and more can be scattered. Smaller allocations include those of the slab.
pub(super) const SCATTERED_SIZE: u32 = 4 * PAGE_SIZE as u32;

/// Keeps an RDMA device registered, and so its function bound.
///
/// # Invariants
///
/// This owns a reference from `ib_device_get_by_netdev`.
struct Registered(NonNull<bindings::ib_device>);

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the reference is ours.
        unsafe { bindings::ib_device_put(self.0.as_ptr()) };
    }
}

/// The RNIC. Drop all that was made from `gdma` before this.
pub(super) struct Nic {
    /// Apart from that of the driver.
    pub(super) mdev: Arc<GdmaDev>,
    pub(super) function: *mut bindings::gdma_dev,
    device: Registered,
}

impl Nic {
    /// The first RNIC whose port is tied to a netdev of its own.
    pub(super) fn find() -> Result<Self> {
        let (netdev, device) = (1..64).find_map(Self::behind).ok_or(ENODEV)?;
        let released = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        // SAFETY: The bench has no upper devices, so the netdev is a port of mana.ko. It and the
        // function last while `device` is registered, which is longer than each test keeps `gdma`.
        let (function, mdev) = unsafe {
            let port = bindings::rs_netdev_priv(netdev).cast::<bindings::mana_port_context>();
            let context = (*(*(*port).ac).gdma_dev).gdma_context;
            let function = &raw mut (*context).mana_ib;
            (function, GdmaDev::new((*function).adev.cast(), released)?)
        };
        Ok(Self {
            mdev,
            function,
            device,
        })
    }

    fn behind(index: c_int) -> Option<(*mut bindings::net_device, Registered)> {
        let _rcu = rcu::read_lock();
        // SAFETY: The initial namespace is always valid, and the netdev is while we hold the lock.
        unsafe {
            let netdev = NonNull::new(dev_get_by_index_rcu(&raw mut init_net, index))?.as_ptr();
            let device = bindings::ib_device_get_by_netdev(netdev, bindings::RDMA_DRIVER_MANA);
            // INVARIANT: The reference was just taken.
            Some((netdev, Registered(NonNull::new(device)?)))
        }
    }

    pub(super) fn device(&self) -> *mut bindings::ib_device {
        self.device.0.as_ptr()
    }

    pub(super) fn ring(&self, size: u32) -> Result<Ring> {
        Ring::new(&self.mdev, size)
    }

    /// Runs `create` so that each ring of at least [`SCATTERED_SIZE`] is scattered.
    ///
    /// That takes `fail_page_alloc`, set to fail this task's larger allocations as in
    /// `tests/suites/kunit/`. Without it, this marks the running case as skipped and returns
    /// `None`.
    pub(super) fn scattering<T>(&self, create: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        // SAFETY: Only this task reads its flag.
        let make_it_fail = |flag| unsafe { (*current!().as_ptr()).make_it_fail = flag };
        make_it_fail(1);
        let result = self
            .ring(SCATTERED_SIZE)
            .and_then(|ring| is_scattered(&ring).then(create).transpose());
        make_it_fail(0);

        if let Ok(None) = result {
            let why = c"fail_page_alloc is not set up".to_bytes_with_nul();
            // SAFETY: This runs in a case, which is the only writer of its result.
            let case = unsafe { &mut *bindings::kunit_get_current_test() };
            case.status = bindings::kunit_status_KUNIT_SKIPPED;
            case.status_comment[..why.len()].copy_from_slice(why);
        }
        result
    }
}

fn is_scattered(ring: &Ring) -> bool {
    ring.layout().1
}

/// Where the word at byte `position` of `ring` is.
fn word(ring: &Ring, position: u32) -> *mut u32 {
    let offset = ((position & !3) % gdma::platform::Ring::size(ring)) as usize;
    ring.layout().0[offset / PAGE_SIZE]
        .wrapping_add(offset % PAGE_SIZE)
        .cast()
}

/// Reads a word of `ring`, as the device would.
pub(super) fn peek(ring: &Ring, position: u32) -> u32 {
    // SAFETY: The word is aligned and in the ring.
    unsafe { word(ring, position).read_volatile() }
}

/// Writes a word of `ring`, as the device would.
pub(super) fn poke(ring: &Ring, position: u32, value: u32) {
    // SAFETY: The word is aligned and in the ring.
    unsafe { word(ring, position).write_volatile(value) };
}
