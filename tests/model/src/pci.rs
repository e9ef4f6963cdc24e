// SPDX-License-Identifier: GPL-2.0

//! PCI configuration space and MSI-X. QEMU emulates the BAR registers and the MSI-X table itself.

use std::fs::File;
use std::io::Write;

pub const CONFIG_SIZE: usize = 4096;
pub const BAR0_SIZE: u64 = 4 << 20;
pub const MSIX_BAR_SIZE: u64 = 4096;
pub const VECTORS: usize = 33;

const COMMAND: usize = 0x04;
const EXPRESS: usize = 0x40;
const DEVICE_CONTROL: usize = EXPRESS + 8;
const MSIX: usize = 0x80;
const MSIX_BAR: u32 = 4;

/// The configuration space of a MANA virtual function.
pub struct ConfigSpace([u8; CONFIG_SIZE]);

impl Default for ConfigSpace {
    fn default() -> Self {
        let words = [
            (0x00, 0x00ba_1414),                               // device and vendor
            (COMMAND, 1 << 20),                                // there is a capability list
            (0x08, 0x0200_0000),                               // Ethernet controller
            (0x10, 0xc),                                       // BAR0: 64-bit, prefetchable
            (0x20, 0xc),                                       // BAR4: the same
            (0x2c, 0x00b9_1414),                               // subsystem
            (0x34, EXPRESS as u32),                            // first capability
            (EXPRESS, 2 << 16 | (MSIX as u32) << 8 | 0x10),    // PCI Express 2, endpoint
            (EXPRESS + 4, 1 << 28),                            // function-level reset
            (MSIX, (VECTORS as u32 - 1) << 16 | 0x11),         // MSI-X
            (MSIX + 4, MSIX_BAR),                              // its table
            (MSIX + 8, (MSIX_BAR_SIZE as u32 / 2) | MSIX_BAR), // its pending bits
        ];
        let mut bytes = [0; CONFIG_SIZE];
        for (offset, value) in words {
            bytes[offset..][..4].copy_from_slice(&u32::to_le_bytes(value));
        }
        Self(bytes)
    }
}

impl ConfigSpace {
    pub fn read(&self, offset: usize, data: &mut [u8]) {
        for (byte, at) in data.iter_mut().zip(offset..) {
            *byte = self.0.get(at).copied().unwrap_or(0);
        }
    }

    /// Returns whether the write asks for a function-level reset.
    pub fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let mut reset = false;
        for (&byte, at) in data.iter().zip(offset..) {
            if at == DEVICE_CONTROL + 1 {
                reset = byte & 0x80 != 0;
                self.0[at] = byte & 0x7f;
            } else if [COMMAND, COMMAND + 1, DEVICE_CONTROL].contains(&at) {
                self.0[at] = byte;
            }
        }
        reset
    }
}

/// The MSI-X vectors.
pub struct Interrupts {
    eventfds: [Option<File>; VECTORS],
    /// Vectors that were raised while QEMU was not listening.
    pending: [bool; VECTORS],
}

impl Default for Interrupts {
    fn default() -> Self {
        Self {
            eventfds: [const { None }; VECTORS],
            pending: [false; VECTORS],
        }
    }
}

impl Interrupts {
    /// Gives `count` vectors new eventfds, or none. A count of 0 turns MSI-X off.
    pub fn connect(&mut self, start: usize, count: usize, eventfds: Vec<File>) {
        if count == 0 {
            *self = Self::default();
        }
        let mut eventfds = eventfds.into_iter();
        for vector in (start..VECTORS).take(count) {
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
