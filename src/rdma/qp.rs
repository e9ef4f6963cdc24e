// SPDX-License-Identifier: GPL-2.0

//! Queue pairs. Their states and attributes are in [`qp_attr`](super::qp_attr).

use core::mem::ManuallyDrop;

use kernel::{prelude::*, sync::Arc};

use super::{
    device::provider,
    dmac,
    nldev::ResEntry,
    object::{create_verb, no_udata_io, verb, CqObject, PdObject, QpObject, WithHandler},
    qp_attr::{QpAttr, QpAttrChange, QpCap, QpType},
    send_wr::SendWrList,
    udata::Udata,
    wc::QpPointer,
    wq::RwqIndTable,
    wr::RecvWrList,
    Provider,
};
use crate::{
    bindings,
    kernel_ext::{
        refuse,
        revocable::{RevocablePtr, Revoker},
    },
    trace,
};

/// A queue pair.
pub(crate) trait Qp<P: Provider>: Sized + Send + Sync {
    /// Returns the QP and its `qp_num`. `udata` is `None` for a kernel client.
    ///
    /// The consumer is told the `cap` that [`Self::query_qp`] returns for the new QP.
    fn create_qp(
        provider: &P,
        attr: QpInitAttr<'_, P>,
        udata: Option<Udata<'_, P>>,
    ) -> Result<(Self, u32)>;

    fn modify_qp(&self, change: &QpAttrChange) -> Result;

    fn query_qp(&self) -> QpAttr;

