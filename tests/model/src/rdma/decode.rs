// SPDX-License-Identifier: GPL-2.0

//! Checks a send WQE, and turns it into a request.

use super::path::{Path, AV_SIZE};
use super::qp::QpQueue;
use super::qp_type::QpType;
use super::request::{Operation, RdmaRequest};
use super::seq_num::SeqNum;
use super::wqe_format::{read_oob, require_wqe, send_oob, wqe_type, WqeError};
use super::{kernel_checks, vendor_error, SUBTYPE_REQUESTER_RQ};
use crate::bits::{is_zero_outside, join_u64};
use crate::mr::access;
use crate::nic::Nic;
use crate::queue::wq::WqType;
use crate::queue::wqe::{Sge, Wqe, INLINE_OOB_LARGE_SIZE};

const MAX_MSG_SZ: u64 = 16 << 20;
const IB_MTUS: [u32; 5] = [256, 512, 1024, 2048, 4096];

impl Nic {
    pub(super) fn decode_send_wqe(&mut self, qpn: u32, wqe: &Wqe) -> Result<RdmaRequest, WqeError> {
        require_wqe(
            wqe.oob_size >= INLINE_OOB_LARGE_SIZE,
            "the OOB is too small",
        )?;
        if self.qp(qpn).qp_type.is_datagram() {
            self.decode_ud_wqe(qpn, wqe)
        } else {
            self.decode_connected_wqe(qpn, wqe)
        }
    }

    /// Reads local buffers in the QP's PD.
    pub(super) fn read_buffers(&mut self, qpn: u32, sges: &[Sge]) -> Result<Vec<u8>, WqeError> {
        let pd = self.qp(qpn).pd;
        self.objects
            .mr_table
            .gather(&self.memory, pd, sges, access::LOCAL_READ)
            .map_err(|error| {
                self.counters.add("requester_local_prot_error", 1);
                WqeError::Vendor(vendor_error::for_send_buffer(error))
            })
    }

    fn decode_ud_wqe(&mut self, qpn: u32, wqe: &Wqe) -> Result<RdmaRequest, WqeError> {
        self.qp(qpn).last_ud_send = Some(wqe.clone());
        let (av, buffers) = wqe.sges.split_at(1);
        let mtu = wqe.client_data_unit();
        let oob = wqe.oob();
        require_wqe(
            matches!(wqe.wqe_type(), wqe_type::UD_SEND | wqe_type::UD_SEND_IMM),
            "the opcode is not a UD send",
        )?;
        require_wqe(
            wqe.oob_size == INLINE_OOB_LARGE_SIZE,
            "the OOB is too large",
        )?;
        let fields = [
            send_oob::COMMON,
            send_oob::DEST_QPN,
            send_oob::REMOTE_QKEY,
            send_oob::UD_IMMEDIATE,
        ];
        require_wqe(
            is_zero_outside(oob, &fields),
            "the OOB has reserved bits set",
        )?;
        require_wqe(
            wqe.oob_in_sgl() && av[0].size == AV_SIZE,
            "the first SGE is not an address vector",
        )?;
        require_wqe(IB_MTUS.contains(&mtu), "the MTU is not one of InfiniBand's")?;

        let av = self
            .read_buffers(qpn, av)
            .map_err(|_| WqeError::Malformed("the address vector's key is bad".into()))?;
        self.trace_wqe(qpn, QpQueue::Send, wqe, Some(&av));
        let path = Path::from_av(&av).map_err(|why| WqeError::Malformed(why.into()))?;
        if !self
            .objects
            .adapter
            .as_ref()
            .is_some_and(|adapter| adapter.past_addresses.contains(&path.sgid))
        {
            return Err(WqeError::Malformed(format!(
                "source address {} was never configured",
                path.sgid
            )));
        }
        if wqe.sgl_size() - u64::from(AV_SIZE) > mtu.into() {
            return Err(WqeError::Vendor(vendor_error::TX_LENGTH));
        }
        Ok(RdmaRequest {
            path,
            qp_type: QpType::Ud,
            dest_qpn: send_oob::DEST_QPN.get(oob),
            operation: Operation::UdSend {
                src_qpn: self.qp(qpn).wire_qpn(),
                qkey: send_oob::REMOTE_QKEY.get(oob),
            },
            payload: self.read_buffers(qpn, buffers)?,
            imm_data: (wqe.wqe_type() == wqe_type::UD_SEND_IMM)
                .then(|| send_oob::UD_IMMEDIATE.get(oob)),
            psn: wqe.psn(),
            packets: 1,
            wqe_position: wqe.position,
            signaled: wqe.is_signaled(),
        })
    }

