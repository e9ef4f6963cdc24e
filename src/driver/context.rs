// SPDX-License-Identifier: GPL-2.0

//! User contexts. Each has a doorbell page, through which its process drives the device.

use gdma::command::memory::AllocateDoorbell;
use kernel::prelude::*;

use super::{abi::ContextResponse, device::Device, firmware::Object};
use crate::{
    mana::UserDoorbell,
    rdma::{self, context::IoPage},
};

/// A process's opening of the device.
pub(crate) struct Context {
    /// The index of the doorbell page.
    pub(super) doorbell: u32,
    page: UserDoorbell,
    _object: Object,
}

impl rdma::context::Context<Device> for Context {
    type Response = ContextResponse;

    fn open(device: &Device) -> Result<(Self, ContextResponse)> {
        let firmware = &device.firmware;
        let (doorbell, object) =
            firmware.create(&AllocateDoorbell::new(UserDoorbell::ALIGNMENT))?;
        let context = Self {
            doorbell,
            page: UserDoorbell::new(&firmware.mdev, doorbell)?,
            _object: object,
        };
        Ok((context, ContextResponse::new(device.features())))
    }

    fn page(&self) -> IoPage<'_> {
        self.page.page()
    }
}
