// SPDX-License-Identifier: GPL-2.0

//! All that the driver creates in a NIC and a reset destroys, and how each gets its id.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::dma::Region;
use crate::eth::{Vport, WqObject};
use crate::firmware::Channel;
use crate::keys::{Backing, Keys};
use crate::queue::{CompletionQueue, EventQueue, Owner, Side, WorkQueue};
use crate::rdma::{Adapter, Qp};

/// mana.ko sizes its table of CQs by this, so all CQ ids are below it.
pub const MAX_CQS: u32 = 4096;
/// Doorbell pages below this belong to the kernel.
pub const FIRST_USER_DOORBELL: u32 = 4;
/// The low bits of a work queue's id, which tell a QP's queues apart.
pub const SUBTYPE_MASK: u32 = 3;

/// The devices inside the PCI function, by their number in commands.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Device {
    Channel = 1,
    Eth = 2,
    Rdma = 3,
}

impl Device {
    pub fn doorbell_page(self) -> u32 {
        self as u32
    }

    pub fn pd(self) -> u32 {
        self as u32 + 8
    }

    /// The key to bus addresses in [`Self::pd`].
    pub fn key(self) -> u32 {
        self as u32 * 0x111
    }
}

/// The ids that a test can force.
#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd)]
#[serde(rename_all = "snake_case")]
pub enum IdKind {
    Cq,
    Sq,
    Rq,
    Doorbell,
}

/// A protection domain.
pub struct Pd {
    pub id: u32,
    pub allows_bus_addresses: bool,
    pub allows_fast_mrs: bool,
}

/// The objects of one NIC.
///
/// Ids and handles are the lowest free, so they are reused at once. Keys are not reused, so a stale
/// one is noticed.
#[derive(Default)]
pub struct Objects {
    pub channel: Option<Channel>,
    pub registered: BTreeSet<Device>,
    pub doorbell_pages: BTreeSet<u32>,
    /// The regions that no queue or MR has consumed, by handle.
    pub regions: BTreeMap<u64, Region>,
    pub eqs: BTreeMap<u32, EventQueue>,
    pub cqs: BTreeMap<u32, CompletionQueue>,
    pub wqs: BTreeMap<(Side, u32), WorkQueue>,
    pub pds: BTreeMap<u64, Pd>,
    pub keys: Keys,
    /// The local key of each MR and MW.
    pub mr_handles: BTreeMap<u64, u32>,
    /// The id of each RNIC CQ.
    pub cq_handles: BTreeMap<u64, u32>,
    pub vports: Vec<Vport>,
    pub wq_objects: BTreeMap<u64, WqObject>,
    pub adapter: Option<Adapter>,
    /// By QP number.
    pub qps: BTreeMap<u32, Qp>,
    pub forced_ids: BTreeMap<IdKind, u32>,
    serial: u32,
}

impl Objects {
    /// A number that is greater than all before it.
    pub fn new_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    /// The id that a test has forced, or else the first of `candidates`, that is free.
    fn new_id(
        &mut self,
        kind: IdKind,
        candidates: impl Iterator<Item = u32>,
        used: impl Fn(&Self, u32) -> bool,
    ) -> Option<u32> {
        self.forced_ids
            .remove(&kind)
            .into_iter()
            .chain(candidates)
            .find(|&id| !used(self, id))
    }

    pub fn new_cq_id(&mut self) -> Option<u32> {
        self.new_id(IdKind::Cq, 1..MAX_CQS, |objects, id| {
            objects.cqs.contains_key(&id)
        })
    }

    /// The first of four ids, one for each subtype.
    pub fn new_wq_id(&mut self, side: Side) -> u32 {
        // The sides start apart, so that a QP's send and receive ids differ.
        let (kind, first) = if side == Side::Send {
            (IdKind::Sq, 8)
        } else {
            (IdKind::Rq, 4)
        };
        self.new_id(kind, (first..).step_by(4), |objects, id| {
            objects.wqs.contains_key(&(side, id))
        })
        .expect("there are more ids than queues")
    }

    pub fn new_doorbell_page(&mut self, alignment: u32) -> Option<u32> {
        let pages =
            (FIRST_USER_DOORBELL..crate::doorbell::PAGES).filter(|page| page % alignment == 0);
        self.new_id(IdKind::Doorbell, pages, |objects, page| {
            objects.doorbell_pages.contains(&page)
        })
    }

    /// A work queue that a live object owns.
    pub fn wq(&mut self, side: Side, id: u32) -> &mut WorkQueue {
        self.wqs
            .get_mut(&(side, id))
            .expect("a work queue lives as long as its owner")
    }

    pub fn remove_wqs(&mut self, owner: Owner) {
        self.wqs.retain(|_, wq| wq.owner != owner);
    }

    /// Whether all that is alive belongs to the Ethernet driver.
    pub fn only_netdevs_remain(&self) -> bool {
        let is_eth = |kind| matches!(kind, "eth_eq" | "wq_object");
        self.census()
            .into_iter()
            .all(|(kind, count)| count == 0 || is_eth(kind))
            && self
                .wq_objects
                .values()
                .all(|object| object.pd == Device::Eth.pd())
    }

    /// How many there are of each kind that a driver must destroy.
    pub fn census(&self) -> BTreeMap<&'static str, usize> {
        let eqs = |device| self.eqs.values().filter(|eq| eq.device == device).count();
        let windows = self
            .keys
            .mrs
            .values()
            .filter(|mr| matches!(mr.backing, Backing::Window))
            .count();
        BTreeMap::from([
            ("adapter", self.adapter.iter().count()),
            ("cq", self.cq_handles.len()),
            ("dm", self.keys.device_memory.len()),
            ("dma_region", self.regions.len()),
            ("doorbell_page", self.doorbell_pages.len()),
            ("eq", eqs(Device::Rdma)),
            ("eth_eq", eqs(Device::Eth)),
            ("mr", self.mr_handles.len() - windows),
            ("mw", windows),
            ("pd", self.pds.len()),
            ("qp", self.qps.len()),
            ("wq_object", self.wq_objects.len()),
        ])
    }
}
