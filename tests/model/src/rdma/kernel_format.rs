// SPDX-License-Identifier: GPL-2.0

//! The WQEs of a kernel RC QP, bit for bit.
//!
//! What the device makes of many of these bits is not known, so the model demands the values that
//! Linux gives them.

use super::mmq::Predecessor;
use super::wqe::{
    flag, fsn, has_flag, has_oob_fence, opcode, psn, require, ssn, Failure, EXTENDED_OOB, READ,
    REG_MR, SEND, SEND_IMMEDIATE, SEND_INVALIDATE, WRITE, WRITE_IMMEDIATE,
};
use crate::bits::{bit, bits};
use crate::queue::{Sge, Wqe};

const GENERATION_1: u32 = 1 << 5;
const PADDING: u32 = 0x1f;
/// The bits of header word 1 that are neither the SGE count, the OOB size nor the MTU.
const ALL_FLAGS: u32 = 0xc000_f800;
const BOTH_FENCES: u32 = flag::FENCE | flag::EXTENDED_FENCE;
const MMQ_WQE_SIZE: u32 = 64;

fn flags(wqe: &Wqe) -> u32 {
    wqe.header(1) & ALL_FLAGS
}

/// What the send queue and the MMQ share. The opcode uses the OOB's words before `first_unused`.
fn check_extended(wqe: &Wqe, first_unused: usize) -> Result<(), Failure> {
    require(wqe.oob_size() == EXTENDED_OOB, "the OOB size code is not 7")?;
    require(
        wqe.header(0) & !PADDING == GENERATION_1,
        "the header is not of generation 1",
    )?;
    let mut unused = (first_unused..7).chain(8..10);
    require(
        wqe.oob(1) >> 24 == 0 && wqe.oob(7) >> 24 == 0 && unused.all(|index| wqe.oob(index) == 0),
        "the OOB has unused bits set",
    )
}

/// Checks a WQE of the send queue. `predecessor` is the MMQ request posted just before it.
pub fn check_send(
    wqe: &Wqe,
    next_rsn: u16,
    predecessor: Option<Predecessor>,
) -> Result<(), Failure> {
    let (first_unused, check) = match opcode(wqe) {
        SEND => (2, flag::CHECK_SN),
        SEND_IMMEDIATE | SEND_INVALIDATE => (3, flag::CHECK_SN),
        WRITE => (6, flag::CHECK_SN),
        WRITE_IMMEDIATE => (7, flag::CHECK_SN),
        READ => (7, flag::CHECK_RSN),
        other => {
            return Err(Failure::Malformed(format!(
                "opcode {other} is not for the send queue"
            )))
        }
    };
    check_extended(wqe, first_unused)?;
    require(
        flags(wqe) & !BOTH_FENCES == check,
        "the check bits do not fit the opcode",
    )?;
    if opcode(wqe) == READ {
        require(
            wqe.oob(6) == u32::from(next_rsn),
            "the RSN is out of sequence",
        )?;
        require(
            wqe.sges == [Sge::EMPTY],
            "a READ has buffers on the send queue",
        )?;
    }
    let Some(predecessor) = predecessor else {
        return require(
            !has_oob_fence(wqe) && !has_flag(wqe, flag::EXTENDED_FENCE) && wqe.oob(7) == 0,
            "it is fenced on the MMQ, whose doorbell has announced no request just before it",
        );
    };
    require(
        has_oob_fence(wqe) && has_flag(wqe, flag::FENCE),
        "it follows an MMQ request without both fence bits",
    )?;
    require(
        fsn(wqe) == predecessor.fsn.plus(1),
        "its fence is not the next unused FSN",
    )?;
    require(
        psn(wqe) == predecessor.next_psn,
        "the MMQ request before it has another next PSN",
    )
}

/// Checks a WQE of the MMQ. `as_oob` is whether the buffer of a REG_MR counts as OOB data.
pub fn check_mmq(wqe: &Wqe, as_oob: bool) -> Result<(), Failure> {
    check_extended(wqe, 3)?;
    require(wqe.size == MMQ_WQE_SIZE, "it does not have exactly one SGE")?;
    require(wqe.data_unit() == 0, "the MTU field is not 0")?;
    require(
        !has_oob_fence(wqe) && !bit(wqe.oob(0), 7),
        "the OOB's fence or solicited bit is set",
    )?;
    require(
        matches!(flags(wqe) & !flag::OOB_IN_SGL, 0 | BOTH_FENCES),
        "it has a check bit, or one fence bit without the other",
    )?;
    let registers = opcode(wqe) == REG_MR;
    require(
        wqe.oob_in_sgl() == (registers && as_oob),
        "the OOB-in-SGL bit does not fit the opcode and feature bit 8",
    )?;
    require(
        registers || wqe.sges == [Sge::EMPTY],
        "a LOCAL_INV has a buffer",
    )
}

/// Checks the WQE that has the buffers of `read`.
pub fn check_read_buffers(wqe: &Wqe, read: &Wqe) -> Result<(), Failure> {
    require(
        wqe.header(0) == 0 && bits(wqe.header(1), 31, 11) << 11 == flag::CHECK_SN,
        "the header of the READ's buffers does not have just the check bit",
    )?;
    require(
        wqe.oob(0) == psn(read).0 && wqe.oob(1) == ssn(read).0,
        "the READ's buffers do not have its PSN and SSN",
    )
}

/// Checks the receives that one doorbell adds, and the count that it gives. Their OOB is not
/// checked, since Linux leaves it unwritten.
pub fn check_receives(added: impl Iterator<Item = Wqe>, count: u32) -> Result<(), String> {
    let mut found = 0;
    for wqe in added {
        if wqe.header(0) | bits(wqe.header(1), 31, 11) != 0 {
            return Err(format!(
                "the header of the receive at {} has unused bits set",
                wqe.position
            ));
        }
        found += 1;
    }
    if found != count {
        return Err(format!(
            "the count is {count}, but {found} receives were added"
        ));
    }
    Ok(())
}
