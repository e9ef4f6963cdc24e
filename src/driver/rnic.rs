// SPDX-License-Identifier: GPL-2.0

//! The RDMA function (RNIC): its adapter object in the firmware, its EQs and its addresses.

use gdma::hw::{
    av::AddressVector,
    cmd::{
        rnic::{AdapterCaps, CreateAdapter, Features},
        Handle,
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc, Mutex,
    },
};

use super::{
    addresses::Addresses,
    debugfs::caps_file,
    eq::{CompletionEqs, Eq},
    fw::{Firmware, FwObject},
    kernel_rc::KernelRc,
    qp_table::QpTable,
};
use crate::{
    kernel_ext::{debugfs::TextFile, refuse},
    mana::{DmaPool, Port, Vector},
};

/// The state that the verbs objects of the RNIC share.
pub(super) struct Rnic {
    caps_file: Pin<KBox<Mutex<Option<TextFile>>>>,
    pub(super) av_pool: Arc<DmaPool<AddressVector>>,
    pub(super) addresses: Pin<KBox<Addresses>>,
    pub(super) adapter: Handle,
    _fw_object: FwObject,
    _fatal_eq: Arc<Eq>,
    eqs: CompletionEqs,
    pub(super) qps: Arc<QpTable>,
    pub(super) features: Features,
    pub(super) kernel_rc: KernelRc,
    pub(super) max_qp_rd_atom: u32,
    pub(super) max_qp_init_rd_atom: u32,
    is_withdrawn: AtomicFlag,
    num_ports: u16,
    pub(super) fw: Arc<Firmware>,
}

impl Rnic {
    pub(super) fn new(
        fw: &Arc<Firmware>,
        caps: &AdapterCaps,
        kernel_rc: KernelRc,
        num_ports: u16,
    ) -> Result<Arc<Self>> {
        let features = caps.feature_flags;
        let qps = QpTable::new()?;
        let fatal_eq = Eq::for_fatal_events(fw, qps.clone())?;
        let eqs = CompletionEqs::new(fw, fw.mdev.num_comp_vectors(), Vector::Rnic)?;
        let (adapter, _fw_object) = fw.create(&CreateAdapter::new(fatal_eq.id(), features))?;
        let caps_file = Some(caps_file(fw.mdev.device(), caps, kernel_rc)?);
        let rnic = Self {
            caps_file: KBox::pin_init(new_mutex!(caps_file, "Rnic::caps_file"), GFP_KERNEL)?,
            addresses: Addresses::new(fw, adapter, num_ports)?,
            av_pool: DmaPool::new(&fw.mdev, c"mana_ib_av")?,
            adapter,
            _fw_object,
            _fatal_eq: fatal_eq,
            eqs,
            qps,
            features,
            kernel_rc,
            max_qp_rd_atom: caps.max_inbound_read_limit,
            max_qp_init_rd_atom: caps.max_outbound_read_limit,
            is_withdrawn: AtomicFlag::new(false),
            num_ports,
            fw: fw.clone(),
        };
        Ok(Arc::new(rnic, GFP_KERNEL)?)
    }

    /// Makes way for the NIC's next RDMA device, while a client keeps this dead one registered.
    pub(super) fn withdraw(&self) {
        self.is_withdrawn.store(true, Relaxed);
        *self.caps_file.lock() = None;
    }

    /// A withdrawn device must have no GIDs, or rdma_cm would prefer it to the next one.
    pub(super) fn is_withdrawn(&self) -> bool {
        self.is_withdrawn.load(Relaxed)
    }

    /// The RNIC may have fewer ports than the Ethernet function.
    pub(super) fn port(&self, port_num: u32) -> Result<Port> {
        let num_ports = self.num_ports;
        if port_num > num_ports.into() {
            return Err(refuse!(
                EINVAL,
                "port {port_num} is not within 1 to {num_ports}"
            ));
        }
        Port::new(&self.fw.mdev, port_num)
    }

    pub(super) fn eq(&self, comp_vector: u32) -> Result<&Arc<Eq>> {
        self.eqs.get(comp_vector)
    }
}
