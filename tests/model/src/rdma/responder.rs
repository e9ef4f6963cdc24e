// SPDX-License-Identifier: GPL-2.0

//! The responder: it places a request's data and completes receives.

use super::completion::{code, kind};
use super::{Nak, Operation, Qp, QpType, Request, Response, Role, GSI_QP};
use crate::keys::{LOCAL_WRITE, REMOTE_KEY, REMOTE_READ, REMOTE_WRITE};
use crate::nic::Nic;
use crate::queue::{Cqe, Sge, Side};

// From `enum ib_access_flags`.
const QP_REMOTE_WRITE: u32 = 1 << 1;
const QP_REMOTE_READ: u32 = 1 << 2;

/// Why a request that was meant for a QP fails there.
enum Failure {
    /// The receive that it took ends with this vendor code.
    Receive(u32),
    /// It may not touch the memory that it names.
    Access,
}

impl Qp {
    fn listens_to(&self, request: &Request) -> bool {
        let from_peer = self
            .attributes
            .path
            .is_some_and(|path| path.dest == request.path.source);
        self.state.receives()
            && match request.operation {
                Operation::Datagram { qkey, .. } => {
                    self.kind.is_datagram() && qkey == self.attributes.qkey
                }
                _ => self.kind == request.kind && from_peer,
            }
    }
}

impl Nic {
    fn addressee(&self, request: &Request) -> Option<&Qp> {
        let qps = &self.objects.qps;
        if request.dest_qp != GSI_QP {
            return qps
                .get(&request.dest_qp)
                .filter(|qp| qp.kind != QpType::Gsi);
        }
        qps.get(&GSI_QP).or_else(|| {
            qps.values().find(|qp| {
                qp.port
                    .is_some_and(|port| port.mac == request.path.dest_mac)
            })
        })
    }

    /// Takes a request from the fabric.
    pub fn respond(&mut self, request: &Request) -> Response {
        let Some(qp) = self.addressee(request).filter(|qp| qp.listens_to(request)) else {
            return Response::Silence;
        };
        let (number, rnr_timer) = (qp.number(), qp.attributes.rnr_timer);
        let is_reliable = qp.kind == QpType::Rc;
        if is_reliable && request.psn != qp.expected_psn {
            self.counters.add("responder_oos", 1);
            return Response::Silence;
        }
        let takes_receive = request.immediate.is_some()
            || matches!(
                request.operation,
                Operation::Datagram { .. } | Operation::Send { .. }
            );
        if takes_receive && self.objects.wqs[&(Side::Recv, number)].is_empty() {
            self.counters.add(
                if is_reliable {
                    "responder_rnr_nak"
                } else {
                    "rx_dropped_no_receive"
                },
                1,
            );
            return Response::NotReady(rnr_timer);
        }

        match self.serve(number, request) {
            Ok(data) => {
                self.qp(number).expected_psn = request.psn.plus(request.packets);
                self.count_request(request, data.len());
                Response::Ack(data)
            }
            Err(Failure::Receive(code)) => {
                let too_long = code == code::MESSAGE_TOO_LONG;
                self.counters.add(
                    if too_long {
                        "responder_local_len_error"
                    } else {
                        "responder_local_qp_error"
                    },
                    1,
                );
                self.stop_qp(number, Some((Role::Recv, code)));
                Response::Nak(if too_long {
                    Nak::InvalidRequest
                } else {
                    Nak::Operation
                })
            }
            Err(Failure::Access) => {
                self.counters.add("responder_rem_access_error", 1);
                // UC drops the message and carries on.
                if is_reliable {
                    self.stop_qp(number, None);
                    self.send_fatal_event(number);
                }
                Response::Nak(Nak::Access)
            }
        }
    }

