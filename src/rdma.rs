// SPDX-License-Identifier: GPL-2.0

//! A safe API over the RDMA core, for devices whose ports carry RoCE v2 or raw Ethernet.
//!
//! A driver implements [`Provider`] and one trait for each kind of verbs object, and keeps a
//! [`Registration`]. Fields and operations have the names that `ib_verbs.h` gives them.
//!
//! Verbs objects are plain Rust values: a create verb returns the value and a destroy verb drops
//! it, so destroying cannot fail. A create verb only borrows the parent objects, such as the PD.
//! The new object must hold its own reference to any part of a parent that it needs later.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

#![expect(unsafe_code, reason = "this is the boundary to the RDMA core")]

pub(crate) mod ah;
pub(crate) mod cq;
mod device;
mod dmac;
pub(crate) mod gid;
pub(crate) mod hw_stats;
pub(crate) mod mr;
pub(crate) mod nldev;
mod object;
pub(crate) mod pd;
mod port_monitor;
pub(crate) mod qp;
pub(crate) mod qp_attr;
pub(crate) mod query;
mod registration;
pub(crate) mod send_wr;
pub(crate) mod sg_list;
pub(crate) mod ucontext;
pub(crate) mod udata;
pub(crate) mod umem;
pub(crate) mod umem_reader;
pub(crate) mod wc;
pub(crate) mod wq;
pub(crate) mod wr;

use kernel::prelude::*;

use crate::kernel_ext::netdev::{NetDevice, NetDeviceRef};
pub(crate) use registration::{DeviceInfo, Registration};

/// The driver of an RDMA device. Ports are numbered from 1, and every method may sleep.
pub(crate) trait Provider: Sized + Send + Sync + 'static {
    /// The `enum rdma_driver_id`, by which rdma-core selects its provider library.
    const DRIVER_ID: u32;
    const UVERBS_ABI_VER: u32;

    type Ah: ah::Ah<Self>;
    type Cq: cq::Cq<Self>;
    type Dm: mr::Dm<Self>;
    type Mr: mr::Mr<Self>;
    type Pd: pd::Pd<Self>;
    type Qp: qp::Qp<Self>;
    type Ucontext: ucontext::Ucontext<Self>;
    type Wq: wq::Wq<Self>;

    fn query_device(&self) -> query::DeviceAttr;

    /// This may be called with the RTNL lock held.
    fn query_port(&self, port_num: u32) -> Result<query::PortAttr>;

    /// The link speed in Mb/s, if it is known. Unlike [`Self::query_port`], this may take RTNL.
    fn port_speed(&self, port_num: u32) -> Option<u32>;

    /// The entry at `index` of a port's P_Key table.
    fn query_pkey(&self, index: u16) -> Result<u16>;

    /// The netdev whose IP addresses are the GIDs of the port, if there is one.
    ///
    /// This is called again, with RTNL held, whenever a netdev changes its state or its master.
    fn get_netdev(&self, port_num: u32) -> Option<NetDeviceRef>;

    /// Whether the IP addresses of `ndev` can be GIDs of the port.
    ///
    /// When a port gets another netdev, the GIDs of netdevs that fail this test are deleted.
    fn supports_gids_of(&self, port_num: u32, ndev: &NetDevice) -> bool;

    /// Adds an IP address of `ndev` as a GID. Several GID table entries can have the same address.
    fn add_gid(&self, port_num: u32, ndev: &NetDevice, gid: gid::Gid) -> Result;

    /// Undoes one call of [`Self::add_gid`].
    fn del_gid(&self, gid: gid::Gid) -> Result;

    /// The hardware counters of the device or of a port. The answer must not change.
    fn hw_stats_descs(&self, scope: hw_stats::StatsScope) -> &'static [hw_stats::StatDesc];

    /// Reads the counters, in the order of [`Self::hw_stats_descs`].
    ///
    /// sysfs needs only the one at `index`. To get all, the core passes 0 or their number.
    fn get_hw_stats(
        &self,
        scope: hw_stats::StatsScope,
        index: usize,
        values: &mut [u64],
    ) -> Result<hw_stats::StatsRead>;
}
