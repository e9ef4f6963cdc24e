// SPDX-License-Identifier: GPL-2.0

//! Receive work queues, and the indirection tables that spread packets over them.

use core::marker::PhantomData;

use kernel::{error::from_result, prelude::*};

use super::{
    cq::CqObject,
    device::provider,
    object::{pointer_from_result, Object},
    udata::{self, Udata},
    Provider,
};
use crate::bindings;

/// A receive queue that belongs to no QP.
pub(crate) trait Wq<P: Provider>: Sized + Send + Sync {
    /// Creates a WQ that completes on `cq`, for the process behind `udata`.
    fn create(provider: &P, cq: &P::Cq, udata: Udata<'_, P>) -> Result<Self>;
}

/// The WQs of an indirection table.
///
/// # Invariants
///
/// Each pointer is a WQ of a device of `P` that is live throughout `'a`.
pub(crate) struct IndirectionTable<'a, P> {
    wqs: &'a [*mut bindings::ib_wq],
    _provider: PhantomData<P>,
}

impl<'a, P: Provider> IndirectionTable<'a, P> {
    /// # Safety
    ///
    /// `table` must be null, or a table of a device of `P` that is live throughout `'a`.
    pub(super) unsafe fn from_raw(table: *mut bindings::ib_rwq_ind_table) -> Option<Self> {
        if table.is_null() {
            return None;
        }
        // SAFETY: A table has two to the power `log_ind_tbl_size` entries, which never change.
        let wqs = unsafe {
            core::slice::from_raw_parts(
                (*table).ind_tbl,
                1usize.checked_shl((*table).log_ind_tbl_size)?,
            )
        };
        // INVARIANT: The core keeps a table's WQs for as long as the table.
        Some(Self {
            wqs,
            _provider: PhantomData,
        })
    }

    /// The WQs in order. One may appear more than once.
    pub(crate) fn wqs(&self) -> impl ExactSizeIterator<Item = &'a P::Wq> {
        self.wqs.iter().map(|&wq| {
            // SAFETY: By the invariant, each WQ is live.
            unsafe { WqObject::<P>::data(wq) }
        })
    }
}

type WqObject<P> = Object<bindings::ib_wq, <P as Provider>::Wq>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.create_wq = Some(create_wq::<P>);
    ops.modify_wq = Some(modify_wq);
    ops.destroy_wq = Some(WqObject::<P>::free);
    ops.size_ib_rwq_ind_table = size_of::<bindings::ib_rwq_ind_table>();
    ops.create_rwq_ind_table = Some(create_rwq_ind_table);
    ops.destroy_rwq_ind_table = Some(destroy_rwq_ind_table);
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn create_wq<P: Provider>(
    pd: *mut bindings::ib_pd,
    attr: *mut bindings::ib_wq_init_attr,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_wq {
    pointer_from_result(|| {
        // SAFETY: The core passes a live PD, attributes whose CQ is null or live, and this verb's
        // udata.
        let (provider, cq, udata) = unsafe {
            let device = (*pd).device;
            (
                provider::<P>(device),
                CqObject::<P>::optional((*attr).cq),
                Udata::from_raw(device, udata),
            )
        };
        WqObject::<P>::allocate(P::Wq::create(
            provider,
            &cq.ok_or(EINVAL)?.data,
            udata.ok_or(EINVAL)?,
        )?)
    })
}

/// A WQ is ready from the start, and has no state to change.
extern "C" fn modify_wq(
    _wq: *mut bindings::ib_wq,
    _attr: *mut bindings::ib_wq_attr,
    _mask: u32,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    EOPNOTSUPP.to_errno()
}

/// A table is only the core's list of WQs, until a QP is made from it.
///
/// # Safety
///
/// `udata` must be null or valid.
unsafe extern "C" fn create_rwq_ind_table(
    _table: *mut bindings::ib_rwq_ind_table,
    _attr: *mut bindings::ib_rwq_ind_table_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The caller vouches for `udata`.
    from_result(|| unsafe { udata::expect_none(udata) }.map(|()| 0))
}

extern "C" fn destroy_rwq_ind_table(_table: *mut bindings::ib_rwq_ind_table) -> c_int {
    0
}
