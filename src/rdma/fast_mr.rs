// SPDX-License-Identifier: GPL-2.0

//! Memory regions that kernel clients register with work requests.

use kernel::{
    error::{from_result, to_result},
    prelude::*,
};

use super::{
    mr::{create_region, Mr, MrObject, Subject},
    object::pointer_from_result,
    Provider,
};
use crate::bindings;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.map_mr_sg = Some(map_mr_sg::<P>);
}

/// # Safety
///
/// Only the trampoline of the operation of that name may call this, for a device of `P`.
pub(super) unsafe extern "C" fn alloc_mr<P: Provider>(
    pd: *mut bindings::ib_pd,
    kind: u32,
    pages: u32,
) -> *mut bindings::ib_mr {
    pointer_from_result(|| {
        if kind != bindings::IB_MR_TYPE_MEM_REG {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The core passes a live PD.
        unsafe { create_region::<P>(pd, Subject::Fast(pages)) }
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn map_mr_sg<P: Provider>(
    mr: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: The caller passes a live region that it alone is mapping, a mapped list of that many
    // entries, and a valid offset or none. `set_page` gets that same region.
    from_result(|| unsafe {
        MrObject::<P>::data(mr).clear_pages((*mr).page_size.into())?;
        let mapped = bindings::ib_sg_to_pages(mr, list, entries, offset, Some(set_page::<P>));
        to_result(mapped).map(|()| mapped)
    })
}

/// # Safety
///
/// `mr` must be a live region of a device of `P`.
unsafe extern "C" fn set_page<P: Provider>(mr: *mut bindings::ib_mr, address: u64) -> c_int {
    // SAFETY: The caller vouches for the region.
    let mr = unsafe { MrObject::<P>::data(mr) };
    from_result(|| mr.add_page(address).map(|()| 0))
}
