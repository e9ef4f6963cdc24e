// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use gdma::hw::cmd::{memory::CreatePd, Handle};
use kernel::{prelude::*, sync::Arc};

use super::{
    abi::{IdResponse, PdRequest, Request},
    device::Device,
    fw::FwObject,
    vport::PdVport,
};
use crate::rdma::{self, udata::Udata};

pub(crate) struct Pd {
    pub(super) handle: Handle,
    pub(super) pdn: u32,
    pub(super) vport: Arc<PdVport>,
    _fw_object: FwObject,
}

impl rdma::pd::Pd<Device> for Pd {
    fn alloc_pd(device: &Device, udata: Option<Udata<'_, Device>>) -> Result<Self> {
        let command = match &udata {
            None if device.has_kernel_rc() => CreatePd::KERNEL_FAST_REG,
            None => CreatePd::KERNEL,
            Some(udata) if !udata.is_empty() && PdRequest::read(udata)?.wants_short_pdn() => {
                CreatePd::USER_SHORT_PDN
            }
            Some(_) => CreatePd::USER,
        };
        let vport = PdVport::new()?;
        let (reply, _fw_object) = device.fw.create(&command)?;
        if let Some(udata) = udata {
            udata.respond(&IdResponse::new(reply.pd_id))?;
        }
        Ok(Self {
            handle: reply.handle,
            pdn: reply.pd_id,
            vport,
            _fw_object,
        })
    }
}
