// SPDX-License-Identifier: GPL-2.0

//! The format of the RNIC's CQEs, and their delivery to a QP's CQs.

use super::qp::QpQueue;
use super::queue_state::CqeDelivery;
use crate::bits::BitField;
use crate::nic::Nic;
use crate::queue::cq::Cqe;

/// The values of [`rdma_cqe::CQE_TYPE`].
pub mod cqe_type {
    /// A UD receive. On a send queue, a finished UD or UC request.
    pub const UD: u32 = 1;
    /// A UD receive with an immediate.
    pub const UD_IMM: u32 = 2;

    // Receives on an RC or UC QP.
    pub const SEND: u32 = 3;
    pub const SEND_IMM: u32 = 4;
    pub const SEND_INV: u32 = 5;
    pub const WRITE_IMM: u32 = 6;

    /// The PSN that the driver armed has been acknowledged.
    pub const ARMED_PSN: u32 = 7;
    pub const MMQ_DONE: u32 = 8;
    pub const ERROR: u32 = 34;
}

/// `struct mana_rdma_cqe`, with the variants that were added after Linux 7.3.
pub mod rdma_cqe {
    use super::BitField;

    pub const CQE_TYPE: BitField = BitField::bits(0, 7, 0);

    // A UD or UC send.
    /// Linux 7.3 reads this field. The model leaves it zero, and writes an error CQE instead.
    pub const UD_VENDOR_ERROR: BitField = BitField::bits(0, 16, 8);
    pub const SGE_OFFSET: BitField = BitField::bits(1, 4, 0);
    /// The position of the WQE, in basic units.
    pub const TX_WQE_OFFSET: BitField = BitField::bits(1, 31, 5);

    // A receive. RC and UC have `PSN` in the place of `SRC_QPN`.
    pub const MSG_LEN: BitField = BitField::word(1);
    pub const SRC_QPN: BitField = BitField::bits(2, 23, 0);
    /// The immediate, or the rkey that a send has invalidated.
    pub const IMM_DATA: BitField = BitField::word(3);
    /// The position of the WQE, in bytes.
    pub const RX_WQE_OFFSET: BitField = BitField::word(4);

    // An acknowledgement or an error.
    pub const MSN: BitField = BitField::bits(1, 23, 0);
    pub const SYNDROME: BitField = BitField::bits(1, 31, 24);
    pub const PSN: BitField = BitField::bits(2, 23, 0);

    // An error.
    pub const VENDOR_ERROR: BitField = BitField::bits(0, 17, 8);
    pub const ERROR_WQE_TYPE: BitField = BitField::bits(2, 31, 24);
    pub const RESPONDER_MSN: BitField = BitField::bits(3, 23, 0);
    pub const RESPONDER_PSN: BitField = BitField::bits(4, 23, 0);

    // A finished MMQ request.
    pub const MMQ_PSN: BitField = BitField::bits(1, 23, 0);
    pub const MMQ_FSN: BitField = BitField::bits(2, 23, 0);
}

impl Nic {
    /// Writes a CQE for a queue that the QP has, unless a test stalls or swallows that queue's
    /// CQEs.
    pub(super) fn post_qp_cqe(
        &mut self,
        qpn: u32,
        queue: QpQueue,
        cqe_type: u32,
        fields: &[(BitField, u32)],
    ) {
        let qp = self.qp(qpn);
        let qp_type = qp.qp_type;
        let (wq_type, wq_id) = qp.wq(queue).expect("the QP has the queue");
        let mut cqe = Cqe::new(wq_type, wq_id, fields);
        rdma_cqe::CQE_TYPE.set(&mut cqe.0, cqe_type);

        for cqe in self.apply_cqe_quirks(qp_type, cqe) {
            let state = self.qp(qpn).queue_state(queue);
            let cq_id = state.cq_id;
            match state.cqe_delivery {
                CqeDelivery::Immediate => self.post_cqe(cq_id, cqe),
                CqeDelivery::Stall => state.stalled_cqes.push_back(cqe),
                CqeDelivery::Swallow => {}
            }
        }
    }
}
