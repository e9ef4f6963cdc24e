// SPDX-License-Identifier: GPL-2.0

//! The handles by which commands name objects.

use std::collections::BTreeSet;

use crate::nic::Nic;
use crate::quirks::Quirk;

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

/// The lowest handle from `first` on that is not among `used`, which is in ascending order.
fn lowest_free<'a>(first: u64, used: impl IntoIterator<Item = &'a u64>) -> u64 {
    let taken = used
        .into_iter()
        .skip_while(|&&used| used < first)
        .zip(first..);
    first + taken.take_while(|(used, next)| *used == next).count() as u64
}

impl Nic {
    /// The lowest free handle of a kind.
    ///
    /// The kind is in its upper half, so a handle of the wrong kind, or one cut to 32 bits, is
    /// noticed.
    pub fn new_handle(&mut self, kind: HandleKind) -> u64 {
        let first = if self.use_quirk(Quirk::HandlesFromZero) {
            // Region 0 stands for none.
            u64::from(kind == HandleKind::DmaRegion)
        } else {
            0x4d41 << 48 | (kind as u64) << 32 | 1
        };
        let objects = &self.objects;
        match kind {
            HandleKind::Adapter => first,
            HandleKind::Cq => lowest_free(first, objects.cq_handles.keys()),
            HandleKind::Dm => lowest_free(first, objects.keys.device_memory.keys()),
            HandleKind::DmaRegion => lowest_free(first, objects.regions.keys()),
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
