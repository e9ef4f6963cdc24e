// SPDX-License-Identifier: GPL-2.0

//! The Ethernet device's commands for vports.

use super::doorbell_page::find_doorbell;
use super::message::{handle, id, list, plain, reserved, Field, Message};
use super::{
    lookup, opcode, refuse_unless, require, violation, Command, CommandResult, COMMAND_DEFAULTS,
};
use crate::eth::{rss, LINK_MBPS, MAX_FRAME_SIZE};
use crate::nic::Nic;
use crate::objects::GdmaDevice;
use crate::queue::wq::WqType;

/// The defaults for a command to the Ethernet device.
pub const ETH_DEFAULTS: Command = Command {
    devices: &[GdmaDevice::Eth],
    ..COMMAND_DEFAULTS
};

pub const VPORT: Field = handle("vport", "vport");
/// The offset of `indir_tab` in `struct mana_cfg_rx_steer_req_v2`.
const INDIR_TAB_OFFSET: u32 = 120;
/// The first version of that request in which `rss_hash_types` is valid.
const VERSION_WITH_HASH_TYPES: u32 = 5;

// `enum TRI_STATE`.
const TRI_STATE_FALSE: u32 = 0;
const TRI_STATE_TRUE: u32 = 1;
const TRI_STATE_UNKNOWN: u32 = u32::MAX;

pub const COMMANDS: &[Command] = &[
    Command {
        // `struct mana_query_device_cfg_req`, `struct mana_query_device_cfg_resp`.
        opcode: opcode::MANA_QUERY_DEV_CONFIG,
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
        ..ETH_DEFAULTS
    },
    Command {
        // `struct mana_config_vport_req`, `struct mana_config_vport_resp`.
        opcode: opcode::MANA_CONFIG_VPORT_TX,
        name: "config_vport_tx",
        request: &[VPORT, id("pd_id", "pd_id"), id("doorbell", "doorbell")],
        reply: &[
            plain("vport_offset", 2),
            plain("short_form_allowed", 1),
            reserved(1),
        ],
        run: config_vport_tx,
        ..ETH_DEFAULTS
    },
    Command {
        // `struct mana_cfg_rx_steer_req_v2`, `struct mana_cfg_rx_steer_resp`.
        opcode: opcode::MANA_CONFIG_VPORT_RX,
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
            plain("key", rss::MANA_HASH_KEY_SIZE),
            plain("coalescing", 1),
            reserved(3),
            plain("hash_types", 2),
            plain("coalescing_8", 1),
            reserved(1),
            list("table", "wq_object"),
        ],
        reply: &[plain("coalescing_timeout_ns", 4), reserved(4)],
        run: config_vport_rx,
        ..ETH_DEFAULTS
    },
    Command {
        // `struct mana_query_vport_cfg_req`, `struct mana_query_vport_cfg_resp`.
        opcode: opcode::MANA_QUERY_VPORT_CONFIG,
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
            let vport = lookup(request, "index", |index| {
                nic.objects.vports.get(index as usize)
            })?;
            reply.set("max_sq", nic.config.vport_queues);
            reply.set("max_rq", nic.config.vport_queues);
            reply.set("table_entries", rss::MANA_INDIRECT_TABLE_DEF_SIZE as u64);
            reply.set_bytes("mac", &vport.mac);
            reply.set("vport", vport.handle);
            Ok(())
        },
        ..ETH_DEFAULTS
    },
    Command {
        // `struct mana_query_link_config_req`, `struct mana_query_link_config_resp`.
        opcode: opcode::MANA_QUERY_LINK_CONFIG,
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
        ..ETH_DEFAULTS
    },
    Command {
        // `struct mana_set_bw_clamp_req`, `struct mana_set_bw_clamp_resp`.
        opcode: opcode::MANA_SET_BW_CLAMP,
        name: "clamp_bandwidth",
        request: &[VPORT, plain("enable", 4), plain("mbps", 4)],
        reply: &[plain("qos_unconfigured", 1), reserved(7)],
        run: |nic, request, _| {
            let port = find_port(nic, request)?;
            let mbps = if tri_state(request, "enable")? == Some(true) {
                request.u32("mbps")
            } else {
                LINK_MBPS
            };
            refuse_unless(mbps <= LINK_MBPS)?;
            nic.objects.vports[port].mbps = mbps;
            Ok(())
        },
        ..ETH_DEFAULTS
    },
];

