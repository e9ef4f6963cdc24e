// SPDX-License-Identifier: GPL-2.0

//! `create_qp` for a kernel client.
//!
//! `create_ud.rs` or `create_rc.rs` creates the QP in the firmware. This file then adds the locks
//! and the work item, and connects the QP to its CQs and to the QP table.

use gdma::{hw::Side, poll::QueueCompleter};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::AtomicFlag, Arc},
};

use super::{
    create_rc::create_rc,
    create_ud::{create_gsi, create_ud, UdQpSpec},
    error::KernelQpEvents,
    gsi::{GsiRestart, SendWatchdog},
    new_qp::NewQp,
    post::{WorkQueues, WrLimits},
    DestroyOnDrop, KernelQp, QpInner, QpLocked,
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
        let qp_num = new.qp.qp_num;
        Ok((Self::finish(rnic, init, new, gsi_spec)?, qp_num))
    }

    #[inline(never)]
    fn finish(
        rnic: &Rnic,
        init: QpInitAttr<'_, Device>,
        new: NewQp,
        gsi_spec: Option<KBox<UdQpSpec>>,
    ) -> Result<Self> {
        let (sq, rq, is_gsi) = (new.sq, new.rq, gsi_spec.is_some());
        let qp_num = new.qp.qp_num;
        let limits = WrLimits {
            qp_num,
            cap: init.cap,
            max_sge_rd: new.max_sge_rd,
        };
        let queues = WorkQueues::new(sq.posting, new.sq_type, rq.posting, new.rq_type, limits);
        let locked = QpLocked {
            qp: new.qp,
            gsi: None,
            table_entry: None,
            attachments: None,
            stop_unconfirmed: false,
        };
        let failed = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let inner = pin_init!(QpInner {
            queues <- queues,
            locked <- new_mutex!(locked, "QpInner::locked"),
            failed,
            no_restart: AtomicFlag::new(false),
        });
        let inner = DestroyOnDrop(Arc::pin_init(inner, GFP_KERNEL)?);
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
        let attach = |side, shadow, kind| {
            let key = inner.queues.key(side);
            let completer = QueueCompleter::new(key, shadow, qp_ref.clone(), kind);
            inner.queues.cq(side).attach(key, completer)
        };
        let attachments = [
            attach(Side::Send, sq.shadow, sq.kind)?,
            attach(Side::Recv, rq.shadow, rq.kind)?,
        ];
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
