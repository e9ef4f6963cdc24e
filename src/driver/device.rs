// SPDX-License-Identifier: GPL-2.0

//! The RDMA device of either function: `mana_N` for the RNIC, `manae_N` for Ethernet.

use gdma::command::{
    ethernet::QueryResources,
    rnic::{Features, QueryCapabilities},
};
use kernel::{prelude::*, sync::Arc};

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
    mana::{Function, GdmaDev, Port},
    rdma::{
        counters::{Counter, Scope},
        gid::Gid,
        netdev::NetDeviceRef,
        query::{DeviceAttributes, LinkState, PortAttributes, Protocol},
        Identity, Provider,
    },
};

/// The size of an Ethernet header, which the MTU leaves out.
const FRAME_HEADER: u32 = 14;

/// An RDMA device.
pub(crate) struct Device {
    /// The Ethernet function has none.
    rnic: Option<Arc<Rnic>>,
    pub(super) firmware: Arc<Firmware>,
    pub(super) attributes: DeviceAttributes,
}

impl Device {
    pub(super) fn new(mdev: &Arc<GdmaDev>, function: Function) -> Result<(Self, Identity)> {
        let firmware = Firmware::new(mdev.clone())?;
        let (name, attributes, ports, rnic) = match function {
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
        let identity = Identity {
            name,
            guid: guid(Port::new(mdev, 1)?.netdev().address(), function),
            ports: ports.into(),
            vectors: mdev.num_comp_vectors(),
            device_memory: rnic.is_some(),
        };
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
        self.attributes.fast_pages != 0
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
    const ABI_VERSION: u32 = abi::VERSION;

    type Ah = Ah;
    type Context = Context;
    type Cq = Cq;
    type Dm = DeviceMemory;
    type Mr = Mr;
    type Pd = Pd;
    type Qp = Qp;
    type Wq = Wq;

    fn attributes(&self) -> DeviceAttributes {
        self.attributes
    }

    fn port_attributes(&self, number: u32) -> Result<PortAttributes> {
        let port = Port::new(&self.firmware.mdev, number)?;
        let netdev = port.netdev();
        let (protocol, max_message) = if let Some(rnic) = &self.rnic {
            let roce = Protocol::Roce {
                gids: limits::GIDS_PER_PORT,
                managed: number == 1 || rnic.features.has(Features::GSI_ON_EACH_PORT),
            };
            (roce, gdma::wire::rc::MAX_MESSAGE)
        } else {
            (
                Protocol::RawPacket,
                netdev.max_mtu().saturating_add(FRAME_HEADER),
            )
        };
        // Raw packet QPs use a port while its netdev is down, and mana.ko still tracks the link.
        let link = if self.is_rnic() && !netdev.is_running() {
            LinkState::Disabled
        } else if netdev.has_carrier() {
            LinkState::Up
        } else {
            LinkState::NoCarrier
        };
        Ok(PortAttributes {
            protocol,
            link,
            link_mtu: netdev.mtu(),
            max_link_mtu: netdev.max_mtu(),
            max_message,
        })
    }

    fn port_speed(&self, port: u32) -> Option<u32> {
        Port::new(&self.firmware.mdev, port).ok()?.netdev().speed()
    }

    fn netdev(&self, port: u32) -> Option<NetDeviceRef> {
        addresses::gid_netdev(&self.firmware.mdev, &self.rnic.as_ref()?.port(port).ok()?)
    }

    fn add_gid(&self, gid: Gid) -> Result {
        self.rnic()?.addresses.add_gid(gid)
    }

    fn remove_gid(&self, gid: Gid) -> Result {
        self.rnic()?.addresses.remove_gid(gid)
    }

    fn counters(&self, scope: Scope) -> &'static [Counter] {
        self.rnic
            .as_ref()
            .map_or(&[], |rnic| counters::offered(rnic, scope))
    }

    fn read_counters(&self, scope: Scope, values: &mut [u64]) -> Result {
        counters::read(self.rnic()?, scope, values)
    }
}
