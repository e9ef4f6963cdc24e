// SPDX-License-Identifier: GPL-2.0

//! The ops that report a NIC's state and change nothing.

use std::collections::BTreeMap;

use serde_json::{json, Value};

use crate::firmware::commands;
use crate::nic::Nic;
use crate::queue::wq::WqType;
use crate::rdma::qp::QpQueue;
use crate::rdma::qp_type::QpType;
use crate::rdma::wqe_trace::describe_wqe;
use crate::rdma::SUBTYPE_RESPONDER_SQ;

/// Returns the result of `op`, if it is an inspection op that takes no arguments.
pub fn describe(nic: &Nic, op: &str) -> Option<Value> {
    Some(match op {
        "objects" => json!(nic.objects.counts()),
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
            .map(|&(wq_type, id)| describe_wq(nic, wq_type, id))
            .collect(),
        "fast_mrs" => nic.objects.mr_table.describe_fast_mrs(),
        "qps" => describe_qps(nic),
        "cqs" => nic
            .objects
            .cqs
            .keys()
            .map(|&id| describe_cq(nic, id))
            .collect(),
        "commands" => describe_commands(nic),
        _ => return None,
    })
}

fn describe_wq(nic: &Nic, wq_type: WqType, id: u32) -> Value {
    let wq = &nic.objects.wqs[&(wq_type, id)];
    json!({
        "id": id, "side": wq_type, "owner": wq.owner, "size": wq.size,
        "producer": wq.producer, "consumer": wq.consumer,
        "doorbells": wq.doorbell.count, "last_doorbell": wq.doorbell.last_value,
    })
}

fn describe_qps(nic: &Nic) -> Value {
    let mut qps: Vec<_> = nic.objects.qps.values().collect();
    qps.sort_by_key(|qp| qp.serial);
    qps.into_iter()
        .map(|qp| describe_qp(nic, qp.qpn()))
        .collect()
}

pub fn describe_qp(nic: &Nic, qpn: u32) -> Value {
    let qp = &nic.objects.qps[&qpn];
    let describe_queue = |queue| {
        qp.wq(queue)
            .map(|(wq_type, id)| describe_wq(nic, wq_type, id))
    };
    let responder_send = (qp.qp_type == QpType::Rc)
        .then(|| describe_wq(nic, WqType::Send, qp.send.wq_id + SUBTYPE_RESPONDER_SQ));
    let last_send = qp.last_ud_send.as_ref();
    let requester = &qp.requester;
    json!({
        "qp": qpn, "type": qp.qp_type, "state": qp.state,
        "send_cq": qp.send.cq_id, "recv_cq": qp.recv.cq_id,
        "sends": qp.send.wqes_started, "receives": qp.recv.wqes_started,
        "mmq_requests": qp.mmq.wqes_started,
        "stalled_cqes": qp.send.stalled_cqes.len() + qp.mmq.stalled_cqes.len() + qp.recv.stalled_cqes.len(),
        "send": describe_queue(QpQueue::Send), "mmq": describe_queue(QpQueue::Mmq), "responder_send": responder_send,
        "read": describe_queue(QpQueue::Read), "recv": describe_queue(QpQueue::Recv),
        "wqe_size": qp.rc_options.fixed_wqe_size, "port": qp.gsi_port.map(|port| port.index),
        "next_psn": requester.next_psn, "next_ssn": requester.next_ssn,
        "next_rsn": requester.next_rsn, "next_fsn": requester.mmq.next_fsn,
        "armed_psn": requester.acks.armed_psn,
        "last_send": last_send.map(|wqe| describe_wqe(qp.qp_type, QpQueue::Send, wqe)),
    })
}

pub fn describe_cq(nic: &Nic, id: u32) -> Value {
    let cq = &nic.objects.cqs[&id];
    json!({
        "id": id, "owner": cq.owner, "entries": cq.entries, "eq": cq.eq_id, "written": cq.written(),
        "armed": cq.is_armed(), "events": cq.events, "doorbells": cq.doorbell.count,
        "dropped_doorbells": cq.dropped_doorbells, "last_doorbell": cq.doorbell.last_value,
        "last_cqes": cq.history,
    })
}

fn describe_commands(nic: &Nic) -> Value {
    let by_opcode: BTreeMap<_, _> = commands()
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
