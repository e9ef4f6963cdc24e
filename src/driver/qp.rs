// SPDX-License-Identifier: GPL-2.0

//! Queue pairs. This file only picks the kind.

mod connected;
mod control;
mod datagram;
mod half;
mod in_kernel;
mod post;
mod raw;
mod reliable;
mod table;

use kernel::prelude::*;

use super::{device::Device, limits};
use crate::rdma::{
    self,
    nldev::ResEntry,
    qp::QpInitAttr,
    qp_attr::{QpAttr, QpAttrChange, QpType},
    send_wr::SendWrList,
    udata::Udata,
    wr::RecvWrList,
};
use connected::ConnectedQp;
pub(super) use in_kernel::Alarm;
use in_kernel::KernelQp;
use raw::RawQp;
pub(super) use table::QpTable;

/// A queue pair.
pub(crate) struct Qp(Kind);

enum Kind {
    /// UD, GSI or RC, for the kernel.
    Kernel(KernelQp),
    /// RC or UC, for a process.
    Connected(ConnectedQp),
    /// Raw packets, for a process.
    Raw(RawQp),
}

impl Qp {
    /// The QP as the kernel posts to it.
    #[inline]
    fn of_kernel(&self) -> Result<&KernelQp> {
        match &self.0 {
            Kind::Kernel(qp) => Ok(qp),
            _ => Err(EINVAL),
        }
    }
}

impl rdma::qp::Qp<Device> for Qp {
    fn create_qp(
        device: &Device,
        mut init: QpInitAttr<'_, Device>,
        udata: Option<Udata<'_, Device>>,
    ) -> Result<(Self, u32)> {
        init.cap = limits::grant_qp(&device.attributes, &init)?;
        // None of these is inlined, or their stack frames would add up.
        let (kind, number) = match (init.qp_type, udata) {
            (QpType::Ud | QpType::Gsi | QpType::Rc, None) => {
                KernelQp::create(device, init).map(|(qp, number)| (Kind::Kernel(qp), number))?
            }
            (QpType::Rc | QpType::Uc, Some(udata)) => ConnectedQp::create(device, init, udata)
                .map(|(qp, number)| (Kind::Connected(qp), number))?,
            (QpType::RawPacket, Some(udata)) if !device.is_rnic() => {
                let qp = RawQp::create(device, init, udata)?;
                let number = qp.number();
                (Kind::Raw(qp), number)
            }
            (_, Some(_)) => return Err(EOPNOTSUPP),
            (_, None) => return Err(EINVAL),
        };
        Ok((Self(kind), number))
    }

    fn modify_qp(&self, change: &QpAttrChange) -> Result {
        match &self.0 {
            Kind::Kernel(qp) => qp.modify(change),
            Kind::Connected(qp) => qp.modify(change),
            Kind::Raw(_) => Err(EOPNOTSUPP),
        }
    }

    fn query_qp(&self) -> QpAttr {
        match &self.0 {
            Kind::Kernel(qp) => qp.query(),
            Kind::Connected(qp) => qp.query(),
            Kind::Raw(qp) => qp.query(),
        }
    }

    #[inline]
    fn post_send(&self, sends: &mut SendWrList<'_, Device>) -> Result {
        self.of_kernel()?.queues().post_sends(sends)
    }

    #[inline]
    fn post_recv(&self, receives: &mut RecvWrList<'_>) -> Result {
        self.of_kernel()?.queues().post_receives(receives)
    }

    fn fill_res_qp_entry(&self, details: &mut ResEntry) -> Result {
        self.of_kernel()
            .map_or(Ok(()), |qp| qp.queues().describe(details))
    }
}
