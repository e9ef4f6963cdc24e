// SPDX-License-Identifier: GPL-2.0

//! The commands for the RDMA adapter's CQs.

use super::adapter::{find_adapter, ADAPTER, RNIC_DEFAULTS};
use super::doorbell_page::find_doorbell;
use super::eq::find_eq;
use super::message::{handle, id, reserved, Message};
use super::{lookup, opcode, Command, CommandError, CommandResult};
use crate::handles::HandleKind;
use crate::nic::Nic;
use crate::objects::GdmaDevice;
use crate::queue::cq::{CompletionQueue, CqOwner, CQE_SIZE};
use crate::rdma::qp::QpState;

pub const COMMANDS: &[Command] = &[
    Command {
        // `struct mana_rnic_create_cq_req`, `struct mana_rnic_create_cq_resp`.
        opcode: opcode::MANA_IB_CREATE_CQ,
        name: "create_cq",
        request: &[
            ADAPTER,
            handle("region", "dma_region"),
            id("eq_id", "eq_id"),
            id("doorbell", "doorbell"),
        ],
        reply: &[handle("cq", "cq"), id("cq_id", "cq_id"), reserved(4)],
        run: create_cq,
        ..RNIC_DEFAULTS
    },
    Command {
        // `struct mana_rnic_destroy_cq_req`.
        opcode: opcode::MANA_IB_DESTROY_CQ,
        name: "destroy_cq",
        request: &[ADAPTER, handle("cq", "cq")],
        run: destroy_cq,
        ..RNIC_DEFAULTS
    },
];

fn create_cq(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    find_adapter(nic, request)?;
    let (eq_id, page) = (
        find_eq(nic, request, GdmaDevice::Rdma)?,
        find_doorbell(nic, request, GdmaDevice::Rdma)?,
    );
    let max_size = nic.config.max_cq_entries * CQE_SIZE as u32;
    let size = nic.ring_size(request, "region", 0, max_size)?;

    let id = nic
        .objects
        .new_cq_id(nic.config.max_num_cqs())
        .ok_or(CommandError::Refused)?;
    let region = nic.take_region(request, "region")?;
    let handle = nic.new_handle(HandleKind::Cq);
    nic.objects.cqs.insert(
        id,
        CompletionQueue::new(CqOwner::Rdma, region, size, eq_id, page),
    );
    nic.objects.cq_handles.insert(handle, id);
    reply.set("cq", handle);
    reply.set("cq_id", id);
    Ok(())
}

fn destroy_cq(nic: &mut Nic, request: &Message, _: &mut Message) -> CommandResult {
    find_adapter(nic, request)?;
    let id = lookup(request, "cq", |handle| {
        nic.objects.cq_handles.remove(&handle)
    })?;
    nic.remove_cq(id);

    // The next CQ will reuse this id, so stop the QPs that would write to it.
    let mut in_use = false;
    for qp in nic
        .objects
        .qps
        .values_mut()
        .filter(|qp| qp.send.cq_id == id || qp.recv.cq_id == id)
    {
        qp.state = QpState::Err;
        in_use = true;
    }
    if in_use {
        nic.report_teardown_violation(format_args!("CQ {id} is destroyed while in use"));
    }
    Ok(())
}
