// SPDX-License-Identifier: GPL-2.0

//! Commands about vports and their WQ objects.

use super::gdma::{find_doorbell, find_eq};
use super::message::{handle, id, list, plain, reserved, Field, Message};
use super::{allow, misuse, require, resolve, Command, Outcome, Refusal, BASE};
use crate::eth::{rss, WqObject, LINK_MBPS, MAX_FRAME_SIZE};
use crate::handles::HandleKind;
use crate::nic::Nic;
use crate::objects::Device;
use crate::queue::{CompletionQueue, CqOwner, Owner, Side, WorkQueue};

pub const ETH: Command = Command {
    devices: &[Device::Eth],
    ..BASE
};

const VPORT: Field = handle("vport", "vport");
const WQ_OBJECT: Field = handle("wq_object", "wq_object");
const MAX_RING_SIZE: u32 = 2 << 20;
const TABLE_OFFSET: u32 = 120;

pub const COMMANDS: &[Command] = &[
    Command {
        opcode: 0x2_0001,
        name: "query_device_config",
        versions: &[(1, 3)],
        request: &[
            plain("driver_caps", 32),
            plain("major", 4),
            plain("minor", 4),
            plain("micro", 4),
            reserved(4),
        ],
        reply: &[
            plain("caps", 8),
            reserved(24),
            plain("vports", 2),
            plain("host_mode", 1),
            reserved(5),
            plain("mtu", 2),
            reserved(6),
        ],
        run: |nic, _, reply| {
            reply.set("vports", nic.objects.vports.len() as u64);
            reply.set("mtu", MAX_FRAME_SIZE as u64);
            Ok(())
        },
        ..ETH
    },
    Command {
        opcode: 0x2_0003,
        name: "config_vport_tx",
        request: &[VPORT, id("pd_id", "pd_id"), id("doorbell", "doorbell")],
        reply: &[
            plain("vport_offset", 2),
            plain("short_form_allowed", 1),
            reserved(1),
        ],
        run: config_vport_tx,
        ..ETH
    },
    Command {
        opcode: 0x2_0004,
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
        ..ETH
    },
    Command {
        opcode: 0x2_0005,
        name: "destroy_wq_object",
        request: &[plain("type", 4), reserved(4), WQ_OBJECT],
        run: destroy_wq_object,
        ..ETH
    },
    Command {
        opcode: 0x2_0006,
        name: "fence_rq",
        request: &[WQ_OBJECT],
        run: |nic, request, _| {
            let object = *resolve(request, "wq_object", |handle| {
                nic.objects.wq_objects.get(&handle)
            })?;
            require(
                object.side == Side::Recv,
                "the WQ object is not a receive queue",
            )?;
            nic.fence(object);
            Ok(())
        },
        ..ETH
    },
    Command {
        opcode: 0x2_0007,
        name: "config_vport_rx",
        versions: &[(2, 1), (5, 2)],
        request: &[
            VPORT,
            plain("table_entries", 2),
            plain("table_offset", 2),
            plain("rx_enable", 4),
            plain("rss_enable", 4),
            plain("update_default", 1),
            plain("update_key", 1),
            plain("update_table", 1),
            reserved(1),
            handle("default", "wq_object"),
            plain("key", rss::KEY_SIZE),
            plain("coalescing", 1),
            reserved(3),
            plain("hash_types", 2),
            plain("coalescing_8", 1),
            reserved(1),
            list("table", "wq_object"),
        ],
        reply: &[plain("coalescing_timeout_ns", 4), reserved(4)],
        run: config_vport_rx,
        ..ETH
    },
    Command {
        opcode: 0x2_0008,
        name: "query_vport",
        request: &[plain("index", 4)],
        reply: &[
            plain("max_sq", 4),
            plain("max_rq", 4),
            plain("table_entries", 4),
            reserved(4),
            plain("mac", 6),
            reserved(2),
            VPORT,
        ],
        run: |nic, request, reply| {
            let vport = resolve(request, "index", |index| {
                nic.objects.vports.get(index as usize)
            })?;
            reply.set("max_sq", nic.config.vport_queues);
            reply.set("max_rq", nic.config.vport_queues);
            reply.set("table_entries", rss::TABLE_SIZE as u64);
            reply.set_bytes("mac", &vport.mac);
            reply.set("vport", vport.handle);
            Ok(())
        },
        ..ETH
    },
    Command {
        opcode: 0x2_000a,
        name: "query_link",
        versions: &[(1, 2)],
        request: &[VPORT],
        reply: &[
            plain("max_mbps", 4),
            plain("qos_unconfigured", 1),
            reserved(3),
            plain("mbps", 4),
            reserved(4),
        ],
        run: |nic, request, reply| {
            reply.set("max_mbps", LINK_MBPS);
            reply.set("mbps", nic.objects.vports[find_port(nic, request)?].mbps);
            Ok(())
        },
        ..ETH
    },
    Command {
        opcode: 0x2_000b,
        name: "clamp_bandwidth",
        request: &[VPORT, plain("enable", 4), plain("mbps", 4)],
        reply: &[plain("qos_unconfigured", 1), reserved(7)],
        run: |nic, request, _| {
            let port = find_port(nic, request)?;
            let mbps = if switch(request, "enable")? == Some(true) {
                request.u32("mbps")
            } else {
                LINK_MBPS
            };
            allow(mbps <= LINK_MBPS)?;
            nic.objects.vports[port].mbps = mbps;
            Ok(())
        },
        ..ETH
    },
];

