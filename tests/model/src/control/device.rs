// SPDX-License-Identifier: GPL-2.0

//! The ops that make the firmware or the whole device misbehave.

use super::queues::release;
use super::{Answer, Arguments, Op};
use crate::fabric::Work;
use crate::firmware::{Channel, Rule};
use crate::nic::Nic;
use crate::objects::{IdKind, SUBTYPE_MASK};
use crate::queue::Event;
use crate::rdma::Role;

const MAX_24_BITS: u32 = 0xff_ffff;

const RECONFIGURE_TIMEOUT: u32 = 1 << 24;
const RECONFIGURE_LINK_UP: u32 = 2 << 24;
const RECONFIGURE_LINK_DOWN: u32 = 3 << 24;
const SERVICE_RDMA_SUSPEND: u32 = 1 << 28;
const SERVICE_RDMA_RESUME: u32 = 2 << 28;

pub const OPS: &[Op] = &[
    ("command_fault", command_fault),
    ("release_replies", release_replies),
    ("clear_faults", clear_faults),
    ("next_id", next_id),
    ("command_timeout", command_timeout),
    ("halt", halt),
    ("link", link),
    ("cut", cut),
    ("rdma_suspend", |nic, args| {
        announce(nic, args, Event::SERVICE, SERVICE_RDMA_SUSPEND)
    }),
    ("rdma_resume", |nic, args| {
        announce(nic, args, Event::SERVICE, SERVICE_RDMA_RESUME)
    }),
    ("service_reset", service_reset),
];

/// Sends an event to mana.ko.
fn announce(nic: &mut Nic, args: Arguments, kind: u8, detail: u32) -> Answer<()> {
    args.end()?;
    nic.objects
        .channel
        .as_ref()
        .ok_or("no driver has set up the firmware channel")?;
    nic.post_events(Channel::EQ, &[Event::new(kind, detail)]);
    Ok(())
}

/// Lets all go on that a fault has kept waiting.
fn resume_traffic(nic: &mut Nic) {
    nic.work
        .extend(nic.objects.qps.keys().copied().map(Work::Run));
    nic.work.push_back(Work::WakeWaiters);
}

fn command_fault(nic: &mut Nic, args: Arguments) -> Answer<()> {
    let rule: Rule = args.parse()?;
    rule.validate()?;
    nic.command_faults.push(rule);
    Ok(())
}

/// Fails if no reply is held, because a test that releases too early would otherwise hang.
fn release_replies(nic: &mut Nic, args: Arguments) -> Answer<()> {
    args.end()?;
    match nic.release_replies() {
        0 => Err("no reply is held".into()),
        _ => Ok(()),
    }
}

fn clear_faults(nic: &mut Nic, args: Arguments) -> Answer<()> {
    args.end()?;
    nic.command_faults.clear();
    nic.release_replies();
    nic.objects.forced_ids.clear();
    nic.timers.cancel_storms();
    nic.cut = false;
    for cq in nic.objects.cqs.values_mut() {
        cq.throttled = 0;
    }
    for number in nic.objects.qps.keys().copied().collect::<Vec<_>>() {
        nic.qp(number).false_length = None;
        for role in [Role::Send, Role::Mmq, Role::Recv] {
            let half = nic.qp(number).half(role);
            (half.allowance, half.failure) = (None, None);
            release(nic, number, role, None, false);
        }
    }
    resume_traffic(nic);
    Ok(())
}

fn next_id(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let (kind, id): (IdKind, u32) = (args.required("kind")?, args.required("id")?);
    args.end()?;
    if matches!(kind, IdKind::Sq | IdKind::Rq)
        && (id & SUBTYPE_MASK != 0 || !(1..=MAX_24_BITS).contains(&id))
    {
        return Err("a work queue's id is a positive multiple of 4 with at most 24 bits".into());
    }
    nic.objects.forced_ids.insert(kind, id);
    Ok(())
}

fn command_timeout(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let ms: u32 = args.required("ms")?;
    if ms > MAX_24_BITS {
        return Err("the time-out has at most 24 bits".into());
    }
    announce(nic, args, Event::RECONFIGURE, RECONFIGURE_TIMEOUT | ms)
}

fn halt(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let on = args.optional("on")?.unwrap_or(true);
    let stop_rdma = args.optional("stop_rdma")?.unwrap_or(false);
    args.end()?;
    nic.halted = on;
    nic.rdma_stopped = on && stop_rdma;
    nic.disturbed |= on;
    resume_traffic(nic);
    Ok(())
}

fn service_reset(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let stop_rdma = args.optional("stop_rdma")?.unwrap_or(false);
    announce(nic, args, Event::RESET_REQUEST, 0)?;
    nic.halted = true;
    nic.rdma_stopped |= stop_rdma;
    Ok(())
}

fn link(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let up = args.required("up")?;
    announce(
        nic,
        args,
        Event::RECONFIGURE,
        if up {
            RECONFIGURE_LINK_UP
        } else {
            RECONFIGURE_LINK_DOWN
        },
    )?;
    nic.link_up = up;
    resume_traffic(nic);
    Ok(())
}

fn cut(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let on = args.optional("on")?.unwrap_or(true);
    args.end()?;
    nic.cut = on;
    resume_traffic(nic);
    Ok(())
}
