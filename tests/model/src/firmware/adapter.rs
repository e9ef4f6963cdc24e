// SPDX-License-Identifier: GPL-2.0

//! The commands for the RDMA adapter: its capabilities, its lifetime and its addresses.

use std::net::Ipv6Addr;

use super::eq::find_eq;
use super::message::{handle, id, plain, reserved, Field, Message};
use super::{lookup, opcode, require, violation, Command, CommandResult, COMMAND_DEFAULTS};
use crate::bits::reversed;
use crate::feature;
use crate::handles::HandleKind;
use crate::nic::Nic;
use crate::objects::{GdmaDevice, MAX_QUEUE_ID};
use crate::queue::wq::{WqOwner, WqType};
use crate::rdma::Adapter;

/// The defaults for a command to the RDMA device.
pub const RNIC_DEFAULTS: Command = Command {
    devices: &[GdmaDevice::Rdma],
    ..COMMAND_DEFAULTS
};

pub const ADAPTER: Field = handle("adapter", "adapter");

const MANA_IB_FEATURE_CLIENT_ERROR_CQE_REQUEST: u64 = 1 << 1;

// `enum mana_ib_addr_op`.
const ADDR_OP_ADD: u32 = 1;
const ADDR_OP_REMOVE: u32 = 2;

// `enum sgid_entry_type`.
const SGID_TYPE_IPV4: u32 = 1;
const SGID_TYPE_IPV6: u32 = 2;

pub const COMMANDS: &[Command] = &[
    Command {
        // `struct mana_ib_query_adapter_caps_req`, `struct mana_ib_query_adapter_caps_resp`.
        opcode: opcode::MANA_IB_GET_ADAPTER_CAP,
        name: "query_adapter_caps",
        versions: &[(1, 4)],
        reply: &[
            plain("max_sq_id", 4),
            plain("max_rq_id", 4),
            plain("max_cq_id", 4),
            plain("max_qp_count", 4),
            plain("max_cq_count", 4),
            plain("max_mr_count", 4),
            plain("max_pd_count", 4),
            plain("max_inbound_read_limit", 4),
            plain("max_outbound_read_limit", 4),
            plain("mw_count", 4),
            plain("max_srq_count", 4),
            plain("max_requester_sq_size", 4),
            plain("max_responder_sq_size", 4),
            plain("max_requester_rq_size", 4),
            plain("max_responder_rq_size", 4),
            plain("max_send_sge_count", 4),
            plain("max_recv_sge_count", 4),
            plain("max_inline_data_size", 4),
            plain("feature_flags", 8),
        ],
        run: query_adapter_caps,
        ..RNIC_DEFAULTS
    },
    Command {
        // `struct mana_rnic_create_adapter_req`, `struct mana_rnic_create_adapter_resp`.
        opcode: opcode::MANA_IB_CREATE_ADAPTER,
        name: "create_adapter",
        versions: &[(2, 1)],
        request: &[id("eq_id", "eq_id"), reserved(4), plain("features", 8)],
        reply: &[ADAPTER],
        run: create_adapter,
        ..RNIC_DEFAULTS
    },
    Command {
        // `struct mana_rnic_destroy_adapter_req`.
        opcode: opcode::MANA_IB_DESTROY_ADAPTER,
        name: "destroy_adapter",
        request: &[ADAPTER],
        run: |nic, request, _| {
            let has_addresses = !find_adapter(nic, request)?.addresses.is_empty();
            if has_addresses || !nic.objects.qps.is_empty() || !nic.objects.cq_handles.is_empty() {
                nic.report_teardown_violation(
                    "the adapter is destroyed while it has QPs, CQs or IP addresses",
                );
            }
            remove_adapter(nic);
            Ok(())
        },
        ..RNIC_DEFAULTS
    },
    Command {
        // `struct mana_rnic_config_addr_req`.
        opcode: opcode::MANA_IB_CONFIG_IP_ADDR,
        name: "config_ip",
        request: &[
            ADAPTER,
            plain("operation", 4),
            plain("type", 4),
            plain("ip", 16),
        ],
        run: |nic, request, _| {
            let gid = parse_gid(request, "ip", "type")?;
            let adapter = find_adapter(nic, request)?;
            apply_addr_op(&mut adapter.addresses, gid, request)?;
            adapter.past_addresses.insert(gid);
            Ok(())
        },
        ..RNIC_DEFAULTS
    },
    Command {
        // `struct mana_rnic_config_mac_addr_req`.
        opcode: opcode::MANA_IB_CONFIG_MAC_ADDR,
        name: "config_mac",
        request: &[ADAPTER, plain("operation", 4), plain("mac", 6), reserved(6)],
        run: |nic, request, _| {
            apply_addr_op(
                &mut find_adapter(nic, request)?.macs,
                reversed(request.slice("mac")),
                request,
            )
        },
        ..RNIC_DEFAULTS
    },
];

