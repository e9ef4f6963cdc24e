// SPDX-License-Identifier: GPL-2.0

//! The RDMA function (RNIC): its adapter object in the firmware, its EQs and its addresses.

use gdma::hw::{
    av::AddressVector,
    cmd::{
        rnic::{CreateAdapter, Features},
        Handle,
    },
};
use kernel::{prelude::*, sync::Arc};

use super::{
    addresses::Addresses,
    eq::{CompletionEqs, Eq},
    fw::{Firmware, FwObject},
    qp_table::QpTable,
};
use crate::mana::{DmaPool, Port, Vector};

/// The state that the verbs objects of the RNIC share.
pub(super) struct Rnic {
    pub(super) av_pool: Arc<DmaPool<AddressVector>>,
    pub(super) addresses: Pin<KBox<Addresses>>,
    pub(super) adapter: Handle,
    _fw_object: FwObject,
    _fatal_eq: Arc<Eq>,
    eqs: CompletionEqs,
    pub(super) qps: Arc<QpTable>,
    pub(super) features: Features,
    num_ports: u16,
    pub(super) fw: Arc<Firmware>,
}

impl Rnic {
    pub(super) fn new(fw: &Arc<Firmware>, features: Features, num_ports: u16) -> Result<Arc<Self>> {
        let qps = QpTable::new()?;
        let fatal_eq = Eq::for_fatal_events(fw, qps.clone())?;
        let eqs = CompletionEqs::new(fw, fw.mdev.num_comp_vectors(), Vector::Rnic)?;
        let (adapter, _fw_object) = fw.create(&CreateAdapter::new(fatal_eq.id(), features))?;
        let rnic = Self {
            addresses: Addresses::new(fw, adapter, num_ports)?,
            av_pool: DmaPool::new(&fw.mdev, c"mana_ib_av")?,
            adapter,
            _fw_object,
            _fatal_eq: fatal_eq,
            eqs,
            qps,
            features,
            num_ports,
            fw: fw.clone(),
        };
        Ok(Arc::new(rnic, GFP_KERNEL)?)
    }

    /// The RNIC may have fewer ports than the Ethernet function.
    pub(super) fn port(&self, port_num: u32) -> Result<Port> {
        if port_num > self.num_ports.into() {
            return Err(EINVAL);
        }
        Port::new(&self.fw.mdev, port_num)
    }

    pub(super) fn eq(&self, comp_vector: u32) -> Result<&Arc<Eq>> {
        self.eqs.get(comp_vector)
    }
}
