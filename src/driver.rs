// SPDX-License-Identifier: GPL-2.0

//! The driver proper: the verbs, in terms of firmware commands and rings.
//!
//! `provider.rs` lists the verbs objects, and each object has a file of its name. They share the
//! [`Device`]. Each resource is released by dropping it, so the order of a struct's fields is the
//! order of its teardown. `docs/architecture.md` has the order of the locks.

#![forbid(unsafe_code)]

mod abi;
mod addresses;
mod ah;
mod av;
mod cq;
mod cqe_log;
mod debugfs;
mod device;
mod dma_region;
mod eq;
mod fw;
mod fw_cq;
mod hw_stats;
mod kernel_rc;
mod limits;
mod live_objects;
mod max_cqe;
mod mr;
mod pd;
mod platform;
mod provider;
mod qp;
mod qp_table;
mod queue;
mod removal;
mod rnic;
mod ucontext;
mod vport;
mod wc;
mod wq;
mod wq_obj;

use kernel::{fmt, prelude::*, sync::Arc};

use crate::{
    mana::{self, Function, GdmaDev},
    rdma::Registration,
};
use device::Device;

/// Registers an RDMA device for each function of the NIC.
pub(crate) struct ManaIb;

impl mana::Driver for ManaIb {
    type Data = Registration<Device>;

    fn probe(mdev: Arc<GdmaDev>, function: Function) -> Result<Self::Data> {
        let (device, info) = Device::new(&mdev, function)?;
        let (ports, vectors) = (info.phys_port_cnt, info.num_comp_vectors);
        let registration = Registration::new(mdev.device(), info, device)?;
        mdev.log.set_ib_device(registration.device());

        let log = |more: fmt::Arguments<'_>| {
            dev_info!(
                registration.device(),
                "Rust mana_ib on {}, ports: {ports}, completion vectors: {vectors}{more}\n",
                mdev.device().name()
            );
        };
        match &registration.provider().rnic {
            Some(rnic) => log(fmt!(
                ", features: {:?}, kernel RC: {}",
                rnic.features,
                rnic.kernel_rc
            )),
            None => log(fmt!("")),
        }
        Ok(registration)
    }
}
