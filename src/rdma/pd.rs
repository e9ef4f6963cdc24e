// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use kernel::{
    prelude::*,
    sync::atomic::{Relaxed, Release},
};

use super::{
    device::{num_pds, provider},
    object::{create_verb, PdObject},
    udata::Udata,
    Provider,
};
use crate::bindings;

/// A protection domain.
pub(crate) trait Pd<P: Provider>: Sized + Send + Sync {
    /// `udata` is `None` for a kernel client.
    fn alloc_pd(provider: &P, udata: Option<Udata<'_, P>>) -> Result<Self>;
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn alloc_pd<P: Provider>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    create_verb("alloc_pd", udata.is_null(), || {
        // SAFETY: The core has set the device of the new PD, and passes the udata of this verb.
        let (provider, udata) =
            unsafe { (provider((*pd).device), Udata::from_raw((*pd).device, udata)) };
        let data = P::Pd::alloc_pd(provider, udata)?;
        // SAFETY: The core has allocated `size_ib_pd` bytes, and the PD is not live yet. Its device
        // is allocated during an operation.
        unsafe {
            PdObject::<P>::init(pd, data);
            num_pds::<P>((*pd).device).fetch_add(1, Relaxed);
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn dealloc_pd<P: Provider>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live PD that is no longer used, and null or valid udata. A device
    // stays allocated while it has a PD.
    unsafe {
        let result = PdObject::<P>::destroy(pd, udata);
        if result == 0 {
            num_pds::<P>((*pd).device).fetch_sub(1, Release);
        }
        result
    }
}
