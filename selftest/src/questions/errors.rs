// SPDX-License-Identifier: GPL-2.0

//! What the device does when a QP enters ERR.

use super::{mmq, no_such_variant};
use crate::error::{is_accepted, Error, Result};
use crate::json::Json;
use crate::loopback::{feature, Rnic, SHORT};
use crate::verbs::cq::Cqe;
use crate::verbs::qp::{QpKind, Queue};
use crate::verbs::wqe::{LocalInv, Opcode, SendWr};
use crate::verbs::{QpState, FIRST_PSN};

/// Whether a failed request gives an error CQE, and not only a fatal event.
pub fn writes_error_cqes(rnic: &Rnic) -> Result<bool> {
    if let Some(flags) = rnic.feature_flags() {
        return Ok(flags & feature::CLIENT_ERROR_CQE != 0);
    }
    let mut pair = rnic.pair(QpKind::Rc)?;
    pair.requester.post_send(&rnic.out_of_range_send())?;
    Ok(pair.wait_for_failure(rnic)?.iter().any(Cqe::is_error))
}

fn require_error_cqes(rnic: &Rnic) -> Result {
    let lacking = || Error::Skipped("the firmware writes no error CQEs".into());
    writes_error_cqes(rnic)?.then_some(()).ok_or_else(lacking)
}

/// Fails a request after one that is acknowledged, and whose PSN was never armed.
pub fn ack_before_error(rnic: &Rnic) -> Result<Json> {
    let mut pair = rnic.pair(rnic.rc_kind())?;
    pair.send_unarmed(rnic)?;
    pair.requester.post_send(&rnic.out_of_range_send())?;
    Ok(pair
        .wait_for_failure(rnic)?
        .first()
        .is_some_and(Cqe::is_ack)
        .into())
}

/// A flush CQE.
struct Flush {
    queue: Queue,
    seq_num: u32,
    /// The sequence numbers of the queue's oldest and newest request, if it has such numbers.
    pending: Option<[u32; 2]>,
}

/// Moves a QP to ERR while each of its queues has two or more requests pending.
fn flush(rnic: &Rnic) -> Result<Vec<Flush>> {
    require_error_cqes(rnic)?;
    // Without a window, the MMQ has no request pending.
    let window = match mmq::window(rnic) {
        Err(Error::Skipped(_)) => None,
        other => Some(other?),
    };
    let mut pair = rnic.pair(rnic.rc_kind())?;
    let qp = &mut pair.requester;

    // The responder has no receive for the SEND, and all later requests wait behind it.
    qp.post_send(&rnic.short_send())?;
    let read = SendWr::rdma(
        Opcode::Read,
        rnic.local.mr.local(0, SHORT),
        rnic.remote.mr.remote(0, SHORT),
    );
    let reads = [qp.post_send(&read)?, qp.post_send(&read)?];
    let mut local_invs = None;
    if let Some(window) = &window {
        let wr = LocalInv {
            key: window.rkey,
            signaled: true,
            fenced: true,
        };
        local_invs = Some([qp.post_local_inv(wr)?, qp.post_local_inv(wr)?]);
    }
    qp.post_recv(&rnic.short_recv())?;
    qp.post_recv(&rnic.short_recv())?;
    rnic.settle()?;
    qp.modify(QpState::Err)?;
    rnic.settle()?;

    let cqes = qp.poll_all()?;
    let flush = |cqe: &Cqe| {
        let queue = qp.queue_of(cqe).filter(|_| cqe.is_flush());
        let queue =
            queue.ok_or_else(|| no_such_variant(format!("ERR gives {}", qp.describe(cqe))))?;
        let pending = match queue {
            Queue::Send => Some([FIRST_PSN, reads[1]]),
            Queue::Read => Some(reads),
            Queue::Mmq => local_invs,
            Queue::Recv => None,
        };
        Ok(Flush {
            queue,
            seq_num: cqe.seq_num(),
            pending,
        })
    };
    cqes.iter()
        .filter(|cqe| cqe.is_error())
        .map(flush)
        .collect()
}

pub fn flush_cqes(rnic: &Rnic) -> Result<Json> {
    Ok(Json::array(
        flush(rnic)?.iter().map(|flush| flush.queue.name()),
    ))
}

pub fn flush_psn(rnic: &Rnic) -> Result<Json> {
    let mut answers = Vec::new();
    for Flush {
        queue,
        seq_num,
        pending,
    } in flush(rnic)?
    {
        answers.push(match pending {
            None => continue,
            Some([oldest, _]) if seq_num == oldest => "oldest",
            Some([_, newest]) if seq_num == newest => "newest",
            Some(_) if seq_num == 0 => "zero",
            Some([oldest, newest]) => {
                let queue = queue.name();
                return Err(no_such_variant(format!(
                    "{queue} reports {seq_num} while {oldest} to {newest} are pending"
                )));
            }
        });
    }
    answers.dedup();
    match answers[..] {
        [answer] => Ok(answer.into()),
        [] => Err(Error::Skipped("no flush CQE has a sequence number".into())),
        _ => Err(no_such_variant(format!(
            "the queues differ: {}",
            answers.join(", ")
        ))),
    }
}

/// Reads from an MR that does not allow it.
pub fn read_error_cqes(rnic: &Rnic) -> Result<Json> {
    require_error_cqes(rnic)?;
    let mut pair = rnic.pair(rnic.rc_kind())?;
    let mr = &rnic.local.mr;
    pair.requester.post_send(&SendWr::rdma(
        Opcode::Read,
        mr.local(0, SHORT),
        mr.remote(SHORT, SHORT),
    ))?;
    let cqes = pair.wait_for_failure(rnic)?;

    let failures = cqes.iter().filter(|cqe| cqe.is_error() && !cqe.is_flush());
    let queues: Vec<Option<Queue>> = failures.map(|cqe| pair.requester.queue_of(cqe)).collect();
    if queues.is_empty()
        || !queues
            .iter()
            .all(|queue| matches!(queue, Some(Queue::Send | Queue::Read)))
    {
        let cqes = pair.requester.describe_all(&cqes);
        return Err(no_such_variant(format!("a failed READ gives {cqes}")));
    }
    Ok(Json::array(queues.into_iter().flatten().map(Queue::name)))
}

/// Whether the firmware moves a QP from ERR to `state`.
fn accepts_from_err(rnic: &Rnic, state: QpState) -> Result<bool> {
    let mut pair = rnic.pair(rnic.rc_kind())?;
    pair.requester.modify(QpState::Err)?;
    is_accepted(pair.requester.modify(state))
}

pub fn refuse_err_to_err(rnic: &Rnic) -> Result<Json> {
    Ok((!accepts_from_err(rnic, QpState::Err)?).into())
}

pub fn leaves_err_without_reset(rnic: &Rnic) -> Result<Json> {
    accepts_from_err(rnic, QpState::Rts).map(Json::from)
}