    /// Does what a request asks, and returns the data of a READ.
    fn serve(&mut self, number: u32, request: &Request) -> Result<Vec<u8>, Failure> {
        let Request {
            payload,
            immediate,
            psn,
            ..
        } = request;
        let pick = |plain, with_immediate| {
            if immediate.is_some() {
                with_immediate
            } else {
                plain
            }
        };
        match request.operation {
            Operation::Datagram { source_qp, .. } => {
                let data = [&request.path.grh(payload.len()), payload.as_slice()].concat();
                let words = [
                    pick(kind::DATAGRAM, kind::DATAGRAM_IMMEDIATE),
                    data.len() as u32,
                    source_qp,
                    immediate.unwrap_or(0),
                ];
                self.complete_receive(number, &data, words)?;
            }
            Operation::Send {
                invalidate: Some(key),
            } => {
                let pd = self.qp(number).pd;
                if key & REMOTE_KEY == 0 || self.objects.keys.invalidate(pd, key).is_err() {
                    return Err(Failure::Access);
                }
                let words = [kind::SEND_INVALIDATE, payload.len() as u32, psn.0, key];
                self.complete_receive(number, payload, words)?;
            }
            Operation::Send { invalidate: None } => {
                let words = [
                    pick(kind::SEND, kind::SEND_IMMEDIATE),
                    payload.len() as u32,
                    psn.0,
                    immediate.unwrap_or(0),
                ];
                self.complete_receive(number, payload, words)?;
            }
            Operation::Write { remote } => {
                let pd = self.domain_for(number, QP_REMOTE_WRITE)?;
                self.objects
                    .keys
                    .scatter(&self.memory, pd, &[remote], REMOTE_WRITE, payload)
                    .map_err(|_| Failure::Access)?;
                if let Some(immediate) = *immediate {
                    self.complete_receive(
                        number,
                        &[],
                        [kind::WRITE_IMMEDIATE, remote.length, psn.0, immediate],
                    )?;
                }
            }
            Operation::Read { remote, .. } => return self.read_for_peer(number, remote),
        }
        Ok(Vec::new())
    }

    /// The QP's PD, if the QP allows this kind of remote access.
    fn domain_for(&mut self, number: u32, access: u32) -> Result<u32, Failure> {
        let qp = self.qp(number);
        (qp.attributes.access & access != 0)
            .then_some(qp.pd)
            .ok_or(Failure::Access)
    }

    fn read_for_peer(&mut self, number: u32, remote: Sge) -> Result<Vec<u8>, Failure> {
        let pd = self.domain_for(number, QP_REMOTE_READ)?;
        self.objects
            .keys
            .gather(&self.memory, pd, &[remote], REMOTE_READ)
            .map_err(|_| Failure::Access)
    }

    /// Fills the oldest receive with `data`, and writes a CQE that starts with the given words.
    fn complete_receive(
        &mut self,
        number: u32,
        data: &[u8],
        [kind, length, origin, immediate]: [u32; 4],
    ) -> Result<(), Failure> {
        let wqe = self
            .objects
            .wq(Side::Recv, number)
            .pop(&self.memory)
            .map_err(|why| {
                self.violations
                    .report(format_args!("receive WQE of QP {number}: {why}"));
                self.counters.add("responder_malformed_wqe", 1);
                Failure::Receive(code::BAD_RECEIVE_WQE)
            })?;
        let wqe = wqe.expect("the caller has seen a receive");
        let qp = self.qp(number);
        qp.recv
            .start_wqe()
            .map_err(|failure| Failure::Receive(failure.code))?;
        if wqe.length() < data.len() as u64 {
            return Err(Failure::Receive(code::MESSAGE_TOO_LONG));
        }
        let (pd, length) = (qp.pd, qp.false_length.take().unwrap_or(length));
        let written = self
            .objects
            .keys
            .scatter(&self.memory, pd, &wqe.sges, LOCAL_WRITE, data);
        written.map_err(|denied| Failure::Receive(code::receive_buffer(denied)))?;
        self.complete_qp(
            number,
            Role::Recv,
            Cqe::new(
                Side::Recv,
                number,
                &[kind, length, origin, immediate, wqe.position],
            ),
        );
        Ok(())
    }

    fn count_request(&mut self, request: &Request, bytes_read: usize) {
        let (counter, packets_in, packets_out) = match request.operation {
            Operation::Datagram { .. } | Operation::Send { .. } => {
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
