// SPDX-License-Identifier: GPL-2.0

//! How the device treats doorbells.

use super::no_such_variant;
use crate::error::{Error, Result};
use crate::json::Json;
use crate::loopback::{Pair, Rnic};
use crate::verbs::cq::CompChannel;
use crate::verbs::qp::{QpCap, QpKind};
use crate::verbs::Retries;

/// Arms a CQ twice for a CQE that is written, and sees whether the second doorbell gives an event.
///
/// Another CQ is armed last. If its event is the next, that of the repeated doorbell is not coming.
pub fn strict_cq_doorbells(rnic: &Rnic) -> Result<Json> {
    let channel = CompChannel::new(rnic.context)?;
    let mut pair = rnic.pair_with(QpKind::Rc, Retries::USUAL, Some(&channel))?;
    pair.exchange(rnic)?;
    let (cq, marker) = (&pair.responder.cq, &pair.requester.cq);
    cq.arm_for_first_cqe();
    if !channel.next_event_is_for(cq)? {
        return Err(Error::Failed("a CQ that was not armed got an event".into()));
    }
    cq.arm_for_first_cqe();
    marker.arm_for_first_cqe();
    Ok(channel.next_event_is_for(marker)?.into())
}

/// Whether a receive ring restarts at 0 after RESET, given the position of the first doorbell.
///
/// Two receives are used before RESET. After it, the ring holds those two again and a third, so the
/// device finds a valid WQE whether it restarts or continues. With `driver_restarts` the first
/// doorbell is for the two, which is the old position, and otherwise it is for the third.
fn restarts_after_reset(rnic: &Rnic, driver_restarts: bool) -> Result<bool> {
    // Only the responder's rings are in question. The requester's always restart.
    let qp = |kind| rnic.qp(kind, QpCap::SMALL, None);
    let mut pair = Pair::connect(qp(QpKind::Rc)?, qp(QpKind::KernelRc)?, Retries::USUAL)?;
    pair.exchange(rnic)?;
    pair.exchange(rnic)?;

    let mut pair = pair.reconnect()?;
    pair.responder.write_recv(&rnic.short_recv())?;
    pair.responder.write_recv(&rnic.short_recv())?;
    if driver_restarts {
        pair.responder.ring_recv(2);
    }
    pair.responder.post_recv(&rnic.short_recv())?;
    pair.requester.post_send(&rnic.short_send())?;
    Ok(pair.expect_receive()?.rx_wqe_offset() == 0)
}

pub fn reset_positions(rnic: &Rnic) -> Result<Json> {
    rnic.require_kernel_rc()?;
    match (
        restarts_after_reset(rnic, true)?,
        restarts_after_reset(rnic, false)?,
    ) {
        (true, false) => Ok("either".into()),
        (false, false) => Ok("keep".into()),
        (true, true) => Ok("rewind".into()),
        (false, true) => Err(no_such_variant(
            "a ring restarts only if the driver continues",
        )),
    }
}
