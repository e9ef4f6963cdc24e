// SPDX-License-Identifier: GPL-2.0

//! Unbinding the RDMA function, also from a device that no longer answers.
//!
//! Unregistering waits until the kernel's clients have drained their QPs, and no request may be
//! flushed while the device can still write to its buffers. A silent device is known to have
//! stopped only when mana.ko closes its channel, and mana.ko does that after unbinding has returned.
//!
//! So the driver's data is dropped in a work item, and a second one supervises that. Usually
//! unbinding just waits for both. In a reset it returns early: the function is detached from all
//! that the reset frees, and the supervisor holds the PCI device's lock, which keeps the rest valid.

use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, Mutex},
    time::{delay::fsleep, msecs_to_jiffies, Delta, Instant, Monotonic, Msecs},
};

use super::{
    device::Lease,
    session::{PciGuard, Session, CLOSE_TIMEOUT},
    sessions::Sessions,
    Gdma,
};
use crate::rdma::deferred::{new_deferred, Deferred, Job, Next, Trigger};

/// How often the supervisor looks at the device.
const TICK_MS: Msecs = 20;

/// Others take the PCI device's lock only briefly. If it is busy this often, mana.ko itself is being
/// unbound, suspended or shut down.
const LOCK_ATTEMPTS: u32 = 10;

/// How often [`RemovalListener::check_progress`] is called.
const PROGRESS_PERIOD: Delta = Delta::from_secs(2);

/// How long clients get to see their QPs fail, before they are told to let go of the device. NVMe
/// would otherwise try an orderly shutdown, and wait a minute for its answer.
const FAILURE_NOTICE: Delta = Delta::from_secs(1);

/// What a driver keeps while it is bound. Dropping it unregisters its device.
pub(crate) trait Bound: Send + Unpin + 'static {
    /// Who ends the requests that unregistering may wait for, if there can be any.
    fn removal_listener(&self) -> Option<Arc<dyn RemovalListener>>;

    /// Takes the device's doorbell pages away from all processes.
    fn revoke_mappings(&self);
}

/// Ends the requests that unregistering waits for. Dropping it must drop its references to the [`Gdma`].
pub(crate) trait RemovalListener: Send + Sync {
    /// The device has stopped, or cannot be waited for, so no request will complete by itself.
    fn device_stopped(&self);

    /// Is called when unregistering starts, and then every few seconds.
    fn check_progress(&self);
}

struct State<D> {
    data: Option<D>,
    /// What the supervisor takes when it starts.
    binding: Option<(Arc<Gdma>, Arc<dyn RemovalListener>, Lease)>,
    is_detached: bool,
    may_tear_down: bool,
    torn_down: bool,
    may_return: bool,
}

/// As a job, it drops the driver's data, or only revokes its mappings if that is not allowed yet.
#[pin_data]
struct Shared<D> {
    #[pin]
    state: Mutex<State<D>>,
    #[pin]
    changed: CondVar,
}

