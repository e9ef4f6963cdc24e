// SPDX-License-Identifier: GPL-2.0

//! The responder, which places a request's data and completes receives.

use std::borrow::Cow;

use super::cqe::{cqe_type, rdma_cqe};
use super::qp::{Qp, QpQueue};
use super::qp_type::QpType;
use super::request::{NakCode, Operation, RdmaRequest, RdmaResponse};
use super::ring_fault::RingFault;
use super::{vendor_error, MANA_GSI_QPN};
use crate::bits::BitField;
use crate::mr::{access, RKEY_BIT};
use crate::nic::Nic;
use crate::queue::wq::WqType;
use crate::queue::wqe::Sge;

// `enum ib_access_flags`.
const IB_ACCESS_REMOTE_WRITE: u32 = 1 << 1;
const IB_ACCESS_REMOTE_READ: u32 = 1 << 2;

/// Why a request fails after it has reached its QP.
enum ResponderError {
    /// The receive that the request consumed fails with this vendor error code.
    Receive(u32),
    /// The request may not access the memory that it names.
    Access,
}

/// Adds 1 to the last byte. A flipped bit would flip back if the data were written and then read.
fn corrupt(payload: &mut [u8]) {
    if let Some(last) = payload.last_mut() {
        *last = last.wrapping_add(1);
    }
}

impl Qp {
    fn accepts(&self, request: &RdmaRequest) -> bool {
        let from_peer = self
            .attr
            .path
            .is_some_and(|path| path.dgid == request.path.sgid);
        self.state.can_receive()
            && match request.operation {
                Operation::UdSend { qkey, .. } => {
                    self.qp_type.is_datagram() && qkey == self.attr.qkey
                }
                _ => self.qp_type == request.qp_type && from_peer,
            }
    }
}

impl Nic {
    fn destination_qp(&self, request: &RdmaRequest) -> Option<&Qp> {
        let qps = &self.objects.qps;
        if request.dest_qpn != MANA_GSI_QPN {
            return qps
                .get(&request.dest_qpn)
                .filter(|qp| qp.qp_type != QpType::Gsi);
        }
        qps.get(&MANA_GSI_QPN).or_else(|| {
            qps.values().find(|qp| {
                qp.gsi_port
                    .is_some_and(|port| port.mac == request.path.dmac)
            })
        })
    }

    /// Executes a request from the fabric, and returns the response.
    pub fn respond(&mut self, request: &RdmaRequest) -> RdmaResponse {
        let Some(qp) = self
            .destination_qp(request)
            .filter(|qp| qp.accepts(request))
        else {
            return RdmaResponse::NoResponse;
        };
        let (qpn, min_rnr_timer) = (qp.qpn(), qp.attr.min_rnr_timer);
        let is_reliable = qp.qp_type == QpType::Rc;
        if is_reliable && request.psn != qp.expected_psn {
            self.counters.add("responder_oos", 1);
            return RdmaResponse::NoResponse;
        }
        let consumes_receive = request.imm_data.is_some()
            || matches!(
                request.operation,
                Operation::UdSend { .. } | Operation::Send { .. }
            );
        if consumes_receive && self.objects.wqs[&(WqType::Recv, qpn)].is_empty() {
            self.counters.add(
                if is_reliable {
                    "responder_rnr_nak"
                } else {
                    "rx_dropped_no_receive"
                },
                1,
            );
            return RdmaResponse::RnrNak { min_rnr_timer };
        }

        match self.execute_request(qpn, request) {
            Ok(data) => {
                self.qp(qpn).expected_psn = request.psn.plus(request.packets);
                self.count_request(request, data.len());
                RdmaResponse::Ack(data)
            }
            Err(ResponderError::Receive(vendor_error)) => {
                let too_long = vendor_error == vendor_error::RX_MESSAGE_TOO_LONG;
                self.counters.add(
                    if too_long {
                        "responder_local_len_error"
                    } else {
                        "responder_local_qp_error"
                    },
                    1,
                );
                self.move_qp_to_err(qpn, Some((QpQueue::Recv, vendor_error)));
                RdmaResponse::Nak(if too_long {
                    NakCode::InvalidRequest
                } else {
                    NakCode::RemoteOperationalError
                })
            }
            Err(ResponderError::Access) => {
                self.counters.add("responder_rem_access_error", 1);
                // A UC QP drops the message and stays in its state.
                if is_reliable {
                    self.move_qp_to_err(qpn, None);
                    self.send_fatal_event(qpn);
                }
                RdmaResponse::Nak(NakCode::RemoteAccessError)
            }
        }
    }

