// SPDX-License-Identifier: GPL-2.0

//! How the device reports acknowledgements.

use super::no_such_variant;
use crate::error::Result;
use crate::json::Json;
use crate::loopback::Rnic;
use crate::verbs::cq::Cqe;
use crate::verbs::wqe::SendWr;
use crate::verbs::FIRST_PSN;

/// Arms the first PSN of two messages that are both acknowledged, so that timing plays no part.
pub fn acks(rnic: &Rnic) -> Result<Json> {
    let mut pair = rnic.pair(rnic.rc_kind())?;
    let len = 3 * rnic.path.mtu_bytes() as usize;
    let mut send = || -> Result<u32> {
        pair.responder.post_recv(&[rnic.remote.mr.local(0, len)])?;
        let last_psn = pair
            .requester
            .post_send(&SendWr::send(rnic.local.mr.local(0, len)))?;
        pair.expect_receive().map(|_| last_psn)
    };
    let (first_message_end, second_message_end) = (send()?, send()?);
    rnic.settle()?;
    pair.requester.arm_psn(FIRST_PSN);
    let cqe = pair.requester.expect_cqe(
        "the CQE for a PSN that is already acknowledged",
        Cqe::is_ack,
    )?;
    match cqe.seq_num() {
        FIRST_PSN => Ok("packet".into()),
        psn if psn == first_message_end => Ok("message".into()),
        psn if psn == second_message_end => Ok("coalesced".into()),
        _ => Err(no_such_variant(format!(
            "packet 0 gives {}",
            pair.requester.describe(&cqe)
        ))),
    }
}

/// Lets a SEND get RNR NAKs, and then lets it succeed without arming again.
pub fn nak_cqes(rnic: &Rnic) -> Result<Json> {
    let mut pair = rnic.pair(rnic.rc_kind())?;
    pair.requester.arm_psn(FIRST_PSN);
    pair.requester.post_send(&rnic.short_send())?;
    rnic.settle()?;
    pair.responder.post_recv(&rnic.short_recv())?;
    pair.expect_receive()?;
    rnic.settle()?;
    let cqes = pair.requester.poll_all()?;
    match (cqes.iter().any(Cqe::is_nak), cqes.iter().any(Cqe::is_ack)) {
        (false, true) => Ok("none".into()),
        (true, true) => Ok("keep_armed".into()),
        (true, false) => Ok("disarm".into()),
        (false, false) => Err(no_such_variant("an RNR NAK disarms the QP without a CQE")),
    }
}

pub fn ack_cqe(rnic: &Rnic) -> Result<Json> {
    let mut pair = rnic.pair(rnic.rc_kind())?;
    pair.responder.post_recv(&rnic.short_recv())?;
    pair.requester.arm_psn(FIRST_PSN);
    pair.requester.post_send(&rnic.short_send())?;
    let cqe = pair.requester.expect_cqe("an ACK CQE", Cqe::is_ack)?;
    Ok(pair.requester.describe(&cqe).into())
}

pub fn psn_arming_is_one_shot(rnic: &Rnic) -> Result<Json> {
    let mut pair = rnic.pair(rnic.rc_kind())?;
    pair.exchange(rnic)?;
    pair.send_unarmed(rnic)?;
    Ok(pair.requester.poll()?.is_none().into())
}
