// SPDX-License-Identifier: GPL-2.0

//! Commands for event queues. Both functions take them.

use zerocopy_derive::{Immutable, IntoBytes};

use super::Handle;
use crate::page::DEVICE_PAGE_SIZE;

/// The size in bytes of each EQ's ring (`EQ_SIZE`).
pub const EQ_SIZE: u32 = 8 * DEVICE_PAGE_SIZE;

/// `LOG2_EQ_THROTTLE`, which all of Linux's drivers for this device pass.
const LOG2_THROTTLE_LIMIT: u32 = 3;

/// `GDMA_EQ` of `enum gdma_queue_type`.
const QUEUE_TYPE_EQ: u32 = 4;

/// Creates an EQ, and replies with its id (`struct gdma_create_queue_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateEq {
    queue_type: u32,
    reserved1: u32,
    pdid: u32,
    doorbell: u32,
    region: Handle,
    reserved2: u32,
    queue_size: u32,
    log2_throttle_limit: u32,
    msix_index: u32,
    not_for_eqs: [u32; 4],
}
command!(CreateEq = 0x0c to Function -> u32);
creates!(CreateEq, handle_end: 4, reply_end: 4, |_, id| -> DestroyEq {
    DestroyEq::new(*id)
});

impl CreateEq {
    /// An EQ that takes over `region`, which has [`EQ_SIZE`] bytes, and raises `msix_index`.
    ///
    /// `pdid` and `doorbell` are those that the function got when it was registered.
    pub const fn new(pdid: u32, doorbell: u32, region: Handle, msix_index: u32) -> Self {
        Self {
            queue_type: QUEUE_TYPE_EQ,
            reserved1: 0,
            pdid,
            doorbell,
            region,
            reserved2: 0,
            queue_size: EQ_SIZE,
            log2_throttle_limit: LOG2_THROTTLE_LIMIT,
            msix_index,
            not_for_eqs: [0; 4],
        }
    }
}

/// Asks for a test event on the EQ with this id (`struct gdma_generate_test_event_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct GenerateTestEqe(pub u32);
command!(GenerateTestEqe = 0x0a to Function -> ());

/// Destroys an EQ (`struct gdma_disable_queue_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyEq {
    queue_type: u32,
    id: u32,
    alloc_res_id_on_creation: u32,
}
command!(DestroyEq = 0x0d to Function -> ());
destroys!(DestroyEq, Eq, |it| Handle(it.id.into()));

impl DestroyEq {
    /// Destroys the EQ `id`, and frees the id.
    pub const fn new(id: u32) -> Self {
        Self {
            queue_type: QUEUE_TYPE_EQ,
            id,
            alloc_res_id_on_creation: 1,
        }
    }
}
