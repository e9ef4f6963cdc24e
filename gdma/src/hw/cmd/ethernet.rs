// SPDX-License-Identifier: GPL-2.0

//! Commands for the Ethernet function, which serves raw packet QPs.

use core::mem::offset_of;

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::{Handle, RequestHeader};
use crate::hw::Side;

/// The number of entries in a vport's indirection table.
pub const INDIRECTION_ENTRIES: usize = 64;

/// The size of the Toeplitz key in bytes.
pub const HASH_KEY_SIZE: usize = 40;

// `enum gdma_request_type` and `enum mana_command_code`.
const GDMA_QUERY_MAX_RESOURCES: u32 = 2;
const MANA_QUERY_GF_STAT: u32 = 0x20002;
const MANA_CREATE_WQ_OBJ: u32 = 0x20004;
const MANA_DESTROY_WQ_OBJ: u32 = 0x20005;
const MANA_CONFIG_VPORT_RX: u32 = 0x20007;

// `enum gdma_queue_type`.
const GDMA_SQ: u32 = 1;
const GDMA_RQ: u32 = 2;

/// Asks how many queues and keys the device has.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct QueryMaxResources;
command!(QueryMaxResources = GDMA_QUERY_MAX_RESOURCES to Gdma -> MaxResources);

/// `struct gdma_query_max_resources_resp`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct MaxResources {
    status: u32,
    pub max_sq: u32,
    pub max_rq: u32,
    pub max_cq: u32,
    max_eq: u32,
    max_db: u32,
    /// The most MRs.
    pub max_mst: u32,
    max_moderation_and_msix: [u32; 3],
}

/// Asks for no counter, and so only checks that the firmware answers (`mana_query_gf_stat_req`).
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct QueryGfStat {
    req_stats: u64,
}
command!(QueryGfStat = MANA_QUERY_GF_STAT to OwnFunction -> [u64; 28], reply_version: 2);

/// The DMA region of a queue, and its size in bytes.
#[derive(Clone, Copy)]
pub struct QueueSpec {
    pub gdma_region: Handle,
    pub queue_size: u32,
}

/// Creates a WQ object: a work queue with its own CQ (`struct mana_create_wqobj_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateWqObj {
    vport: Handle,
    wq_type: u32,
    reserved: u32,
    wq_gdma_region: Handle,
    cq_gdma_region: Handle,
    wq_size: u32,
    cq_size: u32,
    cq_moderation_ctx_id: u32,
    cq_parent_qid: u32,
    chaining_and_moderation: [u8; 8],
}
command!(CreateWqObj = MANA_CREATE_WQ_OBJ to OwnFunction -> WqObjCreated,
    version: 3, reply_version: 2);
creates!(CreateWqObj, min_reply_size_for_handle: 16, min_reply_size: 16,
    |command, reply| -> DestroyWqObj {
    DestroyWqObj { wq_type: command.wq_type, reserved: 0, wq_obj: reply.handle }
});

impl CreateWqObj {
    /// A work queue on `side` of `vport`, whose CQ sends its events to EQ `eq_id`.
    pub const fn new(vport: Handle, side: Side, wq: QueueSpec, cq: QueueSpec, eq_id: u32) -> Self {
        Self {
            vport,
            wq_type: match side {
                Side::Send => GDMA_SQ,
                Side::Recv => GDMA_RQ,
            },
            reserved: 0,
            wq_gdma_region: wq.gdma_region,
            cq_gdma_region: cq.gdma_region,
            wq_size: wq.queue_size,
            cq_size: cq.queue_size,
            cq_moderation_ctx_id: 0,
            cq_parent_qid: eq_id,
            chaining_and_moderation: [0; 8],
        }
    }
}

/// `struct mana_create_wqobj_resp`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct WqObjCreated {
    pub wq_id: u32,
    pub cq_id: u32,
    pub handle: Handle,
    moderation: [u8; 8],
}

/// Destroys a work queue together with its CQ (`struct mana_destroy_wqobj_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyWqObj {
    wq_type: u32,
    reserved: u32,
    wq_obj: Handle,
}
command!(DestroyWqObj = MANA_DESTROY_WQ_OBJ to OwnFunction -> ());
destroys!(DestroyWqObj, WqObject, |it| it.wq_obj);

/// Enables reception on a vport, and sets its RSS table (`struct mana_cfg_rx_steer_req_v2`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct ConfigVportRx {
    vport: Handle,
    num_indir_entries: u16,
    indir_tab_offset: u16,
    rx_enable: u32,
    rss_enable: u32,
    update_default_rxobj: u8,
    update_hashkey: u8,
    update_indir_tab: u8,
    reserved: u8,
    default_rxobj: Handle,
    hashkey: [u8; HASH_KEY_SIZE],
    cqe_coalescing_enable: u8,
    reserved2: [u8; 7],
    indir_tab: [Handle; INDIRECTION_ENTRIES],
}
command!(ConfigVportRx = MANA_CONFIG_VPORT_RX to OwnFunction -> [u32; 2], version: 2);

impl ConfigVportRx {
    const INDIR_TAB_OFFSET: u16 = (size_of::<RequestHeader>() + offset_of!(Self, indir_tab)) as u16;

    /// Spreads packets over `objects`, repeated to fill the table. Fails if there are none.
    pub fn new(vport: Handle, objects: &[Handle], hashkey: [u8; HASH_KEY_SIZE]) -> Option<Self> {
        let mut indir_tab = [Handle::default(); INDIRECTION_ENTRIES];
        for (entry, object) in indir_tab.iter_mut().zip(objects.iter().cycle()) {
            *entry = *object;
        }
        Some(Self {
            vport,
            num_indir_entries: INDIRECTION_ENTRIES as u16,
            indir_tab_offset: Self::INDIR_TAB_OFFSET,
            rx_enable: 1,
            rss_enable: (objects.len() > 1).into(),
            update_default_rxobj: 1,
            update_hashkey: 1,
            update_indir_tab: 1,
            reserved: 0,
            default_rxobj: *objects.last()?,
            hashkey,
            cqe_coalescing_enable: 1,
            reserved2: [0; 7],
            indir_tab,
        })
    }
}
