// SPDX-License-Identifier: GPL-2.0

//! The RDMA device of either function: `mana_N` for the RNIC, `manae_N` for Ethernet.

use gdma::command::{
    ethernet::QueryResources,
    rnic::{Features, QueryCapabilities},
};
use kernel::{
    prelude::*,
    sync::{rcu, Arc},
};

use super::{
    abi, addresses,
    ah::Ah,
    context::Context,
    counters,
    cq::Cq,
    firmware::Firmware,
    limits,
    mr::{DeviceMemory, Mr},
    pd::Pd,
    qp::Qp,
    rnic::Rnic,
    wq::Wq,
};
use crate::{
    kernel_ext::{
        netdev::{NetDevice, NetDeviceRef},
        refuse,
    },
    mana::{Function, GdmaDev, Port},
    rdma::{
        gid::Gid,
        hw_stats::{StatDesc, StatsScope},
        query::{DeviceAttr, PortAttr, PortPhysState, PortProtocol, IB_DEFAULT_PKEY_FULL},
        DeviceInfo, Provider,
    },
};

/// The size of an Ethernet header, which the MTU leaves out.
const FRAME_HEADER: u32 = 14;

/// An RDMA device.
pub(crate) struct Device {
    /// The Ethernet function has none.
    rnic: Option<Arc<Rnic>>,
    pub(super) firmware: Arc<Firmware>,
    pub(super) attributes: DeviceAttr,
}

impl Device {
    pub(super) fn new(mdev: &Arc<GdmaDev>, function: Function) -> Result<(Self, DeviceInfo)> {
        let firmware = Firmware::new(mdev.clone())?;
        let (name, mut attributes, ports, rnic) = match function {
            Function::Rdma => {
                let offered = firmware.send(&QueryCapabilities)?;
                let ports = if offered.features.has(Features::ALL_PORTS) {
                    mdev.num_ports()
                } else {
                    1
                };
                let attributes = limits::of_rnic(mdev, &offered)?;
                (
                    c"mana_%d",
                    attributes,
                    ports,
                    Some(Rnic::new(&firmware, offered.features, ports)?),
                )
            }
            Function::Ethernet => {
                let offered = firmware.send(&QueryResources)?;
                (
                    c"manae_%d",
                    limits::of_ethernet(mdev, &offered)?,
                    mdev.num_ports(),
                    None,
                )
            }
        };
        let identity = DeviceInfo {
            name,
            node_guid: guid(Port::new(mdev, 1)?.netdev().dev_addr(), function),
            phys_port_cnt: ports.into(),
            num_comp_vectors: mdev.num_comp_vectors(),
            has_dm: rnic.is_some(),
        };
        attributes.sys_image_guid = identity.node_guid;
        Ok((
            Self {
                rnic,
                firmware,
                attributes,
            },
            identity,
        ))
    }

    /// The RNIC, for the verbs that only it has.
    pub(super) fn rnic(&self) -> Result<&Arc<Rnic>> {
        self.rnic.as_ref().ok_or(EOPNOTSUPP)
    }

    pub(super) fn is_rnic(&self) -> bool {
        self.rnic.is_some()
    }

    /// Whether the kernel gets RC QPs and fast registration.
    pub(super) fn has_kernel_rc(&self) -> bool {
        self.attributes.max_fast_reg_page_list_len != 0
    }

    /// The optional abilities of the RNIC. The Ethernet function has none.
    pub(super) fn features(&self) -> Features {
        self.rnic.as_ref().map_or(Features(0), |rnic| rnic.features)
    }
}

/// The modified EUI-64 of `mac`. The two functions differ in the filler, because librdmacm may
/// find a device by its GUID.
fn guid([a, b, c, d, e, f]: [u8; 6], function: Function) -> [u8; 8] {
    let filler = match function {
        Function::Rdma => 0xfe,
        Function::Ethernet => 0xff,
    };
    [a ^ 2, b, c, 0xff, filler, d, e, f]
}

impl Provider for Device {
    const DRIVER_ID: u32 = abi::DRIVER_ID;
    const UVERBS_ABI_VER: u32 = abi::VERSION;

    type Ah = Ah;
    type Ucontext = Context;
    type Cq = Cq;
    type Dm = DeviceMemory;
    type Mr = Mr;
    type Pd = Pd;
    type Qp = Qp;
    type Wq = Wq;

    fn query_device(&self) -> DeviceAttr {
        self.attributes
    }

    fn query_port(&self, number: u32) -> Result<PortAttr> {
        let port = Port::new(&self.firmware.mdev, number)?;
        let netdev = port.netdev();
        let (protocol, max_message) = if let Some(rnic) = &self.rnic {
            let roce = PortProtocol::RoceV2 {
                gid_tbl_len: limits::GIDS_PER_PORT,
                has_gsi: number == 1 || rnic.features.has(Features::GSI_ON_EACH_PORT),
            };
            (roce, gdma::wire::rc::MAX_MESSAGE)
        } else {
            (
                PortProtocol::RawPacket,
                netdev.max_mtu().saturating_add(FRAME_HEADER),
            )
        };
        // Raw packet QPs use a port while its netdev is down, and mana.ko still tracks the link.
        let link = if self.is_rnic() && !netdev.is_running() {
            PortPhysState::Disabled
        } else if netdev.has_carrier() {
            PortPhysState::LinkUp
        } else {
            PortPhysState::Polling
        };
        Ok(PortAttr {
            protocol,
            phys_state: link,
            pkey_tbl_len: limits::PKEYS_PER_PORT,
            netdev_mtu: netdev.mtu(),
            netdev_max_mtu: netdev.max_mtu(),
            max_msg_sz: max_message,
        })
    }

    fn port_speed(&self, port: u32) -> Option<u32> {
        Port::new(&self.firmware.mdev, port).ok()?.netdev().speed()
    }

    fn query_pkey(&self, index: u16) -> Result<u16> {
        (index == 0).then_some(IB_DEFAULT_PKEY_FULL).ok_or(EINVAL)
    }

    fn get_netdev(&self, port: u32) -> Option<NetDeviceRef> {
        addresses::gid_netdev(&self.firmware.mdev, &self.rnic.as_ref()?.port(port).ok()?)
    }

    /// The core offers the addresses of every netdev above the port's. But the device adds no VLAN
    /// tag or tunnel header, so a packet from such an address would leave on the wrong network.
    fn supports_gids_of(&self, port: u32, ndev: &NetDevice) -> bool {
        self.get_netdev(port)
            .is_some_and(|own| ndev.sends_plain_frames_on(&own, &rcu::read_lock()))
    }

    fn add_gid(&self, port: u32, ndev: &NetDevice, gid: Gid) -> Result {
        if !self.supports_gids_of(port, ndev) {
            return Err(refuse(
                EOPNOTSUPP,
                c"GID is on a VLAN, a tunnel or another port",
            ));
        }
        self.rnic()?.addresses.add_gid(gid)
    }

    fn del_gid(&self, gid: Gid) -> Result {
        self.rnic()?.addresses.remove_gid(gid)
    }

    fn hw_stats_descs(&self, scope: StatsScope) -> &'static [StatDesc] {
        self.rnic
            .as_ref()
            .map_or(&[], |rnic| counters::offered(rnic, scope))
    }

    fn get_hw_stats(&self, scope: StatsScope, values: &mut [u64]) -> Result {
        counters::read(self.rnic()?, scope, values)
    }
}
