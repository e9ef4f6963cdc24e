// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use kernel::{error::from_result, prelude::*};

use super::{device::provider, object::Object, udata::Udata, Provider};
use crate::bindings;

/// A protection domain.
pub(crate) trait Pd<P>: Sized + Send + Sync {
    /// Creates a PD for the process behind `udata`, or else for the kernel.
    fn create(provider: &P, udata: Option<Udata<'_, P>>) -> Result<Self>;
}

pub(super) type PdObject<P> = Object<bindings::ib_pd, <P as Provider>::Pd>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_pd = PdObject::<P>::SIZE;
    ops.alloc_pd = Some(alloc_pd::<P>);
    ops.dealloc_pd = Some(PdObject::<P>::destroy);
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn alloc_pd<P: Provider>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a new object with its device set, and this verb's udata.
        let (provider, udata) = unsafe {
            (
                provider::<P>((*pd).device),
                Udata::from_raw((*pd).device, udata),
            )
        };
        let data = P::Pd::create(provider, udata)?;
        // SAFETY: The core allocated the object with the size that `install` gave.
        unsafe { PdObject::<P>::init(pd, data) };
        Ok(0)
    })
}
