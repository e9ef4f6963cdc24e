// SPDX-License-Identifier: GPL-2.0

//! The Ethernet device's commands for WQ objects. A WQ object is a work queue and its CQ.

use super::eq::find_eq;
use super::message::{handle, id, plain, reserved, Field, Message};
use super::vport::{find_port, ETH_DEFAULTS, VPORT};
use super::{
    lookup, opcode, refuse_unless, require, violation, Command, CommandError, CommandResult,
    GDMA_RQ, GDMA_SQ,
};
use crate::eth::WqObject;
use crate::handles::HandleKind;
use crate::nic::Nic;
use crate::objects::GdmaDevice;
use crate::queue::cq::{CompletionQueue, CqOwner};
use crate::queue::wq::{WorkQueue, WqOwner, WqType};

const WQ_OBJECT: Field = handle("wq_object", "wq_object");
const MAX_RING_SIZE: u32 = 2 << 20;

pub const COMMANDS: &[Command] = &[
    Command {
        // `struct mana_create_wqobj_req`, `struct mana_create_wqobj_resp`.
        opcode: opcode::MANA_CREATE_WQ_OBJ,
        name: "create_wq_object",
        versions: &[(3, 2)],
        request: &[
            VPORT,
            plain("type", 4),
            reserved(4),
            handle("wq_region", "dma_region"),
            handle("cq_region", "dma_region"),
            plain("wq_size", 4),
            plain("cq_size", 4),
            plain("moderation_context", 4),
            id("eq_id", "eq_id"),
            plain("allow_chains", 1),
            plain("moderation", 1),
            plain("moderation_count", 2),
            plain("moderation_us", 2),
            reserved(2),
        ],
        reply: &[
            id("wq_id", "wq_id"),
            id("cq_id", "cq_id"),
            WQ_OBJECT,
            reserved(8),
        ],
        run: create_wq_object,
        ..ETH_DEFAULTS
    },
    Command {
        // `struct mana_destroy_wqobj_req`.
        opcode: opcode::MANA_DESTROY_WQ_OBJ,
        name: "destroy_wq_object",
        request: &[plain("type", 4), reserved(4), WQ_OBJECT],
        run: destroy_wq_object,
        ..ETH_DEFAULTS
    },
    Command {
        // `struct mana_fence_rq_req`.
        opcode: opcode::MANA_FENCE_RQ,
        name: "fence_rq",
        request: &[WQ_OBJECT],
        run: |nic, request, _| {
            let object = *lookup(request, "wq_object", |handle| {
                nic.objects.wq_objects.get(&handle)
            })?;
            require(
                object.wq_type == WqType::Recv,
                "the WQ object is not a receive queue",
            )?;
            nic.fence_rq(object);
            Ok(())
        },
        ..ETH_DEFAULTS
    },
];

fn parse_wq_type(request: &Message) -> CommandResult<WqType> {
    match request.u32("type") {
        GDMA_SQ => Ok(WqType::Send),
        GDMA_RQ => Ok(WqType::Recv),
        other => Err(violation(format!("queue type {other} is no work queue"))),
    }
}

fn create_wq_object(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let (port, wq_type, eq_id) = (
        find_port(nic, request)?,
        parse_wq_type(request)?,
        find_eq(nic, request, GdmaDevice::Eth)?,
    );
    let (pd, page) = nic.objects.vports[port]
        .pd_and_doorbell
        .ok_or_else(|| violation("the vport is not configured"))?;
    let wq_size = nic.ring_size(request, "wq_region", 0, MAX_RING_SIZE)?;
    let cq_size = nic.ring_size(request, "cq_region", 0, MAX_RING_SIZE)?;
    require(
        (wq_size, cq_size) == (request.u32("wq_size"), request.u32("cq_size")),
        "a size is not its region's",
    )?;
    require(
        request.u64("wq_region") != request.u64("cq_region"),
        "both queues are in one region",
    )?;
    let existing = nic
        .objects
        .wq_objects
        .values()
        .filter(|object| (object.port, object.wq_type) == (port, wq_type));
    refuse_unless(existing.count() < nic.config.vport_queues as usize)?;

    let cq_id = nic
        .objects
        .new_cq_id(nic.config.max_num_cqs())
        .ok_or(CommandError::Refused)?;
    let (wq_region, cq_region) = (
        nic.take_region(request, "wq_region")?,
        nic.take_region(request, "cq_region")?,
    );
    let handle = nic.new_handle(HandleKind::WqObject);
    let objects = &mut nic.objects;
    let wq_id = objects.new_wq_id(wq_type);
    objects.wqs.insert(
        (wq_type, wq_id),
        WorkQueue::new(wq_type, WqOwner::WqObject(handle), wq_region, wq_size, page),
    );
    objects.cqs.insert(
        cq_id,
        CompletionQueue::new(CqOwner::Eth, cq_region, cq_size, eq_id, page),
    );
    objects.wq_objects.insert(
        handle,
        WqObject {
            port,
            wq_type,
            wq_id,
            cq_id,
            pd,
        },
    );
    reply.set("wq_id", wq_id);
    reply.set("cq_id", cq_id);
    reply.set("wq_object", handle);
    Ok(())
}

fn destroy_wq_object(nic: &mut Nic, request: &Message, _: &mut Message) -> CommandResult {
    let handle = request.u64("wq_object");
    let object = *lookup(request, "wq_object", |handle| {
        nic.objects.wq_objects.get(&handle)
    })?;
    require(
        object.wq_type == parse_wq_type(request)?,
        "the type is not the object's",
    )?;
    if nic.objects.vports[object.port].steering.steers_to(handle) {
        nic.report_teardown_violation(format_args!(
            "receive queue {} is destroyed while traffic is steered to it",
            object.wq_id
        ));
    }
    nic.objects.wq_objects.remove(&handle);
    nic.objects.remove_wqs(WqOwner::WqObject(handle));
    nic.remove_cq(object.cq_id);
    Ok(())
}
