// SPDX-License-Identifier: GPL-2.0

//! How the device treats doorbells.

use super::no_such_variant;
use crate::error::{Error, Result};
use crate::json::Json;
use crate::loopback::Rnic;
use crate::reset::ResetPair;
use crate::verbs::cq::CompChannel;
use crate::verbs::qp::QpKind;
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

/// rdma-core takes this for granted.
pub fn rdma_core_rings_restart(rnic: &Rnic) -> Result<Json> {
    ResetPair::new(rnic, QpKind::Rc)?
        .send(rnic, true)
        .map(Json::from)
}

pub fn reset_positions(rnic: &Rnic) -> Result<Json> {
    rnic.require_kernel_rc()?;
    let restarts =
        |driver_restarts| ResetPair::new(rnic, QpKind::KernelRc)?.send(rnic, driver_restarts);
    match (restarts(true)?, restarts(false)?) {
        (true, false) => Ok("either".into()),
        (false, false) => Ok("keep".into()),
        (true, true) => Ok("rewind".into()),
        (false, true) => Err(no_such_variant(
            "a ring restarts only if the driver continues",
        )),
    }
}
