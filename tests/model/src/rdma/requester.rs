// SPDX-License-Identifier: GPL-2.0

//! The requester: it runs a send queue in order, one request at a time.

use std::time::{Duration, Instant};

use super::acks::{syndrome, AckState};
use super::completion::{code, kind};
use super::mmq::MmqState;
use super::wqe::{opcode, Failure};
use super::{Nak, Operation, Psn, QpType, Request, Response, Role, State};
use crate::config::Acks;
use crate::fabric::Work;
use crate::keys::LOCAL_WRITE;
use crate::nic::Nic;
use crate::queue::{Cqe, Side, BASIC_UNIT};
use crate::quirks::Quirk;
use crate::timer::Timer;

/// Emulated guests are slow, so no retry comes sooner than this.
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(200);
const RNR_RETRY_FOR_EVER: u32 = 7;

/// The time that an RNR timer code stands for: 10 µs for 1, then 20 and 30 µs doubled again and
/// again.
fn rnr_interval(code: u32) -> Duration {
    let step = if code == 0 { 32 } else { code };
    Duration::from_micros(if step == 1 {
        10
    } else {
        (20 + 10 * u64::from(step % 2)) << (step / 2 - 1)
    })
}

/// What a request waits for.
#[derive(Clone, Copy, PartialEq)]
enum Obstacle {
    NoReceive,
    NoAnswer,
}

/// The sequence numbers of a connected QP, and its request in progress.
#[derive(Default)]
pub struct Requester {
    /// All PSNs before this one are acknowledged.
    pub next_psn: Psn,
    pub next_ssn: Psn,
    pub next_rsn: u16,
    pub acks: AckState,
    pub mmq: MmqState,
    /// The opcode of the WQE that has left the ring but is not finished.
    pub(super) busy_with: Option<u32>,
    /// How many packets of a failed request got through.
    pub(super) packets_before_failure: u32,
    pub(super) waiting: Option<Request>,
    /// What the request in progress has met, and when it gives up, if ever.
    obstacle: Option<(Obstacle, Option<Instant>)>,
}

impl Requester {
    pub fn start_at(&mut self, psn: Psn) {
        *self = Self {
            next_psn: psn,
            next_ssn: Psn::new(1),
            next_rsn: 1,
            acks: AckState {
                unreported: psn,
                ..AckState::default()
            },
            mmq: MmqState::start(),
            ..Self::default()
        };
    }
}

impl Nic {
    /// The request that a QP sends next, if it may send.
    pub fn next_request(&mut self, number: u32) -> Option<Request> {
        let qp = self
            .objects
            .qps
            .get_mut(&number)
            .filter(|qp| qp.state == State::Rts && !self.rdma_stopped)?;
        if let Some(request) = qp.requester.waiting.take() {
            return Some(request);
        }
        let wq = qp.send.wq;
        if !qp.send.may_start() || self.send_waits_for_mmq(number) {
            return None;
        }
        let wqe = self
            .objects
            .wq(Side::Send, wq)
            .pop(&self.memory)
            .transpose()?;

        let qp = self.qp(number);
        qp.requester.busy_with = Some(wqe.as_ref().map_or(0, opcode));
        let injected = qp.send.start_wqe().err();
        let code = match (
            wqe.map_err(Failure::Malformed)
                .and_then(|wqe| self.decode(number, &wqe)),
            injected,
        ) {
            (Err(Failure::Malformed(why)), _) => {
                self.violations
                    .report(format_args!("send WQE of QP {number}: {why}"));
                code::BAD_SEND_WQE
            }
            (request, Some(failure)) => {
                let last_packet = request.map_or(0, |request| request.packets - 1);
                self.qp(number).requester.packets_before_failure = failure.packets.min(last_packet);
                failure.code
            }
            (Err(Failure::Error(code)), None) => code,
            (Ok(request), None) => return Some(request),
        };
        self.stop_qp(number, Some((Role::Send, code)));
        None
    }

