// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use gdma::command::{memory::CreatePd, Handle};
use kernel::{prelude::*, sync::Arc};

use super::{
    abi::{NumberResponse, PdRequest, Request},
    device::Device,
    firmware::Object,
    vport::VportSlot,
};
use crate::rdma::{self, udata::Udata};

/// A protection domain.
pub(crate) struct Pd {
    pub(super) handle: Handle,
    pub(super) number: u32,
    pub(super) vport: Arc<VportSlot>,
    _object: Object,
}

impl rdma::pd::Pd<Device> for Pd {
    fn alloc_pd(device: &Device, udata: Option<Udata<'_, Device>>) -> Result<Self> {
        let command = match &udata {
            None if device.has_kernel_rc() => CreatePd::KERNEL_FAST_KEYS,
            None => CreatePd::KERNEL,
            Some(udata) if !udata.is_empty() && PdRequest::read(udata)?.wants_short_number() => {
                CreatePd::USER_SHORT_NUMBER
            }
            Some(_) => CreatePd::USER,
        };
        let vport = VportSlot::new()?;
        let (created, object) = device.firmware.create(&command)?;
        let pd = Self {
            handle: created.handle,
            number: created.number,
            vport,
            _object: object,
        };
        if let Some(udata) = udata {
            udata.respond(&NumberResponse::new(pd.number))?;
        }
        Ok(pd)
    }
}
