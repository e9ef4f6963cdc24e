// SPDX-License-Identifier: GPL-2.0

//! Commands for event queues. Both functions take them.

use zerocopy_derive::{Immutable, IntoBytes};

use super::Handle;
use crate::hw::page::MANA_PAGE_SIZE;

// `enum gdma_request_type`.
const GDMA_GENERATE_TEST_EQE: u32 = 10;
const GDMA_CREATE_QUEUE: u32 = 12;
const GDMA_DISABLE_QUEUE: u32 = 13;

/// The size in bytes of each EQ's ring (`EQ_SIZE`).
pub const EQ_SIZE: u32 = 8 * MANA_PAGE_SIZE;

/// The value that all of Linux's drivers for this device pass.
const LOG2_EQ_THROTTLE: u32 = 3;

/// From `enum gdma_queue_type`.
const GDMA_EQ: u32 = 4;

/// Creates an EQ, and replies with its id (`struct gdma_create_queue_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct CreateEq {
    queue_type: u32,
    reserved1: u32,
    pdid: u32,
    doorbell_id: u32,
    gdma_region: Handle,
    reserved2: u32,
    queue_size: u32,
    log2_throttle_limit: u32,
    eq_pci_msix_index: u32,
    cq_and_wq_fields: [u32; 4],
}
command!(CreateEq = GDMA_CREATE_QUEUE to OwnFunction -> u32);
creates!(CreateEq, min_reply_size_for_handle: 4, min_reply_size: 4, |_, id| -> DestroyEq {
    DestroyEq::new(*id)
});

impl CreateEq {
    /// An EQ that takes over `gdma_region`, of [`EQ_SIZE`] bytes, and interrupts on `msix_index`.
    ///
    /// `pdid` and `doorbell_id` are those that the function got when it was registered.
    pub const fn new(pdid: u32, doorbell_id: u32, gdma_region: Handle, msix_index: u32) -> Self {
        Self {
            queue_type: GDMA_EQ,
            reserved1: 0,
            pdid,
            doorbell_id,
            gdma_region,
            reserved2: 0,
            queue_size: EQ_SIZE,
            log2_throttle_limit: LOG2_EQ_THROTTLE,
            eq_pci_msix_index: msix_index,
            cq_and_wq_fields: [0; 4],
        }
    }
}

/// Asks for a test event on the EQ with this id (`struct gdma_generate_test_event_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct GenerateTestEqe(pub u32);
command!(GenerateTestEqe = GDMA_GENERATE_TEST_EQE to OwnFunction -> ());

/// Destroys an EQ (`struct gdma_disable_queue_req`).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct DestroyEq {
    queue_type: u32,
    queue_index: u32,
    alloc_res_id_on_creation: u32,
}
command!(DestroyEq = GDMA_DISABLE_QUEUE to OwnFunction -> ());
destroys!(DestroyEq, Eq, |it| Handle(it.queue_index.into()));

impl DestroyEq {
    /// Destroys the EQ `id`, and frees the id.
    pub const fn new(id: u32) -> Self {
        Self {
            queue_type: GDMA_EQ,
            queue_index: id,
            alloc_res_id_on_creation: 1,
        }
    }
}
