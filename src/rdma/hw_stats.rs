// SPDX-License-Identifier: GPL-2.0

//! Hardware counters, as sysfs and `rdma statistic` show them.

use kernel::{error::from_result, prelude::*};

use super::{device::provider, Provider};
use crate::bindings;

/// What a set of counters covers.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    /// The whole device.
    Device,
    /// One port.
    Port,
}

/// The description of a counter.
///
/// # Invariants
///
/// The name is a static C string, and no other pointer is set.
#[repr(transparent)]
pub(crate) struct Counter(bindings::rdma_stat_desc);

// SAFETY: By the invariant, a counter points only at constant data.
unsafe impl Sync for Counter {}

impl Counter {
    /// A counter called `name`.
    pub(crate) const fn new(name: &'static CStr) -> Self {
        Self(bindings::rdma_stat_desc {
            name: kernel::str::as_char_ptr_in_const_context(name),
            flags: 0,
            priv_: core::ptr::null(),
        })
    }
}

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops, provider: &P) {
    if !provider.counters(Scope::Device).is_empty() {
        ops.alloc_hw_device_stats = Some(alloc_hw_device_stats::<P>);
        ops.get_hw_stats = Some(get_hw_stats::<P>);
    }
    if !provider.counters(Scope::Port).is_empty() {
        ops.alloc_hw_port_stats = Some(alloc_hw_port_stats::<P>);
        ops.get_hw_stats = Some(get_hw_stats::<P>);
    }
}

fn allocate(counters: &'static [Counter]) -> *mut bindings::rdma_hw_stats {
    let Ok(count) = counters.len().try_into() else {
        return core::ptr::null_mut();
    };
    let lifespan = bindings::RDMA_HW_STATS_DEFAULT_LIFESPAN as c_ulong;
    // SAFETY: `Counter` is transparent, and the descriptions outlive the device.
    unsafe { bindings::rdma_alloc_hw_stats_struct(counters.as_ptr().cast(), count, lifespan) }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn alloc_hw_device_stats<P: Provider>(
    device: *mut bindings::ib_device,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The core passes a valid device.
    allocate(unsafe { provider::<P>(device) }.counters(Scope::Device))
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn alloc_hw_port_stats<P: Provider>(
    device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The core passes a valid device.
    allocate(unsafe { provider::<P>(device) }.counters(Scope::Port))
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn get_hw_stats<P: Provider>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a valid device, and a struct from `allocate`, which ends in
        // `num_counters` zeroed values. It holds the struct's lock or has not yet published it.
        let (provider, count, values) = unsafe {
            let count = (*stats).num_counters;
            let values = (&raw mut (*stats).value).cast::<u64>();
            (
                provider::<P>(device),
                count,
                core::slice::from_raw_parts_mut(values, count.try_into()?),
            )
        };
        provider.read_counters(
            if port == 0 {
                Scope::Device
            } else {
                Scope::Port
            },
            values,
        )?;
        Ok(count)
    })
}
