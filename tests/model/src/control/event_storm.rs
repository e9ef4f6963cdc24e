// SPDX-License-Identifier: GPL-2.0

//! The ops that send completion or QP-fatal events, once or as a storm of many rounds.

use std::time::Duration;

use super::select::{select_cq, select_qp};
use super::{Arguments, Op, OpResult};
use crate::nic::Nic;
use crate::rdma::qp::Qp;
use crate::rdma::qp_type::QpType;
use crate::timer::Timer;

const MAX_ROUNDS: u32 = 100_000;

pub(super) const OPS: &[Op] = &[("cq_event", cq_event), ("qp_fatal", qp_fatal)];

/// The events of one round. Without an id, every RNIC CQ, or every QP but GSI, gets one.
#[derive(Clone, Copy)]
enum RoundEvents {
    Completion { cq_id: Option<u32> },
    Fatal { qpn: Option<u32>, stop: bool },
}

/// The rounds that have not been sent yet.
pub struct EventStorm {
    events: RoundEvents,
    rounds: u32,
    interval: Duration,
}

fn cq_event(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let selects_cq = ["cq", "qp", "side"]
        .iter()
        .any(|name| args.0.contains_key(*name));
    let cq_id = selects_cq
        .then(|| select_cq(nic, &mut args))
        .transpose()?
        .map(|(id, _)| id);
    start_storm(nic, args, RoundEvents::Completion { cq_id })
}

fn qp_fatal(nic: &mut Nic, mut args: Arguments) -> OpResult<()> {
    let all = args.optional("all")?.unwrap_or(false);
    let qpn = (!all).then(|| select_qp(nic, &mut args)).transpose()?;
    let stop = args.optional("stop")?.unwrap_or(true);
    start_storm(nic, args, RoundEvents::Fatal { qpn, stop })
}

fn start_storm(nic: &mut Nic, mut args: Arguments, events: RoundEvents) -> OpResult<()> {
    let rounds = args.optional("count")?.unwrap_or(1);
    let interval = Duration::from_micros(args.optional::<u32>("interval_us")?.unwrap_or(0).into());
    args.end()?;
    if !(1..=MAX_ROUNDS).contains(&rounds) {
        return Err(format!("count must be 1 to {MAX_ROUNDS}"));
    }
    nic.run_storm(EventStorm {
        events,
        rounds,
        interval,
    });
    Ok(())
}

impl Nic {
    /// Sends the next round and sets a timer for the rest, or sends all rounds if there is no
    /// interval.
    pub fn run_storm(&mut self, mut storm: EventStorm) {
        let due = if storm.interval.is_zero() {
            storm.rounds
        } else {
            1
        };
        for _ in 0..due {
            self.send_round(storm.events);
        }
        storm.rounds -= due;
        if storm.rounds > 0 {
            self.timers
                .after(storm.interval, Timer::ContinueStorm(storm));
        }
    }

    fn send_round(&mut self, events: RoundEvents) {
        match events {
            RoundEvents::Completion { cq_id: Some(id) } => self.send_completion_event(id),
            RoundEvents::Completion { cq_id: None } => {
                for id in self
                    .objects
                    .cq_handles
                    .values()
                    .copied()
                    .collect::<Vec<_>>()
                {
                    self.send_completion_event(id);
                }
            }
            RoundEvents::Fatal { qpn, stop } => {
                let is_target =
                    |qp: &&Qp| qpn.map_or(qp.qp_type != QpType::Gsi, |wanted| qp.qpn() == wanted);
                let targets: Vec<_> = self
                    .objects
                    .qps
                    .values()
                    .filter(is_target)
                    .map(Qp::qpn)
                    .collect();
                for qpn in targets {
                    if stop {
                        self.move_qp_to_err(qpn, None);
                    }
                    self.send_fatal_event(qpn);
                }
            }
        }
    }
}
