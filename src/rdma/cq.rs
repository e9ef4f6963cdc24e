// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use kernel::{error::from_result, prelude::*, sync::Arc};

use super::{
    device::provider,
    nldev::ResEntry,
    object::{create_verb, CqObject, WithHandler},
    udata::Udata,
    wc::WcArray,
    Provider,
};
use crate::{
    bindings,
    kernel_ext::revocable::{RevocablePtr, Revoker},
};

/// A completion queue.
pub(crate) trait Cq<P: Provider>: Sized + Send + Sync {
    type KernelCq: KernelCq;

    /// Returns the CQ and its actual `cqe`. `udata` is `None` for a kernel client.
    fn create_cq(
        provider: &P,
        attr: CqInitAttr,
        udata: Option<Udata<'_, P>>,
    ) -> Result<(Self, u32)>;

    /// Fails for a CQ of a process. Runs in any context.
    fn kernel_cq(&self) -> Result<&Self::KernelCq>;

    fn fill_res_cq_entry(&self, entry: &mut ResEntry) -> Result;
}

/// The data path of a CQ that belongs to a kernel client. Every method runs in any context.
pub(crate) trait KernelCq {
    /// A quick test that may return `true` only if [`Self::poll_cq`] would find nothing.
    fn is_known_empty(&self) -> bool;

    /// Adds completions to `wcs` until it is full or the CQ is empty.
    fn poll_cq(&self, wcs: &mut WcArray<'_>, expect_rc: bool) -> Result;

    /// Whether the CQ may get RC completions. The result is the `expect_rc` of [`Self::poll_cq`],
    /// and affects only its speed.
    fn has_had_rc_qp(&self) -> bool;

    /// Arms the CQ. With `report_missed_events`, returns whether completions are already waiting.
    ///
    /// `IB_CQ_SOLICITED` is not passed on, so the next completion of any kind calls the handler.
    fn req_notify_cq(&self, report_missed_events: bool) -> bool;
}

/// The number of values in `enum ib_poll_context`.
pub(crate) const NUM_POLL_CONTEXTS: usize = bindings::IB_POLL_DIRECT as usize + 1;

/// `struct ib_cq_init_attr`, and the consumer's completion handler.
pub(crate) struct CqInitAttr {
    pub(crate) cqe: u32,
    /// The core does not check the range of this for kernel clients.
    pub(crate) comp_vector: u32,
    /// The `enum ib_poll_context` of `ib_alloc_cq`, and 0 for any other CQ.
    pub(crate) poll_ctx: usize,
    pub(crate) comp_handler: CompHandler,
}

/// The `comp_handler` of a CQ. It may outlive the CQ, and then does nothing.
pub(crate) struct CompHandler(Arc<RevocablePtr<bindings::ib_cq>>);

impl CompHandler {
    /// For a CQ of a process: whether it has a completion channel.
    pub(crate) fn has_channel(&self) -> bool {
        // SAFETY: `with` passes a valid CQ. The core sets `cq_context` before it calls `create_cq`.
        self.0.with(|cq| unsafe { !(*cq).cq_context.is_null() }) == Some(true)
    }

    /// Whether the completion channel has an event for this CQ that the process has not read.
    pub(crate) fn has_unread_event(&self) -> bool {
        // SAFETY: Only `with` calls this, and it passes a valid CQ.
        let has_unread = |cq| unsafe { bindings::rs_ib_cq_has_unread_event(cq) };
        self.0.with(has_unread) == Some(true)
    }

