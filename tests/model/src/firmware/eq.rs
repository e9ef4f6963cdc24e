// SPDX-License-Identifier: GPL-2.0

//! The commands for EQs.

use super::device::{target_device, CLIENT_DEVICES};
use super::message::{handle, id, plain, reserved, Message};
use super::{
    lookup, opcode, require, Command, CommandError, CommandResult, COMMAND_DEFAULTS, GDMA_EQ,
};
use crate::msix::MSIX_VECTORS;
use crate::nic::Nic;
use crate::objects::GdmaDevice;
use crate::queue::eq::{Eqe, EventQueue};

pub const MAX_EQS: u32 = 256;
const MAX_EQ_SIZE: u32 = 1 << 20;

pub const COMMANDS: &[Command] = &[
    Command {
        // `struct gdma_generate_test_event_req`.
        opcode: opcode::GDMA_GENERATE_TEST_EQE,
        name: "test_eq",
        devices: &[GdmaDevice::Hwc, GdmaDevice::Eth, GdmaDevice::Rdma],
        request: &[id("eq_id", "eq_id")],
        run: |nic, request, _| {
            let eq_id = find_eq(nic, request, target_device(request))?;
            nic.post_eqes(eq_id, &[Eqe::new(Eqe::TEST_EVENT, 0)]);
            Ok(())
        },
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_create_queue_req`, `struct gdma_create_queue_resp`.
        opcode: opcode::GDMA_CREATE_QUEUE,
        name: "create_eq",
        devices: CLIENT_DEVICES,
        request: &[
            plain("type", 4),
            reserved(4),
            id("pd_id", "pd_id"),
            id("doorbell", "doorbell"),
            handle("region", "dma_region"),
            reserved(4),
            plain("queue_size", 4),
            plain("log2_throttle_limit", 4),
            plain("vector", 4),
            reserved(16),
        ],
        reply: &[id("eq_id", "eq_id")],
        run: create_eq,
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_disable_queue_req`.
        opcode: opcode::GDMA_DISABLE_QUEUE,
        name: "destroy_eq",
        devices: CLIENT_DEVICES,
        request: &[plain("type", 4), id("eq_id", "eq_id"), plain("free_id", 4)],
        run: destroy_eq,
        ..COMMAND_DEFAULTS
    },
];

/// Returns the EQ id in a request, if that EQ exists and belongs to `device`.
pub fn find_eq(nic: &Nic, request: &Message, device: GdmaDevice) -> CommandResult<u32> {
    let eq = lookup(request, "eq_id", |id| nic.objects.eqs.get(&(id as u32)))?;
    require(eq.device == device, "the EQ belongs to another device")?;
    Ok(request.u32("eq_id"))
}

fn create_eq(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let (device, vector, size) = (
        target_device(request),
        request.u64("vector") as usize,
        request.u32("queue_size"),
    );
    require(
        nic.objects.registered_devices.contains(&device),
        "the device is not registered",
    )?;
    require(request.u32("type") == GDMA_EQ, "the queue is not an EQ")?;
    require(
        request.u32("pd_id") == device.pdid(),
        "the PD is not the device's",
    )?;
    require(
        request.u32("doorbell") == device.doorbell_page(),
        "the doorbell page is not the device's",
    )?;
    require(vector < MSIX_VECTORS, "the vector is out of range")?;
    require(
        nic.ring_size(request, "region", 0, MAX_EQ_SIZE)? == size,
        "the size is not the region's",
    )?;

    let id = (1..MAX_EQS)
        .find(|id| !nic.objects.eqs.contains_key(id))
        .ok_or(CommandError::Refused)?;
    let region = nic.take_region(request, "region")?;
    nic.objects
        .eqs
        .insert(id, EventQueue::new(device, region, vector));
    reply.set("eq_id", id);
    Ok(())
}

fn destroy_eq(nic: &mut Nic, request: &Message, _: &mut Message) -> CommandResult {
    require(request.u32("type") == GDMA_EQ, "the queue is not an EQ")?;
    let id = find_eq(nic, request, target_device(request))?;
    let objects = &nic.objects;
    if objects.cqs.values().any(|cq| cq.eq_id == id)
        || objects
            .adapter
            .as_ref()
            .is_some_and(|adapter| adapter.notify_eq_id == id)
    {
        nic.report_teardown_violation(format_args!("EQ {id} is destroyed while in use"));
    }
    nic.objects.eqs.remove(&id);
    // An EQ is the last object that mana_ib destroys. If it has leaked nothing, earlier faults no
    // longer matter, so check the order of teardown again.
    if target_device(request) == GdmaDevice::Rdma && nic.objects.only_netdevs_remain() {
        nic.teardown_checks_waived = false;
    }
    Ok(())
}