impl<D: Unpin> Shared<D> {
    fn update(&self, change: impl FnOnce(&mut State<D>)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    fn wait_until(&self, condition: impl Fn(&State<D>) -> bool) {
        let mut state = self.state.lock();
        while !condition(&state) {
            self.changed.wait(&mut state);
        }
    }

    /// Waits for the teardown for at most one tick. Returns whether it has ended.
    fn tick(&self) -> bool {
        let mut state = self.state.lock();
        if !state.torn_down {
            // A worker gets no signals, and any other result is in the state.
            let _ = self
                .changed
                .wait_interruptible_timeout(&mut state, msecs_to_jiffies(TICK_MS));
        }
        state.torn_down
    }
}

impl<D: Bound> Job for Shared<D> {
    fn run(&self) -> Next {
        let mut state = self.state.lock();
        let (Some(data), may_tear_down) = (state.data.take(), state.may_tear_down) else {
            return Next::Done;
        };
        drop(state);
        if may_tear_down {
            drop(data);
            self.update(|state| state.torn_down = true);
        } else {
            data.revoke_mappings();
            self.state.lock().data = Some(data);
        }
        Next::Done
    }
}

struct Supervisor<D> {
    shared: Arc<Shared<D>>,
    teardown: Trigger,
}

impl<D: Bound> Job for Supervisor<D> {
    fn run(&self) -> Next {
        let Some((gdma, listener, lease)) = self.shared.state.lock().binding.take() else {
            return Next::Done;
        };
        let session = gdma.session.clone();
        let pci = self.supervise(&gdma, &session, &*listener);
        if let Some(pci) = &pci {
            self.finish_detached(&gdma, pci, &*listener);
        }
        // The lease waits for the last reference, so the lock is held for as long as any is left.
        drop((listener, gdma, lease, pci));
        session.set_removing(false);
        self.shared.update(|state| state.may_return = true);
        Next::Done
    }
}

impl<D: Bound> Supervisor<D> {
    /// Runs the teardown. Stops early, with the PCI device's lock, if a reset is waiting for us.
    fn supervise<'a>(
        &self,
        gdma: &Gdma,
        session: &'a Session,
        listener: &dyn RemovalListener,
    ) -> Option<PciGuard<'a>> {
        let (mut ticks, mut failed_attempts) = (0u32, 0u32);
        let mut last_check: Option<Instant<Monotonic>> = None;
        loop {
            if gdma.is_silent() {
                match session.try_lock_pci() {
                    Some(pci) if gdma.is_suspending() => return Some(pci),
                    // mana.ko will reset the device, unless that answers again.
                    Some(_) => {}
                    None => failed_attempts = failed_attempts.saturating_add(1),
                }
            }
            if failed_attempts >= LOCK_ATTEMPTS && !gdma.has_stopped() {
                gdma.give_up();
                listener.device_stopped();
            }

            // In a reset the teardown is to start only after the flush.
            if !gdma.is_resetting() || ticks >= LOCK_ATTEMPTS {
                if last_check.is_none() {
                    self.start_teardown();
                }
                if last_check.is_none_or(|at| at.elapsed() >= PROGRESS_PERIOD) {
                    listener.check_progress();
                    last_check = Some(Instant::now());
                }
            }
            ticks = ticks.saturating_add(1);
            if self.shared.tick() {
                return None;
            }
        }
    }

    fn start_teardown(&self) {
        self.shared.state.lock().may_tear_down = true;
        self.teardown.fire();
    }

    /// Lets unbinding return, and ends the teardown once the device has stopped.
    fn finish_detached(&self, gdma: &Gdma, pci: &PciGuard<'_>, listener: &dyn RemovalListener) {
        gdma.detach();
        gdma.session.set_removing(true);
        self.shared
            .update(|state| (state.is_detached, state.may_return) = (true, true));
        // The doorbell pages will be given out again. Revoking them waits for running verbs, which
        // can wait for I/O that only the flush below ends, so the other work item does it.
        self.teardown.fire();

        let start = Instant::<Monotonic>::now();
        while !pci.check_closed() && start.elapsed() < CLOSE_TIMEOUT {
            fsleep(Delta::from_millis(TICK_MS.into()));
        }
        if !gdma.has_stopped() {
            gdma.give_up();
        }
        listener.device_stopped();
        fsleep(FAILURE_NOTICE);
        self.start_teardown();
        self.shared.wait_until(|state| state.torn_down);
    }
}

/// The data of a bound RDMA function. Dropping it unbinds the function.
pub(super) struct Removal<D: Bound> {
    shared: Arc<Shared<D>>,
    session: Arc<Session>,
    /// The supervisor, then the teardown.
    jobs: Option<[Deferred; 2]>,
}

impl<D: Bound> Removal<D> {
    /// Allocates all that unbinding needs.
    pub(super) fn new(session: Arc<Session>) -> Result<Self> {
        let state = State {
            data: None,
            binding: None,
            is_detached: false,
            may_tear_down: false,
            torn_down: false,
            may_return: true,
        };
        let shared = pin_init!(Shared {
            state <- new_mutex!(state, "Removal::state"),
            changed <- new_condvar!("Removal::changed"),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;
        let teardown = new_deferred!(System, shared.clone())?;
        let supervisor = Supervisor {
            shared: shared.clone(),
            teardown: teardown.trigger(),
        };
        let supervisor = new_deferred!(System, Arc::new(supervisor, GFP_KERNEL)?)?;
        Ok(Self {
            shared,
            session,
            jobs: Some([supervisor, teardown]),
        })
    }

    /// Takes charge of the `data` that a probe has made from `gdma`.
    pub(super) fn adopt(
        &self,
        data: D,
        listener: Arc<dyn RemovalListener>,
        gdma: Arc<Gdma>,
        lease: Lease,
    ) {
        gdma.set_supervised();
        self.shared.update(|state| {
            (state.data, state.binding) = (Some(data), Some((gdma, listener, lease)));
            state.may_return = false;
        });
    }
}

impl<D: Bound> Drop for Removal<D> {
    fn drop(&mut self) {
        let Some(jobs) = self.jobs.take() else { return };
        let [supervisor, _] = &jobs;
        supervisor.trigger().fire();
        self.shared.wait_until(|state| state.may_return);
        if self.shared.state.lock().is_detached {
            Sessions::keep_jobs(&self.session, jobs);
        }
    }
}
