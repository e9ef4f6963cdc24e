// SPDX-License-Identifier: GPL-2.0

//! The ops that send events, once or as a bounded storm.

use std::time::Duration;

use super::queues::{pick_cq, pick_qp};
use super::{Answer, Arguments, Op};
use crate::nic::Nic;
use crate::rdma::{Qp, QpType};
use crate::timer::Timer;

const MAX_ROUNDS: u32 = 100_000;

pub const OPS: &[Op] = &[("cq_event", cq_event), ("qp_fatal", qp_fatal)];

/// The events of one round. Without an id they go to all.
#[derive(Clone, Copy)]
enum Events {
    Completion { cq: Option<u32> },
    Fatal { qp: Option<u32>, stop: bool },
}

/// Rounds of events that are yet to be sent.
pub struct Storm {
    events: Events,
    rounds: u32,
    interval: Duration,
}

fn cq_event(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let is_named = ["cq", "qp", "side"]
        .iter()
        .any(|name| args.0.contains_key(*name));
    let cq = is_named
        .then(|| pick_cq(nic, &mut args))
        .transpose()?
        .map(|(id, _)| id);
    start(nic, args, Events::Completion { cq })
}

fn qp_fatal(nic: &mut Nic, mut args: Arguments) -> Answer<()> {
    let all = args.optional("all")?.unwrap_or(false);
    let qp = (!all).then(|| pick_qp(nic, &mut args)).transpose()?;
    let stop = args.optional("stop")?.unwrap_or(true);
    start(nic, args, Events::Fatal { qp, stop })
}

fn start(nic: &mut Nic, mut args: Arguments, events: Events) -> Answer<()> {
    let rounds = args.optional("count")?.unwrap_or(1);
    let interval = Duration::from_micros(args.optional::<u32>("interval_us")?.unwrap_or(0).into());
    args.end()?;
    if !(1..=MAX_ROUNDS).contains(&rounds) {
        return Err(format!("count must be 1 to {MAX_ROUNDS}"));
    }
    nic.run_storm(Storm {
        events,
        rounds,
        interval,
    });
    Ok(())
}

impl Nic {
    /// Sends the rounds that are due, to those CQs or QPs that exist, and sets a timer for the
    /// rest.
    pub fn run_storm(&mut self, mut storm: Storm) {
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
            self.timers.after(storm.interval, Timer::Storm(storm));
        }
    }

    fn send_round(&mut self, events: Events) {
        match events {
            Events::Completion { cq: Some(id) } => self.notify(id),
            Events::Completion { cq: None } => {
                for id in self
                    .objects
                    .cq_handles
                    .values()
                    .copied()
                    .collect::<Vec<_>>()
                {
                    self.notify(id);
                }
            }
            Events::Fatal { qp, stop } => {
                let is_hit = |each: &&Qp| {
                    qp.map_or(each.kind != QpType::Gsi, |wanted| each.number() == wanted)
                };
                let hit: Vec<_> = self
                    .objects
                    .qps
                    .values()
                    .filter(is_hit)
                    .map(Qp::number)
                    .collect();
                for number in hit {
                    if stop {
                        self.stop_qp(number, None);
                    }
                    self.send_fatal_event(number);
                }
            }
        }
    }
}
