// SPDX-License-Identifier: GPL-2.0

//! The formats of WQEs: a header, an out-of-band block (OOB), and SGEs.

use super::split;

/// The size of every WQE is a multiple of this basic unit.
pub const WQE_BU_SIZE: usize = 32;
const HEADER_SIZE: usize = 8;
const SGE_SIZE: usize = 16;

/// PSNs, SSNs and FSNs have 24 bits.
pub const SEQ_MASK: u32 = 0xff_ffff;

// The first word of the header.
const GENERATION_1: u32 = 1 << 5;
// The second word of the header.
const OOB_SIZE_SHIFT: u32 = 8;
const CHECK_RSN: u32 = 1 << 12;
const BOTH_FENCES: u32 = 3 << 13;
const MTU_SHIFT: u32 = 16;
const CHECK_SN: u32 = 1 << 30;

// The first word of a send OOB.
const SIGNALED: u32 = 1 << 6;
const PSN_SHIFT: u32 = 8;
const WQE_TYPE_LOCAL_INV: u32 = 12;

/// The sizes of an OOB, by their codes in the header.
#[derive(Clone, Copy)]
enum OobSize {
    Small = 2,
    Large = 6,
    Extended = 7,
}

impl OobSize {
    fn bytes(self) -> usize {
        match self {
            Self::Small => 8,
            Self::Large => 24,
            Self::Extended => 40,
        }
    }
}

/// The WQE types of the send queue.
#[derive(Clone, Copy, PartialEq)]
pub enum Opcode {
    Send = 2,
    SendWithImm = 3,
    SendWithInv = 4,
    Write = 5,
    WriteWithImm = 6,
    Read = 7,
}

/// A `struct gdma_sge`, or the remote range of a WRITE or READ.
#[derive(Clone, Copy)]
pub struct Sge {
    pub address: u64,
    pub key: u32,
    pub len: u32,
}

impl Sge {
    /// Stands for an empty list, since a WQE must have an SGE.
    pub const EMPTY: Self = Self {
        address: 1,
        key: 0,
        len: 0,
    };
}

pub struct SendWr {
    pub opcode: Opcode,
    pub sg_list: Vec<Sge>,
    pub remote: Sge,
    /// The immediate, or the rkey to invalidate.
    pub imm_data: u32,
}

impl SendWr {
    pub fn send(local: Sge) -> Self {
        Self::rdma(Opcode::Send, local, Sge::EMPTY)
    }

    pub fn rdma(opcode: Opcode, local: Sge, remote: Sge) -> Self {
        Self {
            opcode,
            sg_list: vec![local],
            remote,
            imm_data: 0,
        }
    }

    pub fn len(&self) -> u32 {
        self.sg_list.iter().map(|sge| sge.len).sum()
    }
}

/// The sequence numbers of a QP's next packet, request, READ and MMQ request.
#[derive(Clone, Copy)]
pub struct SeqNums {
    pub psn: u32,
    pub ssn: u32,
    pub rsn: u32,
    pub fsn: u32,
}

/// The size of a WQE with room for `sges`.
fn wqe_size(oob_size: OobSize, sges: usize) -> usize {
    (HEADER_SIZE + oob_size.bytes() + SGE_SIZE * sges.max(1)).next_multiple_of(WQE_BU_SIZE)
}

pub fn max_recv_wqe_size(max_recv_sge: u32) -> usize {
    wqe_size(OobSize::Small, max_recv_sge as usize)
}

pub fn max_send_wqe_size(max_send_sge: u32) -> usize {
    wqe_size(OobSize::Extended, max_send_sge as usize)
}

/// Lays out a WQE of `size` bytes. `header` lacks only the size of the OOB.
fn assemble(
    header: [u32; 2],
    oob_size: OobSize,
    oob: &[u32],
    sges: &[Sge],
    size: usize,
) -> Vec<u32> {
    let mut words = vec![header[0], header[1] | (oob_size as u32) << OOB_SIZE_SHIFT];
    words.extend(oob);
    words.resize((HEADER_SIZE + oob_size.bytes()) / 4, 0);
    for sge in if sges.is_empty() { &[Sge::EMPTY] } else { sges } {
        words.extend(split(sge.address));
        words.extend([sge.key, sge.len]);
    }
    words.resize(size / 4, 0);
    words
}

