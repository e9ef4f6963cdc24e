// SPDX-License-Identifier: GPL-2.0

//! The driver proper: the verbs, in terms of firmware commands and rings.
//!
//! Each resource is released by dropping it, so the order of a struct's fields is the order of its
//! teardown. Locks nest in this order: a QP's attributes, a work queue, a CQ.

#![forbid(unsafe_code)]

mod abi;
mod addresses;
mod ah;
mod context;
mod counters;
mod cq;
mod device;
mod engine;
mod eq;
mod firmware;
mod limits;
mod memory;
mod mr;
mod page_list;
mod pd;
mod qp;
mod queue;
mod rnic;
mod vport;
mod wq;

use kernel::{prelude::*, sync::Arc};

use crate::{
    mana::{self, Function, GdmaDev, RemovalListener},
    rdma::Registration,
};
use device::Device;

/// Registers an RDMA device for each function of the NIC.
pub(crate) struct ManaIb;

impl mana::Driver for ManaIb {
    type Data = Registration<Device>;

    fn probe(mdev: Arc<GdmaDev>, function: Function) -> Result<Self::Data> {
        let (device, identity) = Device::new(&mdev, function)?;
        let (ports, vectors) = (identity.phys_port_cnt, identity.num_comp_vectors);
        let registration = Registration::new(mdev.device(), identity, device)?;
        dev_info!(
            registration.device(),
            "Rust mana_ib on {}, ports: {ports}, completion vectors: {vectors}\n",
            mdev.device().name()
        );
        Ok(registration)
    }
}

impl mana::DriverData for Registration<Device> {
    fn removal_listener(&self) -> Option<Arc<dyn RemovalListener>> {
        Some(self.provider().rnic().ok()?.qps.clone())
    }

    fn revoke_mappings(&self) {
        Registration::revoke_mappings(self);
    }
}
