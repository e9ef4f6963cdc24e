// SPDX-License-Identifier: GPL-2.0

//! The vendor error codes in the RNIC's error CQEs. Linux 7.3 has no names for them.

use super::request::NakCode;
use crate::mr::AccessError;

// Errors of a receive, or of the response to a READ.
pub const RX_MESSAGE_TOO_LONG: u32 = 0x102;
pub const RX_BAD_WQE: u32 = 0x109;
pub const RX_READ_RESPONSE_LENGTH: u32 = 0x10f;
const RX_SGE_BAD_KEY: u32 = 0x143;
const RX_SGE_NO_ACCESS: u32 = 0x183;
const RX_SGE_OUT_OF_RANGE: u32 = 0x1c3;

// The responder refused a request, or did not answer.
const NAK_INVALID_REQUEST: u32 = 0x161;
const NAK_REMOTE_ACCESS: u32 = 0x162;
const NAK_REMOTE_OPERATION: u32 = 0x163;
pub const RNR_RETRIES_EXCEEDED: u32 = 0x164;
pub const RETRIES_EXCEEDED: u32 = 0x1c6;

/// The queue had pending requests when the QP entered ERR.
pub const FLUSHED: u32 = 0x1c7;

// Errors of a send WQE.
const TX_SGE_NO_ACCESS: u32 = 0x206;
const TX_SGE_OUT_OF_RANGE: u32 = 0x207;
const TX_SGE_BAD_KEY: u32 = 0x208;
pub const TX_BAD_WQE: u32 = 0x211;
pub const TX_LENGTH: u32 = 0x216;

// Errors of a REG_MR or a LOCAL_INV.
pub const KEY_NOT_FOUND: u32 = 0x220;
pub const KEY_TAG_MISMATCH: u32 = 0x222;
pub const KEY_PD_MISMATCH: u32 = 0x223;
pub const KEY_NOT_FAST_MR: u32 = 0x224;
pub const KEY_TOO_MANY_PAGES: u32 = 0x225;
pub const KEY_TOO_FEW_PAGES: u32 = 0x226;
pub const KEY_ILLEGAL_COMMAND: u32 = 0x227;

pub fn for_send_buffer(error: AccessError) -> u32 {
    match error {
        AccessError::Key => TX_SGE_BAD_KEY,
        AccessError::Rights => TX_SGE_NO_ACCESS,
        AccessError::Bounds => TX_SGE_OUT_OF_RANGE,
    }
}

pub fn for_receive_buffer(error: AccessError) -> u32 {
    match error {
        AccessError::Key => RX_SGE_BAD_KEY,
        AccessError::Rights => RX_SGE_NO_ACCESS,
        AccessError::Bounds => RX_SGE_OUT_OF_RANGE,
    }
}

pub fn for_nak(nak: NakCode) -> u32 {
    match nak {
        NakCode::InvalidRequest => NAK_INVALID_REQUEST,
        NakCode::RemoteAccessError => NAK_REMOTE_ACCESS,
        NakCode::RemoteOperationalError => NAK_REMOTE_OPERATION,
    }
}
