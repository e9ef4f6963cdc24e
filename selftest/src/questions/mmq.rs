// SPDX-License-Identifier: GPL-2.0

//! The memory-management queue (MMQ), and invalidation.
//!
//! Only the kernel can have a fast MR. So these requests name a type 2 memory window, which is the
//! other kind of key that can be invalidated.

use crate::error::{Error, Result};
use crate::json::Json;
use crate::loopback::{Pair, Rnic};
use crate::sys::PAGE_SIZE;
use crate::verbs::cq::{cqe_type, Cqe};
use crate::verbs::memory::{access, Mw, MwType};
use crate::verbs::qp::{Qp, QpKind};
use crate::verbs::wqe::{LocalInv, Opcode, SendWr};
use crate::verbs::FIRST_PSN;

/// Skips the step unless there is both an MMQ and a window for its requests to name.
pub fn window<'a>(rnic: &Rnic<'a>) -> Result<Mw<'a>> {
    rnic.require_kernel_rc()?;
    rnic.pd
        .alloc_mw(MwType::Type2)
        .map_err(Error::skip_if_refused)
}

fn window_and_pair<'a>(rnic: &Rnic<'a>) -> Result<(Mw<'a>, Pair<'a>)> {
    Ok((window(rnic)?, rnic.pair(QpKind::KernelRc)?))
}

fn signaled(key: u32) -> LocalInv {
    LocalInv {
        key,
        signaled: true,
        fenced: false,
    }
}

/// Waits for the next CQE, and skips the step unless it is that of a successful LOCAL_INV.
fn next_mmq_cqe(qp: &mut Qp) -> Result<Cqe> {
    let outcome = match qp.next_cqe_or_fatal_event("the CQE of a LOCAL_INV")? {
        Some(cqe) if cqe.cqe_type() == cqe_type::MMQ_DONE => return Ok(cqe),
        Some(cqe) => qp.describe(&cqe),
        None => "a fatal event".into(),
    };
    Err(Error::Skipped(format!(
        "a LOCAL_INV of a window that is not bound gives {outcome}"
    )))
}

/// Posts an unsignalled request and then a signalled one, and sees which has the first CQE.
pub fn unsignalled_mmq_cqes(rnic: &Rnic) -> Result<Json> {
    let (window, mut pair) = window_and_pair(rnic)?;
    let qp = &mut pair.requester;
    let unsignaled_fsn = qp.post_local_inv(LocalInv {
        signaled: false,
        ..signaled(window.rkey)
    })?;
    qp.post_local_inv(signaled(window.rkey))?;
    Ok((next_mmq_cqe(qp)?.seq_num() == unsignaled_fsn).into())
}

/// Posts a fenced request behind a SEND that has no receive yet.
pub fn fence_waits_for_sends(rnic: &Rnic) -> Result<Json> {
    let (window, mut pair) = window_and_pair(rnic)?;
    pair.requester.post_send(&rnic.short_send())?;
    pair.requester.post_local_inv(LocalInv {
        fenced: true,
        ..signaled(window.rkey)
    })?;
    rnic.settle()?;
    if !pair.requester.poll_all()?.iter().all(Cqe::is_nak) {
        return Ok(false.into());
    }
    pair.responder.post_recv(&rnic.short_recv())?;
    // The LOCAL_INV may fail, but it has waited either way.
    pair.requester
        .next_cqe_or_fatal_event("the CQE of a fenced LOCAL_INV")?;
    Ok(true.into())
}

/// Waits for the QP's first CQE, and describes it with those that follow.
fn outcome(rnic: &Rnic, qp: &mut Qp) -> Result<Json> {
    let mut cqes = Vec::from_iter(qp.next_cqe_or_fatal_event("the CQE of an invalidation")?);
    rnic.settle()?;
    cqes.extend(qp.poll_all()?);
    Ok(qp.describe_all(&cqes))
}

pub fn local_inv_of_a_window(rnic: &Rnic) -> Result<Json> {
    let (window, mut pair) = window_and_pair(rnic)?;
    pair.requester.post_local_inv(signaled(window.rkey))?;
    outcome(rnic, &mut pair.requester)
}

/// This must fail, and so shows how the MMQ reports an error.
pub fn local_inv_of_a_user_mr(rnic: &Rnic) -> Result<Json> {
    let buffer = rnic.pd.buffer(PAGE_SIZE, access::LOCAL_WRITE)?;
    let mut pair = rnic.pair(QpKind::KernelRc)?;
    pair.requester.post_local_inv(signaled(buffer.mr.lkey))?;
    outcome(rnic, &mut pair.requester)
}

pub fn send_with_inv_of_a_window(rnic: &Rnic) -> Result<Json> {
    let (window, mut pair) = window_and_pair(rnic)?;
    pair.responder.post_recv(&rnic.short_recv())?;
    pair.requester.arm_psn(FIRST_PSN);
    let wr = SendWr {
        opcode: Opcode::SendWithInv,
        imm_data: window.rkey,
        ..rnic.short_send()
    };
    pair.requester.post_send(&wr)?;
    let requester = outcome(rnic, &mut pair.requester)?;
    let responder = pair.responder.poll_all()?;
    Ok(Json::object([
        ("requester", requester),
        ("responder", pair.responder.describe_all(&responder)),
    ]))
}
