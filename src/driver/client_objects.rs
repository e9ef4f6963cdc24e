// SPDX-License-Identifier: GPL-2.0

//! The firmware objects of the PDs and MRs of kernel clients.
//!
//! A client should destroy these before the device is unregistered. RDS keeps them for as long as
//! a socket holds an MR, and a firmware object holds up unbinding. So the device owns the firmware
//! objects, and destroys those that are left when it goes.

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};

use super::fw::FwObject;

/// The objects, under keys that rise in the order of their creation.
type Objects = Mutex<RBTree<u64, FwObject>>;

/// The device's table of objects. Dropping it destroys them.
pub(super) struct ClientObjects(Arc<Objects>);

impl ClientObjects {
    pub(super) fn new() -> Result<Self> {
        let objects = new_mutex!(RBTree::new(), "ClientObjects");
        Ok(Self(Arc::pin_init(objects, GFP_KERNEL)?))
    }

    /// Takes `object` over. It is destroyed when the result or `self` is dropped.
    pub(super) fn add(&self, object: FwObject) -> Result<ObjectRef> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let mut objects = self.0.lock();
        let newest = objects.cursor_back().map(|cursor| *cursor.current().0);
        let key = newest.map_or(0, |key| key.wrapping_add(1));
        objects.insert(node.into_node(key, object));
        Ok(ObjectRef::Client {
            _entry: Entry {
                objects: self.0.clone(),
                key,
            },
        })
    }
}

impl Drop for ClientObjects {
    fn drop(&mut self) {
        let mut left = core::mem::take(&mut *self.0.lock());
        // The newest goes first, so that an MR goes before its PD.
        while let Some(key) = left.cursor_back().map(|cursor| *cursor.current().0) {
            left.remove(&key);
        }
    }
}

/// The firmware object of a PD or an MR.
pub(super) enum ObjectRef {
    /// uverbs destroys the objects of a process when the device goes.
    Process {
        _object: FwObject,
    },
    Client {
        _entry: Entry,
    },
}

impl From<FwObject> for ObjectRef {
    fn from(_object: FwObject) -> Self {
        Self::Process { _object }
    }
}

/// An object in [`ClientObjects`].
pub(super) struct Entry {
    objects: Arc<Objects>,
    key: u64,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let _destroyed_after_unlocking = self.objects.lock().remove_node(&self.key);
    }
}
