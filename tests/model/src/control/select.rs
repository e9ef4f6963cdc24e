// SPDX-License-Identifier: GPL-2.0

//! The arguments by which an op selects a QP, one of its queues, or a CQ.

use super::{Arguments, OpResult};
use crate::nic::Nic;
use crate::queue::cq::CompletionQueue;
use crate::queue::wq::WqType;
use crate::rdma::qp::{Qp, QpQueue};
use crate::rdma::MANA_GSI_QPN;

/// Returns the QPN that the `qp` argument gives, or that of the newest QP.
pub fn select_qp(nic: &Nic, args: &mut Arguments) -> OpResult<u32> {
    let qps = &nic.objects.qps;
    let qp = match args.optional("qp")? {
        // With a GSI QP on each port none has id 1, so take that of the lowest port.
        Some(MANA_GSI_QPN) if !qps.contains_key(&MANA_GSI_QPN) => {
            let gsi_qps = qps.values().filter(|qp| qp.gsi_port.is_some());
            gsi_qps.min_by_key(|qp| qp.gsi_port.map(|port| port.index))
        }
        Some(qpn) => qps.get(&qpn),
        None => qps.values().max_by_key(|qp| qp.serial),
    };
    qp.map(Qp::qpn).ok_or_else(|| "there is no such QP".into())
}

/// Returns the id of the CQ that `cq`, or `qp` and `side`, select. In the second case it also
/// returns the selected work queue.
pub fn select_cq(nic: &mut Nic, args: &mut Arguments) -> OpResult<(u32, Option<(WqType, u32)>)> {
    let (id, wq) = match args.optional("cq")? {
        Some(id) => (id, None),
        None => {
            let (qpn, queue) = select_queue(nic, args, None)?;
            let qp = nic.qp(qpn);
            (qp.queue_state(queue).cq_id, qp.wq(queue))
        }
    };
    find_cq(nic, id).map(|_| (id, wq))
}

pub fn find_cq(nic: &mut Nic, id: u32) -> OpResult<&mut CompletionQueue> {
    nic.objects
        .cqs
        .get_mut(&id)
        .ok_or_else(|| format!("there is no CQ {id}"))
}

/// Returns the QP and the queue that `qp` and `side` select. Without a `default`, `side` is
/// required.
pub fn select_queue(
    nic: &mut Nic,
    args: &mut Arguments,
    default: Option<QpQueue>,
) -> OpResult<(u32, QpQueue)> {
    let qpn = select_qp(nic, args)?;
    let queue = args
        .optional("side")?
        .or(default)
        .ok_or("side is missing")?;
    nic.qp(qpn).wq(queue).ok_or("the QP has no such queue")?;
    Ok((qpn, queue))
}

/// Like [`select_queue`], but accepts only the send queue, which is the default, or the MMQ.
pub fn select_send_queue(nic: &mut Nic, args: &mut Arguments) -> OpResult<(u32, QpQueue)> {
    match select_queue(nic, args, Some(QpQueue::Send))? {
        (_, QpQueue::Read | QpQueue::Recv) => Err("side must be send or mmq".into()),
        selected => Ok(selected),
    }
}
