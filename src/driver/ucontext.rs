// SPDX-License-Identifier: GPL-2.0

//! User contexts. Each has a doorbell page, which its process maps to post and arm by itself.

use gdma::hw::cmd::memory::AllocateDoorbell;
use kernel::prelude::*;

use super::{abi::UcontextResponse, device::Device, fw::FwObject};
use crate::{
    kernel_ext::refuse,
    mana::UserDoorbell,
    rdma::{self, ucontext::IoPage, udata::Udata},
};

pub(crate) struct Ucontext {
    /// The index of the doorbell page.
    pub(super) doorbell_page: u32,
    doorbell: UserDoorbell,
    _fw_object: FwObject,
}

impl rdma::ucontext::Ucontext<Device> for Ucontext {
    fn alloc_ucontext(device: &Device, udata: Udata<'_, Device>) -> Result<Self> {
        udata.request::<()>(0)?;
        let command = AllocateDoorbell::new(UserDoorbell::ALIGNMENT);
        let (doorbell_page, _fw_object) = device.fw.create(&command)?;
        let ucontext = Self {
            doorbell_page,
            doorbell: UserDoorbell::new(&device.fw.mdev, doorbell_page)?,
            _fw_object,
        };
        udata.respond(&UcontextResponse::new(device.features()))?;
        Ok(ucontext)
    }

    fn mmap(&self, pgoff: usize) -> Result<IoPage<'_>> {
        if pgoff != 0 {
            return Err(refuse!(
                EINVAL,
                "page offset {pgoff} is not 0, that of the doorbell page"
            ));
        }
        Ok(self.doorbell.page())
    }
}
