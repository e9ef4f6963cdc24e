// SPDX-License-Identifier: GPL-2.0

//! Sends a message to a QP that has been through RESET, without assuming where its rings resume.

use crate::error::{Error, Result};
use crate::loopback::{Pair, Rnic};
use crate::verbs::cq::cqe_type;
use crate::verbs::qp::{QpCap, QpKind};
use crate::verbs::{QpState, Retries};

/// How many receives are used before RESET.
const USED_RECEIVES: u8 = 2;

/// A new requester, and a responder that has been reset.
pub struct ResetPair<'a> {
    pair: Pair<'a>,
    /// The position of the responder's receive ring before RESET.
    old_position: u32,
}

impl<'a> ResetPair<'a> {
    /// `kind` is the responder's. The requester is replaced, because a send ring has no position
    /// that is right both for a device that restarts and for one that continues.
    pub fn new(rnic: &Rnic<'a>, kind: QpKind) -> Result<Self> {
        let qp = |kind| rnic.qp(kind, QpCap::SMALL, None);
        let mut pair = Pair::connect(qp(QpKind::Rc)?, qp(kind)?, Retries::USUAL)?;
        (0..USED_RECEIVES).try_for_each(|_| pair.exchange(rnic))?;
        let old_position = pair.responder.recv_position();
        pair.responder.modify(QpState::Reset)?;
        Ok(Self {
            pair: Pair::connect(qp(QpKind::Rc)?, pair.responder, Retries::USUAL)?,
            old_position,
        })
    }

    /// Sends a short message, and returns whether the receive ring has restarted at 0.
    ///
    /// The ring holds the used receives again and one more, so the device finds a valid WQE whether
    /// it restarts or continues. With `driver_restarts` the first doorbell is for the used ones,
    /// which is the old position, and otherwise it is for the new one.
    pub fn send(mut self, rnic: &Rnic, driver_restarts: bool) -> Result<bool> {
        let responder = &mut self.pair.responder;
        (0..USED_RECEIVES).try_for_each(|_| responder.write_recv(&rnic.short_recv()))?;
        if driver_restarts {
            responder.ring_recv(USED_RECEIVES);
        }
        responder.post_recv(&rnic.short_recv())?;
        self.pair.requester.execute(&rnic.short_send())?;
        match responder
            .expect_any_receive(cqe_type::SEND)?
            .rx_wqe_offset()
        {
            0 => Ok(true),
            offset if offset == self.old_position => Ok(false),
            offset => Err(Error::Failed(format!(
                "after RESET a receive has rx_wqe_offset {offset}, and neither 0 nor {}",
                self.old_position
            ))),
        }
    }
}
