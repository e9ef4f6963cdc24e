// SPDX-License-Identifier: GPL-2.0

//! Queue pairs. This file passes each verb on to one of the three kinds of QP.
//!
//! `qp/attr.rs` sends the attributes of `modify_qp` to the firmware, for all QPs of the RNIC.

mod attr;
mod create;
mod kernel;
mod raw;
mod user;

use ::kernel::prelude::*;
use gdma::hw::wqe::MAX_UD_SEND_SGE;

use self::{kernel::KernelQp, raw::RawQp, user::UserQp};
use super::{device::Device, limits::log_exceeded_limits};
use crate::{
    kernel_ext::refuse,
    rdma::{
        self,
        nldev::ResEntry,
        qp::QpInitAttr,
        qp_attr::{QpAttr, QpAttrChange, QpCap, QpType},
        query::DeviceAttr,
        send_wr::SendWrList,
        udata::Udata,
        wr::RecvWrList,
    },
};

pub(crate) struct Qp(QpKind);

enum QpKind {
    /// A kernel client's UD, GSI or RC QP.
    Kernel(KernelQp),
    /// A process's RC or UC QP.
    User(UserQp),
    /// A process's raw packet QP.
    Raw(RawQp),
}

impl Qp {
    fn create(
        device: &Device,
        init: QpInitAttr<'_, Device>,
        udata: Option<Udata<'_, Device>>,
    ) -> Result<(Self, u32)> {
        // These functions are not inlined, so that their stack frames do not add up.
        let (kind, qp_num) = match (init.qp_type, udata) {
            (QpType::Ud | QpType::Gsi | QpType::Rc, None) => {
                let (qp, qp_num) = KernelQp::create(device, init)?;
                (QpKind::Kernel(qp), qp_num)
            }
            (QpType::Rc | QpType::Uc, Some(udata)) => {
                let (qp, qp_num) = UserQp::create(device, init, udata)?;
                (QpKind::User(qp), qp_num)
            }
            (QpType::RawPacket, Some(udata)) if !device.is_rnic() => {
                let qp = RawQp::create(device, init, udata)?;
                let qp_num = qp.qp_num();
                (QpKind::Raw(qp), qp_num)
            }
            (qp_type, Some(_)) => {
                return Err(refuse!(
                    EOPNOTSUPP,
                    "a process cannot create a {qp_type:?} QP on this device"
                ))
            }
            (qp_type, None) => {
                return Err(refuse!(EINVAL, "the kernel cannot create a {qp_type:?} QP"))
            }
        };
        Ok((Self(kind), qp_num))
    }

    #[inline]
    fn kernel_qp(&self) -> Result<&KernelQp> {
        match &self.0 {
            QpKind::Kernel(qp) => Ok(qp),
            _ => Err(refuse_user_qp()),
        }
    }
}

#[cold]
#[inline(never)]
fn refuse_user_qp() -> Error {
    refuse!(EINVAL, "the kernel cannot post to the QP of a process")
}

impl rdma::qp::Qp<Device> for Qp {
    fn create_qp(
        device: &Device,
        mut init: QpInitAttr<'_, Device>,
        udata: Option<Udata<'_, Device>>,
    ) -> Result<(Self, u32)> {
        init.cap = granted_cap(&device.attr, &init)?;
        let cap = init.cap;
        Self::create(device, init, udata).inspect_err(|_| log_exceeded_cap(&device.attr, &cap))
    }

    fn modify_qp(&self, change: &QpAttrChange) -> Result {
        match &self.0 {
            QpKind::Kernel(qp) => qp.modify_qp(change),
            QpKind::User(qp) => qp.modify_qp(change),
            QpKind::Raw(_) => Err(refuse!(
                EOPNOTSUPP,
                "a raw packet QP has no state to change"
            )),
        }
    }

    fn query_qp(&self) -> QpAttr {
        match &self.0 {
            QpKind::Kernel(qp) => qp.query_qp(),
            QpKind::User(qp) => qp.query_qp(),
            QpKind::Raw(qp) => qp.query_qp(),
        }
    }

    #[inline(always)]
    fn post_send(&self, wrs: &mut SendWrList<'_, Device>) -> Result {
        self.kernel_qp()?.queues().post_send(wrs)
    }

    #[inline]
    fn post_recv(&self, wrs: &mut RecvWrList<'_>) -> Result {
        self.kernel_qp()?.queues().post_recv(wrs)
    }

    fn fill_res_qp_entry(&self, entry: &mut ResEntry) -> Result {
        match &self.0 {
            QpKind::Kernel(qp) => qp.queues().fill_res_qp_entry(entry),
            _ => Ok(()),
        }
    }
}

/// The `cap` that a new QP gets, and that its creator is told.
///
/// The sizes of an RNIC's QP are left for the firmware to check, which may accept more than it
/// reports.
fn granted_cap(limits: &DeviceAttr, init: &QpInitAttr<'_, Device>) -> Result<QpCap> {
    // Neither this driver nor rdma-core's provider can post inline data. Programs such as rsockets
    // ask for some and then adapt to what they get, so a refusal would stop them needlessly.
    let mut cap = QpCap {
        max_inline_data: 0,
        ..init.cap
    };
    match init.qp_type {
        // The firmware never sees the `cap` of a raw packet QP, so it is checked here.
        QpType::RawPacket => {
            if cap.max_send_wr > limits.max_qp_wr || cap.max_send_sge > limits.max_send_sge {
                log_exceeded_cap(limits, &cap);
                return Err(EINVAL);
            }
            // Packets arrive on the WQs of an RSS QP, which has no SQ.
            (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
            if init.rwq_ind_tbl.is_some() {
                (cap.max_send_wr, cap.max_send_sge) = (0, 0);
            }
        }
        // A client may ask for the device's `max_send_sge`, which only RC and UC sends can have.
        QpType::Ud | QpType::Gsi if cap.max_send_sge <= limits.max_send_sge => {
            cap.max_send_sge = cap.max_send_sge.min(MAX_UD_SEND_SGE);
        }
        _ => {}
    }
    Ok(cap)
}

fn log_exceeded_cap(limits: &DeviceAttr, cap: &QpCap) {
    log_exceeded_limits(&[
        (
            "max_send_wr",
            cap.max_send_wr,
            "max_qp_wr",
            limits.max_qp_wr,
        ),
        (
            "max_recv_wr",
            cap.max_recv_wr,
            "max_qp_wr",
            limits.max_qp_wr,
        ),
        (
            "max_send_sge",
            cap.max_send_sge,
            "max_send_sge",
            limits.max_send_sge,
        ),
        (
            "max_recv_sge",
            cap.max_recv_sge,
            "max_recv_sge",
            limits.max_recv_sge,
        ),
    ]);
}
