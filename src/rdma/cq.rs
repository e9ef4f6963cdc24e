// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use kernel::{error::from_result, prelude::*, sync::Arc};

use super::{
    details::Details,
    device::provider,
    object::Object,
    udata::Udata,
    upcall::{Grant, Upcall, WithUpcall},
    wc::Completions,
    Provider,
};
use crate::bindings;

/// A completion queue.
pub(crate) trait Cq<P>: Sized + Send + Sync {
    /// What a CQ of the kernel is polled through.
    type Polled: Polled;

    /// Creates a CQ for the process behind `udata`, or else for the kernel. Returns it with the
    /// number of entries that it really has.
    fn create(provider: &P, init: CqInit, udata: Option<Udata<'_, P>>) -> Result<(Self, u32)>;

    /// Fails unless it is a CQ of the kernel. Runs in any context.
    fn polled(&self) -> Result<&Self::Polled>;

    /// Gives the driver's details.
    fn describe(&self, details: &mut Details) -> Result;
}

/// A CQ that the kernel polls.
pub(crate) trait Polled {
    /// Whether [`Self::poll`] can be skipped, as it would find nothing. Runs in any context.
    fn is_idle(&self) -> bool;

    /// Fills `completions` as far as there are any. Runs in any context.
    fn poll(&self, completions: &mut Completions<'_>) -> Result;

    /// Asks for one call of the handler at the next completion. Runs in any context.
    ///
    /// With `report_missed`, returns whether completions are waiting already. A request for
    /// solicited completions only is served as one for all.
    fn arm(&self, report_missed: bool) -> bool;
}

/// What a CQ is asked to be.
pub(crate) struct CqInit {
    /// The least number of entries.
    pub(crate) entries: u32,
    /// The completion vector. The core does not check it for kernel clients.
    pub(crate) vector: u32,
    /// The way to the consumer.
    pub(crate) handler: CompletionHandler,
}

/// The completion handler of a CQ's consumer.
pub(crate) struct CompletionHandler(Arc<Upcall<bindings::ib_cq>>);

impl CompletionHandler {
    /// For a CQ of a process: whether it has a completion channel.
    pub(crate) fn has_channel(&self) -> bool {
        // SAFETY: The upcall gives a valid CQ, whose context is set before it is created.
        self.holds(|cq| unsafe { !(*cq).cq_context.is_null() })
    }

    /// Whether the CQ has an event in its completion channel that the process has not read.
    pub(crate) fn has_unread_event(&self) -> bool {
        // SAFETY: The upcall gives a valid CQ.
        self.holds(|cq| unsafe { bindings::rs_ib_cq_has_unread_event(cq) })
    }

    /// Whether the CQ is still there, and `condition` is true of it.
    fn holds(&self, condition: impl FnOnce(*mut bindings::ib_cq) -> bool) -> bool {
        let mut result = false;
        self.0.with(|cq| result = condition(cq));
        result
    }

    /// Calls the handler, while the CQ is there to take it. No two calls overlap.
    ///
    /// This works in any context, but not inside a verb or under a lock that a verb takes.
    pub(crate) fn call(&self) {
        // SAFETY: The upcall gives a valid CQ, whose handler expects these arguments.
        self.0.with(|cq| unsafe {
            if let Some(handler) = (*cq)
                .comp_handler
                .filter(|_| bindings::rs_ib_cq_takes_events(cq))
            {
                handler(cq, (*cq).cq_context);
            }
        });
    }
}

pub(super) type CqObject<P> =
    Object<bindings::ib_cq, WithUpcall<bindings::ib_cq, <P as Provider>::Cq>>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_cq = CqObject::<P>::SIZE;
    ops.create_cq = Some(create_cq::<P>);
    ops.pre_destroy_cq = Some(pre_destroy_cq::<P>);
    ops.destroy_cq = Some(CqObject::<P>::destroy);
    ops.poll_cq = Some(poll_cq::<P>);
    ops.fill_res_cq_entry = Some(fill_res_cq_entry::<P>);
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn create_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    attr: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a new object with its device set, valid attributes, and this
        // verb's bundle, which is null for the kernel.
        let (provider, attr, udata) = unsafe {
            let udata = Udata::from_raw((*cq).device, bindings::rs_uverbs_driver_udata(bundle));
            (provider::<P>((*cq).device), &*attr, udata)
        };
        // SAFETY: The grant is dropped with the object's data, or here, before the core frees it.
        let grant = unsafe { Grant::new(cq) }?;
        let init = CqInit {
            entries: attr.cqe,
            vector: attr.comp_vector,
            handler: CompletionHandler(grant.upcall()),
        };
        let (data, entries) = P::Cq::create(provider, init, udata)?;
        // SAFETY: The core allocated the object with the size that `install` gave, and leaves
        // `cqe` to the driver.
        unsafe {
            (*cq).cqe = entries.try_into()?;
            CqObject::<P>::init(cq, WithUpcall { grant, data });
        }
        Ok(0)
    })
}

/// Stops the handler before the core cancels the polling that the handler would start again.
///
/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn pre_destroy_cq<P: Provider>(cq: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The core passes a live CQ.
    unsafe { CqObject::<P>::data(cq) }.grant.revoke();
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn poll_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    budget: c_int,
    array: *mut bindings::ib_wc,
) -> c_int {
    // SAFETY: The caller passes a live CQ.
    match unsafe { CqObject::<P>::data(cq) }.data.polled() {
        Ok(cq) if cq.is_idle() => 0,
        // SAFETY: The caller passes room for `budget` completions.
        Ok(cq) => unsafe { fill(cq, budget, array) },
        Err(error) => error.to_errno(),
    }
}

/// The rest of [`poll_cq`]. It stands apart so that an idle poll needs no stack frame.
///
/// # Safety
///
/// `array` must have room for `budget` completions.
#[inline(never)]
unsafe fn fill(cq: &impl Polled, budget: c_int, array: *mut bindings::ib_wc) -> c_int {
    // SAFETY: The caller vouches for the array.
    let mut completions = unsafe { Completions::new(array, budget) };
    match cq.poll(&mut completions) {
        Ok(()) => completions.count(),
        Err(error) => error.to_errno(),
    }
}

/// # Safety
///
/// Only the trampoline of the operation of that name may call this, for a device of `P`.
pub(super) unsafe extern "C" fn req_notify_cq<P: Provider>(
    cq: *mut bindings::ib_cq,
    flags: u32,
) -> c_int {
    // SAFETY: The caller passes a live CQ.
    let cq = unsafe { CqObject::<P>::data(cq) };
    let report_missed = flags & bindings::IB_CQ_REPORT_MISSED_EVENTS != 0;
    from_result(|| Ok(cq.data.polled()?.arm(report_missed).into()))
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn fill_res_cq_entry<P: Provider>(
    message: *mut bindings::sk_buff,
    cq: *mut bindings::ib_cq,
) -> c_int {
    // SAFETY: The core passes the message that it is filling, and a live CQ.
    unsafe {
        Details::fill(message, |details| {
            CqObject::<P>::data(cq).data.describe(details)
        })
    }
}
