// SPDX-License-Identifier: GPL-2.0

//! The handles by which firmware commands name objects.

use std::collections::BTreeSet;

use crate::nic::Nic;
use crate::quirks::Quirk;

/// "MA", in the top bits of every handle.
const HANDLE_MAGIC: u64 = 0x4d41 << 48;
const HANDLE_KIND_SHIFT: u32 = 32;

/// The kinds of object that have a handle.
#[derive(Clone, Copy, PartialEq)]
pub enum HandleKind {
    Adapter = 1,
    Cq,
    Dm,
    DmaRegion,
    Mr,
    Pd,
    Qp,
    WqObject,
}

/// The lowest handle, starting at `first`, that is not in `used`. `used` must be ascending.
fn lowest_free<'a>(first: u64, used: impl IntoIterator<Item = &'a u64>) -> u64 {
    let taken = used
        .into_iter()
        .skip_while(|&&used| used < first)
        .zip(first..);
    first + taken.take_while(|(used, next)| *used == next).count() as u64
}

impl Nic {
    /// Returns the lowest free handle of a kind.
    ///
    /// The upper half of a handle encodes its kind. So the model notices a handle of the wrong
    /// kind, or one that the driver has truncated to 32 bits.
    pub fn new_handle(&mut self, kind: HandleKind) -> u64 {
        let first = if self.use_quirk(Quirk::HandlesFromZero) {
            // 0 is `GDMA_INVALID_DMA_REGION`.
            u64::from(kind == HandleKind::DmaRegion)
        } else {
            HANDLE_MAGIC | (kind as u64) << HANDLE_KIND_SHIFT | 1
        };
        let objects = &self.objects;
        match kind {
            HandleKind::Adapter => first,
            HandleKind::Cq => lowest_free(first, objects.cq_handles.keys()),
            HandleKind::Dm => lowest_free(first, objects.mr_table.device_memory.keys()),
            HandleKind::DmaRegion => lowest_free(first, objects.dma_regions.keys()),
            HandleKind::Mr => lowest_free(first, objects.mr_handles.keys()),
            HandleKind::Pd => lowest_free(first, objects.pds.keys()),
            HandleKind::Qp => {
                let used: BTreeSet<u64> = objects.qps.values().map(|qp| qp.handle).collect();
                lowest_free(first, &used)
            }
            HandleKind::WqObject => lowest_free(first, objects.wq_objects.keys()),
        }
    }
}