    /// Moves the request's data, and returns the data of a READ.
    fn execute_request(
        &mut self,
        qpn: u32,
        request: &RdmaRequest,
    ) -> Result<Vec<u8>, ResponderError> {
        let mut payload = Cow::from(&request.payload);
        if self.corrupts_payloads && request.qp_type != QpType::Ud {
            corrupt(payload.to_mut());
        }
        let (payload, has_imm) = (&*payload, request.imm_data.is_some());
        let psn = (rdma_cqe::PSN, request.psn.value());
        let imm_data = (rdma_cqe::IMM_DATA, request.imm_data.unwrap_or(0));
        match request.operation {
            Operation::UdSend { src_qpn, .. } => {
                let data = [&request.path.grh(payload.len()), payload].concat();
                let cqe_type = if has_imm {
                    cqe_type::UD_IMM
                } else {
                    cqe_type::UD
                };
                let fields = [(rdma_cqe::SRC_QPN, src_qpn), imm_data];
                self.complete_receive(qpn, &data, data.len() as u32, cqe_type, &fields)?;
            }
            Operation::Send {
                invalidate_rkey: Some(rkey),
            } => {
                let pd = self.qp(qpn).pd;
                if rkey & RKEY_BIT == 0 || self.objects.mr_table.invalidate(pd, rkey).is_err() {
                    return Err(ResponderError::Access);
                }
                let fields = [psn, (rdma_cqe::IMM_DATA, rkey)];
                self.complete_receive(
                    qpn,
                    payload,
                    payload.len() as u32,
                    cqe_type::SEND_INV,
                    &fields,
                )?;
            }
            Operation::Send {
                invalidate_rkey: None,
            } => {
                let cqe_type = if has_imm {
                    cqe_type::SEND_IMM
                } else {
                    cqe_type::SEND
                };
                self.complete_receive(
                    qpn,
                    payload,
                    payload.len() as u32,
                    cqe_type,
                    &[psn, imm_data],
                )?;
            }
            Operation::Write { remote } => {
                let pd = self.check_qp_access(qpn, IB_ACCESS_REMOTE_WRITE)?;
                self.objects
                    .mr_table
                    .scatter(&self.memory, pd, &[remote], access::REMOTE_WRITE, payload)
                    .map_err(|_| ResponderError::Access)?;
                if has_imm {
                    self.complete_receive(
                        qpn,
                        &[],
                        remote.size,
                        cqe_type::WRITE_IMM,
                        &[psn, imm_data],
                    )?;
                }
            }
            Operation::Read { remote, .. } => return self.read_remote(qpn, remote),
        }
        Ok(Vec::new())
    }

    /// Checks that the QP allows this kind of remote access, and returns the QP's PD.
    fn check_qp_access(&mut self, qpn: u32, access: u32) -> Result<u32, ResponderError> {
        let qp = self.qp(qpn);
        (qp.attr.qp_access_flags & access != 0)
            .then_some(qp.pd)
            .ok_or(ResponderError::Access)
    }

    fn read_remote(&mut self, qpn: u32, remote: Sge) -> Result<Vec<u8>, ResponderError> {
        let pd = self.check_qp_access(qpn, IB_ACCESS_REMOTE_READ)?;
        let mut data = self
            .objects
            .mr_table
            .gather(&self.memory, pd, &[remote], access::REMOTE_READ)
            .map_err(|_| ResponderError::Access)?;
        if self.corrupts_payloads {
            corrupt(&mut data);
        }
        Ok(data)
    }

    /// Consumes the oldest receive, writes `data` to its buffers, and writes its CQE.
    fn complete_receive(
        &mut self,
        qpn: u32,
        data: &[u8],
        msg_len: u32,
        cqe_type: u32,
        fields: &[(BitField, u32)],
    ) -> Result<(), ResponderError> {
        let wqe = self
            .objects
            .wq(WqType::Recv, qpn)
            .pop(&self.memory)
            .map_err(|why| {
                self.violations
                    .report(format_args!("receive WQE of QP {qpn}: {why}"));
                self.counters.add("responder_malformed_wqe", 1);
                ResponderError::Receive(vendor_error::RX_BAD_WQE)
            })?;
        let wqe = wqe.expect("the caller has seen a receive");
        let (mut offset, mut queue) = (wqe.position, QpQueue::Recv);
        let ring_size = self.objects.wqs[&(WqType::Recv, qpn)].size;
        match self.ring_fault {
            Some(RingFault::NoStraddling) if offset % ring_size + wqe.size > ring_size => {
                return Err(ResponderError::Receive(vendor_error::RX_BAD_WQE));
            }
            Some(RingFault::ReducedOffsets) => offset %= ring_size,
            Some(RingFault::WrongQueue) if self.objects.qps[&qpn].qp_type == QpType::Rc => {
                queue = QpQueue::Read
            }
            _ => {}
        }
        let qp = self.qp(qpn);
        qp.recv
            .start_wqe()
            .map_err(|injected| ResponderError::Receive(injected.vendor_error))?;
        if wqe.sgl_size() < data.len() as u64 {
            return Err(ResponderError::Receive(vendor_error::RX_MESSAGE_TOO_LONG));
        }
        let (pd, msg_len) = (qp.pd, qp.false_length.take().unwrap_or(msg_len));
        let written =
            self.objects
                .mr_table
                .scatter(&self.memory, pd, &wqe.sges, access::LOCAL_WRITE, data);
        written
            .map_err(|error| ResponderError::Receive(vendor_error::for_receive_buffer(error)))?;
        let common = [
            (rdma_cqe::MSG_LEN, msg_len),
            (rdma_cqe::RX_WQE_OFFSET, offset),
        ];
        self.post_qp_cqe(qpn, queue, cqe_type, &[&common, fields].concat());
        Ok(())
    }

    fn count_request(&mut self, request: &RdmaRequest, bytes_read: usize) {
        let (counter, packets_in, packets_out) = match request.operation {
            Operation::UdSend { .. } | Operation::Send { .. } => {
                ("rx_send_requests", request.packets, 0)
            }
            Operation::Write { .. } => ("rx_write_requests", request.packets, 0),
            Operation::Read { .. } => ("rx_read_requests", 1, request.packets),
        };
        self.counters.add(counter, 1);
        self.counters.add("rx_packets", packets_in as usize);
        self.counters.add("rx_bytes", request.payload.len());
        self.counters.add("tx_packets", packets_out as usize);
        self.counters.add("tx_bytes", bytes_read);
    }
}
