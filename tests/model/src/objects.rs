// SPDX-License-Identifier: GPL-2.0

//! The objects that a driver creates in a NIC, and the allocation of their ids.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::dma_region::DmaRegion;
use crate::doorbell::DB_PAGE_COUNT;
use crate::eth::{Vport, WqObject};
use crate::firmware::hwc::Hwc;
use crate::mr::{Backing, MrTable};
use crate::queue::cq::CompletionQueue;
use crate::queue::eq::EventQueue;
use crate::queue::wq::{WorkQueue, WqOwner, WqType};
use crate::rdma::qp::Qp;
use crate::rdma::Adapter;

/// The doorbell pages below this one belong to the kernel.
pub const FIRST_USER_DOORBELL: u32 = 4;
/// The ids that a work queue can have are 24 bits wide.
pub const MAX_QUEUE_ID: u32 = 0xff_ffff;
/// The low bits of a work queue's id, which tell the queues of one QP apart.
pub const QID_SUBTYPE_MASK: u32 = 3;
// These differ so that a QP's send and receive queues do not get the same id.
const FIRST_SQ_ID: u32 = 8;
const FIRST_RQ_ID: u32 = 4;

/// The devices inside the PCI function: the `GDMA_DEVICE_*` values of `struct gdma_dev_id`.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum GdmaDevice {
    Hwc = 1,
    Eth = 2,
    Rdma = 3,
}

/// The resources that a device gets when it registers. The values are arbitrary, but differ from
/// device to device so that the model notices a mix-up.
impl GdmaDevice {
    pub fn doorbell_page(self) -> u32 {
        self as u32
    }

    pub fn pdid(self) -> u32 {
        self as u32 + 8
    }

    /// The memory key for guest physical addresses in [`Self::pdid`].
    pub fn gpa_mkey(self) -> u32 {
        self as u32 * 0x111
    }
}

/// The kinds of id that the `next_id` op can force.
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
    pub allows_gpa_mrs: bool,
    pub allows_fast_mrs: bool,
}

/// The objects of one NIC.
///
/// A new id or handle is the lowest free one, so it is reused at once. Memory keys are not reused,
/// so that the model notices a stale key.
#[derive(Default)]
pub struct Objects {
    pub hwc: Option<Hwc>,
    pub registered_devices: BTreeSet<GdmaDevice>,
    pub doorbell_pages: BTreeSet<u32>,
    /// The DMA regions that no queue or MR has consumed yet, by handle.
    pub dma_regions: BTreeMap<u64, DmaRegion>,
    pub eqs: BTreeMap<u32, EventQueue>,
    pub cqs: BTreeMap<u32, CompletionQueue>,
    pub wqs: BTreeMap<(WqType, u32), WorkQueue>,
    pub pds: BTreeMap<u64, Pd>,
    pub mr_table: MrTable,
    /// The lkey of each MR and MW, by handle.
    pub mr_handles: BTreeMap<u64, u32>,
    /// The id of each RNIC CQ, by handle.
    pub cq_handles: BTreeMap<u64, u32>,
    pub vports: Vec<Vport>,
    pub wq_objects: BTreeMap<u64, WqObject>,
    pub adapter: Option<Adapter>,
    /// By QPN.
    pub qps: BTreeMap<u32, Qp>,
    pub forced_ids: BTreeMap<IdKind, u32>,
    serial: u32,
}

impl Objects {
    /// Returns a number that is greater than all earlier ones.
    pub fn new_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    /// Returns the id that a test has forced if that is free, or else the first free candidate.
    fn new_id(
        &mut self,
        kind: IdKind,
        candidates: impl Iterator<Item = u32>,
        is_used: impl Fn(&Self, u32) -> bool,
    ) -> Option<u32> {
        self.forced_ids
            .remove(&kind)
            .into_iter()
            .chain(candidates)
            .find(|&id| !is_used(self, id))
    }

    pub fn new_cq_id(&mut self, max_num_cqs: u32) -> Option<u32> {
        self.new_id(IdKind::Cq, 1..max_num_cqs, |objects, id| {
            objects.cqs.contains_key(&id)
        })
    }

    /// Allocates one id for each subtype, and returns the first.
    pub fn new_wq_id(&mut self, wq_type: WqType) -> u32 {
        let (kind, first) = match wq_type {
            WqType::Send => (IdKind::Sq, FIRST_SQ_ID),
            WqType::Recv => (IdKind::Rq, FIRST_RQ_ID),
        };
        let candidates = (first..).step_by(QID_SUBTYPE_MASK as usize + 1);
        self.new_id(kind, candidates, |objects, id| {
            objects.wqs.contains_key(&(wq_type, id))
        })
        .expect("there are more ids than queues")
    }

    pub fn new_doorbell_page(&mut self, alignment: u32) -> Option<u32> {
        let pages = (FIRST_USER_DOORBELL..DB_PAGE_COUNT).filter(|page| page % alignment == 0);
        self.new_id(IdKind::Doorbell, pages, |objects, page| {
            objects.doorbell_pages.contains(&page)
        })
    }

    /// Looks up a work queue that is known to exist.
    pub fn wq(&mut self, wq_type: WqType, id: u32) -> &mut WorkQueue {
        self.wqs
            .get_mut(&(wq_type, id))
            .expect("a work queue lives as long as its owner")
    }

    pub fn remove_wqs(&mut self, owner: WqOwner) {
        self.wqs.retain(|_, wq| wq.owner != owner);
    }

    /// Whether every live object belongs to mana.ko's Ethernet driver.
    pub fn only_netdevs_remain(&self) -> bool {
        let is_eth = |kind| matches!(kind, "eth_eq" | "wq_object");
        self.counts()
            .into_iter()
            .all(|(kind, count)| count == 0 || is_eth(kind))
            && self
                .wq_objects
                .values()
                .all(|object| object.pd == GdmaDevice::Eth.pdid())
    }

    /// Counts the live objects of each kind that a driver must destroy.
    pub fn counts(&self) -> BTreeMap<&'static str, usize> {
        let eqs = |device| self.eqs.values().filter(|eq| eq.device == device).count();
        let mws = self
            .mr_table
            .mrs
            .values()
            .filter(|mr| matches!(mr.backing, Backing::Window { .. }))
            .count();
        BTreeMap::from([
            ("adapter", self.adapter.iter().count()),
            ("cq", self.cq_handles.len()),
            ("dm", self.mr_table.device_memory.len()),
            ("dma_region", self.dma_regions.len()),
            ("doorbell_page", self.doorbell_pages.len()),
            ("eq", eqs(GdmaDevice::Rdma)),
            ("eth_eq", eqs(GdmaDevice::Eth)),
            ("mr", self.mr_handles.len() - mws),
            ("mw", mws),
            ("pd", self.pds.len()),
            ("qp", self.qps.len()),
            ("wq_object", self.wq_objects.len()),
        ])
    }
}
