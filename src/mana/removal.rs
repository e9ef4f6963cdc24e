// SPDX-License-Identifier: GPL-2.0

//! Unbinding the RDMA function, also from a device that no longer answers.
//!
//! Unregistering waits until the kernel's clients have drained their QPs, and a WR should not be
//! flushed while the device can still write to its buffers. An unresponsive device is known to have
//! stopped only when mana.ko closes its channel, and mana.ko does that after unbinding has
//! returned.
//!
//! A client can also wait without end: RDS and SMC wait until a process closes its socket.
//!
//! So the driver's data is dropped in a work item, and a second one supervises that. Usually
//! unbinding just waits for both. In a reset, and after [`CLIENT_TIMEOUT`], the function is
//! [detached](GdmaDev::detach) and unbinding returns, while the teardown goes on.

use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{atomic::Relaxed, Arc, CondVar, Mutex},
    time::{delay::fsleep, msecs_to_jiffies, Delta, Instant, Monotonic, Msecs},
};

use super::{
    device::{GdmaDev, UnbindGuard},
    session::{ChannelSession, CLOSE_TIMEOUT},
    session_list::SessionList,
};
use crate::kernel_ext::{
    module::ModuleRef,
    work::{new_owned_work, OwnedWork, WorkFunc, WorkHandle},
};

/// How often the supervisor looks at the device.
const POLL_PERIOD_MS: Msecs = 20;

/// If the PCI device's lock is busy this many times, mana.ko itself is being unbound, suspended or
/// shut down: nothing else holds that lock for long.
const LOCK_ATTEMPTS: u32 = 10;

/// In a reset, the teardown starts after this many polls even if the reset is not yet waiting.
const POLLS_BEFORE_TEARDOWN_IN_RESET: u32 = 10;

/// How often [`RemovalListener::check_progress`] is called.
const PROGRESS_PERIOD: Delta = Delta::from_secs(2);

/// How long clients get to see their QPs fail, before the device is unregistered. NVMe
/// would otherwise try an orderly shutdown, and wait a minute for its answer.
const DELAY_AFTER_FLUSH: Delta = Delta::from_secs(1);

/// How long unregistering may hold up an unbinding or the next probe. RTRS needs 30 s.
const CLIENT_TIMEOUT: Delta = Delta::from_secs(45);

/// The driver's state for a bound function. Dropping it unregisters the RDMA device.
pub(crate) trait DriverData: Send + Unpin + 'static {
    /// `None` if the device has no kernel QPs.
    fn removal_listener(&self) -> Result<Option<Arc<dyn RemovalListener>>>;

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

    /// Destroys all firmware objects, although clients still own them.
    fn destroy_objects(&self);

    /// The device is detached, but stays registered for now. Nobody may pick it any more.
    fn withdraw(&self);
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

/// Why the supervisor has stopped waiting for the teardown.
enum Outcome {
    TornDown,
    /// mana.ko is waiting for this unbinding, before it closes the channel.
    Reset,
    /// A client still holds the device, whose firmware objects have been destroyed.
    TimedOut,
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
        session.begin_removal();
        let module = match self.supervise(&mdev, &*listener) {
            Outcome::TornDown => None,
            Outcome::Reset => self.finish_in_reset(&mdev, &*listener),
            Outcome::TimedOut => {
                mdev.detach();
                mdev.set_stopped();
                listener.device_stopped();
                let module = withdraw(&mdev, &*listener);
                self.release_unbinding();
                module
            }
        };
        self.shared.wait_until(|state| state.torn_down);
        // The guard waits until the `GdmaDev` is freed.
        drop((listener, mdev, unbind_guard, module));
        session.end_removal();
        self.shared.update(|state| state.unbind_may_return = true);
        None
    }
}

impl<D: DriverData> Supervisor<D> {
    /// Starts the teardown, and waits for as long as unbinding can.
    fn supervise(&self, mdev: &GdmaDev, listener: &dyn RemovalListener) -> Outcome {
        let (mut polls, mut failed_attempts) = (0u32, 0u32);
        let start = Instant::<Monotonic>::now();
        let mut last_check: Option<Instant<Monotonic>> = None;
        loop {
            if mdev.is_unresponsive() {
                match mdev.session.try_lock_pci() {
                    Some(_pci) if mdev.is_removing_adevs() => return Outcome::Reset,
                    // mana.ko will reset the device, unless the device answers again.
                    Some(_) => {}
                    None => failed_attempts = failed_attempts.saturating_add(1),
                }
            }
            if failed_attempts >= LOCK_ATTEMPTS && !mdev.counts_as_stopped() {
                mdev.assume_stopped();
                listener.device_stopped();
            }

            // If the device does not answer, only the coming reset can stop its QPs.
            let can_stop = || !mdev.is_unresponsive() || mdev.counts_as_stopped();
            if start.elapsed() >= CLIENT_TIMEOUT && can_stop() {
                mdev.stop_doorbells();
                listener.destroy_objects();
                if can_stop() {
                    return Outcome::TimedOut;
                }
            }

            // In a reset, `finish_in_reset` should start the teardown, after it has flushed the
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
                return Outcome::TornDown;
            }
        }
    }

    fn start_teardown(&self) {
        self.shared.state.lock().may_tear_down = true;
        self.teardown.schedule();
    }

    /// The function must be detached.
    fn release_unbinding(&self) {
        self.shared
            .update(|state| (state.is_detached, state.unbind_may_return) = (true, true));
    }

    /// Lets unbinding return, and starts the teardown once the device has stopped.
    fn finish_in_reset(&self, mdev: &GdmaDev, listener: &dyn RemovalListener) -> Option<ModuleRef> {
        mdev.detach();
        mdev.session.set_delays_probe(true);
        self.release_unbinding();
        // The doorbell pages will be given out again. Revoking them waits for running verbs, which
        // can wait for I/O that only the flush below ends, so the other work item does it.
        self.teardown.schedule();

        let start = Instant::<Monotonic>::now();
        while !mdev.session.detect_close() && start.elapsed() < CLOSE_TIMEOUT {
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
        let start = Instant::<Monotonic>::now();
        let mut is_torn_down = false;
        while !is_torn_down && start.elapsed() < CLIENT_TIMEOUT {
            is_torn_down = self.shared.wait_briefly();
        }
        let module = (!is_torn_down).then(|| withdraw(mdev, listener));
        mdev.session.set_delays_probe(false);
        module.flatten()
    }
}

/// Gives up waiting for the clients. The result makes `rmmod` fail, which would otherwise wait too.
fn withdraw(mdev: &GdmaDev, listener: &dyn RemovalListener) -> Option<ModuleRef> {
    dev_warn!(
        mdev.log.device(),
        "mana_ib: a kernel client, such as RDS or SMC, still holds this device, so it is stopped. \
         Until that lets go, the device keeps its name, and neither the module nor the NIC can be \
         removed\n"
    );
    listener.withdraw();
    ModuleRef::try_get()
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
        SessionList::reserve_work_items(&session)?;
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
