// SPDX-License-Identifier: GPL-2.0

//! Memory regions (MRs), memory windows (MWs) and device memory (DM).

mod page_list;

use gdma::hw::cmd::{
    memory::{AllocDm, CreateMr, MrAccess, MrCreated},
    Handle,
};
use kernel::prelude::*;

use super::{
    device::Device,
    dma_region::{create_with_regions, DmaRegion},
    fw::FwObject,
    pd::Pd,
};
use crate::{
    kernel_ext::refuse,
    rdma::{
        self,
        mr::{AccessFlag, AccessFlags, DmMrAttr, MrKeys, MwType},
        sg_list::{Mapped, SgList},
        umem::UserRange,
    },
};
use page_list::PageList;

/// An MR or an MW.
pub(crate) struct Mr {
    _fw_object: FwObject,
    /// Only an MR from `alloc_mr` has one.
    page_list: Option<PageList>,
}

impl Mr {
    fn new(created: (MrCreated, FwObject), page_list: Option<PageList>) -> (Self, MrKeys) {
        let (MrCreated { lkey, rkey, .. }, _fw_object) = created;
        (
            Self {
                _fw_object,
                page_list,
            },
            MrKeys { lkey, rkey },
        )
    }

    #[inline]
    pub(super) fn page_list(&self) -> Option<&PageList> {
        self.page_list.as_ref()
    }
}

impl rdma::mr::Mr<Device> for Mr {
    fn get_dma_mr(device: &Device, pd: &Pd, access: AccessFlags) -> Result<(Self, MrKeys)> {
        if !AccessFlags::from(AccessFlag::LocalWrite).contains_all(access) {
            return Err(refuse!(
                EINVAL,
                "access {:#x} is more than the local write that a DMA MR can have",
                u32::from(access)
            ));
        }
        Ok(Self::new(
            device.fw.create(&CreateMr::dma(pd.handle))?,
            None,
        ))
    }

    fn reg_user_mr(
        device: &Device,
        pd: &Pd,
        range: UserRange<'_>,
        iova: u64,
        access: AccessFlags,
    ) -> Result<(Self, MrKeys)> {
        // In the C driver, `reg_user_mr_dmabuf` and `reg_user_mr` differ in this errno.
        let unsupported = if range.is_dmabuf() {
            EOPNOTSUPP
        } else {
            EINVAL
        };
        let mr_access = checked_access(access, unsupported)?;
        let umem = range.pin(device.attr.page_size_cap, iova)?;
        let mut region = DmaRegion::from_umem(&device.fw, umem)?;
        let command = if access.contains(AccessFlag::ZeroBased) {
            CreateMr::zero_based(pd.handle, region.handle()?, mr_access)
        } else {
            CreateMr::at_iova(pd.handle, region.handle()?, iova, mr_access)
        };
        let created = create_with_regions(&device.fw, &command, &mut [&mut region])?;
        Ok(Self::new(created, None))
    }

    fn reg_dm_mr(device: &Device, pd: &Pd, dm: &Dm, attr: DmMrAttr) -> Result<(Self, MrKeys)> {
        let access = checked_access(attr.access_flags, EOPNOTSUPP)?;
        let command = CreateMr::on_dm(pd.handle, dm.handle, attr.offset, attr.length, access);
        Ok(Self::new(device.fw.create(&command)?, None))
    }

    fn alloc_mr(device: &Device, pd: &Pd, max_num_sg: u32) -> Result<(Self, MrKeys)> {
        let page_list = PageList::new(device, max_num_sg)?;
        let command = CreateMr::fast_reg(pd.handle, max_num_sg);
        Ok(Self::new(device.fw.create(&command)?, Some(page_list)))
    }

    fn alloc_mw(device: &Device, pd: &Pd, mw_type: MwType) -> Result<(Self, MrKeys)> {
        let command = match mw_type {
            MwType::Type1 => CreateMr::mw_type_1(pd.handle),
            MwType::Type2 => CreateMr::mw_type_2(pd.handle),
        };
        Ok(Self::new(device.fw.create(&command)?, None))
    }

    #[inline]
    fn map_mr_sg(&self, sg_list: SgList<'_>, sg_offset: u32, page_size: u64) -> Result<Mapped> {
        let page_list = self
            .page_list()
            .ok_or_else(|| refuse!(EINVAL, "the MR is not from alloc_mr"))?;
        page_list.map(sg_list, sg_offset, page_size)
    }
}

#[inline(always)]
fn supported_access() -> AccessFlags {
    use AccessFlag::*;
    LocalWrite | RemoteRead | RemoteWrite | RemoteAtomic | MwBind | ZeroBased
}

/// Fails with `error` if the device does not support one of the flags.
fn checked_access(access: AccessFlags, error: Error) -> Result<MrAccess> {
    if supported_access().contains_all(access) {
        return Ok(mr_access(access));
    }
    let (access, supported) = (u32::from(access), u32::from(supported_access()));
    Err(refuse!(
        error,
        "access {access:#x} has flags outside the supported {supported:#x}"
    ))
}

/// The device's form of an MR's access flags.
#[inline(always)]
fn mr_access(access: AccessFlags) -> MrAccess {
    use AccessFlag::*;
    MrAccess {
        local_write: access.contains(LocalWrite),
        remote_read: access.contains(RemoteRead),
        remote_write: access.contains(RemoteWrite),
        remote_atomic: access.contains(RemoteAtomic),
        bind_mw: access.contains(MwBind),
    }
}

/// Device memory.
pub(crate) struct Dm {
    handle: Handle,
    _fw_object: FwObject,
}

impl rdma::mr::Dm<Device> for Dm {
    fn alloc_dm(device: &Device, length: u64, alignment: u32, flags: u32) -> Result<Self> {
        let (handle, _fw_object) = device.fw.create(&AllocDm {
            length,
            alignment,
            flags,
        })?;
        Ok(Self { handle, _fw_object })
    }
}
