// SPDX-License-Identifier: GPL-2.0

//! Ownership of an interrupt handler, which a reset can also remove.

use kernel::{prelude::*, sync::Arc};

use super::{
    device::GdmaDev,
    vector::{InterruptHandler, Vector, VectorEntry},
};
use crate::kernel_ext::refuse;

/// A handler on an MSI-X vector, until this is dropped or its function is detached.
///
/// Dropping it waits for a running call of the handler, and may sleep.
pub(crate) struct Interrupt {
    entry_id: usize,
    /// The vector's index in the MSI-X table.
    pub(crate) msix_index: u32,
    mdev: Arc<GdmaDev>,
}

impl Interrupt {
    pub(crate) fn new(
        mdev: &Arc<GdmaDev>,
        vector: Vector,
        handler: Arc<dyn InterruptHandler>,
    ) -> Result<Self> {
        let mut entries = mdev.vector_entries.lock();
        if !mdev.is_attached() {
            return Err(refuse!(ENODEV, "the device is being reset"));
        }
        // SAFETY: The function is attached, and `detach` drops the entries under this lock.
        let entry = unsafe { VectorEntry::new(mdev, vector, handler) }?;
        let (entry_id, msix_index) = (entry.id(), entry.msix_index());
        entries.push(entry, GFP_KERNEL)?;
        Ok(Self {
            entry_id,
            msix_index,
            mdev: mdev.clone(),
        })
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        (self.mdev.vector_entries.lock()).retain(|entry| entry.id() != self.entry_id);
    }
}
