// SPDX-License-Identifier: GPL-2.0

//! KUnit suites. They need a bound NIC, and are built only with `MANA_IB_KUNIT=1`.

#![expect(unsafe_code, reason = "tests play the RDMA core and the device")]
#![allow(
    clippy::arithmetic_side_effects,
    clippy::indexing_slicing,
    reason = "a test may panic"
)]

#[cfg(not(CONFIG_KUNIT = "y"))]
compile_error!("MANA_IB_KUNIT needs a kernel with CONFIG_KUNIT=y");

mod client;
mod engine;
mod mana;
mod nic;
mod rdma;
mod wqe;

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta, Msecs},
};

use crate::kernel_ext::work::{new_owned_work, OwnedWork, WorkFunc};

/// Waits until `condition` holds, or fails after about a minute.
fn wait_until(mut condition: impl FnMut() -> Result<bool>) -> Result {
    for _ in 0..60_000 {
        if condition()? {
            return Ok(());
        }
        fsleep(Delta::from_millis(1));
    }
    Err(ETIMEDOUT)
}

/// Counts events from any context.
#[derive(Default)]
struct Counter(AtomicU32);

impl Counter {
    fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self::default(), GFP_KERNEL)?)
    }

    fn add(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    fn get(&self) -> u32 {
        self.0.load(SeqCst)
    }

    fn wait_for(&self, count: u32) -> Result {
        wait_until(|| Ok(self.get() >= count))
    }
}

struct Closure<F>(F);

impl<F: Fn() + Send + Sync> WorkFunc for Closure<F> {
    fn run(&self) -> Option<Msecs> {
        (self.0)();
        None
    }
}

/// Starts `job` in a work item. Dropping the result waits for it, if it has begun.
fn spawn(job: impl Fn() + Send + Sync + 'static) -> Result<OwnedWork> {
    let deferred = new_owned_work!(System, Arc::new(Closure(job), GFP_KERNEL)?)?;
    deferred.handle().schedule();
    Ok(deferred)
}
