// SPDX-License-Identifier: GPL-2.0

//! The commands for the PCI function as a whole: versions, limits and device registration.

use super::eq::MAX_EQS;
use super::message::{id, plain, reserved, Message};
use super::{opcode, require, Command, CommandResult, COMMAND_DEFAULTS};
use crate::doorbell::DB_PAGE_COUNT;
use crate::mr::Mr;
use crate::msix::MSIX_VECTORS;
use crate::nic::Nic;
use crate::objects::GdmaDevice;

/// The devices that a driver registers.
pub const CLIENT_DEVICES: &[GdmaDevice] = &[GdmaDevice::Eth, GdmaDevice::Rdma];

const GDMA_PROTOCOL_V1: u64 = 1;
const GDMA_DRV_CAP_FLAG_1_HWC_TIMEOUT_RECONFIG: u64 = 1 << 3;
const GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB: u64 = 1 << 4;
/// The reported limit for send queues, and for receive queues.
const MAX_WQS: u32 = 1024;

pub const COMMANDS: &[Command] = &[
    Command {
        // `struct gdma_verify_ver_req`, `struct gdma_verify_ver_resp`.
        opcode: opcode::GDMA_VERIFY_VF_DRIVER_VERSION,
        name: "verify_version",
        request: &[
            plain("min_protocol", 8),
            plain("max_protocol", 8),
            plain("driver_caps", 32),
            plain("driver_version", 8),
            plain("os_type", 4),
            reserved(4),
            plain("os_version", 16),
            reserved(8),
            plain("os_names", 512),
        ],
        reply: &[plain("protocol", 8), plain("caps", 8), reserved(24)],
        run: |_, request, reply| {
            require(
                (request.u64("min_protocol")..=request.u64("max_protocol"))
                    .contains(&GDMA_PROTOCOL_V1),
                "no protocol is shared",
            )?;
            reply.set("protocol", GDMA_PROTOCOL_V1);
            reply.set(
                "caps",
                GDMA_DRV_CAP_FLAG_1_HWC_TIMEOUT_RECONFIG
                    | GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB,
            );
            Ok(())
        },
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_query_max_resources_resp`.
        opcode: opcode::GDMA_QUERY_MAX_RESOURCES,
        name: "query_max_resources",
        reply: &[
            reserved(4),
            plain("max_sq", 4),
            plain("max_rq", 4),
            plain("max_cq", 4),
            plain("max_eq", 4),
            plain("max_doorbells", 4),
            plain("max_keys", 4),
            reserved(8),
            plain("max_msix", 4),
        ],
        run: |nic, _, reply| {
            reply.set("max_sq", MAX_WQS);
            reply.set("max_rq", MAX_WQS);
            reply.set("max_cq", nic.config.max_num_cqs());
            reply.set("max_eq", MAX_EQS);
            reply.set("max_doorbells", DB_PAGE_COUNT);
            reply.set("max_keys", nic.config.max_mr_count);
            reply.set("max_msix", MSIX_VECTORS as u32);
            Ok(())
        },
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_list_devices_resp`.
        opcode: opcode::GDMA_LIST_DEVICES,
        name: "list_devices",
        reply: &[
            plain("count", 4),
            reserved(4),
            plain("first", 4),
            plain("second", 4),
            reserved(248),
        ],
        run: |_, _, reply| {
            reply.set("count", 2u32);
            reply.set("first", GdmaDevice::Eth as u32);
            reply.set("second", GdmaDevice::Rdma as u32);
            Ok(())
        },
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_register_device_resp`.
        opcode: opcode::GDMA_REGISTER_DEVICE,
        name: "register_device",
        devices: CLIENT_DEVICES,
        reply: &[
            id("pd_id", "pd_id"),
            id("key", "key"),
            id("doorbell", "doorbell"),
        ],
        run: register_device,
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_general_req`.
        opcode: opcode::GDMA_DEREGISTER_DEVICE,
        name: "deregister_device",
        devices: CLIENT_DEVICES,
        run: deregister_device,
        ..COMMAND_DEFAULTS
    },
    Command {
        // `struct gdma_query_hwc_timeout_req`, `struct gdma_query_hwc_timeout_resp`.
        opcode: opcode::GDMA_QUERY_HWC_TIMEOUT,
        name: "query_timeout",
        request: &[plain("timeout_ms", 4), reserved(4)],
        reply: &[plain("timeout_ms", 4), reserved(4)],
        run: |nic, _, reply| {
            reply.set("timeout_ms", nic.config.command_timeout_ms);
            Ok(())
        },
        ..COMMAND_DEFAULTS
    },
];

/// The device that a request is addressed to. The request's header must have been checked.
pub fn target_device(request: &Message) -> GdmaDevice {
    CLIENT_DEVICES
        .iter()
        .copied()
        .find(|&device| device as u32 == request.u32("device"))
        .unwrap_or(GdmaDevice::Hwc)
}

fn register_device(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let device = target_device(request);
    if !nic.objects.registered_devices.insert(device) {
        nic.report_teardown_violation(format_args!("device {device:?} is registered twice"));
    }
    nic.objects
        .mr_table
        .mrs
        .insert(device.gpa_mkey(), Mr::gpa(device.pdid()));
    reply.set("pd_id", device.pdid());
    reply.set("key", device.gpa_mkey());
    reply.set("doorbell", device.doorbell_page());
    Ok(())
}

fn deregister_device(nic: &mut Nic, request: &Message, _: &mut Message) -> CommandResult {
    let device = target_device(request);
    require(
        nic.objects.registered_devices.remove(&device),
        "the device is not registered",
    )?;
    nic.objects.mr_table.mrs.remove(&device.gpa_mkey());
    Ok(())
}
