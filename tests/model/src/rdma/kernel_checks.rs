// SPDX-License-Identifier: GPL-2.0

//! Checks of every bit in the WQEs of a kernel RC QP.
//!
//! It is not known what the device does with many of these bits, so the model requires the values
//! that Linux writes.

use super::mmq_state::PrecedingMmqRequest;
use super::wqe_format::{read_oob, require_wqe, send_oob, wqe_type, WqeError};
use crate::bits::{is_zero_outside, BitField};
use crate::queue::wqe::{wqe_header, Sge, Wqe, INLINE_OOB_EXTENDED_SIZE};

const BOTH_FENCES: u32 = wqe_header::FENCE.mask() | wqe_header::EXTENDED_FENCE.mask();
const MMQ_WQE_SIZE: u32 = 64;

/// The header's `flags` word without the SGE count, the OOB size and the MTU.
fn header_flags(wqe: &Wqe) -> u32 {
    let sizes = wqe_header::NUM_SGE.mask()
        | wqe_header::INLINE_OOB_SIZE_DIV4.mask()
        | wqe_header::CLIENT_DATA_UNIT.mask();
    wqe.header()[wqe_header::NUM_SGE.word] & !sizes
}

/// Whether a receive WQE's header has no bits set but its sizes and `flags`.
fn recv_header_has_only(wqe: &Wqe, flags: &[BitField]) -> bool {
    let sizes = [wqe_header::NUM_SGE, wqe_header::INLINE_OOB_SIZE_DIV4];
    is_zero_outside(wqe.header(), &[&sizes, flags].concat())
}

/// The checks that the send queue and the MMQ share. `type_fields` are the OOB fields that depend
/// on the WQE's type.
fn check_extended_format(wqe: &Wqe, type_fields: &[BitField]) -> Result<(), WqeError> {
    require_wqe(
        wqe.oob_size == INLINE_OOB_EXTENDED_SIZE,
        "the OOB size code is not 7",
    )?;
    require_wqe(
        wqe_header::GENERATION.is_set(wqe.header()) && !wqe_header::RESERVED.is_set(wqe.header()),
        "the header is not of generation 1",
    )?;
    let common = [send_oob::COMMON, send_oob::SSN, send_oob::FSN];
    require_wqe(
        is_zero_outside(wqe.oob(), &[&common, type_fields].concat()),
        "the OOB has unused bits set",
    )
}

/// Checks a WQE of the send queue. `preceding` is the MMQ request that was posted just before it,
/// if any.
pub fn check_send(
    wqe: &Wqe,
    next_rsn: u16,
    preceding: Option<PrecedingMmqRequest>,
) -> Result<(), WqeError> {
    let remote = [
        send_oob::REMOTE_ADDR_HIGH,
        send_oob::REMOTE_ADDR_LOW,
        send_oob::RKEY,
        send_oob::REMOTE_LENGTH,
    ];
    let type_fields = match wqe.wqe_type() {
        wqe_type::SEND => vec![],
        wqe_type::SEND_IMM => vec![send_oob::SEND_IMMEDIATE],
        wqe_type::SEND_INV => vec![send_oob::INVALIDATE_RKEY],
        wqe_type::WRITE => remote.to_vec(),
        wqe_type::WRITE_IMM => [&remote[..], &[send_oob::WRITE_IMMEDIATE]].concat(),
        wqe_type::READ => [&remote[..], &[send_oob::RSN.whole_word()]].concat(),
        other => {
            return Err(WqeError::Malformed(format!(
                "opcode {other} is not for the send queue"
            )))
        }
    };
    check_extended_format(wqe, &type_fields)?;
    let is_read = wqe.wqe_type() == wqe_type::READ;
    let check_bit = if is_read {
        wqe_header::CHECK_RSN
    } else {
        wqe_header::CHECK_SN
    };
    require_wqe(
        header_flags(wqe) & !BOTH_FENCES == check_bit.mask(),
        "the check bits do not fit the opcode",
    )?;
    if is_read {
        require_wqe(
            send_oob::RSN.whole_word().get(wqe.oob()) == u32::from(next_rsn),
            "the RSN is out of sequence",
        )?;
        require_wqe(
            wqe.sges == [Sge::EMPTY],
            "a READ has buffers on the send queue",
        )?;
    }
    let Some(preceding) = preceding else {
        return require_wqe(
            !wqe.has_oob_fence()
                && !wqe_header::EXTENDED_FENCE.is_set(wqe.header())
                && wqe.fence_fsn().value() == 0,
            "it is fenced on the MMQ, whose doorbell has announced no request just before it",
        );
    };
    require_wqe(
        wqe.has_oob_fence() && wqe_header::FENCE.is_set(wqe.header()),
        "it follows an MMQ request without both fence bits",
    )?;
    require_wqe(
        wqe.fence_fsn() == preceding.fsn.plus(1),
        "its fence is not the next unused FSN",
    )?;
    require_wqe(
        wqe.psn() == preceding.next_psn,
        "the MMQ request before it has another next PSN",
    )
}

/// Checks a WQE of the MMQ. `as_oob` tells whether the buffer of a REG_MR is posted as OOB data.
pub fn check_mmq(wqe: &Wqe, as_oob: bool) -> Result<(), WqeError> {
    check_extended_format(wqe, &[send_oob::MMQ_KEY])?;
    require_wqe(wqe.size == MMQ_WQE_SIZE, "it does not have exactly one SGE")?;
    require_wqe(wqe.client_data_unit() == 0, "the MTU field is not 0")?;
    require_wqe(
        !wqe.has_oob_fence() && !send_oob::SOLICITED.is_set(wqe.oob()),
        "the OOB's fence or solicited bit is set",
    )?;
    require_wqe(
        matches!(
            header_flags(wqe) & !wqe_header::CLIENT_OOB_IN_SGL.mask(),
            0 | BOTH_FENCES
        ),
        "it has a check bit, or one fence bit without the other",
    )?;
    let is_reg_mr = wqe.wqe_type() == wqe_type::REG_MR;
    require_wqe(
        wqe.oob_in_sgl() == (is_reg_mr && as_oob),
        "the OOB-in-SGL bit does not fit the opcode and feature bit 8",
    )?;
    require_wqe(
        is_reg_mr || wqe.sges == [Sge::EMPTY],
        "a LOCAL_INV has a buffer",
    )
}

/// Checks the WQE that holds the destination buffers of the READ `read`.
pub fn check_read_buffers(wqe: &Wqe, read: &Wqe) -> Result<(), WqeError> {
    require_wqe(
        wqe_header::CHECK_SN.is_set(wqe.header())
            && recv_header_has_only(wqe, &[wqe_header::CHECK_SN]),
        "the header of the READ's buffers does not have just the check bit",
    )?;
    require_wqe(
        read_oob::PSN.get(wqe.oob()) == read.psn().value()
            && read_oob::SSN.get(wqe.oob()) == read.ssn().value(),
        "the READ's buffers do not have its PSN and SSN",
    )
}

/// Checks the receives that one doorbell adds, and that doorbell's WQE count. The OOB of a receive
/// is not checked, because Linux leaves it unwritten.
pub fn check_receives(added: impl Iterator<Item = Wqe>, count: u32) -> Result<(), String> {
    let mut found = 0;
    for wqe in added {
        if !recv_header_has_only(&wqe, &[]) {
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
