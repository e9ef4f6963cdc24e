// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use kernel::{error::from_result, prelude::*, sync::Arc};

use super::{
    cq::CqObject,
    details::Details,
    device::provider,
    object::Object,
    pd::PdObject,
    qp_attr::{Attributes, Capacities, Change, QpType},
    udata::{self, Udata},
    upcall::{Grant, Upcall, WithUpcall},
    wq::IndirectionTable,
    wr::{Receives, Sends},
    Provider,
};
use crate::bindings;

/// A queue pair.
pub(crate) trait Qp<P: Provider>: Sized + Send + Sync {
    /// Creates a QP for the process behind `udata`, or else for the kernel. Returns it with its
    /// number. The creator is told the capacities that [`Self::query`] gives.
    fn create(
        provider: &P,
        init: QpInit<'_, P>,
        udata: Option<Udata<'_, P>>,
    ) -> Result<(Self, u32)>;

    /// Changes its state or attributes.
    fn modify(&self, change: &Change) -> Result;

    /// Its state and attributes.
    fn query(&self) -> Attributes;

    /// Posts sends. Runs in any context.
    fn post_sends(&self, sends: &mut Sends<'_, P>) -> Result;

    /// Posts receives. Runs in any context.
    fn post_receives(&self, receives: &mut Receives<'_>) -> Result;

    /// Gives the driver's details.
    fn describe(&self, details: &mut Details) -> Result;
}

/// What a QP is asked to be. User space can leave out any of the optional parts.
pub(crate) struct QpInit<'a, P: Provider> {
    /// The transport.
    pub(crate) qp_type: QpType,
    /// The protection domain.
    pub(crate) pd: &'a P::Pd,
    /// The PD's key for all memory. Only a PD of the kernel has one.
    pub(crate) dma_key: u32,
    /// The CQ of the send side.
    pub(crate) send_cq: Option<&'a P::Cq>,
    /// The CQ of the receive side.
    pub(crate) receive_cq: Option<&'a P::Cq>,
    /// The WQs to spread packets over, in place of a receive queue.
    pub(crate) table: Option<IndirectionTable<'a, P>>,
    /// The least that it must hold.
    pub(crate) capacities: Capacities,
    /// Every send is to be completed, whatever its flags.
    pub(crate) signal_all: bool,
    /// The port of a GSI QP. Others get theirs on the way to INIT.
    pub(crate) port: u32,
    /// Its name in completions.
    pub(crate) handle: QpHandle,
    /// The way to the consumer.
    pub(crate) events: EventHandler,
}

/// Names a QP in a completion. It gives no access to the QP.
#[derive(Clone, Copy)]
pub(crate) struct QpHandle(*mut bindings::ib_qp);

// SAFETY: The pointer is only handed back to the consumer, and never followed.
unsafe impl Send for QpHandle {}
// SAFETY: As above.
unsafe impl Sync for QpHandle {}

impl QpHandle {
    #[inline]
    pub(super) fn as_raw(self) -> *mut bindings::ib_qp {
        self.0
    }
}

/// The event handler of a QP's consumer.
pub(crate) struct EventHandler(Arc<Upcall<bindings::ib_qp>>);

impl EventHandler {
    /// Says that the QP has failed, unless it is being destroyed.
    ///
    /// This works in any context, but not inside a verb or under a lock that a verb takes.
    pub(crate) fn fatal(&self) {
        // SAFETY: The upcall gives a valid QP, whose handler expects these arguments.
        self.0.with(|qp| unsafe {
            let mut event = bindings::ib_event {
                device: (*qp).device,
                element: bindings::ib_event__bindgen_ty_1 {
                    qp: core::mem::ManuallyDrop::new(qp),
                },
                event: bindings::IB_EVENT_QP_FATAL,
            };
            if let Some(handler) = (*qp).event_handler {
                handler(&mut event, (*qp).qp_context);
            }
        });
    }
}

type QpObject<P> = Object<bindings::ib_qp, WithUpcall<bindings::ib_qp, <P as Provider>::Qp>>;

pub(super) fn install<P: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_qp = QpObject::<P>::SIZE;
    ops.create_qp = Some(create_qp::<P>);
    ops.modify_qp = Some(modify_qp::<P>);
    ops.query_qp = Some(query_qp::<P>);
    ops.destroy_qp = Some(QpObject::<P>::destroy);
    ops.post_send = Some(post_send::<P>);
    ops.post_recv = Some(post_recv::<P>);
    ops.fill_res_qp_entry = Some(fill_res_qp_entry::<P>);
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn create_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The grant is dropped with the object's data, or here, before the core frees it.
        let grant = unsafe { Grant::new(qp) }?;
        // SAFETY: The core passes a new object with its device and PD set, attributes that are
        // ours for the call, and this verb's udata. Each object that they name is null or live.
        let (provider, init, udata) = unsafe {
            let (device, pd, attr) = ((*qp).device, (*qp).pd, &*attr);
            let init = QpInit {
                qp_type: QpType::from_raw(attr.qp_type)?,
                pd: PdObject::<P>::optional(pd).ok_or(EINVAL)?,
                dma_key: (*pd).local_dma_lkey,
                send_cq: CqObject::<P>::optional(attr.send_cq).map(|cq| &cq.data),
                receive_cq: CqObject::<P>::optional(attr.recv_cq).map(|cq| &cq.data),
                table: IndirectionTable::from_raw(attr.rwq_ind_tbl),
                capacities: Capacities::from_raw(&attr.cap),
                signal_all: attr.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
                port: attr.port_num,
                handle: QpHandle(qp),
                events: EventHandler(grant.upcall()),
            };
            (provider::<P>(device), init, Udata::from_raw(device, udata))
        };
        let (data, number) = P::Qp::create(provider, init, udata)?;
        // SAFETY: The core allocated the object with the size that `install` gave, and leaves the
        // number and the capacities to the driver.
        unsafe {
            data.query().capacities.store(&mut (*attr).cap);
            (*qp).qp_num = number;
            QpObject::<P>::init(qp, WithUpcall { grant, data });
        }
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn modify_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a live QP, attributes that match the mask, and valid or no udata.
        let (qp, change) = unsafe {
            udata::expect_none(udata)?;
            (
                QpObject::<P>::data(qp),
                Change::from_raw(attr, mask as u32)?,
            )
        };
        qp.data.modify(&change)?;
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn query_qp<P: Provider>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    _mask: c_int,
    init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    // SAFETY: The core passes a live QP and two structs that are ours to write. They may be
    // uninitialised, and are copied to user space, so they are zeroed first, which is valid.
    unsafe {
        attr.write_bytes(0, 1);
        init.write_bytes(0, 1);
        QpObject::<P>::data(qp)
            .data
            .query()
            .store(&mut *attr, &mut *init);
        (*init).qp_type = (*qp).qp_type;
        (*init).qp_context = (*qp).qp_context;
        (*init).send_cq = (*qp).send_cq;
        (*init).recv_cq = (*qp).recv_cq;
    }
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn post_send<P: Provider>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    refused: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: The caller passes a live QP, and a valid list of the requests that its type takes.
    let (qp, mut sends) = unsafe { (QpObject::<P>::data(qp), Sends::new(first, (*qp).qp_type)) };
    let Err(error) = qp.data.post_sends(&mut sends) else {
        return 0;
    };
    // SAFETY: `ib_post_send` always passes a valid pointer.
    unsafe { refused.write(sends.remaining()) };
    error.to_errno()
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn post_recv<P: Provider>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    refused: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The caller passes a live QP and a valid list.
    let (qp, mut receives) = unsafe { (QpObject::<P>::data(qp), Receives::new(first)) };
    let Err(error) = qp.data.post_receives(&mut receives) else {
        return 0;
    };
    // SAFETY: `ib_post_recv` always passes a valid pointer.
    unsafe { refused.write(receives.remaining()) };
    error.to_errno()
}

/// # Safety
///
/// Only the RDMA core may call this, as the operation of that name for a device of `P`.
unsafe extern "C" fn fill_res_qp_entry<P: Provider>(
    message: *mut bindings::sk_buff,
    qp: *mut bindings::ib_qp,
) -> c_int {
    // SAFETY: The core passes the message that it is filling, and a live QP.
    unsafe {
        Details::fill(message, |details| {
            QpObject::<P>::data(qp).data.describe(details)
        })
    }
}
