// SPDX-License-Identifier: GPL-2.0

//! The state that all verbs share: `mana_N` on the RDMA function, or `manae_N` on Ethernet.

use gdma::hw::cmd::{
    ethernet::QueryMaxResources,
    rnic::{Features, QueryAdapterCaps},
};
use kernel::{prelude::*, sync::Arc};

use super::{
    fw::Firmware,
    kernel_rc::KernelRc,
    limits,
    max_cqe::{find_max_cqe, FullSizeCqs},
    queue::Queue,
    rnic::Rnic,
};
use crate::{
    kernel_ext::refuse,
    mana::{Function, GdmaDev, Port},
    rdma::{query::DeviceAttr, udata::Udata, DeviceInfo},
};

/// An RDMA device (`struct mana_ib_dev` in the C driver).
pub(crate) struct Device {
    pub(super) full_size_cqs: Arc<FullSizeCqs>,
    /// `None` on the Ethernet function.
    pub(super) rnic: Option<Arc<Rnic>>,
    pub(super) fw: Arc<Firmware>,
    pub(super) attr: DeviceAttr,
}

impl Device {
    pub(super) fn new(mdev: &Arc<GdmaDev>, function: Function) -> Result<(Self, DeviceInfo)> {
        let fw = Firmware::new(mdev.clone())?;
        let mut num_ports = mdev.num_ports();
        let (name, mut attr, rnic) = match function {
            Function::Rdma => {
                let caps = fw.send(&QueryAdapterCaps)?;
                if !caps.feature_flags.has(Features::MULTI_PORTS) {
                    num_ports = 1;
                }
                let kernel_rc = KernelRc::new(&caps);
                let mut attr = limits::rnic_attr(mdev, &caps, kernel_rc)?;
                let rnic = Rnic::new(&fw, &caps, kernel_rc, num_ports)?;
                if let KernelRc::On = kernel_rc {
                    attr.max_cqe = find_max_cqe(&rnic, attr.max_cqe);
                }
                (c"mana_%d", attr, Some(rnic))
            }
            Function::Ethernet => {
                let resources = fw.send(&QueryMaxResources)?;
                (c"manae_%d", limits::ethernet_attr(mdev, &resources)?, None)
            }
        };
        let info = DeviceInfo {
            name,
            node_guid: node_guid(Port::new(mdev, 1)?.netdev().dev_addr(), function),
            phys_port_cnt: num_ports.into(),
            num_comp_vectors: mdev.num_comp_vectors(),
            has_dm: rnic.is_some(),
        };
        attr.sys_image_guid = info.node_guid;
        let device = Self {
            full_size_cqs: FullSizeCqs::new()?,
            rnic,
            fw,
            attr,
        };
        Ok((device, info))
    }

    /// Fails on the Ethernet function, which lacks the verbs that need the RNIC.
    pub(super) fn rnic(&self) -> Result<&Arc<Rnic>> {
        let refusal = || refuse!(EOPNOTSUPP, "the Ethernet device serves only raw packet QPs");
        self.rnic.as_ref().ok_or_else(refusal)
    }

    pub(super) fn is_rnic(&self) -> bool {
        self.rnic.is_some()
    }

    /// Whether kernel clients get RC QPs and fast registration.
    pub(super) fn has_kernel_rc(&self) -> bool {
        matches!(&self.rnic, Some(rnic) if matches!(rnic.kernel_rc, KernelRc::On))
    }

    pub(super) fn require_kernel_rc(&self) -> Result {
        match self.rnic()?.kernel_rc {
            KernelRc::On => Ok(()),
            off => Err(refuse!(EOPNOTSUPP, "kernel RC is {off}")),
        }
    }

    /// The optional features of the RNIC. The Ethernet function has none.
    pub(super) fn features(&self) -> Features {
        self.rnic.as_ref().map_or(Features(0), |rnic| rnic.features)
    }

    /// Pins the queue of `size` bytes at `addr` in the calling process.
    pub(super) fn pin_queue(&self, udata: &Udata<'_, Self>, addr: u64, size: u32) -> Result<Queue> {
        let range = udata.user_range(addr, size);
        Queue::user(&self.fw, range, size, self.attr.page_size_cap)
    }
}

/// The modified EUI-64 of `mac`, but with another filler byte on the Ethernet function. The two
/// GUIDs must differ, because librdmacm may look a device up by its GUID.
fn node_guid(mac: [u8; 6], function: Function) -> [u8; 8] {
    const UNIVERSAL_LOCAL_BIT: u8 = 0x02;
    let filler = match function {
        Function::Rdma => 0xfe,
        Function::Ethernet => 0xff,
    };
    let first = mac[0] ^ UNIVERSAL_LOCAL_BIT;
    [first, mac[1], mac[2], 0xff, filler, mac[3], mac[4], mac[5]]
}