/// Returns the index of the vport whose handle is in a request.
pub fn find_port(nic: &Nic, request: &Message) -> CommandResult<usize> {
    lookup(request, "vport", |handle| {
        nic.objects
            .vports
            .iter()
            .position(|vport| vport.handle == handle)
    })
}

/// Reads an `enum TRI_STATE`. `None` leaves the setting unchanged.
fn tri_state(request: &Message, name: &str) -> CommandResult<Option<bool>> {
    match request.u32(name) {
        TRI_STATE_FALSE => Ok(Some(false)),
        TRI_STATE_TRUE => Ok(Some(true)),
        TRI_STATE_UNKNOWN => Ok(None),
        other => Err(violation(format!("{name} is {other}"))),
    }
}

fn config_vport_tx(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let (port, doorbell_page) = (
        find_port(nic, request)?,
        find_doorbell(nic, request, GdmaDevice::Eth)?,
    );
    let exists =
        |id: &u32| *id == GdmaDevice::Eth.pdid() || nic.objects.pds.values().any(|pd| pd.id == *id);
    let pd = lookup(request, "pd_id", |id| Some(id as u32).filter(exists))?;
    if nic
        .objects
        .wq_objects
        .values()
        .any(|object| object.port == port)
    {
        nic.report_teardown_violation(format_args!(
            "vport {port} gets a new owner while the last one has queues on it"
        ));
    }
    let vport = &mut nic.objects.vports[port];
    vport.pd_and_doorbell = Some((pd, doorbell_page));
    reply.set("vport_offset", vport.tx_vport_offset);
    reply.set("short_form_allowed", true);
    Ok(())
}

fn config_vport_rx(nic: &mut Nic, request: &Message, _: &mut Message) -> CommandResult {
    let (port, table) = (find_port(nic, request)?, request.list());
    require(
        request.u32("table_offset") == INDIR_TAB_OFFSET,
        "the table does not follow the fixed fields",
    )?;
    require(
        request.u64("table_entries") == table.len() as u64,
        "the table's length is not the message's",
    )?;
    require(
        table.len() == rss::MANA_INDIRECT_TABLE_DEF_SIZE,
        "the table's length is not the vport's",
    )?;

    let mut steering = nic.objects.vports[port].steering.clone();
    steering.rx_enable = tri_state(request, "rx_enable")?.unwrap_or(steering.rx_enable);
    steering.rss_enable = tri_state(request, "rss_enable")?.unwrap_or(steering.rss_enable);
    steering.hash_types = if request.u32("version") >= VERSION_WITH_HASH_TYPES {
        request.u32("hash_types")
    } else {
        rss::MANA_HASH_ENABLE_SUPPORTED
    };
    if request.u32("update_default") != 0 {
        steering.default_rxobj = request.u64("default");
    }
    if request.u32("update_key") != 0 {
        steering.hashkey.copy_from_slice(request.slice("key"));
    }
    if request.u32("update_table") != 0 {
        steering.indir_tab.copy_from_slice(&table);
    }
    let is_own_rq = |handle| {
        nic.objects
            .wq_objects
            .get(&handle)
            .is_some_and(|object| (object.port, object.wq_type) == (port, WqType::Recv))
    };
    require(
        steering.targets().all(is_own_rq),
        "traffic is steered to what is no receive queue of the vport",
    )?;
    nic.objects.vports[port].steering = steering;
    Ok(())
}
