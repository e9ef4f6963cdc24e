// SPDX-License-Identifier: GPL-2.0

//! Event queue entries (`struct gdma_eqe`): three words of `details`, and then `eqe_info`.

use super::{QueueId, MASK_24_BITS};

pub(crate) const EQE_SIZE: u32 = 16;
pub(crate) const EQE_INFO_OFFSET: u32 = 12;

// The members of `enum gdma_eqe_type` that this driver handles.
const GDMA_EQE_COMPLETION: u8 = 3;
const GDMA_EQE_THROTTLE: u8 = 4;
const GDMA_EQE_TEST_EVENT: u8 = 64;
const GDMA_EQE_HWC_FPGA_RECONFIG: u8 = 132;
const GDMA_EQE_HWC_RESET_REQUEST: u8 = 135;
const GDMA_EQE_RNIC_QP_FATAL: u8 = 176;

/// A decoded EQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eqe {
    /// The device has written the CQE that this CQ was armed for.
    Completion(QueueId),
    /// The device has dropped completion events, and does not say for which CQs.
    Throttle,
    /// The answer to [`GenerateTestEqe`](super::cmd::eq::GenerateTestEqe).
    Test,
    /// The QP that has this RQ has failed.
    QpFatal(QueueId),
    /// The device asks to be reset. The value is the EQE's type, which says how.
    Service(u8),
    /// The driver does not know this type of EQE, or cannot use its details.
    Unknown(u8),
    /// The device has overwritten unread EQEs. The driver finds this out from the owner bits.
    Overrun,
}

impl Eqe {
    /// The unused bits of `detail`, word 0, may be set.
    pub(crate) fn decode(eqe_info: u32, detail: u32) -> Self {
        let eqe_type = eqe_info as u8;
        let known = match eqe_type {
            GDMA_EQE_COMPLETION => QueueId::new(detail & MASK_24_BITS).map(Self::Completion),
            GDMA_EQE_THROTTLE => Some(Self::Throttle),
            GDMA_EQE_TEST_EVENT => Some(Self::Test),
            GDMA_EQE_RNIC_QP_FATAL => QueueId::new(detail).map(Self::QpFatal),
            GDMA_EQE_HWC_FPGA_RECONFIG | GDMA_EQE_HWC_RESET_REQUEST => {
                Some(Self::Service(eqe_type))
            }
            _ => None,
        };
        known.unwrap_or(Self::Unknown(eqe_type))
    }
}
