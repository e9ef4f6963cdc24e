// SPDX-License-Identifier: GPL-2.0

//! User contexts. Each has a doorbell page, through which its process drives the device.

use gdma::command::memory::AllocateDoorbell;
use kernel::prelude::*;

use super::{abi::ContextResponse, device::Device, firmware::Object};
use crate::{
    mana::UserDoorbell,
    rdma::{self, ucontext::IoPage, udata::Udata},
};

/// A process's opening of the device.
pub(crate) struct Context {
    /// The index of the doorbell page.
    pub(super) doorbell: u32,
    page: UserDoorbell,
    _object: Object,
}

impl rdma::ucontext::Ucontext<Device> for Context {
    fn alloc_ucontext(device: &Device, udata: Udata<'_, Device>) -> Result<Self> {
        udata.request::<()>(0)?;
        let firmware = &device.firmware;
        let (doorbell, object) =
            firmware.create(&AllocateDoorbell::new(UserDoorbell::ALIGNMENT))?;
        let context = Self {
            doorbell,
            page: UserDoorbell::new(&firmware.mdev, doorbell)?,
            _object: object,
        };
        udata.respond(&ContextResponse::new(device.features()))?;
        Ok(context)
    }

    fn mmap(&self, pgoff: usize) -> Result<IoPage<'_>> {
        if pgoff != 0 {
            return Err(EINVAL);
        }
        Ok(self.page.page())
    }
}
