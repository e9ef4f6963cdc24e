// SPDX-License-Identifier: GPL-2.0

//! The module's list of [`ChannelSession`]s, and the work item that releases their held memory.

use kernel::{
    device::{Bound, Device},
    devres::Devres,
    prelude::*,
    sync::{global_lock, Arc},
    time::{delay::fsleep, Delta, Instant, Monotonic, Msecs},
};

use super::session::{ChannelSession, CLOSE_TIMEOUT};
use crate::{
    bindings,
    kernel_ext::work::{new_owned_work, OwnedWork, WorkFunc, WorkHandle},
};

/// How often a session that holds memory is checked.
const CHECK_PERIOD_MS: Msecs = 250;

/// How long unloading waits for mana.ko to start a reset, if memory is held. mana.ko asks the
/// firmware every 2 s, and resets a device that does not answer.
const RESET_START_TIMEOUT: Delta = Delta::from_secs(5);

/// A devres of the PCI device, which closes the session when mana.ko is unbound from that device.
struct CloseOnUnbind(Arc<ChannelSession>);

impl Drop for CloseOnUnbind {
    fn drop(&mut self) {
        self.0.close();
        // DMA mappings must go before the device does.
        self.0.release_held();
    }
}

/// Drop an entry only once the session is closed or holds nothing.
struct Entry {
    session: Arc<ChannelSession>,
    /// The work items of each removal that goes on after unbinding has returned.
    work_items: KVec<[OwnedWork; 2]>,
    _unbinding: Devres<CloseOnUnbind>,
}

/// Public only because the lock's type names it.
pub(super) struct List {
    entries: KVec<Entry>,
    /// `Some` while the [`SessionList`] lives.
    monitor: Option<WorkHandle>,
}

impl List {
    fn entry(&mut self, session: &Arc<ChannelSession>) -> Option<&mut Entry> {
        (self.entries.iter_mut()).find(|entry| Arc::ptr_eq(&entry.session, session))
    }
}

global_lock! {
    // SAFETY: `SessionList::new` initialises it, before any other use.
    pub(super) unsafe(uninit) static LIST: Mutex<List> = List {
        entries: KVec::new(),
        monitor: None,
    };
}

struct Monitor;

impl WorkFunc for Monitor {
    fn run(&self) -> Option<Msecs> {
        let (mut next, mut to_release) = (None, None);
        LIST.lock().entries.retain(|entry| {
            let (session, has_removals) = (&entry.session, entry.session.has_removals());
            if !has_removals {
                entry.work_items.clear();
            }
            if !session.is_closed() && session.holds_memory() && !session.detect_close() {
                next = Some(CHECK_PERIOD_MS);
            }
            let is_released = session.is_released();
            if session.is_closed() && !is_released {
                to_release = Some(session.clone());
            }
            !is_released || has_removals
        });
        // Unpinning can wait for I/O, which can wait for a probe, and a probe takes the list's
        // lock.
        if let Some(session) = to_release {
            session.release_held();
            return Some(0);
        }
        next
    }
}

/// Owns the list. Dropping it waits for removals, and for a reset that would release held memory.
pub(super) struct SessionList {
    _monitor: OwnedWork,
}

impl SessionList {
    /// # Safety
    ///
    /// The module must make exactly one, before its first probe, and drop it after the last
    /// unbinding.
    pub(super) unsafe fn new() -> Result<Self> {
        // SAFETY: This is the only call, and nothing has used the lock.
        unsafe { LIST.init() };
        let monitor = new_owned_work!(System, Arc::new(Monitor, GFP_KERNEL)?)?;
        LIST.lock().monitor = Some(monitor.handle());
        Ok(Self { _monitor: monitor })
    }

    /// The session of a function that is being probed.
    ///
    /// # Safety
    ///
    /// `context` must be that of mana.ko for `pci`, and `ethernet` its present Ethernet device.
    pub(super) unsafe fn get_or_add(
        context: *mut bindings::gdma_context,
        pci: &Device<Bound>,
        ethernet: &Device,
    ) -> Result<Arc<ChannelSession>> {
        let mut list = LIST.lock();
        for Entry { session, .. } in list
            .entries
            .iter()
            .filter(|entry| entry.session.belongs_to(pci))
        {
            if !session.ethernet_adev_is_gone() {
                return Ok(session.clone());
            }
            // A probe after the Ethernet device's removal means that mana.ko has a new channel.
            session.close();
        }
        let monitor = list.monitor.clone().ok_or(ENODEV)?;
        // SAFETY: The caller vouches for the context, and unbinding drops the `CloseOnUnbind`.
        let session = unsafe { ChannelSession::new(context, pci, ethernet, monitor) }?;
        let entry = Entry {
            session: session.clone(),
            work_items: KVec::new(),
            _unbinding: Devres::new(pci, CloseOnUnbind(session.clone()))?,
        };
        list.entries.push(entry, GFP_KERNEL)?;
        Ok(session)
    }

    /// Makes room for one call of [`Self::keep_work_items`].
    pub(super) fn reserve_work_items(session: &Arc<ChannelSession>) -> Result {
        let mut list = LIST.lock();
        let entry = list.entry(session).ok_or(ENODEV)?;
        Ok(entry.work_items.reserve(1, GFP_KERNEL)?)
    }

    /// Keeps the `work_items` of a removal until that has ended.
    pub(super) fn keep_work_items(session: &Arc<ChannelSession>, work_items: [OwnedWork; 2]) {
        // Without an entry, the removal has ended already.
        if let Some(entry) = LIST.lock().entry(session) {
            let _cannot_fail = entry.work_items.push_within_capacity(work_items);
        }
    }

    /// Waits until the RDMA device from before a reset of `pci` is gone, so that its name is free,
    /// or until its clients have timed out.
    pub(super) fn wait_for_removal(pci: &Device) -> Result {
        loop {
            let list = LIST.lock();
            let mut sessions = list.entries.iter().map(|entry| &entry.session);
            match sessions.find(|session| session.belongs_to(pci) && session.delays_probe()) {
                None => return Ok(()),
                // Waiting would deadlock: the removal waits for a reset, which waits for this
                // probe.
                Some(session) if !session.is_closed() => {
                    dev_err!(
                        pci,
                        "mana_ib: the previous RDMA device is still being removed\n"
                    );
                    return Err(ENODEV);
                }
                Some(_) => drop(list),
            }
            pause();
        }
    }
}

impl Drop for SessionList {
    fn drop(&mut self) {
        let entries = {
            let mut list = LIST.lock();
            list.monitor = None;
            core::mem::take(&mut list.entries)
        };
        let start = Instant::<Monotonic>::now();
        for Entry { session, .. } in entries.iter() {
            while session.has_removals() {
                pause();
            }
            let timeout = || match session.ethernet_adev_is_gone() {
                true => CLOSE_TIMEOUT,
                false => RESET_START_TIMEOUT,
            };
            while session.holds_memory() && !session.detect_close() && start.elapsed() < timeout() {
                pause();
            }
            session.leak_held();
        }
    }
}

fn pause() {
    fsleep(Delta::from_millis(CHECK_PERIOD_MS.into()));
}
