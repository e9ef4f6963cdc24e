// SPDX-License-Identifier: GPL-2.0

//! The switch, which carries Ethernet frames and whole RDMA messages between the NICs.

use std::collections::HashMap;
use std::time::Instant;

use crate::config::Config;
use crate::eth::{is_multicast, Frame, Mac};
use crate::nic::Nic;
use crate::rdma::request::{RdmaRequest, RdmaResponse};
use crate::task::Task;
use crate::timer::Timer;
use crate::trace::Trace;
use crate::violations::Violations;

/// The whole state of the model.
pub struct Fabric {
    pub nics: Vec<Nic>,
    pub violations: Violations,
    pub trace: Trace,
    /// The NIC and vport that last sent from each address which is not a vport's own.
    learned: HashMap<Mac, (usize, usize)>,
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
            learned: HashMap::new(),
        }
    }

    /// Runs tasks until no NIC has any left.
    pub fn run_until_idle(&mut self) {
        while let Some((index, task)) = self
            .nics
            .iter_mut()
            .find_map(|nic| Some((nic.index, nic.tasks.pop_front()?)))
        {
            match task {
                Task::Transmit(handle) => {
                    for frame in self.nics[index].transmit(handle) {
                        self.forward_frame(index, &frame);
                    }
                }
                Task::RunQp(qpn) => self.run_qp(index, qpn),
                Task::RetryBlockedRequests => {
                    self.nics.iter_mut().for_each(Nic::retry_blocked_requests)
                }
            }
        }
    }

    /// The time at which the earliest timer of any NIC expires.
    pub fn deadline(&self) -> Option<Instant> {
        self.nics
            .iter()
            .filter_map(|nic| nic.timers.deadline())
            .min()
    }

    pub fn fire_timers(&mut self, now: Instant) {
        for nic in &mut self.nics {
            while let Some(timer) = nic.timers.pop_due(now) {
                match timer {
                    Timer::SendReply(reply) => nic.send_reply(reply),
                    Timer::RetryRequest(qpn) => nic.tasks.push_back(Task::RunQp(qpn)),
                    Timer::EndDelay(qpn, queue) => nic.end_delay(qpn, queue),
                    Timer::ContinueStorm(storm) => nic.run_storm(storm),
                }
            }
        }
        self.run_until_idle();
    }

    fn forward_frame(&mut self, sender: usize, frame: &Frame) {
        if !self.nics[sender].passes_frames() {
            return;
        }
        self.learn(frame.source(), sender, frame.port);
        let learned = self.learned.get(&frame.destination()).copied();
        for nic in self.nics.iter_mut().filter(|nic| nic.passes_frames()) {
            for port in 0..nic.objects.vports.len() {
                let is_addressed = is_multicast(&frame.bytes)
                    || frame.destination() == nic.objects.vports[port].mac
                    || learned == Some((nic.index, port));
                if is_addressed && (nic.index, port) != (sender, frame.port) {
                    nic.receive(port, &frame.bytes);
                }
            }
        }
    }

    fn learn(&mut self, source: Mac, nic: usize, port: usize) {
        let mut vports = self.nics.iter().flat_map(|nic| &nic.objects.vports);
        if vports.all(|vport| vport.mac != source) {
            self.learned.insert(source, (nic, port));
        }
    }

    fn run_qp(&mut self, sender: usize, qpn: u32) {
        loop {
            self.nics[sender].run_mmq(qpn);
            let Some(request) = self.nics[sender].next_request(qpn) else {
                break;
            };
            let response = self.deliver_request(sender, &request);
            if !self.nics[sender].handle_response(qpn, request, response) {
                break;
            }
        }
        self.nics[sender].report_acknowledged(qpn);
    }

    fn deliver_request(&mut self, sender: usize, request: &RdmaRequest) -> RdmaResponse {
        let connected = self.nics[sender].passes_rdma();
        let reachable = |nic: &Nic| nic.index == sender || connected && nic.passes_rdma();
        let path = &request.path;
        let learned = self.learned.get(&path.dmac).map(|&(nic, _)| nic);
        let is_addressed = |nic: &Nic| {
            nic.objects.adapter.as_ref().is_some_and(|adapter| {
                (adapter.macs.contains(&path.dmac) || learned == Some(nic.index))
                    && adapter.addresses.contains(&path.dgid)
            })
        };
        match self
            .nics
            .iter_mut()
            .find(|nic| reachable(nic) && is_addressed(nic))
        {
            Some(nic) => nic.respond(request),
            None => RdmaResponse::NoResponse,
        }
    }
}
