// SPDX-License-Identifier: GPL-2.0

//! The records of RDMA WQEs in the trace.

use serde_json::{json, Value};

use super::qp::QpQueue;
use super::qp_type::QpType;
use super::wqe_format::{read_oob, send_oob};
use crate::nic::Nic;
use crate::queue::wqe::{
    wqe_header, Sge, Wqe, INLINE_OOB_EXTENDED_SIZE, SGE_SIZE, WQE_HEADER_SIZE,
};
use crate::trace;

impl Nic {
    /// Traces the pending WQEs of a queue, from position `start` on.
    pub(super) fn trace_posted(&self, qpn: u32, queue: QpQueue, start: u32) {
        if let Some(wq) = self.objects.qps[&qpn]
            .wq(queue)
            .filter(|_| self.config.trace_wqes)
        {
            for wqe in self.objects.wqs[&wq].pending_from(&self.memory, start) {
                self.trace_wqe(qpn, queue, &wqe, None);
            }
        }
    }

    pub(super) fn trace_wqe(&self, qpn: u32, queue: QpQueue, wqe: &Wqe, av: Option<&[u8]>) {
        if self.config.trace_wqes {
            let qp = &self.objects.qps[&qpn];
            self.trace.write(|| {
                json!({
                    "type": "wqe", "nic": self.index, "qp": qpn, "queue": queue,
                    "side": qp.wq(queue).map(|(wq_type, _)| wq_type), "position": wqe.position,
                    "wqe": describe_wqe(qp.qp_type, queue, wqe), "av": av.map(hex::encode),
                })
            });
        }
    }
}

/// Returns a WQE in the format of the trace: its bytes, its decoded fields, and the places of its
/// addresses and keys.
pub fn describe_wqe(qp_type: QpType, queue: QpQueue, wqe: &Wqe) -> Value {
    let (mut values, mut ids) = (Vec::new(), Vec::new());
    let is_send = matches!(queue, QpQueue::Send | QpQueue::Mmq);
    let oob = wqe.oob();
    if is_send {
        values.extend([
            ("opcode", wqe.wqe_type()),
            ("signalled", send_oob::SIGNALED.get(oob)),
            ("fence", send_oob::FENCE.get(oob)),
            ("solicited", send_oob::SOLICITED.get(oob)),
            ("psn", send_oob::PSN.get(oob)),
            ("mtu", wqe.client_data_unit()),
        ]);
    }
    if qp_type == QpType::Rc {
        values.extend(rc_fields(is_send, wqe));
    } else if is_send {
        values.extend([
            ("dest_qp", send_oob::DEST_QPN.whole_word().get(oob)),
            ("qkey", send_oob::REMOTE_QKEY.get(oob)),
        ]);
        let offset = WQE_HEADER_SIZE + send_oob::DEST_QPN.word * 4;
        ids.push(trace::id_entry("dest_qp", offset, 4, "rq_id"));
    }
    for index in 0..wqe.sges.len() {
        let sge_offset = WQE_HEADER_SIZE + wqe.oob_size + index * SGE_SIZE;
        for (name, range) in [("address", Sge::ADDRESS_BYTES), ("key", Sge::MEM_KEY_BYTES)] {
            ids.push(trace::id_entry(
                name,
                sge_offset + range.start,
                range.len(),
                name,
            ));
        }
    }
    let mut fields = json!({"lengths": wqe.sges.iter().map(|sge| sge.size).collect::<Vec<_>>()});
    for (name, value) in values {
        fields[name] = value.into();
    }
    let bytes: Vec<u8> = wqe
        .words
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .collect();
    json!({"hex": hex::encode(bytes), "fields": fields, "ids": ids})
}

fn rc_fields(is_send: bool, wqe: &Wqe) -> Vec<(&'static str, u32)> {
    let (header, oob) = (wqe.header(), wqe.oob());
    let mut values = vec![
        ("padding", wqe_header::PADDING_SGES.get(header)),
        ("generation", wqe_header::GENERATION.get(header)),
        ("oob_in_sgl", wqe_header::CLIENT_OOB_IN_SGL.get(header)),
        ("check_rsn", wqe_header::CHECK_RSN.get(header)),
        ("header_fence", wqe_header::FENCE.get(header)),
        ("extended_fence", wqe_header::EXTENDED_FENCE.get(header)),
        ("check_sn", wqe_header::CHECK_SN.get(header)),
        ("ssn", send_oob::SSN.get(oob)),
    ];
    if !is_send {
        values.push(("psn", read_oob::PSN.get(oob)));
    } else if wqe.oob_size == INLINE_OOB_EXTENDED_SIZE {
        values.extend([
            ("rsn", send_oob::RSN.get(oob)),
            ("fsn", send_oob::FSN.get(oob)),
        ]);
    }
    values
}
