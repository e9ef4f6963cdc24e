// SPDX-License-Identifier: GPL-2.0

//! The registers in BAR0.

use crate::bits::le_value;
use crate::doorbell::{DB_PAGE_OFFSET, DB_PAGE_SIZE};
use crate::firmware::smc::SHMEM_SIZE;
use crate::nic::Nic;

const GDMA_REG_DB_PAGE_OFFSET: u64 = 0x08;
const GDMA_REG_DB_PAGE_SIZE: u64 = 0x10;
const GDMA_REG_SHM_OFFSET: u64 = 0x18;
/// The offset of the shared memory in BAR0. Drivers read it from `GDMA_REG_SHM_OFFSET`.
const SHMEM_OFFSET: u64 = 0x100;
const REGISTER_SIZE: usize = 8;

impl Nic {
    pub fn read_bar(&self, offset: u64, data: &mut [u8]) {
        for (byte, byte_offset) in data.iter_mut().zip(offset..) {
            let index_in_register = byte_offset % REGISTER_SIZE as u64;
            let register = self.read_register(byte_offset - index_in_register);
            *byte = register.to_le_bytes()[index_in_register as usize];
        }
    }

    fn read_register(&self, offset: u64) -> u64 {
        match offset {
            GDMA_REG_DB_PAGE_OFFSET => DB_PAGE_OFFSET,
            GDMA_REG_DB_PAGE_SIZE => DB_PAGE_SIZE,
            GDMA_REG_SHM_OFFSET => SHMEM_OFFSET,
            _ => shmem_index(offset, REGISTER_SIZE)
                .map_or(0, |index| le_value(&self.shmem[index..][..REGISTER_SIZE])),
        }
    }

    pub fn write_bar(&mut self, offset: u64, data: &[u8]) {
        if let Some(index) = shmem_index(offset, data.len()) {
            self.shmem[index..][..data.len()].copy_from_slice(data);
            if index + data.len() == SHMEM_SIZE {
                self.handle_smc_request();
            }
        } else if offset >= DB_PAGE_OFFSET && data.len() == REGISTER_SIZE {
            self.handle_doorbell(offset - DB_PAGE_OFFSET, le_value(data));
        } else {
            self.violations.report(format_args!(
                "stray write of {} bytes at {offset:#x} in BAR0",
                data.len()
            ));
        }
    }
}

/// Converts an offset in BAR0 to an index into the shared memory, if all `len` bytes lie in it.
fn shmem_index(offset: u64, len: usize) -> Option<usize> {
    offset
        .checked_sub(SHMEM_OFFSET)
        .map(|index| index as usize)
        .filter(|index| index + len <= SHMEM_SIZE)
}
