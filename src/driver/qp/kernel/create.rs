// SPDX-License-Identifier: GPL-2.0

//! `create_qp` for a kernel client.
//!
//! `create_ud.rs` or `create_rc.rs` creates the QP in the firmware. This file then adds
//! the work item, and connects the QP to its CQs and to the QP table.

use gdma::{hw::Side, poll::QueueCompleter};
use kernel::{prelude::*, sync::Arc};

use super::{
    create_rc::create_rc,
    create_ud::{create_gsi, create_ud, UdQpSpec},
    error::KernelQpEvents,
    gsi::{GsiRestart, SendWatchdog},
    new_qp::NewQp,
    KernelQp,
};
use crate::{
    driver::{
        device::Device,
        platform::{QpErrorSignal, QpRef},
        rnic::Rnic,
    },
    kernel_ext::work::new_owned_work,
    rdma::{qp::QpInitAttr, qp_attr::QpType},
};

impl KernelQp {
    /// Returns the QP and its `qp_num`.
    #[inline(never)]
    pub(crate) fn create(device: &Device, mut init: QpInitAttr<'_, Device>) -> Result<(Self, u32)> {
        let rnic = device.rnic()?;
        let mut gsi_spec = None;
        let new = match init.qp_type {
            QpType::Rc => create_rc(device, &mut init)?,
            QpType::Gsi => {
                let (new, spec) = create_gsi(rnic, &mut init)?;
                gsi_spec = Some(spec);
                new
            }
            _ => create_ud(rnic, &mut init)?,
        };
        let qp_num = new.inner.0.queues.limits.qp_num;
        Ok((Self::finish(rnic, init, new, gsi_spec)?, qp_num))
    }

    #[inline(never)]
    fn finish(
        rnic: &Rnic,
        init: QpInitAttr<'_, Device>,
        new: NewQp,
        gsi_spec: Option<KBox<UdQpSpec>>,
    ) -> Result<Self> {
        let (inner, [sq, rq], is_gsi) = (new.inner, new.polling, gsi_spec.is_some());
        let qp_num = inner.0.queues.limits.qp_num;
        // Restarting a GSI QP allocates memory, which a reclaim work item must not do.
        let error_work = if is_gsi {
            new_owned_work!(System, inner.0.clone())?
        } else {
            new_owned_work!(Reclaim, inner.0.clone())?
        };
        let qp = Self {
            error_work,
            inner,
            is_gsi,
        };

        let inner = &qp.inner.0;
        let error = QpErrorSignal {
            failed: inner.failed.clone(),
            work: qp.error_work.handle(),
        };
        let qp_ref = QpRef {
            qp: init.qp,
            qp_num,
            error: Arc::new(error, GFP_KERNEL)?,
        };
        let events = KernelQpEvents {
            inner: inner.clone(),
            error: qp_ref.error.clone(),
            event_handler: init.event_handler,
            gsi_watchdog: is_gsi.then(SendWatchdog::new),
        };
        let events = Arc::new(events, GFP_KERNEL)?;
        let attach = |side, (shadow, kind)| {
            let key = inner.queues.key(side);
            let completer = QueueCompleter::new(key, shadow, qp_ref.clone(), kind);
            inner.queues.cq(side).attach(key, completer)
        };
        let attachments = [attach(Side::Send, sq)?, attach(Side::Recv, rq)?];
        let table_entry = rnic.qps.add(&rnic.fw.mdev.log, new.rq_id, events.clone())?;
        let gsi = gsi_spec.map(|spec| GsiRestart::new(rnic, init.port_num, spec, qp_ref, events));
        let gsi = gsi.transpose()?;

        let mut locked = inner.locked.lock();
        locked.attachments = Some(attachments);
        locked.table_entry = Some(table_entry);
        locked.gsi = gsi;
        drop(locked);
        Ok(qp)
    }
}