fn rq_wqe(flags: u32, oob: &[u32], sges: &[Sge]) -> Vec<u32> {
    let header = [0, sges.len().max(1) as u32 | flags];
    assemble(
        header,
        OobSize::Small,
        oob,
        sges,
        wqe_size(OobSize::Small, sges.len()),
    )
}

pub fn recv(sges: &[Sge]) -> Vec<u32> {
    rq_wqe(0, &[], sges)
}

/// The WQE of the read queue, which holds the destination of a READ.
pub fn read_buffers(sges: &[Sge], next: SeqNums, is_kernel_format: bool) -> Vec<u32> {
    let ssn = if is_kernel_format { next.ssn } else { 0 };
    rq_wqe(CHECK_SN, &[next.psn, ssn], sges)
}

/// A signalled request, in the kernel's format if it has a `fixed_size`, and else in rdma-core's.
pub fn send(wr: &SendWr, next: SeqNums, mtu: u32, fixed_size: Option<usize>) -> Vec<u32> {
    let is_kernel_format = fixed_size.is_some();
    let mut oob = vec![
        wr.opcode as u32 | SIGNALED | next.psn << PSN_SHIFT,
        next.ssn,
    ];
    let [address_low, address_high] = split(wr.remote.address);
    let remote = [address_high, address_low, wr.remote.key, wr.remote.len];
    match wr.opcode {
        Opcode::Send => {}
        Opcode::SendWithImm | Opcode::SendWithInv => oob.push(wr.imm_data),
        Opcode::Write => oob.extend(remote),
        Opcode::WriteWithImm => oob.extend(remote.into_iter().chain([wr.imm_data])),
        Opcode::Read => oob.extend(
            remote
                .into_iter()
                .chain(is_kernel_format.then_some(next.rsn)),
        ),
    }
    let check_bit = match (wr.opcode, is_kernel_format) {
        (Opcode::Write | Opcode::Read, false) => 0,
        (Opcode::Read, true) => CHECK_RSN,
        _ => CHECK_SN,
    };
    let oob_size = if is_kernel_format || wr.opcode == Opcode::WriteWithImm {
        OobSize::Extended
    } else {
        OobSize::Large
    };
    let sges = if wr.opcode == Opcode::Read {
        &[]
    } else {
        wr.sg_list.as_slice()
    };

    let size = fixed_size.unwrap_or(wqe_size(oob_size, sges.len()));
    let slots = (size - HEADER_SIZE - oob_size.bytes()) / SGE_SIZE;
    let padding_slots = slots.saturating_sub(sges.len().max(1));
    let generation = if is_kernel_format { GENERATION_1 } else { 0 };
    let header = [
        padding_slots as u32 | generation,
        slots as u32 | mtu << MTU_SHIFT | check_bit,
    ];
    assemble(header, oob_size, &oob, sges, size)
}

/// A LOCAL_INV, for the MMQ.
#[derive(Clone, Copy)]
pub struct LocalInv {
    pub key: u32,
    pub signaled: bool,
    /// It waits until all earlier sends are acknowledged.
    pub fenced: bool,
}

pub fn local_inv(wr: LocalInv, next: SeqNums) -> Vec<u32> {
    let signaled = if wr.signaled { SIGNALED } else { 0 };
    let fences = if wr.fenced { BOTH_FENCES } else { 0 };
    // The PSN field of an MMQ request has its FSN, and the FSN field has the next PSN.
    let first = WQE_TYPE_LOCAL_INV | signaled | next.fsn << PSN_SHIFT;
    let oob = [first, next.ssn, wr.key, 0, 0, 0, 0, next.psn];
    let (slots, size) = (1, wqe_size(OobSize::Extended, 1));
    assemble(
        [GENERATION_1, slots | fences],
        OobSize::Extended,
        &oob,
        &[],
        size,
    )
}
