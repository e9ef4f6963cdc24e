// SPDX-License-Identifier: GPL-2.0

//! Completion events for the CQs of processes, which arm and poll without the driver.

use gdma::{platform::RingReader, throttle::ThrottleRecovery};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        barrier::{dma_mb, Read},
        Arc, SpinLockIrq,
    },
    time::Msecs,
};

use crate::{
    driver::{eq::CqListener, queue::Queue},
    kernel_ext::{
        refuse,
        timer::{Timer, TimerCallback},
    },
    rdma::{cq::CompHandler, umem_reader::UmemReader},
};

/// The listener for the CQ whose ring is `queue`. Dropping the last reference may sleep.
pub(super) fn listener(queue: &Queue, comp_handler: CompHandler) -> Result<Arc<dyn CqListener>> {
    if !comp_handler.has_channel() {
        return Ok(Arc::new(NoChannel, GFP_KERNEL)?);
    }
    let ring = UserRing {
        memory: UmemReader::new(queue.region.umem()?)?,
        size: queue.size,
    };
    let recovery = ThrottleRecovery::new(ring).ok_or_else(|| refuse!(EINVAL, "cqe is 0"))?;
    let events = pin_init!(UserCqEvents {
        recovery <- new_spinlock_irq!(recovery, "UserCqEvents::recovery"),
        comp_handler,
    });
    Ok(Arc::pin_init(Timer::new(events), GFP_KERNEL)?)
}

/// The listener for a CQ without a completion channel. It ignores all events.
struct NoChannel;

impl CqListener for NoChannel {
    fn on_completion_event(&self) {}
}

struct UserRing {
    memory: UmemReader,
    size: u32,
}

impl RingReader for UserRing {
    fn size_in_bytes(&self) -> u32 {
        self.size
    }

    fn read_word(&self, offset: u32) -> u32 {
        let word = self.memory.read_u32(offset);
        dma_mb(Read);
        word
    }
}

/// Passes on each completion event, and replaces the events that the device has throttled.
///
/// The handler is called under the lock, so that `has_unread_event` includes every earlier call.
#[pin_data]
struct UserCqEvents {
    #[pin]
    recovery: SpinLockIrq<ThrottleRecovery<UserRing>>,
    comp_handler: CompHandler,
}

impl CqListener for Timer<UserCqEvents> {
    fn on_completion_event(&self) {
        let mut recovery = self.recovery.lock();
        recovery.on_completion_event(self.comp_handler.has_unread_event());
        self.comp_handler.call();
    }

    fn on_throttle_event(&self) {
        let delay = self.recovery.lock().on_throttle_event();
        self.start(delay);
    }
}

impl TimerCallback for UserCqEvents {
    fn expired(&self) -> Option<Msecs> {
        let mut recovery = self.recovery.lock();
        let check = recovery.check(self.comp_handler.has_unread_event());
        if check.wake {
            self.comp_handler.call();
        }
        check.again_in_ms
    }
}
