// SPDX-License-Identifier: GPL-2.0

//! The quirks of the RNIC's CQEs. None changes the WQE's position, because Linux checks that field
//! in the releases after 7.3.

use super::{Quirk, JUNK};
use crate::bits::BitField;
use crate::nic::Nic;
use crate::objects::{MAX_QUEUE_ID, QID_SUBTYPE_MASK};
use crate::queue::cq::Cqe;
use crate::queue::wq::WqType;
use crate::rdma::cqe::{cqe_type, rdma_cqe};
use crate::rdma::qp_type::QpType;

/// CQE types that no driver or provider has a name for.
const UNKNOWN_TYPES: [u32; 4] = [0, 20, 63, 255];
const UNUSED_QUEUE_ID: u32 = MAX_QUEUE_ID & !QID_SUBTYPE_MASK;
const ICRC_SIZE: u32 = 4;

/// The fields of a CQE of this type. All other bits before `cqe_info` are reserved.
fn defined_fields(wq_type: WqType, cqe_type: u32) -> &'static [BitField] {
    use rdma_cqe::*;
    match (wq_type, cqe_type) {
        // rdma-core 56 mistakes an error CQE for a receive, and reads all of `RX_WQE_OFFSET`.
        (_, cqe_type::ERROR) => &[
            CQE_TYPE,
            VENDOR_ERROR,
            MSN,
            SYNDROME,
            PSN,
            ERROR_WQE_TYPE,
            RESPONDER_MSN,
            RX_WQE_OFFSET,
        ],
        (_, cqe_type::ARMED_PSN) => &[CQE_TYPE, MSN, SYNDROME, PSN],
        (_, cqe_type::MMQ_DONE) => &[CQE_TYPE, MMQ_PSN, MMQ_FSN],
        (WqType::Send, _) => &[CQE_TYPE, UD_VENDOR_ERROR, SGE_OFFSET, TX_WQE_OFFSET],
        (WqType::Recv, _) => &[CQE_TYPE, MSG_LEN, PSN, IMM_DATA, RX_WQE_OFFSET],
    }
}

/// The fields of a CQE of this type that neither the C driver nor the provider reads.
fn unused_fields(wq_type: WqType, cqe_type: u32) -> &'static [BitField] {
    use rdma_cqe::*;
    match (wq_type, cqe_type) {
        (_, cqe_type::ERROR) => &[ERROR_WQE_TYPE, RESPONDER_MSN],
        (_, cqe_type::ARMED_PSN) => &[MSN],
        (_, cqe_type::MMQ_DONE) => &[],
        (WqType::Send, _) => &[SGE_OFFSET],
        (WqType::Recv, cqe_type::UD) => &[IMM_DATA],
        (WqType::Recv, cqe_type::UD_IMM) => &[],
        (WqType::Recv, cqe_type::SEND) => &[PSN, IMM_DATA],
        (WqType::Recv, _) => &[PSN],
    }
}

fn fill_reserved_bits(cqe: &mut Cqe, defined: &[BitField]) {
    let original = cqe.0;
    cqe.0[..Cqe::INFO_RESERVED.word].fill(JUNK);
    Cqe::INFO_RESERVED.set(&mut cqe.0, JUNK);
    for field in defined {
        field.set(&mut cqe.0, field.get(&original));
    }
}

impl Nic {
    /// Applies the quirks that are on to a QP's CQE. Yields any extra CQEs first, and then the CQE
    /// itself.
    pub fn apply_cqe_quirks(&mut self, qp_type: QpType, mut cqe: Cqe) -> impl Iterator<Item = Cqe> {
        let (wq_type, cqe_type) = (cqe.wq_type(), rdma_cqe::CQE_TYPE.get(&cqe.0));
        let mut extra = Vec::new();
        if self.use_quirk(Quirk::ExtraCqesForNoQueue) {
            let unknown = self.rotate(Quirk::ExtraCqesForNoQueue, &UNKNOWN_TYPES);
            extra.push(Cqe::new(
                wq_type,
                UNUSED_QUEUE_ID,
                &[(rdma_cqe::CQE_TYPE, unknown)],
            ));
        }
        if (qp_type, wq_type) == (QpType::Ud, WqType::Recv)
            && self.use_quirk(Quirk::ExtraCqesForLiveQueues)
        {
            let unknown = self.rotate(Quirk::ExtraCqesForLiveQueues, &UNKNOWN_TYPES);
            let fields = [
                (rdma_cqe::CQE_TYPE, unknown),
                (rdma_cqe::RX_WQE_OFFSET, JUNK),
            ];
            extra.push(Cqe::new(wq_type, Cqe::WQ_NUM.get(&cqe.0), &fields));
        }

        if self.use_quirk(Quirk::CqeReservedJunk) {
            fill_reserved_bits(&mut cqe, defined_fields(wq_type, cqe_type));
        }
        if self.use_quirk(Quirk::CqeUnusedJunk) {
            for field in unused_fields(wq_type, cqe_type) {
                field.set(&mut cqe.0, JUNK);
            }
        }
        if qp_type.is_datagram() && cqe_type != cqe_type::ERROR {
            self.alter_datagram_cqe(&mut cqe);
        }
        extra.into_iter().chain([cqe])
    }

    /// Applies the quirks of UD and GSI CQEs. Only the kernel driver reads those, since a process
    /// cannot create a UD QP.
    fn alter_datagram_cqe(&mut self, cqe: &mut Cqe) {
        if self.use_quirk(Quirk::CqeSubtypeBits) {
            cqe.0[Cqe::WQ_NUM.word] |= QID_SUBTYPE_MASK;
        }
        if self.use_quirk(Quirk::UnknownCqeTypes) {
            let unknown = self.rotate(Quirk::UnknownCqeTypes, &UNKNOWN_TYPES);
            rdma_cqe::CQE_TYPE.set(&mut cqe.0, unknown);
        }
        if cqe.wq_type() == WqType::Recv {
            let length = &mut cqe.0[rdma_cqe::MSG_LEN.word];
            if *length % 4 != 0 && self.use_quirk(Quirk::PaddedReceiveLengths) {
                *length = length.saturating_add(3) & !3;
            }
            if self.use_quirk(Quirk::ReceiveLengthsWithCrc) {
                *length = length.saturating_add(ICRC_SIZE);
            }
        }
    }
}
