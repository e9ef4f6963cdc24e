// SPDX-License-Identifier: GPL-2.0

//! The events of CQs that a process arms and polls.

use gdma::{RingWords, ThrottleRecovery};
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
    kernel_ext::timer::{Timer, TimerCallback},
    rdma::{cq::CompHandler, umem_reader::UmemReader},
};

/// The listener for the CQ whose ring is `queue`. Dropping the last reference may sleep.
pub(super) fn listener(queue: &Queue, handler: CompHandler) -> Result<Arc<dyn CqListener>> {
    if !handler.has_channel() {
        return Ok(Arc::new(NoChannel, GFP_KERNEL)?);
    }
    let ring = UserRing {
        memory: UmemReader::new(queue.region.umem()?)?,
        bytes: queue.size,
    };
    let recovery = ThrottleRecovery::new(ring).ok_or(EINVAL)?;
    let events = pin_init!(UserEvents {
        recovery <- new_spinlock_irq!(recovery, "UserEvents::recovery"),
        handler,
    });
    Ok(Arc::pin_init(Timer::new(events), GFP_KERNEL)?)
}

/// A CQ without a completion channel has nobody to wake.
struct NoChannel;

impl CqListener for NoChannel {
    fn completion(&self) {}
}

struct UserRing {
    memory: UmemReader,
    bytes: u32,
}

impl RingWords for UserRing {
    fn bytes(&self) -> u32 {
        self.bytes
    }

    fn read_word(&self, offset: u32) -> u32 {
        let word = self.memory.read_u32(offset);
        dma_mb(Read);
        word
    }
}

/// Passes on each completion event, and makes up for those that the device has throttled.
///
/// The handler is called under the lock, so that `recovery` always knows of an unread event.
#[pin_data]
struct UserEvents {
    #[pin]
    recovery: SpinLockIrq<ThrottleRecovery<UserRing>>,
    handler: CompHandler,
}

impl CqListener for Timer<UserEvents> {
    fn completion(&self) {
        let mut recovery = self.recovery.lock();
        recovery.completion(self.handler.has_unread_event());
        self.handler.call();
    }

    fn throttled(&self) {
        let delay = self.recovery.lock().throttled();
        self.start(delay);
    }
}

impl TimerCallback for UserEvents {
    fn expired(&self) -> Option<Msecs> {
        let mut recovery = self.recovery.lock();
        let check = recovery.check(self.handler.has_unread_event());
        if check.wake {
            self.handler.call();
        }
        check.again_in_ms
    }
}
