// SPDX-License-Identifier: GPL-2.0

//! The requester, which runs a QP's send queue in order, one request at a time.

use std::time::{Duration, Instant};

use super::acks::syndrome;
use super::cqe::{cqe_type, rdma_cqe};
use super::qp::{QpQueue, QpState};
use super::qp_type::QpType;
use super::request::{NakCode, Operation, RdmaRequest, RdmaResponse};
use super::requester_state::BlockReason;
use super::vendor_error;
use super::wqe_format::WqeError;
use crate::config::AckMode;
use crate::mr::access;
use crate::nic::Nic;
use crate::queue::wq::WqType;
use crate::queue::wqe::{Wqe, WQE_BU_SIZE};
use crate::quirks::Quirk;
use crate::task::Task;
use crate::timer::Timer;

/// Emulated guests are slow, so each retry counts as at least this long.
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(200);
const RNR_RETRY_INFINITE: u32 = 7;
/// The local ACK timeout is this many nanoseconds, shifted left by the `timeout` attribute.
const ACK_TIMEOUT_UNIT_NS: u64 = 4096;

/// Decodes InfiniBand's RNR timer. Codes 1, 2, 3, 4, 5 and so on stand for 10, 20, 30, 40, 60 µs,
/// doubling with every second code. Code 0 is the longest, and follows code 31.
fn rnr_interval(code: u32) -> Duration {
    let step = if code == 0 { 32 } else { code };
    Duration::from_micros(if step == 1 {
        10
    } else {
        (20 + 10 * u64::from(step % 2)) << (step / 2 - 1)
    })
}

impl Nic {
    /// Returns the QP's blocked request, or decodes its next WQE. Returns `None` if the QP has
    /// nothing that it may send now, or if the WQE fails.
    pub fn next_request(&mut self, qpn: u32) -> Option<RdmaRequest> {
        let qp = self
            .objects
            .qps
            .get_mut(&qpn)
            .filter(|qp| qp.state == QpState::Rts && !self.rdma_stopped)?;
        if let Some(request) = qp.requester.blocked_request.take() {
            return Some(request);
        }
        let wq_id = qp.send.wq_id;
        if !qp.send.may_start() || self.send_waits_for_mmq(qpn) {
            return None;
        }
        let wqe = self
            .objects
            .wq(WqType::Send, wq_id)
            .pop(&self.memory)
            .transpose()?;

        let qp = self.qp(qpn);
        qp.requester.current_wqe_type = Some(wqe.as_ref().map_or(0, Wqe::wqe_type));
        let injected = qp.send.start_wqe().err();
        let vendor_error = match (
            wqe.map_err(WqeError::Malformed)
                .and_then(|wqe| self.decode_send_wqe(qpn, &wqe)),
            injected,
        ) {
            (Err(WqeError::Malformed(why)), _) => {
                self.violations
                    .report(format_args!("send WQE of QP {qpn}: {why}"));
                vendor_error::TX_BAD_WQE
            }
            (request, Some(injected)) => {
                let last_packet = request.map_or(0, |request| request.packets - 1);
                self.qp(qpn).requester.packets_before_failure =
                    injected.good_packets.min(last_packet);
                injected.vendor_error
            }
            (Err(WqeError::Vendor(vendor_error)), None) => vendor_error,
            (Ok(request), None) => return Some(request),
        };
        self.move_qp_to_err(qpn, Some((QpQueue::Send, vendor_error)));
        None
    }

    /// Handles the response to a request, and returns whether the next request may be sent.
    pub fn handle_response(
        &mut self,
        qpn: u32,
        request: RdmaRequest,
        response: RdmaResponse,
    ) -> bool {
        let qp = self.qp(qpn);
        // A QP that sends to itself may just have entered ERR as the responder.
        if qp.state == QpState::Err {
            return false;
        }
        let attr = qp.attr;
        let response = if qp.qp_type == QpType::Rc {
            response
        } else {
            RdmaResponse::Ack(Vec::new())
        };
        let result = match response {
            RdmaResponse::Ack(data) => self.complete_request(qpn, &request, &data).map(|()| true),
            RdmaResponse::Nak(nak) => {
                let counter = match nak {
                    NakCode::InvalidRequest => "nak_inv_req",
                    NakCode::RemoteAccessError => "nak_access_error",
                    NakCode::RemoteOperationalError => "nak_opp_error",
                };
                self.counters.add(counter, 1);
                self.report_nak(qpn, syndrome::NAK | nak as u32);
                Err(vendor_error::for_nak(nak))
            }
            RdmaResponse::RnrNak { min_rnr_timer } => {
                if !matches!(qp.requester.blocked_by, Some((BlockReason::RnrNak, _))) {
                    self.report_nak(qpn, syndrome::RNR_NAK | min_rnr_timer);
                }
                let rnr_retry = attr.rnr_retry;
                let retry_time = (rnr_retry != RNR_RETRY_INFINITE)
                    .then(|| rnr_interval(min_rnr_timer).max(MIN_RETRY_INTERVAL) * rnr_retry);
                self.block_request(qpn, request, BlockReason::RnrNak, retry_time)
                    .map(|()| false)
            }
            RdmaResponse::NoResponse => {
                let interval = Duration::from_nanos(ACK_TIMEOUT_UNIT_NS << attr.timeout)
                    .max(MIN_RETRY_INTERVAL);
                let retry_time = (attr.timeout != 0).then(|| interval * (attr.retry_cnt + 1));
                self.block_request(qpn, request, BlockReason::NoResponse, retry_time)
                    .map(|()| false)
            }
        };
        result.unwrap_or_else(|vendor_error| {
            self.move_qp_to_err(qpn, Some((QpQueue::Send, vendor_error)));
            false
        })
    }

