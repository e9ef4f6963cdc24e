// SPDX-License-Identifier: GPL-2.0

//! Unbinding the RDMA function, also from a device that no longer answers.
//!
//! Unregistering waits until the kernel's clients have drained their QPs, and a WR should not be
//! flushed while the device can still write to its buffers. An unresponsive device is known to have
//! stopped only when mana.ko closes its channel, and mana.ko does that after unbinding has
//! returned.
//!
//! So the driver's data is dropped in a work item, and a second one supervises that. Usually
//! unbinding just waits for both. In a reset it returns early: the function is detached from all
//! that the reset frees, and the supervisor holds the PCI device's lock, which keeps the rest
//! valid.

use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{atomic::Relaxed, Arc, CondVar, Mutex},
    time::{delay::fsleep, msecs_to_jiffies, Delta, Instant, Monotonic, Msecs},
};

use super::{
    device::{GdmaDev, UnbindGuard},
    session::{ChannelSession, PciLockGuard, CLOSE_TIMEOUT},
    session_list::SessionList,
};
use crate::kernel_ext::work::{new_owned_work, OwnedWork, WorkFunc, WorkHandle};

/// How often the supervisor looks at the device.
const POLL_PERIOD_MS: Msecs = 20;

/// If the PCI device's lock is busy this many times, mana.ko itself is being unbound, suspended or
/// shut down: nothing else holds that lock for long.
const LOCK_ATTEMPTS: u32 = 10;

/// In a reset, the teardown starts after this many polls even if the PCI device's lock was not
/// free.
const POLLS_BEFORE_TEARDOWN_IN_RESET: u32 = 10;

/// How often [`RemovalListener::check_progress`] is called.
const PROGRESS_PERIOD: Delta = Delta::from_secs(2);

/// How long clients get to see their QPs fail, before the device is unregistered. NVMe
/// would otherwise try an orderly shutdown, and wait a minute for its answer.
const DELAY_AFTER_FLUSH: Delta = Delta::from_secs(1);

/// The driver's state for a bound function. Dropping it unregisters the RDMA device.
pub(crate) trait DriverData: Send + Unpin + 'static {
    /// `None` if the device has no kernel QPs.
    fn removal_listener(&self) -> Option<Arc<dyn RemovalListener>>;

    /// Takes the device's doorbell pages away from all processes.
    fn revoke_mappings(&self);
}

/// Flushes the work requests that unregistering would otherwise wait for without end.
///
/// Dropping it must drop its references to the [`GdmaDev`].
pub(crate) trait RemovalListener: Send + Sync {
    /// The device has stopped, or is assumed to have, so it will complete no more work requests.
    fn device_stopped(&self);

    /// Is called when unregistering starts, and then every few seconds.
    fn check_progress(&self);
}

struct TeardownState<D> {
    data: Option<D>,
    /// The supervisor takes these when it starts.
    binding: Option<(Arc<GdmaDev>, Arc<dyn RemovalListener>, UnbindGuard)>,
    is_detached: bool,
    may_tear_down: bool,
    torn_down: bool,
    unbind_may_return: bool,
}

/// The work item that drops the driver's data. Before `may_tear_down`, it only revokes the
/// mappings.
#[pin_data]
struct Teardown<D> {
    #[pin]
    state: Mutex<TeardownState<D>>,
    #[pin]
    changed: CondVar,
}

