// SPDX-License-Identifier: GPL-2.0

//! From a send WQE to a request.

use super::completion::code;
use super::path::AV_SIZE;
use super::{
    kernel_format, Operation, Path, Psn, QpType, Request, Role, MAX_MESSAGE_SIZE, READ_QUEUE,
};
use crate::bits::{bit, bits};
use crate::keys::LOCAL_READ;
use crate::nic::Nic;
use crate::queue::{Sge, Side, Wqe};

const UD_SEND: u32 = 0;
const UD_SEND_IMMEDIATE: u32 = 1;
pub const SEND: u32 = 2;
pub const SEND_IMMEDIATE: u32 = 3;
pub const SEND_INVALIDATE: u32 = 4;
pub const WRITE: u32 = 5;
pub const WRITE_IMMEDIATE: u32 = 6;
pub const READ: u32 = 7;
pub const REG_MR: u32 = 10;
pub const LOCAL_INV: u32 = 12;

const LARGE_OOB: usize = 24;
/// With the padding that follows it.
pub const EXTENDED_OOB: usize = 40;

/// Flags in word 1 of the header.
pub mod flag {
    pub const OOB_IN_SGL: u32 = 1 << 11;
    pub const CHECK_RSN: u32 = 1 << 12;
    pub const FENCE: u32 = 1 << 13;
    pub const EXTENDED_FENCE: u32 = 1 << 14;
    pub const CHECK_SN: u32 = 1 << 30;
}

/// Why a WQE cannot be run.
pub enum Failure {
    /// The user asked for what cannot be done. This is the vendor code.
    Error(u32),
    /// Whoever wrote the WQE is wrong. It is a violation.
    Malformed(String),
}

pub fn require(condition: bool, why: &str) -> Result<(), Failure> {
    condition
        .then_some(())
        .ok_or_else(|| Failure::Malformed(why.into()))
}

pub fn opcode(wqe: &Wqe) -> u32 {
    bits(wqe.oob(0), 4, 0)
}

/// On the MMQ, this field has the request's FSN.
pub fn psn(wqe: &Wqe) -> Psn {
    Psn::new(wqe.oob(0) >> 8)
}

pub fn ssn(wqe: &Wqe) -> Psn {
    Psn::new(wqe.oob(1))
}

/// Only an extended OOB has this field. On the MMQ, it has the next PSN.
pub fn fsn(wqe: &Wqe) -> Psn {
    Psn::new(wqe.oob(7))
}

pub fn has_oob_fence(wqe: &Wqe) -> bool {
    bit(wqe.oob(0), 5)
}

pub fn is_signalled(wqe: &Wqe) -> bool {
    bit(wqe.oob(0), 6)
}

pub fn has_flag(wqe: &Wqe, flag: u32) -> bool {
    wqe.header(1) & flag != 0
}

impl Nic {
    /// Checks a send WQE of a QP, and reads its payload.
    pub(super) fn decode(&mut self, number: u32, wqe: &Wqe) -> Result<Request, Failure> {
        require(wqe.oob_size() >= LARGE_OOB, "the OOB is too small")?;
        if self.qp(number).kind.is_datagram() {
            self.decode_datagram(number, wqe)
        } else {
            self.decode_connected(number, wqe)
        }
    }

    pub(super) fn read_buffers(&mut self, number: u32, sges: &[Sge]) -> Result<Vec<u8>, Failure> {
        let pd = self.qp(number).pd;
        self.objects
            .keys
            .gather(&self.memory, pd, sges, LOCAL_READ)
            .map_err(|denied| {
                self.counters.add("requester_local_prot_error", 1);
                Failure::Error(code::send_buffer(denied))
            })
    }

    fn decode_datagram(&mut self, number: u32, wqe: &Wqe) -> Result<Request, Failure> {
        self.qp(number).last_datagram = Some(wqe.clone());
        let (av, buffers) = wqe.sges.split_at(1);
        let mtu = wqe.data_unit();
        require(
            matches!(opcode(wqe), UD_SEND | UD_SEND_IMMEDIATE),
            "the opcode is not a UD send",
        )?;
        require(wqe.oob_size() == LARGE_OOB, "the OOB is too large")?;
        require(
            wqe.oob(1) >> 24 == 0 && wqe.oob(4) == 0 && wqe.oob(5) == 0,
            "the OOB has reserved bits set",
        )?;
        require(
            wqe.oob_in_sgl() && av[0].length == AV_SIZE,
            "the first SGE is not an address vector",
        )?;
        require(
            mtu.is_power_of_two() && (256..=4096).contains(&mtu),
            "the MTU is not one of InfiniBand's",
        )?;

        let av = self
            .read_buffers(number, av)
            .map_err(|_| Failure::Malformed("the address vector's key is bad".into()))?;
        self.trace_wqe(number, Role::Send, wqe, Some(&av));
        let path = Path::from_av(&av).map_err(|why| Failure::Malformed(why.into()))?;
        if !self
            .objects
            .adapter
            .as_ref()
            .is_some_and(|adapter| adapter.past_addresses.contains(&path.source))
        {
            return Err(Failure::Malformed(format!(
                "source address {} was never configured",
                path.source
            )));
        }
        if wqe.length() - u64::from(AV_SIZE) > mtu.into() {
            return Err(Failure::Error(code::SEND_LENGTH));
        }
        Ok(Request {
            path,
            kind: QpType::Ud,
            dest_qp: wqe.oob(1),
            operation: Operation::Datagram {
                source_qp: self.qp(number).public_number(),
                qkey: wqe.oob(2),
            },
            payload: self.read_buffers(number, buffers)?,
            immediate: (opcode(wqe) == UD_SEND_IMMEDIATE).then(|| wqe.oob(3)),
            psn: psn(wqe),
            packets: 1,
            position: wqe.position,
            signalled: is_signalled(wqe),
        })
    }

