// SPDX-License-Identifier: GPL-2.0

//! Commands about the function as a whole: versions, devices, EQs and doorbell pages.

use super::message::{handle, id, plain, reserved, Message};
use super::{allow, misuse, require, resolve, Command, Outcome, Refusal, BASE};
use crate::doorbell;
use crate::keys::Mr;
use crate::nic::Nic;
use crate::objects::{Device, MAX_CQS};
use crate::pci::VECTORS;
use crate::queue::{Event, EventQueue};

const CLIENTS: &[Device] = &[Device::Eth, Device::Rdma];
const PROTOCOL: u64 = 1;
const CAP_COMMAND_TIMEOUT: u64 = 1 << 3;
const CAP_GIGANTIC_PAGES: u64 = 1 << 4;
const QUEUE_TYPE_EQ: u32 = 4;
const RESOURCE_DOORBELL_PAGE: u32 = 27;
const MAX_EQS: u32 = 256;
const MAX_EQ_SIZE: u32 = 1 << 20;

pub const COMMANDS: &[Command] = &[
    Command {
        opcode: 0x01,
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
                (request.u64("min_protocol")..=request.u64("max_protocol")).contains(&PROTOCOL),
                "no protocol is shared",
            )?;
            reply.set("protocol", PROTOCOL);
            reply.set("caps", CAP_COMMAND_TIMEOUT | CAP_GIGANTIC_PAGES);
            Ok(())
        },
        ..BASE
    },
    Command {
        opcode: 0x02,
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
        run: |_, _, reply| {
            reply.set("max_sq", 1024u32);
            reply.set("max_rq", 1024u32);
            reply.set("max_cq", MAX_CQS);
            reply.set("max_eq", MAX_EQS);
            reply.set("max_doorbells", doorbell::PAGES);
            reply.set("max_keys", super::memory::MAX_MRS);
            reply.set("max_msix", VECTORS as u32);
            Ok(())
        },
        ..BASE
    },
    Command {
        opcode: 0x03,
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
            reply.set("first", Device::Eth as u32);
            reply.set("second", Device::Rdma as u32);
            Ok(())
        },
        ..BASE
    },
    Command {
        opcode: 0x04,
        name: "register_device",
        devices: CLIENTS,
        reply: &[
            id("pd_id", "pd_id"),
            id("key", "key"),
            id("doorbell", "doorbell"),
        ],
        run: register_device,
        ..BASE
    },
    Command {
        opcode: 0x05,
        name: "deregister_device",
        devices: CLIENTS,
        run: deregister_device,
        ..BASE
    },
    Command {
        opcode: 0x0a,
        name: "test_eq",
        devices: &[Device::Channel, Device::Eth, Device::Rdma],
        request: &[id("eq_id", "eq_id")],
        run: |nic, request, _| {
            let eq = find_eq(nic, request, addressee(request))?;
            nic.post_events(eq, &[Event::new(Event::TEST, 0)]);
            Ok(())
        },
        ..BASE
    },
    Command {
        opcode: 0x0c,
        name: "create_eq",
        devices: CLIENTS,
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
        ..BASE
    },
    Command {
        opcode: 0x0d,
        name: "destroy_eq",
        devices: CLIENTS,
        request: &[plain("type", 4), id("eq_id", "eq_id"), plain("free_id", 4)],
        run: destroy_eq,
        ..BASE
    },
    Command {
        opcode: 0x16,
        name: "allocate_doorbell",
        request: &[
            plain("type", 4),
            plain("count", 4),
            plain("alignment", 4),
            plain("search_from", 4),
        ],
        reply: &[id("doorbell", "doorbell")],
        run: allocate_doorbell,
        ..BASE
    },
    Command {
        opcode: 0x18,
        name: "destroy_doorbell",
        request: &[
            plain("type", 4),
            plain("count", 4),
            id("doorbell", "doorbell"),
        ],
        run: destroy_doorbell,
        ..BASE
    },
    Command {
        opcode: 0x54,
        name: "query_timeout",
        request: &[plain("timeout_ms", 4), reserved(4)],
        reply: &[plain("timeout_ms", 4), reserved(4)],
        run: |nic, _, reply| {
            reply.set("timeout_ms", nic.config.command_timeout_ms);
            Ok(())
        },
        ..BASE
    },
];

/// The device that a checked request is addressed to.
fn addressee(request: &Message) -> Device {
    CLIENTS
        .iter()
        .copied()
        .find(|&device| device as u32 == request.u32("device"))
        .unwrap_or(Device::Channel)
}

