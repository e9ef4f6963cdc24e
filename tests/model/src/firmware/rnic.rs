// SPDX-License-Identifier: GPL-2.0

//! Commands about the RDMA adapter, its addresses and its CQs.

use std::net::Ipv6Addr;

use super::gdma::{find_doorbell, find_eq};
use super::memory::{MAX_MRS, MAX_PDS};
use super::message::{handle, id, plain, reserved, Field, Message};
use super::qp::{MAX_QPS, MAX_READS, MAX_RECV_SGES, MAX_SEND_SGES};
use super::{misuse, require, resolve, Command, Outcome, Refusal, BASE};
use crate::bits::reversed;
use crate::config::FEATURE_ERROR_CQES;
use crate::handles::HandleKind;
use crate::nic::Nic;
use crate::objects::{Device, MAX_CQS};
use crate::queue::{CompletionQueue, CqOwner, Owner, Side, CQE_SIZE};
use crate::rdma::{Adapter, State};

pub const RNIC: Command = Command {
    devices: &[Device::Rdma],
    ..BASE
};
pub const ADAPTER: Field = handle("adapter", "adapter");

const REQUEST_ERROR_CQES: u64 = 1 << 1;
/// The firmware reports no limit for a CQ: the `max_cqe` of drivers is a copy of `max_qp_wr`.
const MAX_CQ_ENTRIES: u32 = 1 << 20;

pub const COMMANDS: &[Command] = &[
    Command {
        opcode: 0x3_0001,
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
        run: query_caps,
        ..RNIC
    },
    Command {
        opcode: 0x3_0002,
        name: "create_adapter",
        versions: &[(2, 1)],
        request: &[id("eq_id", "eq_id"), reserved(4), plain("features", 8)],
        reply: &[ADAPTER],
        run: create_adapter,
        ..RNIC
    },
    Command {
        opcode: 0x3_0003,
        name: "destroy_adapter",
        request: &[ADAPTER],
        run: |nic, request, _| {
            let has_addresses = !adapter(nic, request)?.addresses.is_empty();
            if has_addresses || !nic.objects.qps.is_empty() || !nic.objects.cq_handles.is_empty() {
                nic.report_leftover(
                    "the adapter is destroyed while it has QPs, CQs or IP addresses",
                );
            }
            remove_adapter(nic);
            Ok(())
        },
        ..RNIC
    },
    Command {
        opcode: 0x3_0004,
        name: "config_ip",
        request: &[
            ADAPTER,
            plain("operation", 4),
            plain("type", 4),
            plain("ip", 16),
        ],
        run: |nic, request, _| {
            let ip = typed_address(request, "ip", "type")?;
            let adapter = adapter(nic, request)?;
            edit(&mut adapter.addresses, ip, request)?;
            adapter.past_addresses.insert(ip);
            Ok(())
        },
        ..RNIC
    },
    Command {
        opcode: 0x3_0005,
        name: "config_mac",
        request: &[ADAPTER, plain("operation", 4), plain("mac", 6), reserved(6)],
        run: |nic, request, _| {
            edit(
                &mut adapter(nic, request)?.macs,
                reversed(request.slice("mac")),
                request,
            )
        },
        ..RNIC
    },
    Command {
        opcode: 0x3_0008,
        name: "create_cq",
        request: &[
            ADAPTER,
            handle("region", "dma_region"),
            id("eq_id", "eq_id"),
            id("doorbell", "doorbell"),
        ],
        reply: &[handle("cq", "cq"), id("cq_id", "cq_id"), reserved(4)],
        run: create_cq,
        ..RNIC
    },
    Command {
        opcode: 0x3_0009,
        name: "destroy_cq",
        request: &[ADAPTER, handle("cq", "cq")],
        run: destroy_cq,
        ..RNIC
    },
];

/// The adapter that a request names.
pub fn adapter<'a>(nic: &'a mut Nic, request: &Message) -> Outcome<&'a mut Adapter> {
    resolve(request, "adapter", |handle| {
        nic.objects
            .adapter
            .as_mut()
            .filter(|adapter| adapter.handle == handle)
    })
}

/// The GID in field `name`, which must be of the family that field `family` gives.
pub fn typed_address(request: &Message, name: &str, family: &str) -> Outcome<Ipv6Addr> {
    let ip = Ipv6Addr::from(reversed::<16>(request.slice(name)));
    let expected = if ip.to_ipv4_mapped().is_some() { 1 } else { 2 };
    if request.u32(family) != expected {
        return Err(misuse(format!(
            "{ip} does not have address type {}",
            request.u32(family)
        )));
    }
    Ok(ip)
}

