// SPDX-License-Identifier: GPL-2.0

//! The quirks of the RNIC's CQEs. None touches the position of the WQE, which Linux checks in the
//! releases after 7.3.

use super::{Quirk, JUNK};
use crate::nic::Nic;
use crate::objects::SUBTYPE_MASK;
use crate::queue::{Cqe, Side};
use crate::rdma::{cqe_kind as kind, QpType};

/// Types that no driver or provider has a name for.
const UNKNOWN_TYPES: [u32; 4] = [0, 20, 63, 255];
const NO_SUCH_QUEUE: u32 = 0xff_fffc;
const ICRC_SIZE: u32 = 4;

const TYPE: u32 = 0xff;
const HIGH_BYTE: u32 = 0xff << 24;
/// The last word, with the queue's id and side, four reserved bits, and the owner bits.
const TRAILER: usize = 15;
const TRAILER_RESERVED: u32 = 0xf << 25;

/// For each of the first five words, the bits that are reserved, and those of fields that nobody
/// reads in a CQE of this type. All later words are reserved.
fn spare_bits(side: Side, cqe_type: u32) -> ([u32; 5], [u32; 5]) {
    const ALL: u32 = u32::MAX;
    match (side, cqe_type) {
        // rdma-core 56 takes an error for a receive, and reads words 1 and 4.
        (_, kind::ERROR) => (
            [ALL << 18, 0, 0, HIGH_BYTE, 0],
            [0, 0, HIGH_BYTE, !HIGH_BYTE, 0],
        ),
        (_, kind::ACKNOWLEDGED) => ([!TYPE, 0, HIGH_BYTE, ALL, ALL], [0, !HIGH_BYTE, 0, 0, 0]),
        (_, kind::MMQ_DONE) => ([!TYPE, HIGH_BYTE, HIGH_BYTE, ALL, ALL], [0; 5]),
        (Side::Send, _) => ([ALL << 17, 0, ALL, ALL, ALL], [0, 0x1f, 0, 0, 0]),
        (Side::Recv, _) => {
            let is_datagram = matches!(cqe_type, kind::DATAGRAM | kind::DATAGRAM_IMMEDIATE);
            let psn = if is_datagram { 0 } else { !HIGH_BYTE };
            let has_immediate = !matches!(cqe_type, kind::DATAGRAM | kind::SEND);
            let immediate = if has_immediate { 0 } else { ALL };
            ([!TYPE, 0, HIGH_BYTE, 0, 0], [0, 0, psn, immediate, 0])
        }
    }
}

fn fill(words: &mut [u32], masks: &[u32]) {
    for (word, mask) in words.iter_mut().zip(masks) {
        *word |= JUNK & mask;
    }
}

impl Nic {
    /// A CQE of a QP as the quirks that are on change it, after the extra CQEs that precede it.
    pub fn apply_cqe_quirks(&mut self, qp_type: QpType, mut cqe: Cqe) -> impl Iterator<Item = Cqe> {
        let (side, cqe_type) = (cqe.side(), cqe.0[0] & TYPE);
        let mut extra = Vec::new();
        if self.use_quirk(Quirk::ExtraCqesForNoQueue) {
            let unknown = self.rotate(Quirk::ExtraCqesForNoQueue, &UNKNOWN_TYPES);
            extra.push(Cqe::new(side, NO_SUCH_QUEUE, &[unknown]));
        }
        if (qp_type, side) == (QpType::Ud, Side::Recv)
            && self.use_quirk(Quirk::ExtraCqesForLiveQueues)
        {
            let unknown = self.rotate(Quirk::ExtraCqesForLiveQueues, &UNKNOWN_TYPES);
            extra.push(Cqe::new(side, cqe.0[TRAILER], &[unknown, 0, 0, 0, JUNK]));
        }

        let (reserved, unused) = spare_bits(side, cqe_type);
        if self.use_quirk(Quirk::CqeReservedJunk) {
            fill(&mut cqe.0, &reserved);
            cqe.0[reserved.len()..TRAILER].fill(JUNK);
            cqe.0[TRAILER] |= TRAILER_RESERVED;
        }
        if self.use_quirk(Quirk::CqeUnusedJunk) {
            fill(&mut cqe.0, &unused);
        }
        if qp_type.is_datagram() && cqe_type != kind::ERROR {
            self.alter_datagram_cqe(&mut cqe);
        }
        extra.into_iter().chain([cqe])
    }

    /// The C driver is the only reader of these, since a process cannot have a UD QP.
    fn alter_datagram_cqe(&mut self, cqe: &mut Cqe) {
        if self.use_quirk(Quirk::CqeSubtypeBits) {
            cqe.0[TRAILER] |= SUBTYPE_MASK;
        }
        if self.use_quirk(Quirk::UnknownCqeTypes) {
            cqe.0[0] = cqe.0[0] & !TYPE | self.rotate(Quirk::UnknownCqeTypes, &UNKNOWN_TYPES);
        }
        if cqe.side() == Side::Recv {
            let length = &mut cqe.0[1];
            if *length % 4 != 0 && self.use_quirk(Quirk::PaddedReceiveLengths) {
                *length = length.saturating_add(3) & !3;
            }
            if self.use_quirk(Quirk::ReceiveLengthsWithCrc) {
                *length = length.saturating_add(ICRC_SIZE);
            }
        }
    }
}