    /// Decodes a WQE of an RC or UC QP.
    fn decode_connected_wqe(&mut self, qpn: u32, wqe: &Wqe) -> Result<RdmaRequest, WqeError> {
        let qp = self.qp(qpn);
        let (qp_type, attr) = (qp.qp_type, qp.attr);
        require_wqe(
            wqe.psn() == qp.requester.next_psn,
            "the PSN is out of sequence",
        )?;
        require_wqe(
            wqe.ssn() == qp.requester.next_ssn,
            "the SSN is out of sequence",
        )?;
        require_wqe(
            wqe.client_data_unit() == attr.path_mtu,
            "the MTU is not the path's",
        )?;
        require_wqe(
            qp.rc_options
                .fixed_wqe_size
                .is_none_or(|size| size == wqe.size),
            "the size is not the QP's fixed one",
        )?;
        let preceding = qp.requester.mmq.take_preceding_request(wqe);
        if qp.rc_options.is_kernel {
            kernel_checks::check_send(wqe, qp.requester.next_rsn, preceding)?;
        }

        let oob = wqe.oob();
        let remote = Sge {
            address: join_u64(oob, send_oob::REMOTE_ADDR_HIGH, send_oob::REMOTE_ADDR_LOW),
            mem_key: send_oob::RKEY.get(oob),
            size: send_oob::REMOTE_LENGTH.get(oob),
        };
        let length = if wqe.wqe_type() == wqe_type::READ {
            remote.size.into()
        } else {
            wqe.sgl_size()
        };
        if length > MAX_MSG_SZ {
            return Err(WqeError::Vendor(vendor_error::TX_LENGTH));
        }
        let (operation, imm_data) = match wqe.wqe_type() {
            wqe_type::SEND => (
                Operation::Send {
                    invalidate_rkey: None,
                },
                None,
            ),
            wqe_type::SEND_IMM => (
                Operation::Send {
                    invalidate_rkey: None,
                },
                Some(send_oob::SEND_IMMEDIATE.get(oob)),
            ),
            wqe_type::SEND_INV if qp_type == QpType::Rc => (
                Operation::Send {
                    invalidate_rkey: Some(send_oob::INVALIDATE_RKEY.get(oob)),
                },
                None,
            ),
            wqe_type::WRITE => (Operation::Write { remote }, None),
            wqe_type::WRITE_IMM if wqe.oob_size > INLINE_OOB_LARGE_SIZE => (
                Operation::Write { remote },
                Some(send_oob::WRITE_IMMEDIATE.get(oob)),
            ),
            wqe_type::READ if qp_type == QpType::Rc => (
                Operation::Read {
                    remote,
                    local: self.take_read_buffers(qpn, wqe)?,
                },
                None,
            ),
            other => {
                return Err(WqeError::Malformed(format!(
                    "opcode {other} does not fit the QP or the OOB"
                )))
            }
        };
        if let Operation::Write { remote } = operation {
            require_wqe(
                length == u64::from(remote.size),
                "the length of a WRITE is not that of its SGEs",
            )?;
        }
        Ok(RdmaRequest {
            path: attr.path.expect("a connected QP has a path from RTR on"),
            qp_type,
            dest_qpn: attr.dest_qpn,
            payload: if wqe.wqe_type() == wqe_type::READ {
                Vec::new()
            } else {
                self.read_buffers(qpn, &wqe.sges)?
            },
            operation,
            imm_data,
            psn: wqe.psn(),
            packets: (length as u32).div_ceil(attr.path_mtu).max(1),
            wqe_position: wqe.position,
            signaled: wqe.is_signaled(),
        })
    }

    /// Consumes the WQE with the destination buffers of the READ `read`, from the requester's
    /// receive queue.
    fn take_read_buffers(&mut self, qpn: u32, read: &Wqe) -> Result<Vec<Sge>, WqeError> {
        let wqe = self
            .objects
            .wq(WqType::Recv, qpn + SUBTYPE_REQUESTER_RQ)
            .pop(&self.memory)
            .map_err(WqeError::Malformed)?;
        let wqe = wqe.filter(|wqe| SeqNum::new(read_oob::PSN.get(wqe.oob())) == read.psn());
        let wqe = wqe
            .ok_or_else(|| WqeError::Malformed("no buffer is posted with the READ's PSN".into()))?;
        if self.qp(qpn).rc_options.is_kernel {
            kernel_checks::check_read_buffers(&wqe, read)?;
        }
        if wqe.sgl_size() != u64::from(send_oob::REMOTE_LENGTH.get(read.oob())) {
            return Err(WqeError::Vendor(vendor_error::RX_READ_RESPONSE_LENGTH));
        }
        Ok(wqe.sges)
    }
}