    /// Completes a request that was acknowledged, or that needs no acknowledgement. `data` is the
    /// response to a READ. Fails with a vendor error code.
    fn complete_request(
        &mut self,
        qpn: u32,
        request: &RdmaRequest,
        data: &[u8],
    ) -> Result<(), u32> {
        if let Operation::Read { local, .. } = &request.operation {
            let pd = self.qp(qpn).pd;
            self.objects
                .mr_table
                .scatter(&self.memory, pd, local, access::LOCAL_WRITE, data)
                .map_err(vendor_error::for_receive_buffer)?;
            self.counters.add("tx_packets", 1);
            self.counters.add("rx_packets", request.packets as usize);
            self.counters.add("rx_bytes", data.len());
        } else {
            self.counters.add("tx_packets", request.packets as usize);
            self.counters.add("tx_bytes", request.payload.len());
        }

        let coalesces = self.config.acks == AckMode::Coalesced;
        let qp = self.qp(qpn);
        qp.requester.current_wqe_type = None;
        qp.requester.blocked_by = None;
        qp.requester.next_psn = request.psn.plus(request.packets);
        qp.requester.next_ssn = qp.requester.next_ssn.plus(1);
        if let Operation::Read { .. } = request.operation {
            qp.requester.next_rsn = qp.requester.next_rsn.wrapping_add(1);
        }
        if qp.qp_type == QpType::Rc && !coalesces {
            qp.requester
                .acks
                .message_ends
                .push_back(qp.requester.next_psn.minus(1));
        }
        let qp_type = qp.qp_type;
        if qp_type != QpType::Rc
            && (request.signaled
                || qp_type.is_datagram() && self.use_quirk(Quirk::UnsignalledSendCqes))
        {
            let fields = [(rdma_cqe::TX_WQE_OFFSET, request.wqe_position / WQE_BU_SIZE)];
            self.post_qp_cqe(qpn, QpQueue::Send, cqe_type::UD, &fields);
        }
        Ok(())
    }

    /// Keeps a request for a retry. Fails with a vendor error code once the request has been
    /// blocked for the same reason for `retry_time`.
    fn block_request(
        &mut self,
        qpn: u32,
        request: RdmaRequest,
        reason: BlockReason,
        retry_time: Option<Duration>,
    ) -> Result<(), u32> {
        let (counter, exceeded_counter, vendor_error) = match reason {
            BlockReason::RnrNak => (
                "requester_rnr_nak",
                "requester_rnr_nak_retries_exceeded",
                vendor_error::RNR_RETRIES_EXCEEDED,
            ),
            BlockReason::NoResponse => (
                "requester_timeout",
                "requester_retries_exceeded",
                vendor_error::RETRIES_EXCEEDED,
            ),
        };
        let deadline = match self.qp(qpn).requester.blocked_by {
            Some((known, deadline)) if known == reason => deadline,
            _ => {
                let deadline = retry_time.map(|retry_time| Instant::now() + retry_time);
                self.qp(qpn).requester.blocked_by = Some((reason, deadline));
                if let Some(retry_time) = retry_time {
                    self.timers.after(retry_time, Timer::RetryRequest(qpn));
                }
                deadline
            }
        };
        self.counters.add(counter, 1);
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            self.counters.add(exceeded_counter, 1);
            return Err(vendor_error);
        }
        self.qp(qpn).requester.blocked_request = Some(request);
        if let Some(adapter) = &mut self.objects.adapter {
            adapter.blocked_qps.insert(qpn);
        }
        Ok(())
    }

    /// Queues a retry of every blocked request.
    pub fn retry_blocked_requests(&mut self) {
        if let Some(adapter) = &mut self.objects.adapter {
            self.tasks.extend(
                std::mem::take(&mut adapter.blocked_qps)
                    .into_iter()
                    .map(Task::RunQp),
            );
        }
    }
}
