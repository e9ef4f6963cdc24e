// SPDX-License-Identifier: GPL-2.0

//! A function of the NIC, while the driver is bound to it.

use core::{ops::Deref, ptr::NonNull};

use kernel::{
    device::Device,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        rcu, Arc, Completion, Mutex,
    },
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

use super::{
    raw::RawGdmaDev,
    session::{ChannelSession, CLOSE_TIMEOUT},
    session_list::SessionList,
    vector::VectorEntry,
};
use crate::{
    bindings,
    incident::IncidentLog,
    kernel_ext::{
        netdev::{NetDevice, NetDeviceRef},
        refuse,
    },
};

/// How often [`GdmaDev::wait_until_stopped`] tries.
const STOP_PERIOD: Delta = Delta::from_millis(100);

struct CompleteOnDrop(Arc<Completion>);

impl Drop for CompleteOnDrop {
    fn drop(&mut self) {
        self.0.complete_all();
    }
}

/// Holds up unbinding: dropping it waits until the [`GdmaDev`] with this completion is freed.
pub(super) struct UnbindGuard(pub(super) Arc<Completion>);

impl Drop for UnbindGuard {
    fn drop(&mut self) {
        self.0.wait_for_completion();
    }
}

/// The RDMA or the Ethernet function of a NIC: a `struct gdma_dev`, and our state for it.
#[pin_data]
pub(crate) struct GdmaDev {
    raw: RawGdmaDev,
    pub(super) session: Arc<ChannelSession>,
    #[pin]
    pub(crate) log: IncidentLog,
    pub(super) max_req_msg_size: usize,
    /// Set for the RDMA function. A reset detaches that function and does not wait for its verbs,
    /// so a verb can wait for the reset without a deadlock.
    pub(super) can_detach: AtomicFlag,
    stopped: AtomicFlag,
    #[pin]
    pub(super) vector_entries: Mutex<KVec<VectorEntry>>,
    /// These keep mana.ko bound, even after our own unbinding has returned: it unregisters its
    /// netdevs, and so waits for these references, before it frees its context or unmaps the BAR.
    _netdevs: KVec<NetDeviceRef>,
    // Unbinding goes on once this field is dropped, so it comes last.
    _freed: CompleteOnDrop,
}

// SAFETY: mana.ko's functions can be called, and netdev references dropped, from any thread.
unsafe impl Send for GdmaDev {}
// SAFETY: mana.ko's functions do their own locking, and our own state is atomic or under a lock.
unsafe impl Sync for GdmaDev {}

impl Deref for GdmaDev {
    type Target = RawGdmaDev;

    #[inline]
    fn deref(&self) -> &RawGdmaDev {
        &self.raw
    }
}

impl GdmaDev {
    /// # Safety
    ///
    /// `adev` must be a bound auxiliary device of mana.ko. If this succeeds, then until `freed`
    /// completes, the device must stay bound or the function be [detached](Self::detach).
    pub(crate) unsafe fn new(
        adev: *mut bindings::mana_adev,
        freed: Arc<Completion>,
    ) -> Result<Arc<Self>> {
        // SAFETY: mana.ko sets a function up before it adds the auxiliary device, and removes both
        // auxiliary devices before it tears anything down. The caller vouches for the rest.
        let raw = unsafe { RawGdmaDev::new((*adev).mdev) };
        // SAFETY: The context is valid. mana.ko stores the Ethernet device there only after that
        // device's probe, but before it adds the RDMA device.
        let session = unsafe {
            let ethernet = match raw.function == &raw mut (*raw.context).mana {
                true => &raw mut (*adev).adev,
                false => (*raw.context).mana.adev,
            };
            if ethernet.is_null() || raw.mana_context().is_null() {
                return Err(refuse!(
                    ENODEV,
                    "mana.ko has not set up its Ethernet function"
                ));
            }
            let ethernet = Device::from_raw(&raw mut (*ethernet).dev);
            SessionList::get_or_add(raw.context, raw.device(), ethernet)?
        };
        // SAFETY: The function is attached, and the ports are fixed while it is bound.
        let (max_req_msg_size, ports) =
            unsafe { ((*raw.hwc()).max_req_msg_size, &(*raw.mana_context()).ports) };
        let mut netdevs = KVec::new();
        for netdev in ports.iter().copied().filter_map(NonNull::new) {
            // SAFETY: A port's netdev is valid while a function is bound.
            netdevs.push(unsafe { NetDevice::from_raw(netdev) }.into(), GFP_KERNEL)?;
        }
        if netdevs.is_empty() {
            return Err(refuse!(ENODEV, "the NIC has no netdev"));
        }
        let log = IncidentLog::new((&**raw.device()).into());
        let mdev = pin_init!(Self {
            raw,
            session,
            log <- log,
            max_req_msg_size: max_req_msg_size as usize,
            can_detach: AtomicFlag::new(false),
            stopped: AtomicFlag::new(false),
            vector_entries <- new_mutex!(KVec::new(), "GdmaDev::vector_entries"),
            _netdevs: netdevs,
            _freed: CompleteOnDrop(freed),
        });
        Arc::pin_init(mdev, GFP_KERNEL)
    }

    /// Stops using the command channel, the interrupt vectors and the doorbells, which a reset
    /// frees. Unbinding may then return before `self` is freed.
    pub(super) fn detach(&self) {
        {
            let _no_command_is_running = self.session.channel.lock();
            self.set_detached();
        }
        self.vector_entries.lock().clear();
        rcu::synchronize_rcu();
    }

    /// Notes that none of the function's QPs is left in the firmware.
    pub(super) fn set_stopped(&self) {
        self.stopped.store(true, Relaxed);
    }

    /// Treats an unresponsive device as stopped, because unbinding cannot wait until that is
    /// certain.
    pub(super) fn assume_stopped(&self) {
        self.set_stopped();
        dev_warn!(
            self.log.device(),
            "mana_ib: the device does not answer, so its requests end unconfirmed\n"
        );
    }

    /// Whether the device has stopped all DMA, or has to be treated as if it had.
    pub(crate) fn counts_as_stopped(&self) -> bool {
        self.session.is_closed() || self.stopped.load(Relaxed)
    }

    /// Calls `stop_qp` until it returns true, or until the whole device has stopped.
    pub(crate) fn wait_until_stopped(&self, mut stop_qp: impl FnMut() -> bool) {
        let start = Instant::<Monotonic>::now();
        while !self.counts_as_stopped() && !stop_qp() {
            if !self.can_detach.load(Relaxed) || start.elapsed() >= CLOSE_TIMEOUT {
                dev_warn!(
                    self.log.device(),
                    "mana_ib: a QP is destroyed although it may still be running\n"
                );
                return;
            }
            fsleep(STOP_PERIOD);
        }
    }
}
