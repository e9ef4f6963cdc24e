// SPDX-License-Identifier: GPL-2.0

//! The quirks of EQEs.

use super::{Quirk, JUNK};
use crate::nic::Nic;
use crate::objects::QID_SUBTYPE_MASK;
use crate::queue::eq::Eqe;

/// EQE types that mana.ko has no name for.
const UNKNOWN_TYPES: [u8; 5] = [0, 2, 63, 177, 255];

impl Nic {
    /// Applies the quirks that are on to an EQE. Yields any extra EQE first, and then the EQE
    /// itself.
    pub fn apply_eqe_quirks(&mut self, mut eqe: Eqe) -> impl Iterator<Item = Eqe> {
        let extra = self.use_quirk(Quirk::UnknownEqeTypes).then(|| Eqe {
            eqe_type: self.rotate(Quirk::UnknownEqeTypes, &UNKNOWN_TYPES),
            ..eqe
        });
        if eqe.eqe_type == Eqe::RNIC_QP_FATAL && self.use_quirk(Quirk::FatalEventSubtypeBits) {
            eqe.details[0] |= QID_SUBTYPE_MASK;
        }
        if self.use_quirk(Quirk::EqeReservedJunk) {
            eqe.reserved = JUNK;
            eqe.details[1..].fill(JUNK);
            // A QP-fatal event uses all of its first word, a completion event only the CQ id.
            eqe.details[0] |= match eqe.eqe_type {
                Eqe::RNIC_QP_FATAL => 0,
                Eqe::COMPLETION => !Eqe::CQ_ID.mask(),
                _ => JUNK,
            };
        }
        extra.into_iter().chain([eqe])
    }
}
