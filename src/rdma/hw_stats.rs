// SPDX-License-Identifier: GPL-2.0

//! Hardware counters, as sysfs and `rdma statistic` show them.

use kernel::{error::from_result, prelude::*};

use super::{device::provider, Provider};
use crate::bindings;

/// Whether a set of counters belongs to the whole device or to one port.
#[derive(Clone, Copy)]
pub(crate) enum StatsScope {
    Device,
    Port,
}

/// Which counters [`Provider::get_hw_stats`] has read.
pub(crate) enum StatsRead {
    All,
    /// At least the one that was asked for.
    OnlyIndex,
}

/// A `struct rdma_stat_desc`, which names a counter.
///
/// # Invariants
///
/// `name` points to a static C string, and `priv` is null.
#[repr(transparent)]
pub(crate) struct StatDesc(bindings::rdma_stat_desc);

// SAFETY: By the type invariant, the struct points only to constant data.
unsafe impl Sync for StatDesc {}

impl StatDesc {
    pub(crate) const fn new(name: &'static CStr) -> Self {
        Self(bindings::rdma_stat_desc {
            name: kernel::str::as_char_ptr_in_const_context(name),
            flags: 0,
            priv_: core::ptr::null(),
        })
    }
}

fn alloc_hw_stats(descs: &'static [StatDesc]) -> *mut bindings::rdma_hw_stats {
    let Ok(count) = descs.len().try_into() else {
        return core::ptr::null_mut();
    };
    let lifespan = bindings::RDMA_HW_STATS_DEFAULT_LIFESPAN as c_ulong;
    // SAFETY: `StatDesc` is transparent, and `descs` is static, so it outlives the device.
    unsafe { bindings::rdma_alloc_hw_stats_struct(descs.as_ptr().cast(), count, lifespan) }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn alloc_hw_device_stats<P: Provider>(
    device: *mut bindings::ib_device,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The core passes a device of `P`.
    alloc_hw_stats(unsafe { provider::<P>(device) }.hw_stats_descs(StatsScope::Device))
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn alloc_hw_port_stats<P: Provider>(
    device: *mut bindings::ib_device,
    _port_num: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The core passes a device of `P`.
    alloc_hw_stats(unsafe { provider::<P>(device) }.hw_stats_descs(StatsScope::Port))
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn get_hw_stats<P: Provider>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port_num: u32,
    index: c_int,
) -> c_int {
    let scope = match port_num {
        0 => StatsScope::Device,
        _ => StatsScope::Port,
    };
    // SAFETY: The core passes a device of `P`, and a struct from `alloc_hw_stats`, which ends in
    // `num_counters` initialised values. Access to them is exclusive, because the core either holds
    // the struct's lock or has not published the struct yet.
    from_result(|| unsafe {
        let (first, count) = ((&raw mut (*stats).value).cast(), (*stats).num_counters);
        let values = core::slice::from_raw_parts_mut(first, count.try_into()?);
        Ok(
            match provider::<P>(device).get_hw_stats(scope, index.try_into()?, values)? {
                StatsRead::All => count,
                StatsRead::OnlyIndex => index,
            },
        )
    })
}
