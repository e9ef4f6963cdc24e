// SPDX-License-Identifier: GPL-2.0

//! PCI configuration space. QEMU emulates the BAR registers and the MSI-X table itself.

use crate::msix::MSIX_VECTORS;

pub const CONFIG_SIZE: usize = 4096;
pub const BAR0_SIZE: u64 = 4 << 20;
pub const MSIX_BAR_SIZE: u64 = 4096;

const PCI_VENDOR_ID_MICROSOFT: u32 = 0x1414;
const MANA_PF_DEVICE_ID: u32 = 0x00b9;
const MANA_VF_DEVICE_ID: u32 = 0x00ba;

// Registers and their values, by their names in Linux's `pci_regs.h` and `pci_ids.h`.
const PCI_VENDOR_ID: usize = 0x00;
const PCI_DEVICE_ID: usize = 0x02;
const PCI_COMMAND: usize = 0x04;
const PCI_STATUS: usize = 0x06;
const PCI_STATUS_CAP_LIST: u32 = 0x10;
const PCI_CLASS_DEVICE: usize = 0x0a;
const PCI_CLASS_NETWORK_ETHERNET: u32 = 0x0200;
const PCI_BASE_ADDRESS_0: usize = 0x10;
const PCI_BASE_ADDRESS_4: usize = 0x20;
const PCI_BASE_ADDRESS_MEM_TYPE_64: u32 = 0x04;
const PCI_BASE_ADDRESS_MEM_PREFETCH: u32 = 0x08;
const PCI_SUBSYSTEM_VENDOR_ID: usize = 0x2c;
const PCI_SUBSYSTEM_ID: usize = 0x2e;
const PCI_CAPABILITY_LIST: usize = 0x34;
const PCI_CAP_LIST_NEXT: usize = 1;
const PCI_CAP_ID_EXP: u32 = 0x10;
const PCI_CAP_ID_MSIX: u32 = 0x11;

const EXP_CAP: usize = 0x40;
const PCI_EXP_FLAGS: usize = EXP_CAP + 0x02;
const EXP_VERSION_2_ENDPOINT: u32 = 2;
const PCI_EXP_DEVCAP: usize = EXP_CAP + 0x04;
const PCI_EXP_DEVCAP_FLR: u32 = 1 << 28;
const PCI_EXP_DEVCTL: usize = EXP_CAP + 0x08;
/// In the second byte of `PCI_EXP_DEVCTL`.
const PCI_EXP_DEVCTL_BCR_FLR: u8 = 0x80;

const MSIX_CAP: usize = 0x80;
const PCI_MSIX_FLAGS: usize = MSIX_CAP + 0x02;
const PCI_MSIX_TABLE: usize = MSIX_CAP + 0x04;
const PCI_MSIX_PBA: usize = MSIX_CAP + 0x08;
const MSIX_BAR: u32 = 4;

/// The configuration space of a MANA virtual function.
pub struct ConfigSpace([u8; CONFIG_SIZE]);

impl Default for ConfigSpace {
    fn default() -> Self {
        let bar_type = PCI_BASE_ADDRESS_MEM_TYPE_64 | PCI_BASE_ADDRESS_MEM_PREFETCH;
        let registers = [
            (PCI_VENDOR_ID, PCI_VENDOR_ID_MICROSOFT),
            (PCI_DEVICE_ID, MANA_VF_DEVICE_ID),
            (PCI_STATUS, PCI_STATUS_CAP_LIST),
            (PCI_CLASS_DEVICE, PCI_CLASS_NETWORK_ETHERNET),
            (PCI_BASE_ADDRESS_0, bar_type),
            (PCI_BASE_ADDRESS_4, bar_type),
            (PCI_SUBSYSTEM_VENDOR_ID, PCI_VENDOR_ID_MICROSOFT),
            (PCI_SUBSYSTEM_ID, MANA_PF_DEVICE_ID),
            (PCI_CAPABILITY_LIST, EXP_CAP as u32),
            (EXP_CAP, PCI_CAP_ID_EXP),
            (EXP_CAP + PCI_CAP_LIST_NEXT, MSIX_CAP as u32),
            (PCI_EXP_FLAGS, EXP_VERSION_2_ENDPOINT),
            (PCI_EXP_DEVCAP, PCI_EXP_DEVCAP_FLR),
            (MSIX_CAP, PCI_CAP_ID_MSIX),
            (PCI_MSIX_FLAGS, MSIX_VECTORS as u32 - 1),
            (PCI_MSIX_TABLE, MSIX_BAR),
            (PCI_MSIX_PBA, (MSIX_BAR_SIZE as u32 / 2) | MSIX_BAR),
        ];
        let mut bytes = [0; CONFIG_SIZE];
        // The offsets ascend, so a register narrower than four bytes does not overwrite the next.
        for (offset, value) in registers {
            bytes[offset..][..4].copy_from_slice(&u32::to_le_bytes(value));
        }
        Self(bytes)
    }
}

impl ConfigSpace {
    pub fn read(&self, offset: usize, data: &mut [u8]) {
        for (byte, index) in data.iter_mut().zip(offset..) {
            *byte = self.0.get(index).copied().unwrap_or(0);
        }
    }

    /// Returns whether the write asks for a function-level reset.
    pub fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let mut reset = false;
        for (&byte, index) in data.iter().zip(offset..) {
            if index == PCI_EXP_DEVCTL + 1 {
                reset = byte & PCI_EXP_DEVCTL_BCR_FLR != 0;
                self.0[index] = byte & !PCI_EXP_DEVCTL_BCR_FLR;
            } else if [PCI_COMMAND, PCI_COMMAND + 1, PCI_EXP_DEVCTL].contains(&index) {
                self.0[index] = byte;
            }
        }
        reset
    }
}
