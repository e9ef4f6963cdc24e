// SPDX-License-Identifier: GPL-2.0

//! The RNIC's addresses: which netdev they come from, and what the firmware is told of them.

use gdma::command::{
    rnic::{AddressChange, ConfigureIp, ConfigureMac},
    Handle,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{rcu, Arc, Mutex},
};

use super::{ah::ip_version, firmware::Firmware};
use crate::{
    kernel_ext::netdev::NetDeviceRef,
    mana::{GdmaDev, Port},
    rdma::gid::Gid,
};

/// The kinds of master that leave the IP addresses on their slaves, or on unrelated netdevs.
const MASTERS_WITHOUT_ADDRESSES: [&CStr; 2] = [c"vrf", c"openvswitch"];

/// The netdev that has the IP addresses of `port`: its master, such as netvsc, or else its own.
fn addressed_netdev(port: &Port) -> NetDeviceRef {
    port.primary_netdev()
        .filter(|primary| !MASTERS_WITHOUT_ADDRESSES.contains(&primary.kind()))
        .unwrap_or_else(|| port.netdev().into())
}

/// The netdev whose addresses are the GIDs of `port`.
///
/// There is none while its bond uses another NIC, since no packet for them would arrive here.
pub(super) fn gid_netdev(mdev: &Arc<GdmaDev>, port: &Port) -> Option<NetDeviceRef> {
    let netdev = addressed_netdev(port);
    let is_standby = netdev
        .active_slave(&rcu::read_lock())
        .is_some_and(|active| {
            !(1..=mdev.num_ports())
                .filter_map(|number| Port::new(mdev, number.into()).ok())
                .any(|ours| ours.netdev() == active)
        });
    (!is_standby).then_some(netdev)
}

struct IpAddress {
    gid: Gid,
    /// The entries of the ports' GID tables that have this address.
    entries: usize,
}

/// The addresses of an adapter.
///
/// The firmware knows no ports or netdevs here. So an IP address that several of them have is
/// added once, and removed with the last.
#[pin_data]
pub(super) struct Addresses {
    #[pin]
    ip_addresses: Mutex<KVec<IpAddress>>,
    adapter: Handle,
    firmware: Arc<Firmware>,
}

impl Addresses {
    /// Gives `adapter` the MAC addresses of its `ports`.
    pub(super) fn new(
        firmware: &Arc<Firmware>,
        adapter: Handle,
        ports: u16,
    ) -> Result<Pin<KBox<Self>>> {
        let add_mac = |mac| firmware.send(&ConfigureMac::new(adapter, AddressChange::Add, mac));
        for number in 1..=ports {
            let port = Port::new(&firmware.mdev, number.into())?;
            let mac = addressed_netdev(&port).dev_addr();
            add_mac(mac)?;
            if mac != port.netdev().dev_addr() {
                // The port needs its own once it leaves its master. The C driver does without, so
                // a refusal is only logged.
                let _ = add_mac(port.netdev().dev_addr());
            }
        }
        let addresses = pin_init!(Self {
            ip_addresses <- new_mutex!(KVec::new(), "Addresses::ip_addresses"),
            adapter,
            firmware: firmware.clone(),
        });
        KBox::pin_init(addresses, GFP_KERNEL)
    }

    pub(super) fn add_gid(&self, gid: Gid) -> Result {
        let mut known = self.ip_addresses.lock();
        if let Some(address) = known.iter_mut().find(|address| address.gid == gid) {
            address.entries = address.entries.saturating_add(1);
            return Ok(());
        }
        known.reserve(1, GFP_KERNEL)?;
        self.configure_ip(AddressChange::Add, gid)?;
        Ok(known.push(IpAddress { gid, entries: 1 }, GFP_KERNEL)?)
    }

    pub(super) fn remove_gid(&self, gid: Gid) -> Result {
        let mut known = self.ip_addresses.lock();
        let address = known.iter_mut().find(|address| address.gid == gid);
        let address = address.ok_or(ENOENT)?;
        address.entries = address.entries.saturating_sub(1);
        if address.entries != 0 {
            return Ok(());
        }
        known.retain(|address| address.entries != 0);
        self.configure_ip(AddressChange::Remove, gid)
    }

    fn configure_ip(&self, change: AddressChange, gid: Gid) -> Result {
        let command = ConfigureIp::new(self.adapter, change, ip_version(gid), gid.raw);
        self.firmware.send(&command)
    }
}