fn find_port(nic: &Nic, request: &Message) -> Outcome<usize> {
    resolve(request, "vport", |handle| {
        nic.objects
            .vports
            .iter()
            .position(|vport| vport.handle == handle)
    })
}

fn side(request: &Message) -> Outcome<Side> {
    match request.u32("type") {
        1 => Ok(Side::Send),
        2 => Ok(Side::Recv),
        other => Err(misuse(format!("queue type {other} is no work queue"))),
    }
}

/// A field that turns something on or off, or leaves it as it is.
fn switch(request: &Message, name: &str) -> Outcome<Option<bool>> {
    match request.u32(name) {
        0 => Ok(Some(false)),
        1 => Ok(Some(true)),
        u32::MAX => Ok(None),
        other => Err(misuse(format!("{name} is {other}"))),
    }
}

fn config_vport_tx(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let (port, doorbell_page) = (
        find_port(nic, request)?,
        find_doorbell(nic, request, Device::Eth)?,
    );
    let exists =
        |id: &u32| *id == Device::Eth.pd() || nic.objects.pds.values().any(|pd| pd.id == *id);
    let pd = resolve(request, "pd_id", |id| Some(id as u32).filter(exists))?;
    if nic
        .objects
        .wq_objects
        .values()
        .any(|object| object.port == port)
    {
        nic.report_leftover(format_args!(
            "vport {port} gets a new owner while the last one has queues on it"
        ));
    }
    let vport = &mut nic.objects.vports[port];
    vport.owner = Some((pd, doorbell_page));
    reply.set("vport_offset", vport.offset);
    reply.set("short_form_allowed", true);
    Ok(())
}

fn create_wq_object(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let (port, side, eq) = (
        find_port(nic, request)?,
        side(request)?,
        find_eq(nic, request, Device::Eth)?,
    );
    let (pd, page) = nic.objects.vports[port]
        .owner
        .ok_or_else(|| misuse("the vport is not configured"))?;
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
    let siblings = nic
        .objects
        .wq_objects
        .values()
        .filter(|object| (object.port, object.side) == (port, side));
    allow(siblings.count() < nic.config.vport_queues as usize)?;

    let cq = nic.objects.new_cq_id().ok_or(Refusal::Denied)?;
    let (wq_region, cq_region) = (
        nic.take_region(request, "wq_region")?,
        nic.take_region(request, "cq_region")?,
    );
    let handle = nic.new_handle(HandleKind::WqObject);
    let objects = &mut nic.objects;
    let wq = objects.new_wq_id(side);
    objects.wqs.insert(
        (side, wq),
        WorkQueue::new(side, Owner::WqObject(handle), wq_region, wq_size, page),
    );
    objects.cqs.insert(
        cq,
        CompletionQueue::new(CqOwner::Eth, cq_region, cq_size, eq, page),
    );
    objects.wq_objects.insert(
        handle,
        WqObject {
            port,
            side,
            wq,
            cq,
            pd,
        },
    );
    reply.set("wq_id", wq);
    reply.set("cq_id", cq);
    reply.set("wq_object", handle);
    Ok(())
}

fn destroy_wq_object(nic: &mut Nic, request: &Message, _: &mut Message) -> Outcome {
    let handle = request.u64("wq_object");
    let object = *resolve(request, "wq_object", |handle| {
        nic.objects.wq_objects.get(&handle)
    })?;
    require(
        object.side == side(request)?,
        "the type is not the object's",
    )?;
    if nic.objects.vports[object.port].steering.leads_to(handle) {
        nic.report_leftover(format_args!(
            "receive queue {} is destroyed while traffic is steered to it",
            object.wq
        ));
    }
    nic.objects.wq_objects.remove(&handle);
    nic.objects.remove_wqs(Owner::WqObject(handle));
    nic.remove_cq(object.cq);
    Ok(())
}

fn config_vport_rx(nic: &mut Nic, request: &Message, _: &mut Message) -> Outcome {
    let (port, table) = (find_port(nic, request)?, request.list());
    require(
        request.u32("table_offset") == TABLE_OFFSET,
        "the table does not follow the fixed fields",
    )?;
    require(
        request.u64("table_entries") == table.len() as u64,
        "the table's length is not the message's",
    )?;
    require(
        table.len() == rss::TABLE_SIZE,
        "the table's length is not the vport's",
    )?;

    let mut steering = nic.objects.vports[port].steering.clone();
    steering.enabled = switch(request, "rx_enable")?.unwrap_or(steering.enabled);
    steering.spreads = switch(request, "rss_enable")?.unwrap_or(steering.spreads);
    steering.hash_types = if request.u32("version") >= 5 {
        request.u32("hash_types")
    } else {
        rss::ALL_HASH_TYPES
    };
    if request.u32("update_default") != 0 {
        steering.default = request.u64("default");
    }
    if request.u32("update_key") != 0 {
        steering.key.copy_from_slice(request.slice("key"));
    }
    if request.u32("update_table") != 0 {
        steering.table.copy_from_slice(&table);
    }
    let is_own_rq = |handle| {
        nic.objects
            .wq_objects
            .get(&handle)
            .is_some_and(|object| (object.port, object.side) == (port, Side::Recv))
    };
    require(
        steering.targets().all(is_own_rq),
        "traffic is steered to what is no receive queue of the vport",
    )?;
    nic.objects.vports[port].steering = steering;
    Ok(())
}