/// Adds or removes an address. One may be in the list several times, for several ports or VLANs.
fn edit<T: PartialEq>(list: &mut Vec<T>, address: T, request: &Message) -> Outcome {
    match (
        request.u32("operation"),
        list.iter().position(|known| *known == address),
    ) {
        (1, _) => list.push(address),
        (2, Some(index)) => drop(list.remove(index)),
        (2, None) => return Err(misuse("the address is not configured")),
        (other, _) => return Err(misuse(format!("operation {other} is unknown"))),
    }
    Ok(())
}

fn query_caps(nic: &mut Nic, _: &Message, reply: &mut Message) -> Outcome {
    let limits = [
        ("max_sq_id", 0xff_ffff),
        ("max_rq_id", 0xff_ffff),
        ("max_cq_id", MAX_CQS - 1),
        ("max_qp_count", MAX_QPS),
        ("max_cq_count", MAX_CQS / 2),
        ("max_mr_count", MAX_MRS),
        ("max_pd_count", MAX_PDS),
        ("max_inbound_read_limit", MAX_READS),
        ("max_outbound_read_limit", MAX_READS),
        ("mw_count", MAX_MRS),
        (
            "max_requester_sq_size",
            nic.config.max_ring_size(Side::Send),
        ),
        (
            "max_responder_sq_size",
            nic.config.max_ring_size(Side::Send),
        ),
        (
            "max_requester_rq_size",
            nic.config.max_ring_size(Side::Recv),
        ),
        (
            "max_responder_rq_size",
            nic.config.max_ring_size(Side::Recv),
        ),
        ("max_send_sge_count", MAX_SEND_SGES),
        ("max_recv_sge_count", MAX_RECV_SGES),
    ];
    for (name, limit) in limits {
        reply.set(name, limit);
    }
    reply.set("feature_flags", nic.config.feature_flags);
    Ok(())
}

fn create_adapter(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    let (eq, features) = (
        find_eq(nic, request, Device::Rdma)?,
        request.u64("features"),
    );
    let offered = if nic.config.feature_flags & FEATURE_ERROR_CQES != 0 {
        REQUEST_ERROR_CQES
    } else {
        0
    };
    require(features & !offered == 0, "a feature is not offered")?;
    if nic.objects.adapter.is_some() {
        nic.report_leftover("an adapter is created while the last one exists");
        remove_adapter(nic);
    }
    let handle = nic.new_handle(HandleKind::Adapter);
    nic.objects.adapter = Some(Adapter {
        handle,
        eq,
        error_cqes: features != 0,
        ..Adapter::default()
    });
    reply.set("adapter", handle);
    Ok(())
}

fn remove_adapter(nic: &mut Nic) {
    nic.objects.adapter = None;
    nic.objects.qps.clear();
    nic.objects
        .wqs
        .retain(|_, wq| !matches!(wq.owner, Owner::Qp(_)));
    for id in std::mem::take(&mut nic.objects.cq_handles).into_values() {
        nic.remove_cq(id);
    }
}

fn create_cq(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    adapter(nic, request)?;
    let (eq, page) = (
        find_eq(nic, request, Device::Rdma)?,
        find_doorbell(nic, request, Device::Rdma)?,
    );
    let size = nic.ring_size(request, "region", 0, MAX_CQ_ENTRIES * CQE_SIZE as u32)?;

    let id = nic.objects.new_cq_id().ok_or(Refusal::Denied)?;
    let region = nic.take_region(request, "region")?;
    let handle = nic.new_handle(HandleKind::Cq);
    nic.objects.cqs.insert(
        id,
        CompletionQueue::new(CqOwner::Rdma, region, size, eq, page),
    );
    nic.objects.cq_handles.insert(handle, id);
    reply.set("cq", handle);
    reply.set("cq_id", id);
    Ok(())
}

fn destroy_cq(nic: &mut Nic, request: &Message, _: &mut Message) -> Outcome {
    adapter(nic, request)?;
    let id = resolve(request, "cq", |handle| {
        nic.objects.cq_handles.remove(&handle)
    })?;
    nic.remove_cq(id);

    // The id is about to be reused, and these QPs must not write to its next owner.
    let mut in_use = false;
    for qp in nic
        .objects
        .qps
        .values_mut()
        .filter(|qp| qp.send.cq == id || qp.recv.cq == id)
    {
        qp.state = State::Err;
        in_use = true;
    }
    if in_use {
        nic.report_leftover(format_args!("CQ {id} is destroyed while in use"));
    }
    Ok(())
}
