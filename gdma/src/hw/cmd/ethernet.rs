// SPDX-License-Identifier: GPL-2.0

//! Commands for the Ethernet function, which serves raw packet QPs.

use core::mem::offset_of;

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::{Handle, RequestHeader};
use crate::wire::Side;

/// The number of entries in a vport's indirection table.
pub const INDIRECTION_ENTRIES: usize = 64;

/// The size of the Toeplitz key in bytes.
pub const HASH_KEY_SIZE: usize = 40;

// From `enum gdma_queue_type`.
const GDMA_SQ: u32 = 1;
const GDMA_RQ: u32 = 2;

/// Asks how many queues and keys the device has.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct QueryResources;
command!(QueryResources = 0x02 to Gdma -> Resources);

/// The reply to [`QueryResources`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
#[expect(missing_docs, reason = "each field is the limit that it names")]
pub struct Resources {
    status: u32,
    pub send_queues: u32,
    pub receive_queues: u32,
    pub cqs: u32,
    event_queues: u32,
    doorbell_pages: u32,
    pub memory_regions: u32,
    moderation_and_vectors: [u32; 3],
}

/// Reads no counter, and so only shows that the firmware answers: `mana_query_gf_stat_req`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct QueryStats {
    requested: u64,
}
command!(QueryStats = 0x20002 to Function -> [u64; 28], reply_version: 2);

/// A queue for a WQ object to take over.
#[derive(Clone, Copy)]
pub struct QueueSpec {
    /// Its DMA region.
    pub region: Handle,
    /// Its size in bytes.
    pub size: u32,
}

/// Creates a WQ object, which is a work queue with a CQ of its own: `mana_create_wqobj_req`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateWqObject {
    vport: Handle,
    queue_type: u32,
    reserved: u32,
    wq_region: Handle,
    cq_region: Handle,
    wq_size: u32,
    cq_size: u32,
    moderation_context: u32,
    eq: u32,
    chaining_and_moderation: [u8; 8],
}
command!(CreateWqObject = 0x20004 to Function -> WqObjectCreated, version: 3, reply_version: 2);
creates!(CreateWqObject, handle_end: 16, reply_end: 16, |command, reply| -> DestroyWqObject {
    DestroyWqObject { queue_type: command.queue_type, reserved: 0, object: reply.handle }
});

impl CreateWqObject {
    /// A work queue on `side` of `vport`, whose CQ sends its events to the EQ with the id `eq`.
    pub const fn new(vport: Handle, side: Side, wq: QueueSpec, cq: QueueSpec, eq: u32) -> Self {
        Self {
            vport,
            queue_type: match side {
                Side::Send => GDMA_SQ,
                Side::Receive => GDMA_RQ,
            },
            reserved: 0,
            wq_region: wq.region,
            cq_region: cq.region,
            wq_size: wq.size,
            cq_size: cq.size,
            moderation_context: 0,
            eq,
            chaining_and_moderation: [0; 8],
        }
    }
}

/// The reply to [`CreateWqObject`].
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct WqObjectCreated {
    /// The id of the work queue.
    pub wq_id: u32,
    /// The id of the CQ.
    pub cq_id: u32,
    /// The new WQ object.
    pub handle: Handle,
    moderation: [u8; 8],
}

/// Destroys a WQ object: a work queue together with its CQ.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyWqObject {
    queue_type: u32,
    reserved: u32,
    object: Handle,
}
command!(DestroyWqObject = 0x20005 to Function -> ());
destroys!(DestroyWqObject, WqObject, |it| it.object);

/// Turns reception on for a vport, and says which WQ objects get its packets.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct SteerReception {
    vport: Handle,
    table_entries: u16,
    table_offset: u16,
    receive: u32,
    spread: u32,
    update_default: u8,
    update_key: u8,
    update_table: u8,
    reserved: u8,
    default: Handle,
    key: [u8; HASH_KEY_SIZE],
    coalesce_cqes: u8,
    reserved_too: [u8; 7],
    table: [Handle; INDIRECTION_ENTRIES],
}
command!(SteerReception = 0x20007 to Function -> [u32; 2], version: 2);

impl SteerReception {
    const TABLE_OFFSET: u16 = (size_of::<RequestHeader>() + offset_of!(Self, table)) as u16;

    /// Spreads packets over `objects`, which are repeated to fill the table. There must be one.
    pub fn new(vport: Handle, objects: &[Handle], key: [u8; HASH_KEY_SIZE]) -> Option<Self> {
        let mut table = [Handle::default(); INDIRECTION_ENTRIES];
        for (entry, object) in table.iter_mut().zip(objects.iter().cycle()) {
            *entry = *object;
        }
        Some(Self {
            vport,
            table_entries: INDIRECTION_ENTRIES as u16,
            table_offset: Self::TABLE_OFFSET,
            receive: 1,
            spread: (objects.len() > 1).into(),
            update_default: 1,
            update_key: 1,
            update_table: 1,
            reserved: 0,
            default: *objects.last()?,
            key,
            coalesce_cqes: 1,
            reserved_too: [0; 7],
            table,
        })
    }
}
