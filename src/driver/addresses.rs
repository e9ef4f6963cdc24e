// SPDX-License-Identifier: GPL-2.0

//! The RNIC's MAC and IP addresses, and the netdevs that they come from.

use gdma::hw::cmd::{
    rnic::{AddrOp, ConfigIpAddr, ConfigMacAddr},
    Handle,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{rcu, Arc, Mutex},
};

use super::{av::ip_version, fw::Firmware};
use crate::{
    kernel_ext::{netdev::NetDeviceRef, refuse},
    mana::{GdmaDev, Port},
    rdma::gid::Gid,
};

/// The kinds of master that leave the IP addresses on their slaves, or on unrelated netdevs.
const MASTERS_WITHOUT_ADDRESSES: [&CStr; 2] = [c"vrf", c"openvswitch"];

/// The netdev that has the IP addresses of `port`: its master, such as netvsc, or else its own.
fn netdev_with_addresses(port: &Port) -> NetDeviceRef {
    port.primary_netdev()
        .filter(|primary| !MASTERS_WITHOUT_ADDRESSES.contains(&primary.kind()))
        .unwrap_or_else(|| port.netdev().into())
}

/// The netdev whose IP addresses are the GIDs of `port`.
///
/// A port has none while its bond uses another NIC, because no packet would arrive at this one.
pub(super) fn gid_netdev(mdev: &Arc<GdmaDev>, port: &Port) -> Option<NetDeviceRef> {
    let netdev = netdev_with_addresses(port);
    let is_standby = netdev
        .active_slave(&rcu::read_lock())
        .is_some_and(|active| {
            !(1..=mdev.num_ports())
                .filter_map(|port_num| Port::new(mdev, port_num.into()).ok())
                .any(|ours| ours.netdev() == active)
        });
    (!is_standby).then_some(netdev)
}

struct IpAddress {
    gid: Gid,
    /// How many entries of the ports' GID tables have this address.
    users: usize,
}

/// The addresses that the firmware has for an adapter.
///
/// The firmware's list has no ports or netdevs. So an IP address that several GID table entries
/// share is added with the first entry, and removed with the last.
#[pin_data]
pub(super) struct Addresses {
    #[pin]
    ip_addresses: Mutex<KVec<IpAddress>>,
    adapter: Handle,
    fw: Arc<Firmware>,
}

impl Addresses {
    /// Gives `adapter` the MAC addresses of its ports.
    pub(super) fn new(
        fw: &Arc<Firmware>,
        adapter: Handle,
        num_ports: u16,
    ) -> Result<Pin<KBox<Self>>> {
        let add_mac = |mac| fw.send(&ConfigMacAddr::new(adapter, AddrOp::Add, mac));
        for port_num in 1..=num_ports {
            let port = Port::new(&fw.mdev, port_num.into())?;
            let mac = netdev_with_addresses(&port).dev_addr();
            add_mac(mac)?;
            if mac != port.netdev().dev_addr() {
                // The port needs its own MAC address once it leaves its master. The C driver never
                // adds that address, so a refusal is only logged.
                let _ = add_mac(port.netdev().dev_addr());
            }
        }
        let addresses = pin_init!(Self {
            ip_addresses <- new_mutex!(KVec::new(), "Addresses::ip_addresses"),
            adapter,
            fw: fw.clone(),
        });
        KBox::pin_init(addresses, GFP_KERNEL)
    }

    pub(super) fn add_gid(&self, gid: Gid) -> Result {
        let mut known = self.ip_addresses.lock();
        if let Some(address) = known.iter_mut().find(|address| address.gid == gid) {
            address.users = address.users.saturating_add(1);
            return Ok(());
        }
        known.reserve(1, GFP_KERNEL)?;
        self.config_ip_addr(AddrOp::Add, gid)?;
        Ok(known.push(IpAddress { gid, users: 1 }, GFP_KERNEL)?)
    }

    pub(super) fn del_gid(&self, gid: Gid) -> Result {
        let mut known = self.ip_addresses.lock();
        let address = known.iter_mut().find(|address| address.gid == gid);
        let address =
            address.ok_or_else(|| refuse!(ENOENT, "the firmware does not have the GID"))?;
        address.users = address.users.saturating_sub(1);
        if address.users != 0 {
            return Ok(());
        }
        known.retain(|address| address.users != 0);
        self.config_ip_addr(AddrOp::Remove, gid)
    }

    /// For destroying the adapter before the core has deleted the GIDs. A failure is logged.
    pub(super) fn remove_all(&self) {
        for address in self.ip_addresses.lock().drain_all() {
            let _ = self.config_ip_addr(AddrOp::Remove, address.gid);
        }
    }

    fn config_ip_addr(&self, op: AddrOp, gid: Gid) -> Result {
        let command = ConfigIpAddr::new(self.adapter, op, ip_version(gid), gid.raw);
        self.fw.send(&command)
    }
}
