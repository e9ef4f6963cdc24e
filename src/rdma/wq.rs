// SPDX-License-Identifier: GPL-2.0

//! Receive work queues, and the indirection tables that RSS spreads packets over.

use core::marker::PhantomData;

use kernel::prelude::*;

use super::{
    device::provider,
    object::{no_udata_io, ptr_verb, verb, CqObject, WqObject},
    udata::Udata,
    Provider,
};
use crate::{bindings, kernel_ext::refuse};

/// A receive work queue that belongs to no QP. Only processes can create one.
pub(crate) trait Wq<P: Provider>: Sized + Send + Sync {
    fn create_wq(provider: &P, cq: &P::Cq, udata: Udata<'_, P>) -> Result<Self>;

    fn modify_wq(&self) -> Result;
}

/// A `struct ib_rwq_ind_table`.
///
/// # Invariants
///
/// Each element of `ind_tbl` is a WQ of `P` that is live throughout `'a`.
pub(crate) struct RwqIndTable<'a, P> {
    ind_tbl: &'a [*mut bindings::ib_wq],
    _provider: PhantomData<P>,
}

impl<'a, P: Provider> RwqIndTable<'a, P> {
    /// # Safety
    ///
    /// `table` must be null, or a table on a device of `P` that is valid throughout `'a`.
    pub(super) unsafe fn from_raw(table: *mut bindings::ib_rwq_ind_table) -> Option<Self> {
        if table.is_null() {
            return None;
        }
        // SAFETY: The table is valid. It has `1 << log_ind_tbl_size` entries, which never change.
        let ind_tbl = unsafe {
            let len = 1usize.checked_shl((*table).log_ind_tbl_size)?;
            core::slice::from_raw_parts((*table).ind_tbl, len)
        };
        // INVARIANT: The core does not destroy a WQ while a table refers to it.
        Some(Self {
            ind_tbl,
            _provider: PhantomData,
        })
    }

    /// The entries in order. A WQ may appear more than once.
    pub(crate) fn wqs(&self) -> impl ExactSizeIterator<Item = &'a P::Wq> {
        self.ind_tbl.iter().map(|&wq| {
            // SAFETY: By the type invariant, each WQ is live throughout `'a`.
            unsafe { WqObject::<P>::data(wq) }
        })
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn create_wq<P: Provider>(
    pd: *mut bindings::ib_pd,
    attr: *mut bindings::ib_wq_init_attr,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_wq {
    // SAFETY: The core passes a live PD, valid attributes whose CQ is null or live, and the udata
    // of this verb.
    ptr_verb("create_wq", || unsafe {
        let cq = CqObject::<P>::data_or_none((*attr).cq);
        let cq = &cq.ok_or_else(|| refuse!(EINVAL, "the WQ has no CQ"))?.data;
        let udata = Udata::from_raw((*pd).device, udata)
            .ok_or_else(|| refuse!(EINVAL, "only a process can create a WQ"))?;
        WqObject::<P>::alloc(P::Wq::create_wq(provider((*pd).device), cq, udata)?)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn modify_wq<P: Provider>(
    wq: *mut bindings::ib_wq,
    _attr: *mut bindings::ib_wq_attr,
    _attr_mask: u32,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live WQ.
    let wq = unsafe { WqObject::<P>::data(wq) };
    verb("modify_wq", || wq.modify_wq())
}

/// A table has no driver data. The provider first sees it when a QP is created with it.
///
/// # Safety
///
/// `udata` must be null or valid.
pub(super) unsafe extern "C" fn create_rwq_ind_table(
    _table: *mut bindings::ib_rwq_ind_table,
    _attr: *mut bindings::ib_rwq_ind_table_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The caller guarantees that `udata` is null or valid.
    verb("create_rwq_ind_table", || unsafe { no_udata_io(udata) })
}

pub(super) extern "C" fn destroy_rwq_ind_table(_table: *mut bindings::ib_rwq_ind_table) -> c_int {
    0
}
