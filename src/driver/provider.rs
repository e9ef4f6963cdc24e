// SPDX-License-Identifier: GPL-2.0

//! The driver's list of verbs objects, and the verbs of the device and its ports.

use gdma::hw::{cmd::rnic::Features, rc_wqe::MAX_MSG_SIZE};
use kernel::{prelude::*, sync::rcu};

use super::{abi, addresses, ah, cq, device::Device, hw_stats, limits, mr, pd, qp, ucontext, wq};
use crate::{
    kernel_ext::{
        netdev::{NetDevice, NetDeviceRef},
        refuse,
    },
    mana::Port,
    rdma::{
        gid::Gid,
        hw_stats::{StatDesc, StatsRead, StatsScope},
        query::{DeviceAttr, PortAttr, PortPhysState, PortProtocol, IB_DEFAULT_PKEY_FULL},
        Provider,
    },
};

/// The size of an Ethernet header, which the MTU does not include.
const ETH_HLEN: u32 = 14;

impl Provider for Device {
    const DRIVER_ID: u32 = abi::DRIVER_ID;
    const UVERBS_ABI_VER: u32 = abi::UVERBS_ABI_VER;

    type Ah = ah::Ah;
    type Cq = cq::Cq;
    type Dm = mr::Dm;
    type Mr = mr::Mr;
    type Pd = pd::Pd;
    type Qp = qp::Qp;
    type Ucontext = ucontext::Ucontext;
    type Wq = wq::Wq;

    fn query_device(&self) -> DeviceAttr {
        self.attr
    }

    fn query_port(&self, port_num: u32) -> Result<PortAttr> {
        let port = Port::new(&self.fw.mdev, port_num)?;
        let netdev = port.netdev();
        let (protocol, max_msg_sz) = if self.is_rnic() {
            let roce = PortProtocol::RoceV2 {
                gid_tbl_len: limits::GID_TBL_LEN,
                has_gsi: port_num == 1 || self.features().has(Features::MULTI_PORT_GSI),
            };
            (roce, MAX_MSG_SIZE)
        } else {
            let max_frame = netdev.max_mtu().saturating_add(ETH_HLEN);
            (PortProtocol::RawPacket, max_frame)
        };
        // Raw packet QPs use a port while its netdev is down, and mana.ko still tracks the link.
        let phys_state = if self.is_rnic() && !netdev.is_running() {
            PortPhysState::Disabled
        } else if netdev.has_carrier() {
            PortPhysState::LinkUp
        } else {
            PortPhysState::Polling
        };
        Ok(PortAttr {
            protocol,
            phys_state,
            pkey_tbl_len: limits::PKEY_TBL_LEN,
            netdev_mtu: netdev.mtu(),
            netdev_max_mtu: netdev.max_mtu(),
            max_msg_sz,
        })
    }

    fn port_speed(&self, port_num: u32) -> Option<u32> {
        Port::new(&self.fw.mdev, port_num).ok()?.netdev().speed()
    }

    fn query_pkey(&self, index: u16) -> Result<u16> {
        match index {
            0 => Ok(IB_DEFAULT_PKEY_FULL),
            _ => Err(refuse!(
                EINVAL,
                "P_Key index {index} is not 0, the only one"
            )),
        }
    }

    fn get_netdev(&self, port_num: u32) -> Option<NetDeviceRef> {
        let rnic = (self.rnic.as_ref()).filter(|rnic| !rnic.is_withdrawn())?;
        let port = rnic.port(port_num).ok()?;
        addresses::gid_netdev(&self.fw.mdev, &port)
    }

    /// The core offers the addresses of every netdev above the port's. But the device adds no VLAN
    /// tag or tunnel header, so a packet from such an address would leave on the wrong network.
    fn supports_gids_of(&self, port_num: u32, ndev: &NetDevice) -> bool {
        self.get_netdev(port_num)
            .is_some_and(|own| ndev.sends_plain_frames_on(&own, &rcu::read_lock()))
    }

    fn add_gid(&self, port_num: u32, ndev: &NetDevice, gid: Gid) -> Result {
        if !self.supports_gids_of(port_num, ndev) {
            return Err(refuse!(
                EOPNOTSUPP,
                "GID is on a VLAN, a tunnel or another port"
            ));
        }
        self.rnic()?.addresses.add_gid(gid)
    }

    fn del_gid(&self, gid: Gid) -> Result {
        self.rnic()?.addresses.del_gid(gid)
    }

    fn hw_stats_descs(&self, scope: StatsScope) -> &'static [StatDesc] {
        hw_stats::descs(self, scope)
    }

    fn get_hw_stats(
        &self,
        scope: StatsScope,
        index: usize,
        values: &mut [u64],
    ) -> Result<StatsRead> {
        hw_stats::read(self, scope, index, values)
    }
}