impl<D: Unpin> Teardown<D> {
    fn update(&self, change: impl FnOnce(&mut TeardownState<D>)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    fn wait_until(&self, condition: impl Fn(&TeardownState<D>) -> bool) {
        let mut state = self.state.lock();
        while !condition(&state) {
            self.changed.wait(&mut state);
        }
    }

    /// Waits for at most [`POLL_PERIOD_MS`]. Returns whether the teardown has ended.
    fn wait_briefly(&self) -> bool {
        let mut state = self.state.lock();
        if !state.torn_down {
            // A worker gets no signals, and `torn_down` tells a wake-up from a time-out.
            let _ = self
                .changed
                .wait_interruptible_timeout(&mut state, msecs_to_jiffies(POLL_PERIOD_MS));
        }
        state.torn_down
    }
}

impl<D: DriverData> WorkFunc for Teardown<D> {
    fn run(&self) -> Option<Msecs> {
        let mut state = self.state.lock();
        let (Some(data), may_tear_down) = (state.data.take(), state.may_tear_down) else {
            return None;
        };
        drop(state);
        if may_tear_down {
            drop(data);
            self.update(|state| state.torn_down = true);
        } else {
            data.revoke_mappings();
            self.state.lock().data = Some(data);
        }
        None
    }
}

/// The work item that starts the [`Teardown`], and watches the device meanwhile.
struct Supervisor<D> {
    shared: Arc<Teardown<D>>,
    teardown: WorkHandle,
}

impl<D: DriverData> WorkFunc for Supervisor<D> {
    fn run(&self) -> Option<Msecs> {
        let (mdev, listener, unbind_guard) = self.shared.state.lock().binding.take()?;
        let session = mdev.session.clone();
        let pci = self.supervise(&mdev, &session, &*listener);
        if let Some(pci) = &pci {
            self.finish_detached(&mdev, pci, &*listener);
        }
        // The guard waits until the `GdmaDev` is freed, and only then is the PCI lock released.
        drop((listener, mdev, unbind_guard, pci));
        session.set_unregistering(false);
        self.shared.update(|state| state.unbind_may_return = true);
        None
    }
}

impl<D: DriverData> Supervisor<D> {
    /// Starts the teardown and waits for its end. If a reset is waiting for this unbinding, returns
    /// early with the PCI device's lock.
    fn supervise<'a>(
        &self,
        mdev: &GdmaDev,
        session: &'a ChannelSession,
        listener: &dyn RemovalListener,
    ) -> Option<PciLockGuard<'a>> {
        let (mut polls, mut failed_attempts) = (0u32, 0u32);
        let mut last_check: Option<Instant<Monotonic>> = None;
        loop {
            if mdev.is_unresponsive() {
                match session.try_lock_pci() {
                    Some(pci) if mdev.is_removing_adevs() => return Some(pci),
                    // mana.ko will reset the device, unless the device answers again.
                    Some(_) => {}
                    None => failed_attempts = failed_attempts.saturating_add(1),
                }
            }
            if failed_attempts >= LOCK_ATTEMPTS && !mdev.counts_as_stopped() {
                mdev.assume_stopped();
                listener.device_stopped();
            }

            // In a reset, `finish_detached` should start the teardown, after it has flushed the
            // QPs.
            if !mdev.is_resetting() || polls >= POLLS_BEFORE_TEARDOWN_IN_RESET {
                if last_check.is_none() {
                    self.start_teardown();
                }
                if last_check.is_none_or(|at| at.elapsed() >= PROGRESS_PERIOD) {
                    listener.check_progress();
                    last_check = Some(Instant::now());
                }
            }
            polls = polls.saturating_add(1);
            if self.shared.wait_briefly() {
                return None;
            }
        }
    }

    fn start_teardown(&self) {
        self.shared.state.lock().may_tear_down = true;
        self.teardown.schedule();
    }

    /// Lets unbinding return, and ends the teardown once the device has stopped.
    fn finish_detached(
        &self,
        mdev: &GdmaDev,
        pci: &PciLockGuard<'_>,
        listener: &dyn RemovalListener,
    ) {
        mdev.detach();
        mdev.session.set_unregistering(true);
        self.shared
            .update(|state| (state.is_detached, state.unbind_may_return) = (true, true));
        // The doorbell pages will be given out again. Revoking them waits for running verbs, which
        // can wait for I/O that only the flush below ends, so the other work item does it.
        self.teardown.schedule();

        let start = Instant::<Monotonic>::now();
        while !pci.detect_close() && start.elapsed() < CLOSE_TIMEOUT {
            fsleep(Delta::from_millis(POLL_PERIOD_MS.into()));
        }
        if !mdev.counts_as_stopped() {
            mdev.assume_stopped();
        }
        dev_warn!(
            mdev.log.device(),
            "mana_ib: the device is being reset, so all its QPs fail\n"
        );
        listener.device_stopped();
        fsleep(DELAY_AFTER_FLUSH);
        self.start_teardown();
        self.shared.wait_until(|state| state.torn_down);
    }
}

/// The data of a bound RDMA function. Dropping it unbinds the function.
pub(super) struct Removal<D: DriverData> {
    shared: Arc<Teardown<D>>,
    session: Arc<ChannelSession>,
    /// The supervisor, then the teardown.
    work_items: Option<[OwnedWork; 2]>,
}

impl<D: DriverData> Removal<D> {
    /// Allocates everything that unbinding needs, since unbinding cannot fail.
    pub(super) fn new(session: Arc<ChannelSession>) -> Result<Self> {
        let state = TeardownState {
            data: None,
            binding: None,
            is_detached: false,
            may_tear_down: false,
            torn_down: false,
            unbind_may_return: true,
        };
        let shared = pin_init!(Teardown {
            state <- new_mutex!(state, "Removal::state"),
            changed <- new_condvar!("Removal::changed"),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;
        let teardown = new_owned_work!(System, shared.clone())?;
        let supervisor = Supervisor {
            shared: shared.clone(),
            teardown: teardown.handle(),
        };
        let supervisor = new_owned_work!(System, Arc::new(supervisor, GFP_KERNEL)?)?;
        Ok(Self {
            shared,
            session,
            work_items: Some([supervisor, teardown]),
        })
    }

    /// Takes ownership of the result of a successful probe.
    pub(super) fn set_data(
        &self,
        data: D,
        listener: Arc<dyn RemovalListener>,
        mdev: Arc<GdmaDev>,
        unbind_guard: UnbindGuard,
    ) {
        mdev.can_detach.store(true, Relaxed);
        self.shared.update(|state| {
            (state.data, state.binding) = (Some(data), Some((mdev, listener, unbind_guard)));
            state.unbind_may_return = false;
        });
    }
}

impl<D: DriverData> Drop for Removal<D> {
    fn drop(&mut self) {
        let Some(work_items) = self.work_items.take() else {
            return;
        };
        let [supervisor, _] = &work_items;
        supervisor.handle().schedule();
        self.shared.wait_until(|state| state.unbind_may_return);
        if self.shared.state.lock().is_detached {
            SessionList::keep_work_items(&self.session, work_items);
        }
    }
}
