// SPDX-License-Identifier: GPL-2.0

//! The CQEs and vendor codes with which the device reports each kind of failed request.

use crate::error::Result;
use crate::json::Json;
use crate::loopback::{Pair, Rnic, SHORT};
use crate::sys::PAGE_SIZE;
use crate::verbs::memory::access;
use crate::verbs::wqe::{Opcode, SendWr, Sge};
use crate::verbs::{QpState, Retries, FIRST_PSN};

/// Unlike a CQE, an event passes through the kernel. It counts as absent after this many calls of
/// `settle`, which take a second, or longer on a slow VM.
const EVENT_SETTLES: u32 = 20;

/// Posts a request that fails, with its PSN armed, and describes the CQEs at both ends.
fn fail(rnic: &Rnic, pair: &mut Pair, wr: &SendWr) -> Result<Vec<(&'static str, Json)>> {
    pair.requester.arm_psn(FIRST_PSN);
    pair.requester.post_send(wr)?;
    let (requester, responder) = (pair.wait_for_failure(rnic)?, pair.responder.poll_all()?);
    Ok(vec![
        ("requester", pair.requester.describe_all(&requester)),
        ("responder", pair.responder.describe_all(&responder)),
    ])
}

pub fn send_out_of_range(rnic: &Rnic) -> Result<Json> {
    fail(
        rnic,
        &mut rnic.pair(rnic.rc_kind())?,
        &rnic.out_of_range_send(),
    )
    .map(Json::object)
}

fn fail_receive(rnic: &Rnic, sge: Sge) -> Result<Json> {
    let mut pair = rnic.pair(rnic.rc_kind())?;
    pair.responder.post_recv(&[sge])?;
    fail(rnic, &mut pair, &rnic.short_send()).map(Json::object)
}

pub fn receive_too_short(rnic: &Rnic) -> Result<Json> {
    fail_receive(rnic, rnic.remote.mr.local(0, SHORT - 1))
}

pub fn receive_without_access(rnic: &Rnic) -> Result<Json> {
    let read_only = rnic.pd.buffer(PAGE_SIZE, access::LOCAL_READ_ONLY)?;
    fail_receive(rnic, read_only.mr.local(0, SHORT))
}

/// The responder has no request that could fail, so only an event can tell it.
pub fn write_without_access(rnic: &Rnic) -> Result<Json> {
    let mut pair = rnic.pair(rnic.rc_kind())?;
    let mr = &rnic.local.mr;
    let wr = SendWr::rdma(Opcode::Write, mr.local(0, SHORT), mr.remote(SHORT, SHORT));
    let mut answer = fail(rnic, &mut pair, &wr)?;
    for _ in 0..EVENT_SETTLES {
        if pair.responder.has_had_fatal_event()? {
            break;
        }
        rnic.settle()?;
    }
    let has_event = pair.responder.has_had_fatal_event()?;
    answer.push(("responder_fatal_event", has_event.into()));
    Ok(Json::object(answer))
}

pub fn rnr_retries_exceeded(rnic: &Rnic) -> Result<Json> {
    let mut pair = rnic.pair_with(rnic.rc_kind(), Retries::NONE, None)?;
    fail(rnic, &mut pair, &rnic.short_send()).map(Json::object)
}

/// The responder is in ERR, and so silent. It still exists, so no other QP can have its number.
pub fn retries_exceeded(rnic: &Rnic) -> Result<Json> {
    let mut pair = rnic.pair_with(rnic.rc_kind(), Retries::NONE, None)?;
    pair.responder.modify(QpState::Err)?;
    fail(rnic, &mut pair, &rnic.short_send()).map(Json::object)
}