    /// Acts on the response to a request, and returns whether the next one may follow.
    pub fn conclude(&mut self, number: u32, request: Request, response: Response) -> bool {
        let qp = self.qp(number);
        // A QP that sends to itself may just have stopped as the responder.
        if qp.state == State::Err {
            return false;
        }
        let attributes = qp.attributes;
        let response = if qp.kind == QpType::Rc {
            response
        } else {
            Response::Ack(Vec::new())
        };
        let result = match response {
            Response::Ack(data) => self.finish(number, &request, &data).map(|()| true),
            Response::Nak(nak) => {
                let counter = match nak {
                    Nak::InvalidRequest => "nak_inv_req",
                    Nak::Access => "nak_access_error",
                    Nak::Operation => "nak_opp_error",
                };
                self.counters.add(counter, 1);
                self.report_nak(number, syndrome::NAK | nak as u32);
                Err(code::NAK + nak as u32)
            }
            Response::NotReady(timer) => {
                if !matches!(qp.requester.obstacle, Some((Obstacle::NoReceive, _))) {
                    self.report_nak(number, syndrome::RNR_NAK | timer);
                }
                let retries = attributes.rnr_retries;
                let patience = (retries != RNR_RETRY_FOR_EVER)
                    .then(|| rnr_interval(timer).max(MIN_RETRY_INTERVAL) * retries);
                self.wait(number, request, Obstacle::NoReceive, patience)
                    .map(|()| false)
            }
            Response::Silence => {
                let interval =
                    Duration::from_nanos(4096 << attributes.timeout).max(MIN_RETRY_INTERVAL);
                let patience =
                    (attributes.timeout != 0).then(|| interval * (attributes.retries + 1));
                self.wait(number, request, Obstacle::NoAnswer, patience)
                    .map(|()| false)
            }
        };
        result.unwrap_or_else(|code| {
            self.stop_qp(number, Some((Role::Send, code)));
            false
        })
    }

    /// Ends a request that has arrived, or that needs no answer.
    fn finish(&mut self, number: u32, request: &Request, data: &[u8]) -> Result<(), u32> {
        if let Operation::Read { local, .. } = &request.operation {
            let pd = self.qp(number).pd;
            self.objects
                .keys
                .scatter(&self.memory, pd, local, LOCAL_WRITE, data)
                .map_err(code::receive_buffer)?;
            self.counters.add("tx_packets", 1);
            self.counters.add("rx_packets", request.packets as usize);
            self.counters.add("rx_bytes", data.len());
        } else {
            self.counters.add("tx_packets", request.packets as usize);
            self.counters.add("tx_bytes", request.payload.len());
        }

        let coalesces = self.config.acks == Acks::Coalesced;
        let qp = self.qp(number);
        qp.requester.busy_with = None;
        qp.requester.obstacle = None;
        qp.requester.next_psn = request.psn.plus(request.packets);
        qp.requester.next_ssn = qp.requester.next_ssn.plus(1);
        if let Operation::Read { .. } = request.operation {
            qp.requester.next_rsn = qp.requester.next_rsn.wrapping_add(1);
        }
        if qp.kind == QpType::Rc && !coalesces {
            qp.requester
                .acks
                .message_ends
                .push_back(qp.requester.next_psn.previous());
        }
        let (qp_type, wq) = (qp.kind, qp.send.wq);
        if qp_type != QpType::Rc
            && (request.signalled
                || qp_type.is_datagram() && self.use_quirk(Quirk::UnsignalledSendCqes))
        {
            let cqe = Cqe::new(
                Side::Send,
                wq,
                &[kind::DATAGRAM, (request.position / BASIC_UNIT) << 5],
            );
            self.complete_qp(number, Role::Send, cqe);
        }
        Ok(())
    }

    /// Keeps a request until something changes, or fails once it has waited for `patience`.
    fn wait(
        &mut self,
        number: u32,
        request: Request,
        obstacle: Obstacle,
        patience: Option<Duration>,
    ) -> Result<(), u32> {
        let (met, exceeded, code) = match obstacle {
            Obstacle::NoReceive => (
                "requester_rnr_nak",
                "requester_rnr_nak_retries_exceeded",
                code::RNR_RETRIES_EXCEEDED,
            ),
            Obstacle::NoAnswer => (
                "requester_timeout",
                "requester_retries_exceeded",
                code::RETRIES_EXCEEDED,
            ),
        };
        let deadline = match self.qp(number).requester.obstacle {
            Some((known, deadline)) if known == obstacle => deadline,
            _ => {
                let deadline = patience.map(|patience| Instant::now() + patience);
                self.qp(number).requester.obstacle = Some((obstacle, deadline));
                if let Some(patience) = patience {
                    self.timers.after(patience, Timer::Retry(number));
                }
                deadline
            }
        };
        self.counters.add(met, 1);
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            self.counters.add(exceeded, 1);
            return Err(code);
        }
        self.qp(number).requester.waiting = Some(request);
        if let Some(adapter) = &mut self.objects.adapter {
            adapter.waiters.insert(number);
        }
        Ok(())
    }

    /// Tries all waiting requests again.
    pub fn wake_waiters(&mut self) {
        if let Some(adapter) = &mut self.objects.adapter {
            self.work.extend(
                std::mem::take(&mut adapter.waiters)
                    .into_iter()
                    .map(Work::Run),
            );
        }
    }
}
