// SPDX-License-Identifier: GPL-2.0

//! Memory regions, memory windows and memory on the device.

use gdma::command::{
    memory::{AllocateDeviceMemory, CreateKey, KeyCreated, Rights},
    Handle,
};
use kernel::prelude::*;

use super::{
    device::Device,
    firmware::Object,
    memory::{create_on, Region},
    page_list::PageList,
    pd::Pd,
};
use crate::rdma::{
    self,
    mr::{Access, Keys, Subject},
    umem::UserMemory,
};

/// A memory region or window.
#[expect(dead_code, reason = "each is held only to be destroyed")]
#[expect(private_interfaces, reason = "only the driver looks inside")]
pub(crate) enum Mr {
    /// One that keeps pages of a process pinned.
    Pinning(Object<1>),
    /// One that the kernel registers with work requests.
    Fast(Object, PageList),
    /// Any other.
    Plain(Object),
}

impl Mr {
    /// The pages of a fast region.
    #[inline]
    pub(super) fn page_list(&self) -> Result<&PageList> {
        match self {
            Self::Fast(_, pages) => Ok(pages),
            _ => Err(EINVAL),
        }
    }
}

impl rdma::mr::Mr<Device> for Mr {
    fn create(device: &Device, pd: &Pd, subject: Subject<'_, Device>) -> Result<(Self, Keys)> {
        let mut page_list = None;
        let command = match subject {
            Subject::User {
                memory,
                address,
                access,
            } => return register(device, pd, memory, address, access),
            Subject::AllMemory(access) if access.is_within(&[Access::LOCAL_WRITE]) => {
                CreateKey::all_memory(pd.handle)
            }
            Subject::AllMemory(_) => return Err(EINVAL),
            Subject::Device {
                memory,
                offset,
                length,
                access,
            } => {
                let rights = rights(access).ok_or(EOPNOTSUPP)?;
                CreateKey::on_device(pd.handle, memory.handle, offset, length, rights)
            }
            Subject::Fast(pages) => {
                page_list = Some(PageList::new(device, pages)?);
                CreateKey::fast(pd.handle, pages)
            }
            Subject::WindowType1 => CreateKey::window_type_1(pd.handle),
            Subject::WindowType2 => CreateKey::window_type_2(pd.handle),
        };
        let (created, object) = device.firmware.create(&command)?;
        let mr = match page_list {
            Some(pages) => Self::Fast(object, pages),
            None => Self::Plain(object),
        };
        Ok((mr, keys(&created)))
    }

    fn clear_pages(&self, page_size: u64) -> Result {
        self.page_list()?.clear(page_size)
    }

    #[inline]
    fn add_page(&self, address: u64) -> Result {
        self.page_list()?.add(address)
    }
}

fn register(
    device: &Device,
    pd: &Pd,
    memory: UserMemory<'_>,
    address: u64,
    access: Access,
) -> Result<(Mr, Keys)> {
    // The two verbs have always differed in this errno.
    let rights = rights(access).ok_or(if memory.is_dma_buf() {
        EOPNOTSUPP
    } else {
        EINVAL
    })?;
    let umem = memory.pin(device.attributes.page_sizes, address)?;
    let mut region = Region::of_umem(&device.firmware, umem)?;
    let command = if access.has(Access::ZERO_BASED) {
        CreateKey::zero_based(pd.handle, region.handle()?, rights)
    } else {
        CreateKey::at_address(pd.handle, region.handle()?, address, rights)
    };
    let (created, object) = create_on(&device.firmware, &command, [&mut region])?;
    Ok((Mr::Pinning(object), keys(&created)))
}

/// The rights for `access`, unless it asks for something that the device lacks.
#[inline]
pub(super) fn rights(access: Access) -> Option<Rights> {
    let known = [
        Access::LOCAL_WRITE,
        Access::REMOTE_READ,
        Access::REMOTE_WRITE,
        Access::REMOTE_ATOMIC,
        Access::BIND,
        Access::ZERO_BASED,
    ];
    access.is_within(&known).then(|| Rights {
        local_write: access.has(Access::LOCAL_WRITE),
        remote_read: access.has(Access::REMOTE_READ),
        remote_write: access.has(Access::REMOTE_WRITE),
        remote_atomic: access.has(Access::REMOTE_ATOMIC),
        bind: access.has(Access::BIND),
    })
}

fn keys(created: &KeyCreated) -> Keys {
    Keys {
        local: created.local_key,
        remote: created.remote_key,
    }
}

/// Memory on the device.
pub(crate) struct DeviceMemory {
    handle: Handle,
    _object: Object,
}

impl rdma::mr::Dm<Device> for DeviceMemory {
    fn allocate(device: &Device, length: u64, alignment: u32, flags: u32) -> Result<Self> {
        let (handle, object) = device.firmware.create(&AllocateDeviceMemory {
            length,
            alignment,
            flags,
        })?;
        Ok(Self {
            handle,
            _object: object,
        })
    }
}
