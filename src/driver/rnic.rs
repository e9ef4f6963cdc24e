// SPDX-License-Identifier: GPL-2.0

//! The RDMA function: its adapter, event queues and addresses.

use gdma::{
    command::{
        rnic::{CreateAdapter, Features},
        Handle,
    },
    wire::address::AddressVector,
};
use kernel::{prelude::*, sync::Arc};

use super::{
    addresses::Addresses,
    eq::{CompletionEqs, EventQueue},
    firmware::{Firmware, Object},
    qp::QpTable,
};
use crate::mana::{DmaPool, Port, Vector};

/// What the objects of the RNIC share.
pub(super) struct Rnic {
    pub(super) address_vectors: Arc<DmaPool<AddressVector>>,
    pub(super) addresses: Pin<KBox<Addresses>>,
    pub(super) adapter: Handle,
    _object: Object,
    _failures: Arc<EventQueue>,
    completions: CompletionEqs,
    pub(super) qps: Arc<QpTable>,
    pub(super) features: Features,
    ports: u16,
    pub(super) firmware: Arc<Firmware>,
}

impl Rnic {
    pub(super) fn new(
        firmware: &Arc<Firmware>,
        features: Features,
        ports: u16,
    ) -> Result<Arc<Self>> {
        let mdev = &firmware.mdev;
        let qps = QpTable::new()?;
        let failures = EventQueue::for_failures(firmware, qps.clone())?;
        let completions =
            EventQueue::for_completions(firmware, mdev.num_comp_vectors(), Vector::Rnic)?;

        let (adapter, object) = firmware.create(&CreateAdapter::new(failures.id(), features))?;

        let rnic = Self {
            addresses: Addresses::new(firmware, adapter, ports)?,
            address_vectors: DmaPool::new(mdev, c"mana_ib_av")?,
            adapter,
            _object: object,
            _failures: failures,
            completions,
            qps,
            features,
            ports,
            firmware: firmware.clone(),
        };
        Ok(Arc::new(rnic, GFP_KERNEL)?)
    }

    /// The port `number`. The RNIC may have fewer than the NIC.
    pub(super) fn port(&self, number: u32) -> Result<Port> {
        if number > self.ports.into() {
            return Err(EINVAL);
        }
        Port::new(&self.firmware.mdev, number)
    }

    /// The EQ of completion vector `vector`.
    pub(super) fn eq(&self, vector: u32) -> Result<&Arc<EventQueue>> {
        self.completions.get(vector)
    }
}