/// The EQ of `device` that a request names.
pub fn find_eq(nic: &Nic, request: &Message, device: Device) -> Outcome<u32> {
    let eq = resolve(request, "eq_id", |id| nic.objects.eqs.get(&(id as u32)))?;
    require(eq.device == device, "the EQ belongs to another device")?;
    Ok(request.u32("eq_id"))
}

/// The doorbell page that a request names: the kernel's one for `device`, or a user's.
pub fn find_doorbell(nic: &Nic, request: &Message, device: Device) -> Outcome<u32> {
    let usable =
        |page: &u32| *page == device.doorbell_page() || nic.objects.doorbell_pages.contains(page);
    resolve(request, "doorbell", |page| Some(page as u32).filter(usable))
}

fn register_device(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let device = addressee(request);
    if !nic.objects.registered.insert(device) {
        nic.report_leftover(format_args!("device {device:?} is registered twice"));
    }
    nic.objects
        .keys
        .mrs
        .insert(device.key(), Mr::bus(device.pd()));
    reply.set("pd_id", device.pd());
    reply.set("key", device.key());
    reply.set("doorbell", device.doorbell_page());
    Ok(())
}

fn deregister_device(nic: &mut Nic, request: &Message, _: &mut Message) -> Outcome {
    let device = addressee(request);
    require(
        nic.objects.registered.remove(&device),
        "the device is not registered",
    )?;
    nic.objects.keys.mrs.remove(&device.key());
    Ok(())
}

fn create_eq(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let (device, vector, size) = (
        addressee(request),
        request.u64("vector") as usize,
        request.u32("queue_size"),
    );
    require(
        nic.objects.registered.contains(&device),
        "the device is not registered",
    )?;
    require(
        request.u32("type") == QUEUE_TYPE_EQ,
        "the queue is not an EQ",
    )?;
    require(
        request.u32("pd_id") == device.pd(),
        "the PD is not the device's",
    )?;
    require(
        request.u32("doorbell") == device.doorbell_page(),
        "the doorbell page is not the device's",
    )?;
    require(vector < VECTORS, "the vector is out of range")?;
    require(
        nic.ring_size(request, "region", 0, MAX_EQ_SIZE)? == size,
        "the size is not the region's",
    )?;

    let id = (1..MAX_EQS)
        .find(|id| !nic.objects.eqs.contains_key(id))
        .ok_or(Refusal::Denied)?;
    let region = nic.take_region(request, "region")?;
    nic.objects
        .eqs
        .insert(id, EventQueue::new(device, region, vector));
    reply.set("eq_id", id);
    Ok(())
}

fn destroy_eq(nic: &mut Nic, request: &Message, _: &mut Message) -> Outcome {
    require(
        request.u32("type") == QUEUE_TYPE_EQ,
        "the queue is not an EQ",
    )?;
    let id = find_eq(nic, request, addressee(request))?;
    let objects = &nic.objects;
    if objects.cqs.values().any(|cq| cq.eq == id)
        || objects
            .adapter
            .as_ref()
            .is_some_and(|adapter| adapter.eq == id)
    {
        nic.report_leftover(format_args!("EQ {id} is destroyed while in use"));
    }
    nic.objects.eqs.remove(&id);
    // This is the last thing that mana_ib destroys. If nothing is left, faults excuse no more.
    if addressee(request) == Device::Rdma && nic.objects.only_netdevs_remain() {
        nic.disturbed = false;
    }
    Ok(())
}

fn check_one_doorbell(request: &Message) -> Outcome {
    require(
        request.u32("type") == RESOURCE_DOORBELL_PAGE && request.u32("count") == 1,
        "the range is not one doorbell page",
    )
}

fn allocate_doorbell(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    check_one_doorbell(request)?;
    require(
        request.u32("alignment").is_power_of_two(),
        "the alignment is not a power of two",
    )?;
    allow(request.u32("search_from") == 0)?;
    let page = nic
        .objects
        .new_doorbell_page(request.u32("alignment"))
        .ok_or(Refusal::Denied)?;
    nic.objects.doorbell_pages.insert(page);
    reply.set("doorbell", page);
    Ok(())
}

fn destroy_doorbell(nic: &mut Nic, request: &Message, _: &mut Message) -> Outcome {
    check_one_doorbell(request)?;
    let page = request.u32("doorbell");
    if !nic.objects.doorbell_pages.remove(&page) {
        return Err(misuse(format!("doorbell page {page} is not allocated")));
    }
    let objects = &nic.objects;
    let mut bells = objects
        .wqs
        .values()
        .map(|wq| &wq.bell)
        .chain(objects.cqs.values().map(|cq| &cq.bell));
    if bells.any(|bell| bell.page == page) {
        nic.report_leftover(format_args!(
            "doorbell page {page} is destroyed while in use"
        ));
    }
    Ok(())
}
