// SPDX-License-Identifier: GPL-2.0

//! The ops that inject faults into a QP.

use std::num::NonZeroU32;

use super::select::{select_qp, select_queue, select_send_queue};
use super::{Arguments, Op, OpResult};
use crate::nic::Nic;
use crate::rdma::cqe::rdma_cqe;
use crate::rdma::qp::QpQueue;
use crate::rdma::queue_state::{CqeDelivery, InjectedError, QueueState};
use crate::task::Task;

pub const OPS: &[Op] = &[
    ("hold_sends", hold_sends),
    ("release_sends", release_sends),
    ("stall_cqes", |nic, args| {
        set_cqe_delivery(nic, args, CqeDelivery::Stall)
    }),
    ("swallow_cqes", |nic, args| {
        set_cqe_delivery(nic, args, CqeDelivery::Swallow)
    }),
    ("release_cqes", release_cqes),
    ("fail_send", fail_send),
    ("fail_recv", fail_recv),
    ("fail_now", fail_now),
    ("false_length", false_length),
];

fn hold_sends(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let (qpn, queue) = select_send_queue(nic, &mut args)?;
    args.end()?;
    nic.qp(qpn).queue_state(queue).wqes_allowed = Some(0);
    Ok(())
}

fn release_sends(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let ((qpn, queue), count) = (
        select_send_queue(nic, &mut args)?,
        args.optional::<u32>("count")?,
    );
    args.end()?;
    let wqes_allowed = &mut nic.qp(qpn).queue_state(queue).wqes_allowed;
    *wqes_allowed = count.map(|count| wqes_allowed.unwrap_or(0) + u64::from(count));
    nic.tasks.push_back(Task::RunQp(qpn));
    Ok(())
}

fn set_cqe_delivery(nic: &mut Nic, mut args: Arguments, delivery: CqeDelivery) -> OpResult<()> {
    let (qpn, queue) = select_queue(nic, &mut args, None)?;
    args.end()?;
    nic.qp(qpn).queue_state(queue).cqe_delivery = delivery;
    Ok(())
}

fn release_cqes(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let (qpn, queue) = select_queue(nic, &mut args, None)?;
    let (count, reverse) = (
        args.optional("count")?,
        args.optional("reverse")?.unwrap_or(false),
    );
    args.end()?;
    let stalled = nic.qp(qpn).queue_state(queue).stalled_cqes.len();
    if count.is_some_and(|count| count > stalled) {
        return Err(format!("only {stalled} CQEs are kept back"));
    }
    release_stalled_cqes(nic, qpn, queue, count, reverse);
    Ok(())
}

/// Writes `count` stalled CQEs. Without a `count`, writes all of them and ends the stall.
pub fn release_stalled_cqes(
    nic: &mut Nic,
    qpn: u32,
    queue: QpQueue,
    count: Option<usize>,
    reverse: bool,
) {
    if count.is_none() {
        nic.qp(qpn).queue_state(queue).cqe_delivery = CqeDelivery::Immediate;
    }
    for _ in 0..count.unwrap_or(usize::MAX) {
        let state = nic.qp(qpn).queue_state(queue);
        let Some(cqe) = (if reverse {
            state.stalled_cqes.pop_back()
        } else {
            state.stalled_cqes.pop_front()
        }) else {
            break;
        };
        let cq_id = state.cq_id;
        nic.post_cqe(cq_id, cqe);
    }
}

fn read_vendor_error(args: &mut Arguments) -> OpResult<u32> {
    let max = rdma_cqe::VENDOR_ERROR.max();
    let vendor_error = Some(args.required("code")?).filter(|&vendor_error| vendor_error <= max);
    vendor_error.ok_or_else(|| format!("vendor codes end at {max:#x}"))
}

fn fail_now(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let ((qpn, queue), vendor_error) = (
        select_queue(nic, &mut args, None)?,
        read_vendor_error(&mut args)?,
    );
    args.end()?;
    nic.move_qp_to_err(qpn, Some((queue, vendor_error)));
    Ok(())
}

fn fail_send(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let ((qpn, queue), good_packets) =
        (select_send_queue(nic, &mut args)?, args.optional("packet")?);
    inject_error(
        nic.qp(qpn).queue_state(queue),
        args,
        good_packets.unwrap_or(0),
    )
}

fn fail_recv(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let qpn = select_qp(nic, &mut args)?;
    inject_error(&mut nic.qp(qpn).recv, args, 0)
}

fn inject_error(state: &mut QueueState, mut args: Arguments, good_packets: u32) -> OpResult<()> {
    let vendor_error = read_vendor_error(&mut args)?;
    let nth = args.optional("nth")?.map_or(1, NonZeroU32::get);
    args.end()?;
    state.injected_error = Some(InjectedError {
        at_wqe: state.wqes_started + u64::from(nth),
        vendor_error,
        good_packets,
    });
    Ok(())
}

fn false_length(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let (qpn, length) = (select_qp(nic, &mut args)?, args.required("length")?);
    args.end()?;
    nic.qp(qpn).false_length = Some(length);
    Ok(())
}
