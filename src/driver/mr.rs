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
    mr::{AccessFlag, AccessFlags, DmMrAttr, MrKeys, MwType},
    umem::UserRange,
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
    fn get_dma_mr(device: &Device, pd: &Pd, access: AccessFlags) -> Result<(Self, MrKeys)> {
        if !AccessFlags::from(AccessFlag::LocalWrite).contains_all(access) {
            return Err(EINVAL);
        }
        create_plain(device, &CreateKey::all_memory(pd.handle))
    }

    fn reg_user_mr(
        device: &Device,
        pd: &Pd,
        range: UserRange<'_>,
        iova: u64,
        access: AccessFlags,
    ) -> Result<(Self, MrKeys)> {
        register(device, pd, range, iova, access)
    }

    fn reg_dm_mr(
        device: &Device,
        pd: &Pd,
        dm: &DeviceMemory,
        attr: DmMrAttr,
    ) -> Result<(Self, MrKeys)> {
        let rights = rights(attr.access_flags).ok_or(EOPNOTSUPP)?;
        let command = CreateKey::on_device(pd.handle, dm.handle, attr.offset, attr.length, rights);
        create_plain(device, &command)
    }

    fn alloc_mr(device: &Device, pd: &Pd, max_num_sg: u32) -> Result<(Self, MrKeys)> {
        let pages = PageList::new(device, max_num_sg)?;
        let command = CreateKey::fast(pd.handle, max_num_sg);
        let (created, object) = device.firmware.create(&command)?;
        Ok((Self::Fast(object, pages), keys(&created)))
    }

    fn alloc_mw(device: &Device, pd: &Pd, mw_type: MwType) -> Result<(Self, MrKeys)> {
        let command = match mw_type {
            MwType::Type1 => CreateKey::window_type_1(pd.handle),
            MwType::Type2 => CreateKey::window_type_2(pd.handle),
        };
        create_plain(device, &command)
    }

    fn begin_map_mr_sg(&self, page_size: u64) -> Result {
        self.page_list()?.clear(page_size)
    }

    #[inline]
    fn set_page(&self, address: u64) -> Result {
        self.page_list()?.add(address)
    }
}

fn create_plain(device: &Device, command: &CreateKey) -> Result<(Mr, MrKeys)> {
    let (created, object) = device.firmware.create(command)?;
    Ok((Mr::Plain(object), keys(&created)))
}

fn register(
    device: &Device,
    pd: &Pd,
    memory: UserRange<'_>,
    address: u64,
    access: AccessFlags,
) -> Result<(Mr, MrKeys)> {
    // The two verbs have always differed in this errno.
    let rights = rights(access).ok_or(if memory.is_dmabuf() {
        EOPNOTSUPP
    } else {
        EINVAL
    })?;
    let umem = memory.pin(device.attributes.page_size_cap, address)?;
    let mut region = Region::of_umem(&device.firmware, umem)?;
    let command = if access.contains(AccessFlag::ZeroBased) {
        CreateKey::zero_based(pd.handle, region.handle()?, rights)
    } else {
        CreateKey::at_address(pd.handle, region.handle()?, address, rights)
    };
    let (created, object) = create_on(&device.firmware, &command, [&mut region])?;
    Ok((Mr::Pinning(object), keys(&created)))
}

/// The rights for `access`, unless it asks for something that the device lacks.
#[inline]
pub(super) fn rights(access: AccessFlags) -> Option<Rights> {
    use AccessFlag::*;
    let known = LocalWrite | RemoteRead | RemoteWrite | RemoteAtomic | MwBind | ZeroBased;
    known.contains_all(access).then(|| Rights {
        local_write: access.contains(LocalWrite),
        remote_read: access.contains(RemoteRead),
        remote_write: access.contains(RemoteWrite),
        remote_atomic: access.contains(RemoteAtomic),
        bind: access.contains(MwBind),
    })
}

fn keys(created: &KeyCreated) -> MrKeys {
    MrKeys {
        lkey: created.local_key,
        rkey: created.remote_key,
    }
}

/// Memory on the device.
pub(crate) struct DeviceMemory {
    handle: Handle,
    _object: Object,
}

impl rdma::mr::Dm<Device> for DeviceMemory {
    fn alloc_dm(device: &Device, length: u64, alignment: u32, flags: u32) -> Result<Self> {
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
