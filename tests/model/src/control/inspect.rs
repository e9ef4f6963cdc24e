// SPDX-License-Identifier: GPL-2.0

//! The ops that only look.

use std::collections::BTreeMap;

use serde_json::{json, Value};

use crate::nic::Nic;
use crate::queue::Side;
use crate::rdma::{QpType, Role, RESPONDER_QUEUE};
use crate::{firmware, rdma};

/// The answer to `op`, if it is one of them.
pub fn report(nic: &Nic, op: &str) -> Option<Value> {
    Some(match op {
        "objects" => json!(nic.objects.census()),
        "addresses" => json!(nic
            .objects
            .adapter
            .as_ref()
            .map_or(&[][..], |adapter| &adapter.addresses)),
        "counters" => json!(nic.counters.0),
        "quirks" => json!(nic.quirk_counts.0),
        "command_faults" => json!(nic.command_faults),
        "queues" => nic
            .objects
            .wqs
            .keys()
            .map(|&(side, id)| work_queue(nic, side, id))
            .collect(),
        "fast_mrs" => nic.objects.keys.describe_fast(),
        "qps" => qps(nic),
        "cqs" => nic.objects.cqs.keys().map(|&id| cq(nic, id)).collect(),
        "commands" => commands(nic),
        _ => return None,
    })
}

fn work_queue(nic: &Nic, side: Side, id: u32) -> Value {
    let wq = &nic.objects.wqs[&(side, id)];
    json!({
        "id": id, "side": side, "owner": wq.owner, "size": wq.size,
        "producer": wq.producer, "consumer": wq.consumer,
        "doorbells": wq.bell.count, "last_doorbell": wq.bell.last,
    })
}

fn qps(nic: &Nic) -> Value {
    let mut qps: Vec<_> = nic.objects.qps.values().collect();
    qps.sort_by_key(|qp| qp.serial);
    qps.into_iter().map(|each| qp(nic, each.number())).collect()
}

pub fn qp(nic: &Nic, number: u32) -> Value {
    let qp = &nic.objects.qps[&number];
    let queue = |role| qp.queue(role).map(|(side, id)| work_queue(nic, side, id));
    let responder_send =
        (qp.kind == QpType::Rc).then(|| work_queue(nic, Side::Send, qp.send.wq + RESPONDER_QUEUE));
    let last_send = qp.last_datagram.as_ref();
    let requester = &qp.requester;
    json!({
        "qp": number, "type": qp.kind, "state": qp.state,
        "send_cq": qp.send.cq, "recv_cq": qp.recv.cq,
        "sends": qp.send.executed, "receives": qp.recv.executed,
        "mmq_requests": qp.mmq.executed,
        "stalled_cqes": qp.send.stalled.len() + qp.mmq.stalled.len() + qp.recv.stalled.len(),
        "send": queue(Role::Send), "mmq": queue(Role::Mmq), "responder_send": responder_send,
        "read": queue(Role::Read), "recv": queue(Role::Recv),
        "wqe_size": qp.layout.wqe_size, "port": qp.port.map(|port| port.index),
        "next_psn": requester.next_psn, "next_ssn": requester.next_ssn,
        "next_rsn": requester.next_rsn, "next_fsn": requester.mmq.next_fsn,
        "armed_psn": requester.acks.armed_at,
        "last_send": last_send.map(|wqe| rdma::describe(qp.kind, Role::Send, wqe)),
    })
}

pub fn cq(nic: &Nic, id: u32) -> Value {
    let cq = &nic.objects.cqs[&id];
    json!({
        "id": id, "owner": cq.owner, "entries": cq.entries, "eq": cq.eq, "written": cq.written(),
        "armed": cq.is_armed(), "events": cq.events, "doorbells": cq.bell.count,
        "dropped_doorbells": cq.dropped_doorbells, "last_doorbell": cq.bell.last,
        "last_cqes": cq.history,
    })
}

fn commands(nic: &Nic) -> Value {
    let by_opcode: BTreeMap<_, _> = firmware::commands()
        .map(|command| (command.opcode, command))
        .collect();
    by_opcode
        .into_iter()
        .map(|(opcode, command)| {
            let names = command.reply.iter().map(|field| field.name);
            let reply: Vec<_> = names.filter(|name| *name != "reserved").collect();
            let count = nic.commands_seen.get(&opcode).unwrap_or(&0);
            json!({"opcode": opcode, "name": command.name, "count": count, "reply": reply})
        })
        .collect()
}
