// SPDX-License-Identifier: GPL-2.0

//! The switch: it carries Ethernet frames, and whole RDMA messages, between the NICs.

use std::time::Instant;

use crate::config::Config;
use crate::eth::{is_multicast, Frame};
use crate::nic::Nic;
use crate::rdma::{Request, Response};
use crate::timer::Timer;
use crate::trace::Trace;
use crate::violations::Violations;

/// What a NIC needs the fabric for.
pub enum Work {
    /// Send the frames of the WQ object with this handle.
    Transmit(u64),
    /// Run the send queue and the MMQ of the QP with this number.
    Run(u32),
    /// Something has changed that a waiting request, on any NIC, may be waiting for.
    WakeWaiters,
}

/// Everything that the model knows.
pub struct Fabric {
    pub nics: Vec<Nic>,
    pub violations: Violations,
    pub trace: Trace,
}

impl Fabric {
    pub fn new(nics: usize, config: &Config) -> Self {
        let (violations, trace) = (Violations::default(), Trace::default());
        let nic = |index| {
            Nic::new(
                index,
                config.clone(),
                violations.for_nic(index),
                trace.clone(),
            )
        };
        Self {
            nics: (0..nics).map(nic).collect(),
            violations,
            trace,
        }
    }

    /// Works until no NIC has anything left to do.
    pub fn settle(&mut self) {
        while let Some((index, work)) = self
            .nics
            .iter_mut()
            .find_map(|nic| Some((nic.index, nic.work.pop_front()?)))
        {
            match work {
                Work::Transmit(handle) => {
                    for frame in self.nics[index].transmit(handle) {
                        self.switch(index, &frame);
                    }
                }
                Work::Run(qp) => self.run_qp(index, qp),
                Work::WakeWaiters => self.nics.iter_mut().for_each(Nic::wake_waiters),
            }
        }
    }

    /// When the first timer of any NIC is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.nics
            .iter()
            .filter_map(|nic| nic.timers.deadline())
            .min()
    }

    /// Fires the timers that are due at `now`.
    pub fn fire_timers(&mut self, now: Instant) {
        for nic in &mut self.nics {
            while let Some(timer) = nic.timers.pop_due(now) {
                match timer {
                    Timer::Reply(reply) => nic.send_reply(reply),
                    Timer::Retry(qp) => nic.work.push_back(Work::Run(qp)),
                    Timer::Start(qp, role) => nic.end_delay(qp, role),
                    Timer::Storm(storm) => nic.run_storm(storm),
                }
            }
        }
        self.settle();
    }

    fn switch(&mut self, from: usize, frame: &Frame) {
        if !self.nics[from].passes_frames() {
            return;
        }
        for nic in self.nics.iter_mut().filter(|nic| nic.passes_frames()) {
            for port in 0..nic.objects.vports.len() {
                let wanted = is_multicast(&frame.bytes)
                    || frame.bytes.starts_with(&nic.objects.vports[port].mac);
                if wanted && (nic.index, port) != (from, frame.port) {
                    nic.receive(port, &frame.bytes);
                }
            }
        }
    }

    fn run_qp(&mut self, from: usize, qp: u32) {
        loop {
            self.nics[from].run_mmq(qp);
            let Some(request) = self.nics[from].next_request(qp) else {
                break;
            };
            let response = self.deliver(from, &request);
            if !self.nics[from].conclude(qp, request, response) {
                break;
            }
        }
        self.nics[from].report_acknowledged(qp);
    }

    fn deliver(&mut self, from: usize, request: &Request) -> Response {
        let connected = self.nics[from].passes_rdma();
        let reachable = |nic: &Nic| nic.index == from || connected && nic.passes_rdma();
        match self
            .nics
            .iter_mut()
            .find(|nic| reachable(nic) && nic.is_end_of(&request.path))
        {
            Some(nic) => nic.respond(request),
            None => Response::Silence,
        }
    }
}