    /// Runs in any context. On failure, the first work request left in `wrs` becomes `bad_wr`.
    fn post_send(&self, wrs: &mut SendWrList<'_, P>) -> Result;

    /// Runs in any context. On failure, the first work request left in `wrs` becomes `bad_wr`.
    fn post_recv(&self, wrs: &mut RecvWrList<'_>) -> Result;

    fn fill_res_qp_entry(&self, entry: &mut ResEntry) -> Result;
}

/// `struct ib_qp_init_attr`, and the PD. A process can omit any of the optional objects.
pub(crate) struct QpInitAttr<'a, P: Provider> {
    pub(crate) qp_type: QpType,
    pub(crate) pd: &'a P::Pd,
    /// The PD's key for all memory. It is only set in a PD of a kernel client.
    pub(crate) local_dma_lkey: u32,
    pub(crate) send_cq: Option<&'a P::Cq>,
    pub(crate) recv_cq: Option<&'a P::Cq>,
    pub(crate) rwq_ind_tbl: Option<RwqIndTable<'a, P>>,
    pub(crate) cap: QpCap,
    /// Whether `sq_sig_type` is `IB_SIGNAL_ALL_WR`.
    pub(crate) sq_sig_all: bool,
    /// Only set for a GSI QP. Other QPs get their port in the transition to INIT.
    pub(crate) port_num: u32,
    pub(crate) qp: QpPointer,
    pub(crate) event_handler: QpEventHandler,
}

/// The `event_handler` of a QP. It may outlive the QP, and then does nothing.
pub(crate) struct QpEventHandler(Arc<RevocablePtr<bindings::ib_qp>>);

impl QpEventHandler {
    /// Delivers `IB_EVENT_QP_FATAL`.
    ///
    /// This works in any context. The handler may call verbs, so do not call it from a verb or
    /// with a lock held that a verb takes.
    pub(crate) fn qp_fatal(&self) {
        // SAFETY: `with` passes a valid QP, and its handler expects these arguments in any context.
        self.0.with(|qp| unsafe {
            let mut event = bindings::ib_event {
                device: (*qp).device,
                element: bindings::ib_event__bindgen_ty_1 {
                    qp: ManuallyDrop::new(qp),
                },
                event: bindings::IB_EVENT_QP_FATAL,
            };
            if let Some(handler) = (*qp).event_handler {
                handler(&mut event, (*qp).qp_context);
            }
        });
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn create_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    init_attr: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    create_verb("create_qp", udata.is_null(), || {
        // SAFETY: The revoker is dropped before the core frees the QP: here on failure, and
        // otherwise in `destroy_qp`.
        let revoker = unsafe { Revoker::new(qp) }?;
        // SAFETY: The core has set the device and the PD of the new QP. It passes valid attributes
        // and the udata of this verb. The PD, the CQs and the table are each null or live.
        let (provider, attr, udata) = unsafe {
            let (device, pd, attr) = ((*qp).device, (*qp).pd, &*init_attr);
            let attr = QpInitAttr {
                qp_type: QpType::from_raw(attr.qp_type)?,
                pd: PdObject::<P>::data_or_none(pd)
                    .ok_or_else(|| refuse!(EINVAL, "the QP has no PD"))?,
                local_dma_lkey: (*pd).local_dma_lkey,
                send_cq: CqObject::<P>::data_or_none(attr.send_cq).map(|cq| &cq.data),
                recv_cq: CqObject::<P>::data_or_none(attr.recv_cq).map(|cq| &cq.data),
                rwq_ind_tbl: RwqIndTable::from_raw(attr.rwq_ind_tbl),
                cap: QpCap::from_raw(&attr.cap),
                sq_sig_all: attr.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
                port_num: attr.port_num,
                qp: QpPointer(qp),
                event_handler: QpEventHandler(revoker.share()),
            };
            (provider::<P>(device), attr, Udata::from_raw(device, udata))
        };
        let (data, qp_num) = P::Qp::create_qp(provider, attr, udata)?;
        // SAFETY: The core has allocated `size_ib_qp` bytes, and the QP is not live yet. Setting
        // `cap` and `qp_num` is the driver's job.
        unsafe {
            data.query_qp().cap.write_to(&mut (*init_attr).cap);
            (*qp).qp_num = qp_num;
            QpObject::<P>::init(qp, WithHandler { revoker, data });
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn modify_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    attr_mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live QP, null or valid udata, and attributes in which the fields
    // that the mask selects are set. `from_raw` has checked that an address has a GRH.
    verb("modify_qp", || unsafe {
        no_udata_io(udata)?;
        let mut change = QpAttrChange::from_raw(attr, attr_mask as u32)?;
        if let Some(ah_attr) = change.ah_attr.as_mut().filter(|_| udata.is_null()) {
            if ah_attr.dmac == [0; 6] {
                ah_attr.dmac = dmac::resolve(&raw const (*attr).ah_attr.grh)?;
            }
        }
        QpObject::<P>::data(qp).data.modify_qp(&change)?;
        Ok(())
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn query_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    _attr_mask: c_int,
    init_attr: *mut bindings::ib_qp_init_attr,
) -> c_int {
    // SAFETY: The core passes a live QP, and two structs that only this call accesses. They may be
    // uninitialised, so they are zeroed before they are borrowed. Zero is valid for all fields.
    unsafe {
        attr.write_bytes(0, 1);
        init_attr.write_bytes(0, 1);
        let current = QpObject::<P>::data(qp).data.query_qp();
        current.write_to(&mut *attr, &mut *init_attr);
        (*init_attr).qp_type = (*qp).qp_type;
        (*init_attr).qp_context = (*qp).qp_context;
        (*init_attr).send_cq = (*qp).send_cq;
        (*init_attr).recv_cq = (*qp).recv_cq;
    }
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn post_send<P: Provider>(
    qp: *mut bindings::ib_qp,
    wr: *const bindings::ib_send_wr,
    bad_wr: *mut *const bindings::ib_send_wr,
) -> c_int {
    use bindings::{IB_QPT_GSI, IB_QPT_MAX, IB_QPT_RC, IB_QPT_UD};
    // SAFETY: The caller of `ib_post_send` passes a live QP, and each arm passes on its type.
    unsafe {
        match (*qp).qp_type {
            IB_QPT_RC => post_send_on::<P, IB_QPT_RC>(qp, wr, bad_wr),
            IB_QPT_UD => post_send_on::<P, IB_QPT_UD>(qp, wr, bad_wr),
            IB_QPT_GSI => post_send_on::<P, IB_QPT_GSI>(qp, wr, bad_wr),
            _ => post_send_on::<P, IB_QPT_MAX>(qp, wr, bad_wr),
        }
    }
}

/// The QP's type is a constant here, so each instance has only the code for that type.
///
/// # Safety
///
/// As for [`post_send`]. `QP_TYPE` must be the type of `qp`, or `IB_QPT_MAX`.
#[inline(never)]
unsafe fn post_send_on<P: Provider, const QP_TYPE: u32>(
    qp: *mut bindings::ib_qp,
    wr: *const bindings::ib_send_wr,
    bad_wr: *mut *const bindings::ib_send_wr,
) -> c_int {
    if trace::is_on() {
        // SAFETY: The caller passes a live QP and a valid list, and nothing is posted yet.
        unsafe { bindings::rs_trace_post_send(qp, wr) };
    }
    // SAFETY: The caller of `ib_post_send` passes a live QP, and a valid list of work requests of
    // the structs that the QP's type requires.
    let (qp, mut wrs) = unsafe { (QpObject::<P>::data(qp), SendWrList::new(wr, QP_TYPE)) };
    let Err(error) = qp.data.post_send(&mut wrs) else {
        return 0;
    };
    // SAFETY: `ib_post_send` always passes a valid `bad_wr`.
    unsafe { bad_wr.write(wrs.bad_wr()) };
    error.to_errno()
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn post_recv<P: Provider>(
    qp: *mut bindings::ib_qp,
    wr: *const bindings::ib_recv_wr,
    bad_wr: *mut *const bindings::ib_recv_wr,
) -> c_int {
    if trace::is_on() {
        // SAFETY: The caller passes a live QP and a valid list, and nothing is posted yet.
        unsafe { bindings::rs_trace_post_recv(qp, wr) };
    }
    // SAFETY: The caller of `ib_post_recv` passes a live QP and a valid list of work requests.
    let (qp, mut wrs) = unsafe { (QpObject::<P>::data(qp), RecvWrList::new(wr)) };
    let Err(error) = qp.data.post_recv(&mut wrs) else {
        return 0;
    };
    // SAFETY: `ib_post_recv` always passes a valid `bad_wr`.
    unsafe { bad_wr.write(wrs.bad_wr()) };
    error.to_errno()
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of the same name on a device of `P`.
pub(super) unsafe extern "C" fn fill_res_qp_entry<P: Provider>(
    msg: *mut bindings::sk_buff,
    qp: *mut bindings::ib_qp,
) -> c_int {
    // SAFETY: The core passes a live QP.
    let qp = &unsafe { QpObject::<P>::data(qp) }.data;
    // SAFETY: The core is building `msg`, and does not touch it during this call.
    unsafe { ResEntry::with(msg, |entry| qp.fill_res_qp_entry(entry)) }
}
