// SPDX-License-Identifier: GPL-2.0

//! The table of the RNIC's QPs, for fatal events and for removal. Polling does not use it.

use gdma::hw::{QueueId, QueueKey, Side};
use kernel::{
    fmt, new_spinlock_irq,
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::{Arc, SpinLockIrq},
};

use crate::{
    incident::{Incident, IncidentLog},
    kernel_ext::refuse,
};

/// Receives the events of a QP, under the table's spinlock.
pub(super) trait QpListener: Send + Sync {
    fn qp_num(&self) -> u32;

    /// The device has moved the QP to the error state.
    fn on_fatal_event(&self);

    /// The whole device has stopped, so it will complete no more WRs.
    fn device_stopped(&self);

    /// A GSI QP gets this call every few seconds while the device is being unregistered.
    fn check_progress(&self) {}
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum QpKey {
    /// Fatal events identify a QP by its RQ.
    Rq(QueueKey),
    /// A GSI QP has no RQ while it is being replaced, so it has a second entry, under its port.
    GsiPort(u32),
}

impl QpKey {
    fn rq(id: QueueId) -> Self {
        Self::Rq(QueueKey::new(Side::Recv, id))
    }
}

#[pin_data]
pub(super) struct QpTable {
    #[pin]
    qps: SpinLockIrq<RBTree<QpKey, Arc<dyn QpListener>>>,
}

impl QpTable {
    pub(super) fn new() -> Result<Arc<Self>> {
        let table = pin_init!(Self { qps <- new_spinlock_irq!(RBTree::new(), "QpTable::qps") });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// Adds a QP. Fails if the firmware gave `rq_id` out twice.
    pub(super) fn add(
        self: &Arc<Self>,
        log: &IncidentLog,
        rq_id: QueueId,
        qp: Arc<dyn QpListener>,
    ) -> Result<QpTableEntry> {
        let entry = self.insert(QpKey::rq(rq_id), qp)?;
        entry.ok_or_else(|| {
            log.bad_reply(fmt!("a new QP has the RQ {}, which is in use", rq_id.get()))
        })
    }

    /// Adds the second entry of a GSI QP, by which removal always finds it.
    pub(super) fn add_gsi(
        self: &Arc<Self>,
        port_num: u32,
        qp: Arc<dyn QpListener>,
    ) -> Result<QpTableEntry> {
        let entry = self.insert(QpKey::GsiPort(port_num), qp)?;
        entry.ok_or_else(|| refuse!(EPROTO, "port {port_num} has a GSI QP already"))
    }

    /// Returns `None` if `key` is taken.
    fn insert(
        self: &Arc<Self>,
        key: QpKey,
        qp: Arc<dyn QpListener>,
    ) -> Result<Option<QpTableEntry>> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        match self.qps.lock().entry(key) {
            Entry::Vacant(entry) => entry.insert(qp.clone(), node),
            Entry::Occupied(_) => return Ok(None),
        };
        Ok(Some(QpTableEntry {
            table: self.clone(),
            key,
        }))
    }

    pub(super) fn on_fatal_event(&self, log: &IncidentLog, rq_id: QueueId) {
        let id = rq_id.get();
        let report = |what: fmt::Arguments<'_>| log.report(Incident::FatalEvent, what);
        match self.qps.lock().get(&QpKey::rq(rq_id)) {
            Some(qp) => {
                report(fmt!(
                    "QP {}, RQ {id}: the device reports QP_FATAL",
                    qp.qp_num()
                ));
                qp.on_fatal_event();
            }
            None => report(fmt!(
                "RQ {id}: the device reports QP_FATAL for an unknown or destroyed QP"
            )),
        }
    }

    pub(super) fn device_stopped(&self) {
        for qp in self.qps.lock().values() {
            qp.device_stopped();
        }
    }

    pub(super) fn check_progress(&self) {
        for (key, qp) in self.qps.lock().iter() {
            if let QpKey::GsiPort(_) = key {
                qp.check_progress();
            }
        }
    }
}

/// A QP's entry in the table. Dropping it waits for a running call of the listener.
///
/// Drop it before the firmware frees the id of the RQ.
pub(super) struct QpTableEntry {
    table: Arc<QpTable>,
    key: QpKey,
}

impl Drop for QpTableEntry {
    fn drop(&mut self) {
        let _freed_after_unlocking = self.table.qps.lock().remove_node(&self.key);
    }
}
