// SPDX-License-Identifier: GPL-2.0

//! The log lines and the counts for what goes wrong on a device.
//!
//! A request that is merely refused is no incident: see [`refuse!`](crate::kernel_ext::refuse).

#![forbid(unsafe_code)]

use kernel::{
    device::Device,
    fmt,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        SetOnce,
    },
};

use crate::kernel_ext::log::{debug, RateLimit};

/// The kinds of incident. `src/driver/hw_stats.rs` names their counters, in this order.
#[derive(Clone, Copy)]
pub(crate) enum Incident {
    /// The firmware has refused a command, or has not answered it.
    FailedCommand,
    /// A reply is cut short, or has a value that cannot be right.
    BadReply,
    /// Memory is not released, because the device may still use it.
    HeldBuffer,
    ErrorCqe,
    /// A CQE is for an unknown queue, or matches no pending WR.
    DroppedCqe,
    CqOverrun,
    EqOverrun,
    FatalEvent,
    /// An attempt to restart QP 1.
    GsiRestart,
    /// A CQE has become irrelevant, as when its QP was destroyed before the poll.
    StaleCqe,
    /// Under load, the device has replaced completion events with one that names no CQ.
    ThrottleEvent,
    UnknownEvent,
}

impl Incident {
    pub(crate) const COUNT: usize = Self::UnknownEvent as usize + 1;

    /// Whether a healthy device causes it too. Then only dynamic debug shows its line.
    fn is_routine(self) -> bool {
        matches!(
            self,
            Self::StaleCqe | Self::ThrottleEvent | Self::UnknownEvent
        )
    }
}

/// Each kind has its own rate limit, so that a flood of one cannot hide the others.
#[pin_data]
struct Tally {
    count: Atomic<u64>,
    #[pin]
    rate_limit: RateLimit,
}

/// The incidents of one function of the NIC.
#[pin_data]
pub(crate) struct IncidentLog {
    #[pin]
    tallies: [Tally; Incident::COUNT],
    pci: ARef<Device>,
    ib_device: SetOnce<ARef<Device>>,
}

impl IncidentLog {
    pub(crate) fn new(pci: ARef<Device>) -> impl PinInit<Self> {
        pin_init!(Self {
            tallies <- pin_init::pin_init_array_from_fn(|_| {
                pin_init!(Tally { count: Atomic::new(0), rate_limit <- RateLimit::new() })
            }),
            pci,
            ib_device: SetOnce::new(),
        })
    }

    pub(crate) fn set_ib_device(&self, device: &Device) {
        self.ib_device.populate(device.into());
    }

    /// The device that the lines name: the RDMA device, or the PCI device until there is one.
    pub(crate) fn device(&self) -> &Device {
        self.ib_device.as_ref().unwrap_or(&self.pci)
    }

    /// Counts `incident`, and logs `message` if the rate limit allows. This works in any context.
    #[cold]
    #[inline(never)]
    pub(crate) fn report(&self, incident: Incident, message: fmt::Arguments<'_>) {
        let Some(tally) = self.tallies.get(incident as usize) else {
            return;
        };
        tally.count.add(1, Relaxed);
        if incident.is_routine() {
            debug(message);
        } else if tally.rate_limit.allows() {
            dev_warn!(self.device(), "mana_ib: {message}\n");
        }
    }

    /// Reports a [`Incident::BadReply`], and returns the error for the verb that has got it.
    pub(crate) fn bad_reply(&self, message: fmt::Arguments<'_>) -> Error {
        self.report(Incident::BadReply, message);
        EPROTO
    }

    /// The count of each kind, in the order of [`Incident`].
    pub(crate) fn counts(&self) -> impl Iterator<Item = u64> + '_ {
        self.tallies.iter().map(|tally| tally.count.load(Relaxed))
    }
}
