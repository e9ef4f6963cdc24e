// SPDX-License-Identifier: GPL-2.0

//! Finds the destination MAC address of a QP, if its kernel client has left that out.
//!
//! The core resolves it only for processes. An SMC server takes it from its peer's proposal, which
//! has none if the peer's device lacks RoCE v1.

use core::ptr;

use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Completion,
    },
};

use crate::{bindings, kernel_ext::refuse};

const TIMEOUT_MS: c_ulong = 1000;

/// Room for a `struct sockaddr_in` or a `struct sockaddr_in6`.
type SockAddr = [u32; 7];

#[pin_data]
struct Lookup {
    status: Atomic<c_int>,
    #[pin]
    done: Completion,
}

/// # Safety
///
/// `context` must point to a [`Lookup`] that lives until it is completed.
unsafe extern "C" fn finish_lookup(
    status: c_int,
    _src_addr: *mut bindings::sockaddr,
    _dev_addr: *mut bindings::rdma_dev_addr,
    context: *mut c_void,
) {
    // SAFETY: The caller guarantees this, and completing is the last use.
    let lookup = unsafe { &*context.cast::<Lookup>() };
    lookup.status.store(status, Relaxed);
    lookup.done.complete_all();
}

/// The MAC address of the next hop from the source GID of `grh` to its `dgid`. This sleeps.
///
/// # Safety
///
/// `grh` must be valid, and the core must have filled in its `sgid_attr`.
pub(super) unsafe fn resolve(grh: *const bindings::ib_global_route) -> Result<[u8; 6]> {
    pin_init::stack_pin_init!(let lookup = pin_init!(Lookup {
        status: Atomic::new(0),
        done <- Completion::new(),
    }));
    let (mut source, mut destination) = (SockAddr::default(), SockAddr::default());
    let mut dev_addr: bindings::rdma_dev_addr = pin_init::zeroed();

    // SAFETY: `grh` and its `sgid_attr` are valid, and both buffers hold any IP address. If the
    // request is accepted, the core uses `dev_addr` and `lookup` until it calls `finish_lookup`,
    // and this function waits for that. It requires a `net`, but then takes that of `sgid_attr`.
    unsafe {
        let (source, destination) = ((&raw mut source).cast(), (&raw mut destination).cast());
        dev_addr.net = &raw mut bindings::init_net;
        dev_addr.sgid_attr = (*grh).sgid_attr;
        bindings::rs_rdma_gid2ip(source, &raw const (*dev_addr.sgid_attr).gid);
        bindings::rs_rdma_gid2ip(destination, &raw const (*grh).dgid);
        to_result(bindings::rdma_resolve_ip(
            source,
            destination,
            &raw mut dev_addr,
            TIMEOUT_MS,
            Some(finish_lookup),
            true,
            ptr::from_ref::<Lookup>(&lookup).cast_mut().cast(),
        ))
    }
    .and_then(|()| {
        lookup.done.wait_for_completion();
        to_result(lookup.status.load(Relaxed))
    })
    .map_err(|error| {
        refuse!(
            error,
            "the address has no dmac, and its dgid is unreachable"
        )
    })?;

    dev_addr.dst_dev_addr.first_chunk().copied().ok_or(EINVAL)
}
