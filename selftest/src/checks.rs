// SPDX-License-Identifier: GPL-2.0

//! The checks, which take each verb through loopback. A healthy device passes them all.

use crate::error::{Error, Result};
use crate::findings::Step;
use crate::loopback::{Rnic, BUFFER_SIZE, MAX_MESSAGE, SHORT};
use crate::reset::ResetPair;
use crate::sys::PAGE_SIZE;
use crate::transfer::{fill, transfer, verify};
use crate::verbs::cq::CompChannel;
use crate::verbs::memory::{access, Dm, MwType};
use crate::verbs::qp::QpKind::{self, KernelRc, Rc, Uc};
use crate::verbs::wqe::Opcode::{self, Read, Send, SendWithImm, Write, WriteWithImm};
use crate::verbs::wqe::SendWr;
use crate::verbs::Retries;

pub const CHECKS: &[Step<()>] = &[
    ("RC SEND", |rnic| opcodes(rnic, Rc, &[Send])),
    ("RC SEND with immediate", |rnic| {
        opcodes(rnic, Rc, &[SendWithImm])
    }),
    ("RC WRITE", |rnic| opcodes(rnic, Rc, &[Write])),
    ("RC WRITE with immediate", |rnic| {
        opcodes(rnic, Rc, &[WriteWithImm])
    }),
    ("RC READ", |rnic| opcodes(rnic, Rc, &[Read])),
    ("RC in the kernel's WQE format", kernel_wqe_format),
    ("UC SEND and WRITE", |rnic| {
        opcodes(rnic, Uc, &[Send, SendWithImm, Write, WriteWithImm])
    }),
    ("a SEND before its receive", send_before_receive),
    ("rings that wrap", wrapping_rings),
    ("a QP after RESET", qp_after_reset),
    ("completion events", completion_event),
    ("zero-based MRs", zero_based_mr),
    ("device memory", device_memory),
    ("memory windows", memory_windows),
];

/// Transfers a message of no bytes, of one, of two packets and of many, with each opcode.
fn opcodes(rnic: &Rnic, kind: QpKind, opcodes: &[Opcode]) -> Result {
    let mut pair = rnic.pair(kind).map_err(|error| match kind {
        Uc => error.skip_if_unsupported(),
        _ => error,
    })?;
    for &opcode in opcodes {
        for len in [0, 1, rnic.path.mtu_bytes() as usize + 1, MAX_MESSAGE] {
            transfer(rnic, &mut pair, &rnic.remote, opcode, len)?;
        }
    }
    Ok(())
}

fn kernel_wqe_format(rnic: &Rnic) -> Result {
    rnic.require_kernel_rc()?;
    opcodes(
        rnic,
        KernelRc,
        &[Send, SendWithImm, Write, WriteWithImm, Read],
    )
    .inspect_err(|_| rnic.kernel_rc_has_failed.set(true))
}

/// The SEND gets RNR NAKs first.
fn send_before_receive(rnic: &Rnic) -> Result {
    let mut pair = rnic.pair(Rc)?;
    let last_psn = pair.requester.post_armed_send(&rnic.short_send())?;
    rnic.settle()?;
    pair.responder.post_recv(&rnic.short_recv())?;
    pair.requester.expect_ack(last_psn)?;
    pair.expect_receive().map(drop)
}

fn wrapping_rings(rnic: &Rnic) -> Result {
    let mut pair = rnic.pair(Rc)?;
    // These leave the send, receive and read rings at an odd number of basic units.
    transfer(rnic, &mut pair, &rnic.remote, WriteWithImm, SHORT)?;
    transfer(rnic, &mut pair, &rnic.remote, Read, 1)?;
    // Each of these WQEs has two units, and so one straddles the end of each ring of 128.
    (0..70).try_for_each(|_| {
        transfer(rnic, &mut pair, &rnic.remote, Send, SHORT)?;
        transfer(rnic, &mut pair, &rnic.remote, Read, SHORT)
    })
}

/// The ring may restart or continue. `rdma_core_rings_restart` records which.
fn qp_after_reset(rnic: &Rnic) -> Result {
    let pair = ResetPair::new(rnic, Rc)?;
    let data = fill(&rnic.local.memory, SHORT, 1)?;
    fill(&rnic.remote.memory, SHORT, 2)?;
    pair.send(rnic, true)?;
    verify(&rnic.remote.memory, &data, SHORT)
}

fn completion_event(rnic: &Rnic) -> Result {
    let channel = CompChannel::new(rnic.context)?;
    let mut pair = rnic.pair_with(Rc, Retries::USUAL, Some(&channel))?;
    pair.responder.cq.arm_for_first_cqe();
    pair.exchange(rnic)?;
    if !channel.next_event_is_for(&pair.responder.cq)? {
        return Err(Error::Failed("a CQ that was not armed got an event".into()));
    }
    Ok(())
}

fn zero_based_mr(rnic: &Rnic) -> Result {
    let buffer = rnic
        .pd
        .buffer(BUFFER_SIZE, access::READ_WRITE | access::ZERO_BASED);
    let buffer = buffer.map_err(Error::skip_if_refused)?;
    let mut pair = rnic.pair(Rc)?;
    transfer(rnic, &mut pair, &buffer, Write, MAX_MESSAGE)?;
    transfer(rnic, &mut pair, &buffer, Read, MAX_MESSAGE)
}

/// A process cannot map device memory, so the data is written and then read back.
fn device_memory(rnic: &Rnic) -> Result {
    let dm = Dm::new(rnic.context, PAGE_SIZE).map_err(|error| match error {
        Error::Refused(_) => Error::Skipped("the firmware has no free page of it".into()),
        other => other.skip_if_unsupported(),
    })?;
    let mr = rnic.pd.reg_dm_mr(&dm).map_err(Error::skip_if_refused)?;
    let mut pair = rnic.pair(Rc)?;
    let (local, remote) = (rnic.local.mr.local(0, PAGE_SIZE), mr.remote(0, PAGE_SIZE));
    let data = fill(&rnic.local.memory, PAGE_SIZE, 1)?;
    pair.requester
        .execute(&SendWr::rdma(Write, local, remote))?;
    fill(&rnic.local.memory, PAGE_SIZE, 2)?;
    pair.requester.execute(&SendWr::rdma(Read, local, remote))?;
    verify(&rnic.local.memory, &data, PAGE_SIZE)
}

/// No driver can bind a window, so they are only allocated.
fn memory_windows(rnic: &Rnic) -> Result {
    let alloc = |mw_type| rnic.pd.alloc_mw(mw_type).map_err(Error::skip_if_refused);
    let first = alloc(MwType::Type1)?;
    if alloc(MwType::Type2)?.rkey == first.rkey {
        return Err(Error::Failed(format!(
            "two windows have the rkey {:#x}",
            first.rkey
        )));
    }
    Ok(())
}