/// Looks up the adapter whose handle is in a request.
pub fn find_adapter<'a>(nic: &'a mut Nic, request: &Message) -> CommandResult<&'a mut Adapter> {
    lookup(request, "adapter", |handle| {
        nic.objects
            .adapter
            .as_mut()
            .filter(|adapter| adapter.handle == handle)
    })
}

/// Parses the GID in field `name`, and checks it against the address type in field `type_name`.
pub fn parse_gid(request: &Message, name: &str, type_name: &str) -> CommandResult<Ipv6Addr> {
    let gid = Ipv6Addr::from(reversed::<16>(request.slice(name)));
    let expected = if gid.to_ipv4_mapped().is_some() {
        SGID_TYPE_IPV4
    } else {
        SGID_TYPE_IPV6
    };
    if request.u32(type_name) != expected {
        return Err(violation(format!(
            "{gid} does not have address type {}",
            request.u32(type_name)
        )));
    }
    Ok(gid)
}

/// Adds or removes an address. The list may hold an address several times, once for each port or
/// VLAN that has it.
fn apply_addr_op<T: PartialEq>(list: &mut Vec<T>, address: T, request: &Message) -> CommandResult {
    match (
        request.u32("operation"),
        list.iter().position(|known| *known == address),
    ) {
        (ADDR_OP_ADD, _) => list.push(address),
        (ADDR_OP_REMOVE, Some(index)) => drop(list.remove(index)),
        (ADDR_OP_REMOVE, None) => return Err(violation("the address is not configured")),
        (other, _) => return Err(violation(format!("operation {other} is unknown"))),
    }
    Ok(())
}

fn query_adapter_caps(nic: &mut Nic, _: &Message, reply: &mut Message) -> CommandResult {
    let config = &nic.config;
    let limits = [
        ("max_sq_id", MAX_QUEUE_ID),
        ("max_rq_id", MAX_QUEUE_ID),
        ("max_cq_id", config.max_num_cqs() - 1),
        ("max_qp_count", config.max_qp_count),
        ("max_cq_count", config.max_cq_count),
        ("max_mr_count", config.max_mr_count),
        ("max_pd_count", config.max_pd_count),
        ("max_inbound_read_limit", config.max_inbound_read_limit),
        ("max_outbound_read_limit", config.max_outbound_read_limit),
        ("mw_count", config.mw_count),
        ("max_requester_sq_size", config.max_ring_size(WqType::Send)),
        ("max_responder_sq_size", config.max_ring_size(WqType::Send)),
        ("max_requester_rq_size", config.max_ring_size(WqType::Recv)),
        ("max_responder_rq_size", config.max_ring_size(WqType::Recv)),
        ("max_send_sge_count", config.max_send_sge_count),
        ("max_recv_sge_count", config.max_recv_sge_count),
    ];
    for (name, limit) in limits {
        reply.set(name, limit);
    }
    reply.set("feature_flags", config.feature_flags);
    Ok(())
}

fn create_adapter(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    let (notify_eq_id, features) = (
        find_eq(nic, request, GdmaDevice::Rdma)?,
        request.u64("features"),
    );
    let offered = if nic.config.offers(feature::CLIENT_ERROR_CQE) {
        MANA_IB_FEATURE_CLIENT_ERROR_CQE_REQUEST
    } else {
        0
    };
    require(features & !offered == 0, "a feature is not offered")?;
    if nic.objects.adapter.is_some() {
        nic.report_teardown_violation("an adapter is created while the last one exists");
        remove_adapter(nic);
    }
    let handle = nic.new_handle(HandleKind::Adapter);
    nic.objects.adapter = Some(Adapter {
        handle,
        notify_eq_id,
        reports_error_cqes: features != 0,
        ..Adapter::default()
    });
    reply.set("adapter", handle);
    Ok(())
}

/// Destroys the adapter with its QPs and CQs.
fn remove_adapter(nic: &mut Nic) {
    nic.objects.adapter = None;
    nic.objects.qps.clear();
    nic.objects
        .wqs
        .retain(|_, wq| !matches!(wq.owner, WqOwner::Qp(_)));
    for id in std::mem::take(&mut nic.objects.cq_handles).into_values() {
        nic.remove_cq(id);
    }
}
