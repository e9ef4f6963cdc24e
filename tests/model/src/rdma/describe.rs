// SPDX-License-Identifier: GPL-2.0

//! WQEs as the trace shows them.

use serde_json::{json, Value};

use super::wqe::{
    flag, fsn, has_flag, has_oob_fence, is_signalled, opcode, psn, ssn, EXTENDED_OOB,
};
use super::{QpType, Role};
use crate::bits::bits;
use crate::nic::Nic;
use crate::queue::Wqe;
use crate::trace;

impl Nic {
    /// Traces the WQEs of a queue from position `start` on.
    pub(super) fn trace_posted(&self, number: u32, role: Role, start: u32) {
        if let Some(queue) = self.objects.qps[&number]
            .queue(role)
            .filter(|_| self.config.trace_wqes)
        {
            for wqe in self.objects.wqs[&queue].pending_from(&self.memory, start) {
                self.trace_wqe(number, role, &wqe, None);
            }
        }
    }

    pub(super) fn trace_wqe(&self, number: u32, role: Role, wqe: &Wqe, av: Option<&[u8]>) {
        if self.config.trace_wqes {
            let qp = &self.objects.qps[&number];
            self.trace.write(|| {
                json!({
                    "type": "wqe", "nic": self.index, "qp": number, "queue": role,
                    "side": qp.queue(role).map(|(side, _)| side), "position": wqe.position,
                    "wqe": describe(qp.kind, role, wqe), "av": av.map(hex::encode),
                })
            });
        }
    }
}

/// A WQE with its decoded fields, and the places of its addresses and keys.
pub fn describe(kind: QpType, role: Role, wqe: &Wqe) -> Value {
    let (mut values, mut ids) = (Vec::new(), Vec::new());
    let is_send = matches!(role, Role::Send | Role::Mmq);
    if is_send {
        values.extend([
            ("opcode", opcode(wqe)),
            ("signalled", is_signalled(wqe).into()),
            ("fence", has_oob_fence(wqe).into()),
            ("solicited", bits(wqe.oob(0), 7, 7)),
            ("psn", psn(wqe).0),
            ("mtu", wqe.data_unit()),
        ]);
    }
    if kind == QpType::Rc {
        values.extend(rc_fields(is_send, wqe));
    } else if is_send {
        values.extend([("dest_qp", wqe.oob(1)), ("qkey", wqe.oob(2))]);
        ids.push(trace::id("dest_qp", 12, 4, "rq_id"));
    }
    for offset in (wqe.sge_offset..wqe.bytes.len()).step_by(16) {
        ids.extend([
            trace::id("address", offset, 8, "address"),
            trace::id("key", offset + 8, 4, "key"),
        ]);
    }
    let mut fields = json!({"lengths": wqe.sges.iter().map(|sge| sge.length).collect::<Vec<_>>()});
    for (name, value) in values {
        fields[name] = value.into();
    }
    json!({"hex": hex::encode(&wqe.bytes), "fields": fields, "ids": ids})
}

fn rc_fields(is_send: bool, wqe: &Wqe) -> Vec<(&'static str, u32)> {
    let mut values = vec![
        ("padding", bits(wqe.header(0), 4, 0)),
        ("generation", bits(wqe.header(0), 5, 5)),
        ("oob_in_sgl", has_flag(wqe, flag::OOB_IN_SGL).into()),
        ("check_rsn", has_flag(wqe, flag::CHECK_RSN).into()),
        ("header_fence", has_flag(wqe, flag::FENCE).into()),
        ("extended_fence", has_flag(wqe, flag::EXTENDED_FENCE).into()),
        ("check_sn", has_flag(wqe, flag::CHECK_SN).into()),
        ("ssn", ssn(wqe).0),
    ];
    if !is_send {
        values.push(("psn", wqe.oob(0)));
    } else if wqe.oob_size() == EXTENDED_OOB {
        values.extend([("rsn", bits(wqe.oob(6), 15, 0)), ("fsn", fsn(wqe).0)]);
    }
    values
}
