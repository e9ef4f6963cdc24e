// SPDX-License-Identifier: GPL-2.0

//! The ops that only look.

use std::collections::BTreeMap;

use serde_json::{json, Value};

use crate::nic::Nic;
use crate::queue::Side;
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
        "command_faults" => json!(nic.command_faults),
        "queues" => nic
            .objects
            .wqs
            .keys()
            .map(|&(side, id)| work_queue(nic, side, id))
            .collect(),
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
    qps.sort_by_key(|qp| qp.handle);
    qps.into_iter().map(|each| qp(nic, each.number())).collect()
}

pub fn qp(nic: &Nic, number: u32) -> Value {
    let qp = &nic.objects.qps[&number];
    json!({
        "qp": number, "type": qp.kind, "state": qp.state,
        "send_cq": qp.send.cq, "recv_cq": qp.recv.cq,
        "sends": qp.send.executed, "receives": qp.recv.executed,
        "stalled_cqes": qp.send.stalled.len() + qp.recv.stalled.len(),
        "send": work_queue(nic, Side::Send, qp.send.wq),
        "recv": work_queue(nic, Side::Recv, qp.recv.wq),
        "last_send": qp.last_datagram.as_ref().map(|wqe| rdma::describe(Side::Send, wqe)),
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
