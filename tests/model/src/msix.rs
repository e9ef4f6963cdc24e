// SPDX-License-Identifier: GPL-2.0

//! MSI-X interrupts, which reach QEMU through eventfds.

use std::fs::File;
use std::io::Write;

pub const MSIX_VECTORS: usize = 33;

pub struct MsixVectors {
    eventfds: [Option<File>; MSIX_VECTORS],
    /// The vectors that were raised while they had no eventfd.
    pending: [bool; MSIX_VECTORS],
}

impl Default for MsixVectors {
    fn default() -> Self {
        Self {
            eventfds: [const { None }; MSIX_VECTORS],
            pending: [false; MSIX_VECTORS],
        }
    }
}

impl MsixVectors {
    /// Sets the eventfds of `count` vectors from `start` on. Vectors beyond the end of `eventfds`
    /// get none. A `count` of 0 turns MSI-X off.
    pub fn connect(&mut self, start: usize, count: usize, eventfds: Vec<File>) {
        if count == 0 {
            *self = Self::default();
        }
        let mut eventfds = eventfds.into_iter();
        for vector in (start..MSIX_VECTORS).take(count) {
            self.eventfds[vector] = eventfds.next();
            if self.pending[vector] {
                self.raise(vector);
            }
        }
    }

    pub fn raise(&mut self, vector: usize) {
        let sent = self.eventfds[vector]
            .as_ref()
            .is_some_and(|mut fd| fd.write_all(&1u64.to_ne_bytes()).is_ok());
        self.pending[vector] = !sent;
    }
}
