// SPDX-License-Identifier: GPL-2.0

//! Memory keys: every byte of payload passes their checks of domain, rights and bounds.

mod fast;

use std::collections::BTreeMap;

pub use fast::{Fast, Registration, MAX_FAST_PAGES};

use crate::dma::{GuestMemory, Region};
use crate::queue::Sge;

pub const LOCAL_READ: u32 = 1 << 0;
pub const LOCAL_WRITE: u32 = 1 << 1;
pub const REMOTE_READ: u32 = 1 << 2;
pub const REMOTE_WRITE: u32 = 1 << 3;

/// What sets a remote key apart from its local key, so that a driver cannot swap them unnoticed.
pub const REMOTE_KEY: u32 = 1 << 31;
/// The byte of a key that the owner of a fast MR may change.
const TAG: u32 = 0xff;
/// The tag of every new MR.
pub const FIRST_TAG: u32 = 0x5a;

/// Where the bytes of a memory region are.
pub enum Backing {
    /// Anywhere: addresses are bus addresses.
    Bus,
    Pages(Region),
    /// In device memory, from `offset` on.
    Device {
        dm: u64,
        offset: u64,
    },
    /// Nowhere: a memory window, which no driver can bind yet.
    Window,
    /// Nowhere: a fast MR that is not registered.
    Free,
}

/// A memory region or window.
pub struct Mr {
    /// The id of its protection domain.
    pub pd: u32,
    pub rights: u32,
    /// The address by which requests name its first byte.
    pub start: u64,
    pub length: u64,
    pub backing: Backing,
    pub fast: Option<Fast>,
}

impl Mr {
    /// One that gives no access yet.
    pub fn empty(pd: u32, backing: Backing) -> Self {
        Self {
            pd,
            rights: 0,
            start: 0,
            length: 0,
            backing,
            fast: None,
        }
    }

    /// Local access to all of the guest's memory.
    pub fn bus(pd: u32) -> Self {
        Self {
            rights: LOCAL_READ | LOCAL_WRITE,
            length: u64::MAX,
            ..Self::empty(pd, Backing::Bus)
        }
    }
}

/// Why an access is denied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Denied {
    /// There is no such key in this protection domain.
    Key,
    Rights,
    Bounds,
}

/// The key table, and the device memory that keys may point into.
#[derive(Default)]
pub struct Keys {
    /// By the local key that each was created with.
    pub mrs: BTreeMap<u32, Mr>,
    /// By handle.
    pub device_memory: BTreeMap<u64, Vec<u8>>,
}

impl Keys {
    /// Checks an access that needs `right`, and returns the region and the offset in it.
    fn check(mrs: &BTreeMap<u32, Mr>, pd: u32, sge: Sge, right: u32) -> Result<(&Mr, u64), Denied> {
        let remote = right & (REMOTE_READ | REMOTE_WRITE) != 0;
        let key = if remote {
            sge.key ^ REMOTE_KEY
        } else {
            sge.key
        };
        let mr = match mrs.get(&(key & !TAG | FIRST_TAG)) {
            Some(mr) if mr.fast.is_some() => mr.is_registered_as(key).then_some(mr),
            _ => mrs.get(&key),
        };
        let mr = mr.filter(|mr| mr.pd == pd).ok_or(Denied::Key)?;
        if mr.rights & right == 0 {
            return Err(Denied::Rights);
        }
        let at = sge.address.checked_sub(mr.start).ok_or(Denied::Bounds)?;
        match at.checked_add(sge.length.into()) {
            Some(end) if end <= mr.length => Ok((mr, at)),
            _ => Err(Denied::Bounds),
        }
    }

    /// Reads the bytes that a list names. The key of an empty entry is not looked at.
    pub fn gather(
        &self,
        memory: &GuestMemory,
        pd: u32,
        sges: &[Sge],
        right: u32,
    ) -> Result<Vec<u8>, Denied> {
        let mut data = Vec::new();
        for &sge in sges.iter().filter(|sge| sge.length > 0) {
            let (mr, at) = Self::check(&self.mrs, pd, sge, right)?;
            let done = data.len();
            data.resize(done + sge.length as usize, 0);
            let part = &mut data[done..];
            match &mr.backing {
                Backing::Bus => memory.read(at, part),
                Backing::Pages(region) => region.read(memory, at, part),
                Backing::Device { dm, offset } => {
                    let bytes = self.device_memory.get(dm).ok_or(Denied::Key)?;
                    part.copy_from_slice(&bytes[(offset + at) as usize..][..part.len()]);
                }
                Backing::Window | Backing::Free => return Err(Denied::Key),
            }
        }
        Ok(data)
    }

    /// Spreads `data` over a list, which the caller has found long enough.
    pub fn scatter(
        &mut self,
        memory: &GuestMemory,
        pd: u32,
        sges: &[Sge],
        right: u32,
        mut data: &[u8],
    ) -> Result<(), Denied> {
        for &sge in sges {
            let (part, rest) = data.split_at(data.len().min(sge.length as usize));
            data = rest;
            if part.is_empty() {
                continue;
            }
            let (mr, at) = Self::check(
                &self.mrs,
                pd,
                Sge {
                    length: part.len() as u32,
                    ..sge
                },
                right,
            )?;
            match &mr.backing {
                Backing::Bus => memory.write(at, part),
                Backing::Pages(region) => region.write(memory, at, part),
                Backing::Device { dm, offset } => {
                    let bytes = self.device_memory.get_mut(dm).ok_or(Denied::Key)?;
                    bytes[(offset + at) as usize..][..part.len()].copy_from_slice(part);
                }
                Backing::Window | Backing::Free => return Err(Denied::Key),
            }
        }
        Ok(())
    }
}
