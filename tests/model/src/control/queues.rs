// SPDX-License-Identifier: GPL-2.0

//! The ops that make QPs and CQs misbehave.

use std::num::NonZeroU32;

use super::{Answer, Arguments, Op};
use crate::fabric::Work;
use crate::nic::Nic;
use crate::queue::{CompletionQueue, Cqe, Event, Side};
use crate::rdma::{CqeGate, Half, Injected, Qp, Role, GSI_QP};

const MAX_VENDOR_CODE: u32 = 0x3ff;

pub const OPS: &[Op] = &[
    ("hold_sends", hold_sends),
    ("release_sends", release_sends),
    ("stall_cqes", |nic, args| {
        close_gate(nic, args, CqeGate::Stall)
    }),
    ("swallow_cqes", |nic, args| {
        close_gate(nic, args, CqeGate::Swallow)
    }),
    ("release_cqes", release_cqes),
    ("fail_send", fail_send),
    ("fail_recv", fail_recv),
    ("fail_now", fail_now),
    ("false_length", false_length),
    ("write_cqe", write_cqe),
    ("repeat_cqe", repeat_cqe),
    ("overrun_cq", overrun_cq),
    ("throttle", throttle),
    ("write_eqe", write_eqe),
];

/// The number of the QP that the arguments name, or of the newest.
pub fn pick_qp(nic: &Nic, args: &mut Arguments) -> Answer<u32> {
    let qps = &nic.objects.qps;
    let qp = match args.optional("qp")? {
        Some(GSI_QP) if !qps.contains_key(&GSI_QP) => {
            let with_port = qps.values().filter(|qp| qp.port.is_some());
            with_port.min_by_key(|qp| qp.port.map(|port| port.index))
        }
        Some(number) => qps.get(&number),
        None => qps.values().max_by_key(|qp| qp.serial),
    };
    qp.map(Qp::number)
        .ok_or_else(|| "there is no such QP".into())
}

/// The id of the CQ that the arguments name, and the work queue if they name it through one.
pub fn pick_cq(nic: &mut Nic, args: &mut Arguments) -> Answer<(u32, Option<(Side, u32)>)> {
    let (id, queue) = match args.optional("cq")? {
        Some(id) => (id, None),
        None => {
            let (number, role) = pick_queue(nic, args, None)?;
            let qp = nic.qp(number);
            (qp.half(role).cq, qp.queue(role))
        }
    };
    cq(nic, id).map(|_| (id, queue))
}

fn cq(nic: &mut Nic, id: u32) -> Answer<&mut CompletionQueue> {
    nic.objects
        .cqs
        .get_mut(&id)
        .ok_or_else(|| format!("there is no CQ {id}"))
}

/// The QP and the queue that the arguments name. Without a `default`, `side` must be given.
fn pick_queue(nic: &mut Nic, args: &mut Arguments, default: Option<Role>) -> Answer<(u32, Role)> {
    let number = pick_qp(nic, args)?;
    let role = args
        .optional("side")?
        .or(default)
        .ok_or("side is missing")?;
    nic.qp(number)
        .queue(role)
        .ok_or("the QP has no such queue")?;
    Ok((number, role))
}

/// The same for the ops about sends, which may be those of the MMQ.
fn pick_sender(nic: &mut Nic, args: &mut Arguments) -> Answer<(u32, Role)> {
    match pick_queue(nic, args, Some(Role::Send))? {
        (_, Role::Read | Role::Recv) => Err("side must be send or mmq".into()),
        picked => Ok(picked),
    }
}

fn hold_sends(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let (number, role) = pick_sender(nic, &mut args)?;
    args.end()?;
    nic.qp(number).half(role).allowance = Some(0);
    Ok(())
}

fn release_sends(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let ((number, role), count) = (pick_sender(nic, &mut args)?, args.optional::<u32>("count")?);
    args.end()?;
    let allowance = &mut nic.qp(number).half(role).allowance;
    *allowance = count.map(|count| allowance.unwrap_or(0) + u64::from(count));
    nic.work.push_back(Work::Run(number));
    Ok(())
}

fn close_gate(nic: &mut Nic, mut args: Arguments, gate: CqeGate) -> Answer<()> {
    let (number, role) = pick_queue(nic, &mut args, None)?;
    args.end()?;
    nic.qp(number).half(role).gate = gate;
    Ok(())
}