    fn decode_connected(&mut self, number: u32, wqe: &Wqe) -> Result<Request, Failure> {
        let qp = self.qp(number);
        let (kind, attributes) = (qp.kind, qp.attributes);
        require(
            psn(wqe) == qp.requester.next_psn,
            "the PSN is out of sequence",
        )?;
        require(
            ssn(wqe) == qp.requester.next_ssn,
            "the SSN is out of sequence",
        )?;
        require(
            wqe.data_unit() == attributes.mtu,
            "the MTU is not the path's",
        )?;
        require(
            qp.layout.wqe_size.is_none_or(|size| size == wqe.size),
            "the size is not the QP's fixed one",
        )?;
        let predecessor = qp.requester.mmq.take_predecessor(wqe);
        if qp.layout.is_kernel {
            kernel_format::check_send(wqe, qp.requester.next_rsn, predecessor)?;
        }

        let remote = Sge {
            address: u64::from(wqe.oob(2)) << 32 | u64::from(wqe.oob(3)),
            key: wqe.oob(4),
            length: wqe.oob(5),
        };
        let length = if opcode(wqe) == READ {
            remote.length.into()
        } else {
            wqe.length()
        };
        if length > MAX_MESSAGE_SIZE {
            return Err(Failure::Error(code::SEND_LENGTH));
        }
        let (operation, immediate) = match opcode(wqe) {
            SEND => (Operation::Send { invalidate: None }, None),
            SEND_IMMEDIATE => (Operation::Send { invalidate: None }, Some(wqe.oob(2))),
            SEND_INVALIDATE if kind == QpType::Rc => (
                Operation::Send {
                    invalidate: Some(wqe.oob(2)),
                },
                None,
            ),
            WRITE => (Operation::Write { remote }, None),
            WRITE_IMMEDIATE if wqe.oob_size() > LARGE_OOB => {
                (Operation::Write { remote }, Some(wqe.oob(6)))
            }
            READ if kind == QpType::Rc => (
                Operation::Read {
                    remote,
                    local: self.take_read_buffers(number, wqe)?,
                },
                None,
            ),
            other => {
                return Err(Failure::Malformed(format!(
                    "opcode {other} does not fit the QP or the OOB"
                )))
            }
        };
        if let Operation::Write { remote } = operation {
            require(
                length == u64::from(remote.length),
                "the length of a WRITE is not that of its SGEs",
            )?;
        }
        Ok(Request {
            path: attributes
                .path
                .expect("a connected QP has a path from RTR on"),
            kind,
            dest_qp: attributes.dest_qp,
            payload: if opcode(wqe) == READ {
                Vec::new()
            } else {
                self.read_buffers(number, &wqe.sges)?
            },
            operation,
            immediate,
            psn: psn(wqe),
            packets: (length as u32).div_ceil(attributes.mtu).max(1),
            position: wqe.position,
            signalled: is_signalled(wqe),
        })
    }

    /// The SGEs for the response to `read`, from the requester's receive queue.
    fn take_read_buffers(&mut self, number: u32, read: &Wqe) -> Result<Vec<Sge>, Failure> {
        let wqe = self
            .objects
            .wq(Side::Recv, number + READ_QUEUE)
            .pop(&self.memory)
            .map_err(Failure::Malformed)?;
        let wqe = wqe.filter(|wqe| Psn::new(wqe.oob(0)) == psn(read));
        let wqe = wqe
            .ok_or_else(|| Failure::Malformed("no buffer is posted with the READ's PSN".into()))?;
        if self.qp(number).layout.is_kernel {
            kernel_format::check_read_buffers(&wqe, read)?;
        }
        if wqe.length() != u64::from(read.oob(5)) {
            return Err(Failure::Error(code::READ_LENGTH));
        }
        Ok(wqe.sges)
    }
}