    /// Calls the handler. Calls for one CQ never overlap.
    ///
    /// This works in any context. The handler may call verbs, so do not call it from a verb or
    /// with a lock held that a verb takes.
    pub(crate) fn call(&self) {
        // SAFETY: `with` passes a valid CQ, and its handler expects these arguments in any context.
        self.0.with(|cq| unsafe {
            if let Some(handler) = (*cq).comp_handler {
                if bindings::rs_ib_cq_takes_events(cq) {
                    handler(cq, (*cq).cq_context);
                }
            }
        });
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn create_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    attr: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    create_verb("create_cq", bundle.is_null(), || {
        // SAFETY: The core has set the device of the new CQ. It passes valid attributes, and the
        // bundle of this verb, which is null for a kernel client.
        let (provider, attr, udata) = unsafe {
            let udata = Udata::from_raw((*cq).device, bindings::rs_uverbs_driver_udata(bundle));
            (provider::<P>((*cq).device), &*attr, udata)
        };
        // SAFETY: The revoker is dropped before the core frees the CQ: here on failure, and
        // otherwise in `destroy_cq`.
        let revoker = unsafe { Revoker::new(cq) }?;
        let attr = CqInitAttr {
            cqe: attr.cqe,
            comp_vector: attr.comp_vector,
            // SAFETY: The core has zeroed the new CQ, and then set the fields that its caller chose.
            poll_ctx: unsafe { (*cq).poll_ctx } as usize,
            comp_handler: CompHandler(revoker.share()),
        };
        let (data, cqe) = P::Cq::create_cq(provider, attr, udata)?;
        // SAFETY: The core has allocated `size_ib_cq` bytes, and the CQ is not live yet. Setting
        // `cqe` is the driver's job.
        unsafe {
            (*cq).cqe = cqe.try_into()?;
            CqObject::<P>::init(cq, WithHandler { revoker, data });
        }
        Ok(())
    })
}

/// Stops handler calls. The core then cancels its polling work, which a call would queue again.
///
/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn pre_destroy_cq<P: Provider>(cq: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The core passes a live CQ.
    unsafe { CqObject::<P>::data(cq) }.revoker.revoke();
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn poll_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    num_entries: c_int,
    wc: *mut bindings::ib_wc,
) -> c_int {
    // SAFETY: The core passes a live CQ.
    match unsafe { CqObject::<P>::data(cq) }.data.kernel_cq() {
        Ok(cq) if cq.is_known_empty() => 0,
        // SAFETY: The caller of `ib_poll_cq` passes an array of `num_entries` completions.
        Ok(cq) => unsafe {
            match cq.has_had_rc_qp() {
                true => poll_cq_locked::<true>(cq, num_entries, wc),
                false => poll_cq_locked::<false>(cq, num_entries, wc),
            }
        },
        Err(error) => error.to_errno(),
    }
}

/// This is not inlined, so that polling an empty CQ sets up no stack frame.
///
/// # Safety
///
/// `wc` must be valid for writing `num_entries` completions.
#[inline(never)]
unsafe fn poll_cq_locked<const EXPECT_RC: bool>(
    cq: &impl KernelCq,
    num_entries: c_int,
    wc: *mut bindings::ib_wc,
) -> c_int {
    // SAFETY: The caller guarantees the size of the array.
    let mut wcs = unsafe { WcArray::new(wc, num_entries) };
    match cq.poll_cq(&mut wcs, EXPECT_RC) {
        Ok(()) => wcs.count(),
        Err(error) => error.to_errno(),
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn req_notify_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    flags: u32,
) -> c_int {
    // SAFETY: The core passes a live CQ.
    let cq = &unsafe { CqObject::<P>::data(cq) }.data;
    let report_missed_events = flags & bindings::IB_CQ_REPORT_MISSED_EVENTS != 0;
    from_result(|| Ok(cq.kernel_cq()?.req_notify_cq(report_missed_events).into()))
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn fill_res_cq_entry<P: Provider>(
    msg: *mut bindings::sk_buff,
    cq: *mut bindings::ib_cq,
) -> c_int {
    // SAFETY: The core passes a live CQ.
    let cq = &unsafe { CqObject::<P>::data(cq) }.data;
    // SAFETY: The core is building `msg`, and does not touch it during this call.
    unsafe { ResEntry::with(msg, |entry| cq.fill_res_cq_entry(entry)) }
}
