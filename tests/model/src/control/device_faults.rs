// SPDX-License-Identifier: GPL-2.0

//! The ops that inject faults into the firmware or the whole device.

use super::qp_faults::release_stalled_cqes;
use super::{Arguments, Op, OpResult};
use crate::firmware::fault::CommandFault;
use crate::firmware::hwc::Hwc;
use crate::firmware::hwc_eqe;
use crate::nic::Nic;
use crate::objects::{IdKind, MAX_QUEUE_ID, QID_SUBTYPE_MASK};
use crate::queue::eq::Eqe;
use crate::rdma::qp::QpQueue;
use crate::task::Task;

pub const OPS: &[Op] = &[
    ("command_fault", command_fault),
    ("release_replies", release_replies),
    ("clear_faults", clear_faults),
    ("next_id", next_id),
    ("command_timeout", command_timeout),
    ("halt", halt),
    ("link", link),
    ("cut", cut),
    ("corrupt_payloads", |nic, args| {
        args.end().map(|()| nic.corrupts_payloads = true)
    }),
    ("ring_fault", ring_fault),
    ("rdma_suspend", |nic, args| {
        post_hwc_event(
            nic,
            args,
            hwc_eqe::service(hwc_eqe::SERVICE_TYPE_RDMA_SUSPEND),
        )
    }),
    ("rdma_resume", |nic, args| {
        post_hwc_event(
            nic,
            args,
            hwc_eqe::service(hwc_eqe::SERVICE_TYPE_RDMA_RESUME),
        )
    }),
    ("service_reset", service_reset),
];

/// Sends an event to mana.ko on the hardware channel's EQ.
fn post_hwc_event(nic: &mut Nic, args: Arguments, eqe: Eqe) -> OpResult<()> {
    args.end()?;
    nic.objects
        .hwc
        .as_ref()
        .ok_or("no driver has set up the firmware channel")?;
    nic.post_eqes(Hwc::EQ_ID, &[eqe]);
    Ok(())
}

/// Runs every QP again, since the end of a fault may have unblocked it.
fn resume_traffic(nic: &mut Nic) {
    nic.tasks
        .extend(nic.objects.qps.keys().copied().map(Task::RunQp));
    nic.tasks.push_back(Task::RetryBlockedRequests);
}

fn command_fault(nic: &mut Nic, args: Arguments) -> OpResult<()> {
    let fault: CommandFault = args.parse()?;
    fault.validate()?;
    nic.command_faults.push(fault);
    Ok(())
}

/// Fails if no reply is held, because a test that releases too early would otherwise hang.
fn release_replies(nic: &mut Nic, args: Arguments) -> OpResult<()> {
    args.end()?;
    match nic.release_replies() {
        0 => Err("no reply is held".into()),
        _ => Ok(()),
    }
}

fn clear_faults(nic: &mut Nic, args: Arguments) -> OpResult<()> {
    args.end()?;
    nic.command_faults.clear();
    nic.release_replies();
    nic.objects.forced_ids.clear();
    nic.timers.cancel_storms();
    nic.cut_from_switch = false;
    nic.corrupts_payloads = false;
    nic.ring_fault = None;
    for cq in nic.objects.cqs.values_mut() {
        cq.throttled_events = 0;
    }
    for qpn in nic.objects.qps.keys().copied().collect::<Vec<_>>() {
        nic.qp(qpn).false_length = None;
        for queue in [QpQueue::Send, QpQueue::Mmq, QpQueue::Recv] {
            let state = nic.qp(qpn).queue_state(queue);
            (state.wqes_allowed, state.injected_error) = (None, None);
            release_stalled_cqes(nic, qpn, queue, None, false);
        }
    }
    resume_traffic(nic);
    Ok(())
}

fn ring_fault(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let kind = args.required("kind")?;
    args.end()?;
    nic.ring_fault = Some(kind);
    Ok(())
}

fn next_id(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let (kind, id): (IdKind, u32) = (args.required("kind")?, args.required("id")?);
    args.end()?;
    if matches!(kind, IdKind::Sq | IdKind::Rq)
        && (id & QID_SUBTYPE_MASK != 0 || !(1..=MAX_QUEUE_ID).contains(&id))
    {
        return Err("a work queue's id is a positive multiple of 4 with at most 24 bits".into());
    }
    nic.objects.forced_ids.insert(kind, id);
    Ok(())
}

fn command_timeout(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let ms: u32 = args.required("ms")?;
    if ms > hwc_eqe::VALUE.max() {
        return Err("the time-out has at most 24 bits".into());
    }
    post_hwc_event(
        nic,
        args,
        hwc_eqe::reconfig(hwc_eqe::DATA_CFG_HWC_TIMEOUT, ms),
    )
}

fn halt(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let on = args.optional("on")?.unwrap_or(true);
    let stop_rdma = args.optional("stop_rdma")?.unwrap_or(false);
    args.end()?;
    nic.halted = on;
    nic.rdma_stopped = on && stop_rdma;
    nic.teardown_checks_waived |= on;
    resume_traffic(nic);
    Ok(())
}

fn service_reset(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let stop_rdma = args.optional("stop_rdma")?.unwrap_or(false);
    post_hwc_event(nic, args, Eqe::new(Eqe::HWC_RESET_REQUEST, 0))?;
    nic.halted = true;
    nic.rdma_stopped |= stop_rdma;
    Ok(())
}

fn link(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let up = args.required("up")?;
    let data_type = if up {
        hwc_eqe::DATA_HW_LINK_CONNECT
    } else {
        hwc_eqe::DATA_HW_LINK_DISCONNECT
    };
    post_hwc_event(nic, args, hwc_eqe::reconfig(data_type, 0))?;
    nic.link_up = up;
    resume_traffic(nic);
    Ok(())
}

fn cut(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let on = args.optional("on")?.unwrap_or(true);
    args.end()?;
    nic.cut_from_switch = on;
    resume_traffic(nic);
    Ok(())
}
