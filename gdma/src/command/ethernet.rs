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

/// The firmware's code for a work queue on `side`.
pub const fn queue_type(side: Side) -> u32 {
    match side {
        Side::Send => 1,
        Side::Receive => 2,
    }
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

impl DestroyWqObject {
    /// Destroys `object`, whose work queue is on `side`.
    pub const fn new(side: Side, object: Handle) -> Self {
        Self {
            queue_type: queue_type(side),
            reserved: 0,
            object,
        }
    }
}

/// Turns reception on or off for a vport, and says which WQ objects get its packets.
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
            receive: 1,
            spread: (objects.len() > 1).into(),
            update_default: 1,
            update_key: 1,
            update_table: 1,
            default: *objects.last()?,
            key,
            coalesce_cqes: 1,
            table,
            ..Self::off(vport)
        })
    }

    /// Stops packets from going to any WQ object.
    pub fn off(vport: Handle) -> Self {
        Self {
            vport,
            table_entries: INDIRECTION_ENTRIES as u16,
            table_offset: Self::TABLE_OFFSET,
            receive: 0,
            spread: 0,
            update_default: 0,
            update_key: 0,
            update_table: 0,
            reserved: 0,
            default: Handle::default(),
            key: [0; HASH_KEY_SIZE],
            coalesce_cqes: 0,
            reserved_too: [0; 7],
            table: [Handle::default(); INDIRECTION_ENTRIES],
        }
    }
}
