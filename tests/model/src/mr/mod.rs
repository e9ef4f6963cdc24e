// SPDX-License-Identifier: GPL-2.0

//! Memory regions and their keys. Every access to payload is checked for PD, access flags and
//! bounds.

pub mod fast;

use std::collections::BTreeMap;

use crate::dma_region::DmaRegion;
use crate::guest_memory::GuestMemory;
use crate::queue::wqe::Sge;
use fast::FastMrState;

/// `enum gdma_mr_access_flags`, and the two flags that only a REG_MR has.
pub mod access {
    pub const LOCAL_READ: u32 = 1 << 0;
    pub const LOCAL_WRITE: u32 = 1 << 1;
    pub const REMOTE_READ: u32 = 1 << 2;
    pub const REMOTE_WRITE: u32 = 1 << 3;
    const REMOTE_ATOMIC: u32 = 1 << 4;
    const BIND_MW: u32 = 1 << 5;
    pub const MAY_INVALIDATE: u32 = 1 << 6;
    pub const FAST_MR: u32 = 1 << 7;

    /// The flags that the command to create an MR accepts.
    pub const ALL: u32 =
        LOCAL_READ | LOCAL_WRITE | REMOTE_READ | REMOTE_WRITE | REMOTE_ATOMIC | BIND_MW;
}

/// An rkey is its lkey with this bit set, so that the model notices a driver that swaps them.
pub const RKEY_BIT: u32 = 1 << 31;
/// The bits of a key that identify the MR start at this bit.
pub const KEY_INDEX_SHIFT: u32 = 8;
/// The low byte of a key is its tag, which a REG_MR may change.
const KEY_TAG_MASK: u32 = 0xff;
/// The tag of every new MR.
pub const INITIAL_KEY_TAG: u32 = 0x5a;

/// The memory behind an MR.
pub enum Backing {
    /// All of guest memory: addresses are guest physical addresses.
    Gpa,
    Pages(DmaRegion),
    /// The device memory with the handle `dm`, from `offset` on.
    Dm {
        dm: u64,
        offset: u64,
    },
    /// None: this is a memory window, and no driver can bind one.
    Window {
        is_type_2: bool,
    },
    /// None: this is a fast MR that is not registered.
    Unregistered,
}

/// A memory region or window.
pub struct Mr {
    /// The id of its protection domain.
    pub pd: u32,
    pub access_flags: u32,
    /// The address by which requests refer to the MR's first byte.
    pub iova: u64,
    pub length: u64,
    pub backing: Backing,
    pub fast: Option<FastMrState>,
}

impl Mr {
    /// An MR that allows no access.
    pub fn empty(pd: u32, backing: Backing) -> Self {
        Self {
            pd,
            access_flags: 0,
            iova: 0,
            length: 0,
            backing,
            fast: None,
        }
    }

    /// An MR for local access to all of guest memory.
    pub fn gpa(pd: u32) -> Self {
        Self {
            access_flags: access::LOCAL_READ | access::LOCAL_WRITE,
            length: u64::MAX,
            ..Self::empty(pd, Backing::Gpa)
        }
    }

    pub fn with_pages(pd: u32, access_flags: u32, iova: u64, region: DmaRegion) -> Self {
        Self {
            access_flags,
            iova,
            length: region.length,
            ..Self::empty(pd, Backing::Pages(region))
        }
    }
}

/// Why an access is denied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccessError {
    /// There is no such key in this protection domain.
    Key,
    /// The MR lacks the access flag that is needed.
    Rights,
    Bounds,
}

/// The MRs of a NIC, and the device memory that they may point into.
#[derive(Default)]
pub struct MrTable {
    /// By the lkey that the MR was created with.
    pub mrs: BTreeMap<u32, Mr>,
    /// By handle.
    pub device_memory: BTreeMap<u64, Vec<u8>>,
}

impl MrTable {
    /// Checks an access, and returns the MR and the offset of the access in it.
    fn check_access(
        mrs: &BTreeMap<u32, Mr>,
        pd: u32,
        sge: Sge,
        needed_access: u32,
    ) -> Result<(&Mr, u64), AccessError> {
        let remote = needed_access & (access::REMOTE_READ | access::REMOTE_WRITE) != 0;
        let key = if remote {
            sge.mem_key ^ RKEY_BIT
        } else {
            sge.mem_key
        };
        // A fast MR is stored under its initial tag, and is valid only under its current one.
        let mr = match mrs.get(&(key & !KEY_TAG_MASK | INITIAL_KEY_TAG)) {
            Some(mr) if mr.fast.is_some() => mr.is_registered_as(key).then_some(mr),
            _ => mrs.get(&key),
        };
        let mr = mr.filter(|mr| mr.pd == pd).ok_or(AccessError::Key)?;
        if mr.access_flags & needed_access == 0 {
            return Err(AccessError::Rights);
        }
        let offset_in_mr = sge
            .address
            .checked_sub(mr.iova)
            .ok_or(AccessError::Bounds)?;
        match offset_in_mr.checked_add(sge.size.into()) {
            Some(end) if end <= mr.length => Ok((mr, offset_in_mr)),
            _ => Err(AccessError::Bounds),
        }
    }

    /// Reads the buffers of `sges`. The key of an empty SGE is not checked.
    pub fn gather(
        &self,
        memory: &GuestMemory,
        pd: u32,
        sges: &[Sge],
        needed_access: u32,
    ) -> Result<Vec<u8>, AccessError> {
        let mut data = Vec::new();
        for &sge in sges.iter().filter(|sge| sge.size > 0) {
            let (mr, offset_in_mr) = Self::check_access(&self.mrs, pd, sge, needed_access)?;
            let done = data.len();
            data.resize(done + sge.size as usize, 0);
            let part = &mut data[done..];
            match &mr.backing {
                Backing::Gpa => memory.read(offset_in_mr, part),
                Backing::Pages(region) => region.read(memory, offset_in_mr, part),
                Backing::Dm { dm, offset } => {
                    let bytes = self.device_memory.get(dm).ok_or(AccessError::Key)?;
                    part.copy_from_slice(&bytes[(offset + offset_in_mr) as usize..][..part.len()]);
                }
                Backing::Window { .. } | Backing::Unregistered => return Err(AccessError::Key),
            }
        }
        Ok(data)
    }

    /// Writes `data` to the buffers of `sges`. The caller must have checked that they are large
    /// enough.
    pub fn scatter(
        &mut self,
        memory: &GuestMemory,
        pd: u32,
        sges: &[Sge],
        needed_access: u32,
        mut data: &[u8],
    ) -> Result<(), AccessError> {
        for &sge in sges {
            let (part, rest) = data.split_at(data.len().min(sge.size as usize));
            data = rest;
            if part.is_empty() {
                continue;
            }
            let (mr, offset_in_mr) = Self::check_access(
                &self.mrs,
                pd,
                Sge {
                    size: part.len() as u32,
                    ..sge
                },
                needed_access,
            )?;
            match &mr.backing {
                Backing::Gpa => memory.write(offset_in_mr, part),
                Backing::Pages(region) => region.write(memory, offset_in_mr, part),
                Backing::Dm { dm, offset } => {
                    let bytes = self.device_memory.get_mut(dm).ok_or(AccessError::Key)?;
                    bytes[(offset + offset_in_mr) as usize..][..part.len()].copy_from_slice(part);
                }
                Backing::Window { .. } | Backing::Unregistered => return Err(AccessError::Key),
            }
        }
        Ok(())
    }
}
