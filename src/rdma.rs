// SPDX-License-Identifier: GPL-2.0

//! A safe API over the RDMA core, for providers whose ports are Ethernet.
//!
//! A driver implements [`Provider`] and a trait for each kind of object, and keeps a
//! [`Registration`]. Objects are plain Rust values: a create verb returns one, and a destroy verb
//! drops it, so destroying cannot fail. An object gets its parents only for the length of the
//! call that creates it, and shares with them what it needs for longer.
//!
//! What a provider reports in a completion is on the same footing as what it tells its device to
//! DMA: consumers trust it, and no type here can check it.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

#![expect(unsafe_code, reason = "this is the boundary to the RDMA core")]

pub(crate) mod ah;
pub(crate) mod atomics;
pub(crate) mod ucontext;
pub(crate) use ucontext as context;
pub(crate) mod hw_stats;
pub(crate) use hw_stats as counters;
pub(crate) mod cq;
pub(crate) mod nldev;
pub(crate) use nldev as details;
mod device;
pub(crate) mod fast_mr;
pub(crate) mod gid;
pub(crate) mod mr;
mod object;
pub(crate) mod pd;
mod port_monitor;
pub(crate) mod qp;
pub(crate) mod qp_attr;
pub(crate) mod query;
pub(crate) mod send_wr;
pub(crate) use send_wr as rc_wr;
pub(crate) mod udata;
pub(crate) mod umem;
pub(crate) mod umem_reader;
pub(crate) mod wc;
pub(crate) mod wq;
pub(crate) mod wr;

use kernel::prelude::*;

pub(crate) use device::{Identity, Registration};
pub(crate) use crate::kernel_ext::{lock, netdev, refuse, revocable as upcall, timer, work as deferred};

/// An RDMA device. Ports are numbered from 1. Every method may sleep.
pub(crate) trait Provider: Sized + Send + Sync + 'static {
    /// The value of `enum rdma_driver_id`, by which rdma-core picks its provider.
    const DRIVER_ID: u32;
    /// The version of the driver's uverbs ABI.
    const ABI_VERSION: u32;

    /// An address handle.
    type Ah: ah::Ah<Self>;
    /// A process's opening of the device.
    type Context: context::Context<Self>;
    /// A completion queue.
    type Cq: cq::Cq<Self>;
    /// Memory on the device.
    type Dm: mr::Dm<Self>;
    /// A memory region or window.
    type Mr: mr::Mr<Self>;
    /// A protection domain.
    type Pd: pd::Pd<Self>;
    /// A queue pair.
    type Qp: qp::Qp<Self>;
    /// A receive queue for an indirection table.
    type Wq: wq::Wq<Self>;

    /// Describes the device.
    fn attributes(&self) -> query::DeviceAttributes;

    /// Describes a port. This may be called under the RTNL lock.
    fn port_attributes(&self, port: u32) -> Result<query::PortAttributes>;

    /// The speed of a port in Mb/s, if it is known.
    fn port_speed(&self, port: u32) -> Option<u32>;

    /// The netdev whose addresses are the GIDs of `port`, if it has any.
    ///
    /// This is asked again, under the RTNL lock, whenever a netdev changes its state or its master.
    fn netdev(&self, port: u32) -> Option<netdev::NetDeviceRef>;

    /// Starts using a local address. Several GIDs can have the same one.
    fn add_gid(&self, gid: gid::Gid) -> Result;

    /// Undoes one call of [`Self::add_gid`].
    fn remove_gid(&self, gid: gid::Gid) -> Result;

    /// The hardware counters in `scope`. The answer must not change.
    fn counters(&self, scope: counters::Scope) -> &'static [counters::Counter];

    /// Reads the counters in `scope`, in the order of [`Self::counters`].
    fn read_counters(&self, scope: counters::Scope, values: &mut [u64]) -> Result;
}
