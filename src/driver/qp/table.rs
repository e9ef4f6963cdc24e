// SPDX-License-Identifier: GPL-2.0

//! All QPs of the RNIC, for the rare events that come without a CQ.

use gdma::wire::{QueueId, QueueKey, Side};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::{Arc, SpinLockIrq},
};

use crate::driver::eq::FatalListener;
use crate::mana::RemovalListener;

/// Hears what happens to a QP. It is called under a spinlock.
pub(super) trait QpListener: Send + Sync {
    /// The device has given up on the QP.
    fn failed(&self);

    /// See [`RemovalListener::device_stopped`].
    fn device_stopped(&self);

    /// See [`RemovalListener::check_progress`]. Only a GSI QP gets this call.
    fn check_progress(&self) {}
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    /// The key of a QP's receive queue.
    Queue(QueueKey),
    /// The port of a GSI QP. That has no queue while it is being replaced.
    GsiPort(u32),
}

/// The QPs.
#[pin_data]
pub(in crate::driver) struct QpTable {
    #[pin]
    listeners: SpinLockIrq<RBTree<Key, Arc<dyn QpListener>>>,
}

impl QpTable {
    pub(in crate::driver) fn new() -> Result<Arc<Self>> {
        let table =
            pin_init!(Self { listeners <- new_spinlock_irq!(RBTree::new(), "QpTable::listeners") });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// Adds the QP whose receive queue is `id`. Fails if the firmware gave that id out twice.
    pub(super) fn add(
        self: &Arc<Self>,
        id: QueueId,
        listener: Arc<dyn QpListener>,
    ) -> Result<Listing> {
        self.insert(Key::Queue(QueueKey::new(Side::Receive, id)), listener)
    }

    /// Adds the GSI QP of `port` a second time, so that removal finds it whatever its queues are.
    pub(super) fn add_gsi(
        self: &Arc<Self>,
        port: u32,
        listener: Arc<dyn QpListener>,
    ) -> Result<Listing> {
        self.insert(Key::GsiPort(port), listener)
    }

    fn insert(self: &Arc<Self>, key: Key, listener: Arc<dyn QpListener>) -> Result<Listing> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        match self.listeners.lock().entry(key) {
            Entry::Vacant(entry) => entry.insert(listener.clone(), node),
            Entry::Occupied(_) => return Err(EPROTO),
        };
        Ok(Listing {
            table: self.clone(),
            key,
        })
    }
}

impl RemovalListener for QpTable {
    fn device_stopped(&self) {
        for listener in self.listeners.lock().values() {
            listener.device_stopped();
        }
    }

    fn check_progress(&self) {
        for (key, listener) in self.listeners.lock().iter() {
            if let Key::GsiPort(_) = key {
                listener.check_progress();
            }
        }
    }
}

impl FatalListener for QpTable {
    fn qp_failed(&self, id: QueueId) {
        if let Some(listener) = self
            .listeners
            .lock()
            .get(&Key::Queue(QueueKey::new(Side::Receive, id)))
        {
            listener.failed();
        }
    }
}

/// A QP's entry in the table. Dropping it waits for a call of the listener.
///
/// Drop it before the firmware frees the id.
pub(super) struct Listing {
    table: Arc<QpTable>,
    key: Key,
}

impl Drop for Listing {
    fn drop(&mut self) {
        let _freed_after_unlocking = self.table.listeners.lock().remove_node(&self.key);
    }
}