fn release_cqes(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let (number, role) = pick_queue(nic, &mut args, None)?;
    let (count, reverse) = (
        args.optional("count")?,
        args.optional("reverse")?.unwrap_or(false),
    );
    args.end()?;
    let kept = nic.qp(number).half(role).stalled.len();
    if count.is_some_and(|count| count > kept) {
        return Err(format!("only {kept} CQEs are kept back"));
    }
    release(nic, number, role, count, reverse);
    Ok(())
}

/// Writes `count` stalled CQEs, or writes all and opens the gate.
pub fn release(nic: &mut Nic, number: u32, role: Role, count: Option<usize>, reverse: bool) {
    if count.is_none() {
        nic.qp(number).half(role).gate = CqeGate::Open;
    }
    for _ in 0..count.unwrap_or(usize::MAX) {
        let half = nic.qp(number).half(role);
        let Some(cqe) = (if reverse {
            half.stalled.pop_back()
        } else {
            half.stalled.pop_front()
        }) else {
            break;
        };
        let cq = half.cq;
        nic.complete(cq, cqe);
    }
}

fn vendor_code(args: &mut Arguments) -> Answer<u32> {
    let code = Some(args.required("code")?).filter(|&code| code <= MAX_VENDOR_CODE);
    code.ok_or_else(|| format!("vendor codes end at {MAX_VENDOR_CODE:#x}"))
}

fn fail_now(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let ((number, role), code) = (pick_queue(nic, &mut args, None)?, vendor_code(&mut args)?);
    args.end()?;
    nic.stop_qp(number, Some((role, code)));
    Ok(())
}

fn fail_send(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let ((number, role), packets) = (pick_sender(nic, &mut args)?, args.optional("packet")?);
    fail(nic.qp(number).half(role), args, packets.unwrap_or(0))
}

fn fail_recv(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let number = pick_qp(nic, &mut args)?;
    fail(&mut nic.qp(number).recv, args, 0)
}

fn fail(half: &mut Half, mut args: Arguments, packets: u32) -> Answer<()> {
    let code = vendor_code(&mut args)?;
    let nth = args.optional("nth")?.map_or(1, NonZeroU32::get);
    args.end()?;
    half.failure = Some(Injected {
        at: half.executed + u64::from(nth),
        code,
        packets,
    });
    Ok(())
}

fn false_length(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let (number, length) = (pick_qp(nic, &mut args)?, args.required("length")?);
    args.end()?;
    nic.qp(number).false_length = Some(length);
    Ok(())
}

fn write_cqe(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let (id, queue) = pick_cq(nic, &mut args)?;
    let (words, owner_bits): (Vec<u32>, Option<u32>) =
        (args.required("words")?, args.optional("owner")?);
    let count = args.optional("count")?.unwrap_or(1u16);
    args.end()?;
    if words.len() > 16 || owner_bits.is_some_and(|bits| bits > 7) {
        return Err("a CQE has 16 words and 3 owner bits".into());
    }
    let (side, wq) = queue.unwrap_or((Side::Recv, 0));
    if let Some(cq) = nic.objects.cqs.get_mut(&id) {
        for _ in 0..count {
            cq.push(&nic.memory, Cqe::new(side, wq, &words), owner_bits);
        }
    }
    nic.notify_if_due(id);
    Ok(())
}

fn repeat_cqe(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let (id, _) = pick_cq(nic, &mut args)?;
    args.end()?;
    let cqe = *cq(nic, id)?
        .history
        .back()
        .ok_or("no CQE has been written")?;
    nic.complete(id, cqe);
    Ok(())
}

fn overrun_cq(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let (id, _) = pick_cq(nic, &mut args)?;
    args.end()?;
    cq(nic, id)?.skip_lap();
    nic.complete(id, Cqe::default());
    Ok(())
}

fn throttle(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let ((id, _), count) = (pick_cq(nic, &mut args)?, args.optional("count")?);
    args.end()?;
    cq(nic, id)?.throttled = count.unwrap_or(1);
    Ok(())
}

fn write_eqe(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let (eq, mut event) = (args.required("eq")?, Event::new(args.required("type")?, 0));
    let words: Vec<u32> = args.optional("words")?.unwrap_or_default();
    args.end()?;
    event
        .details
        .get_mut(..words.len())
        .ok_or("an EQE has 3 words of detail")?
        .copy_from_slice(&words);
    if !nic.objects.eqs.contains_key(&eq) {
        return Err(format!("there is no EQ {eq}"));
    }
    nic.post_events(eq, &[event]);
    Ok(())
}
