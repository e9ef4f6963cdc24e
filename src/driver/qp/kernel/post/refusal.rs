// SPDX-License-Identifier: GPL-2.0

//! Why a WR is refused: its errno, and its line for dynamic debug.
//!
//! The posting loops pass on only a [`WrRefusal`]. The line is made afterwards, from `bad_wr`.

use gdma::{
    hw::{rc_wqe::MAX_MSG_SIZE, wqe::WqeFlags},
    post::PostError,
};
use kernel::{fmt, prelude::*};

use crate::{
    driver::device::Device,
    kernel_ext::refuse,
    rdma::{
        qp_attr::QpCap,
        send_wr::{RcWr, SendFlag, SendFlags, SendWr, TransferWr},
        wr::Sge,
    },
};

#[derive(Clone, Copy)]
pub(super) enum WrRefusal {
    /// The RQ is in RESET, or the SQ has not reached RTS.
    NotReady,
    Full,
    TooManySges,
    TooLong,
    MalformedSgList,
    Inline,
    NotUdSend,
    PkeyIndex,
    RcOpcode,
    InvalidRegMr,
}

impl From<PostError> for WrRefusal {
    #[inline(always)]
    fn from(error: PostError) -> Self {
        match error {
            PostError::Full => Self::Full,
            PostError::TooManySges => Self::TooManySges,
            PostError::TooLong => Self::TooLong,
        }
    }
}

/// Fails for `IB_SEND_INLINE`, because every QP has a `max_inline_data` of 0.
#[inline(always)]
pub(super) fn wqe_flags(send_flags: SendFlags) -> Result<WqeFlags, WrRefusal> {
    if send_flags.contains(SendFlag::Inline) {
        return Err(WrRefusal::Inline);
    }
    Ok(WqeFlags::new(
        send_flags.contains(SendFlag::Fence),
        send_flags.contains(SendFlag::Signaled),
        send_flags.contains(SendFlag::Solicited),
    ))
}

/// The QP's number and limits, which the lines quote.
pub(crate) struct WrLimits {
    pub(crate) qp_num: u32,
    pub(crate) cap: QpCap,
    /// The most SGEs in an RDMA read.
    pub(crate) max_sge_rd: u32,
}

impl WrLimits {
    #[cold]
    #[inline(never)]
    pub(super) fn refuse_send(&self, refusal: WrRefusal, wr: Option<SendWr<'_, Device>>) -> Error {
        let Some(wr) = wr else { return EINVAL };
        let (qp_num, opcode, cap) = (self.qp_num, wr.opcode(), &self.cap);
        let log =
            |error, why: fmt::Arguments<'_>| refuse!(error, "post_send on QP {qp_num}: {why}");
        let sg_list = || wr.sg_list().unwrap_or_default();
        match refusal {
            WrRefusal::NotReady => log(EINVAL, fmt!("the QP has not reached RTS")),
            WrRefusal::Full => log(
                ENOMEM,
                fmt!("the SQ is full: max_send_wr is {}", cap.max_send_wr),
            ),
            WrRefusal::TooManySges => {
                let (name, limit) = match wr.rc_wr() {
                    Some(RcWr::Transfer(TransferWr::RdmaRead(_))) => {
                        ("max_sge_rd", self.max_sge_rd)
                    }
                    _ => ("max_send_sge", cap.max_send_sge),
                };
                log(
                    EINVAL,
                    fmt!("num_sge {} is over its {name} of {limit}", sg_list().len()),
                )
            }
            WrRefusal::TooLong => {
                let lengths = sg_list().iter().map(|sge| u64::from(sge.length));
                let length = lengths.fold(0, u64::wrapping_add);
                log(
                    EINVAL,
                    fmt!("{length} bytes are over the max_msg_sz of {MAX_MSG_SIZE}"),
                )
            }
            WrRefusal::MalformedSgList => log(EINVAL, fmt!("{MALFORMED_SG_LIST}")),
            WrRefusal::Inline => log(EINVAL, fmt!("the WR is inline, and max_inline_data is 0")),
            WrRefusal::NotUdSend => log(
                EINVAL,
                fmt!("opcode {opcode} is not IB_WR_SEND, or the WR has no AH"),
            ),
            WrRefusal::PkeyIndex => {
                let index = wr.ud_wr().map_or(0, |ud_wr| ud_wr.pkey_index);
                log(EINVAL, fmt!("P_Key index {index} is not 0, the only one"))
            }
            WrRefusal::RcOpcode => log(EOPNOTSUPP, fmt!("opcode {opcode} is not supported")),
            WrRefusal::InvalidRegMr => log(
                EINVAL,
                fmt!("the MR is unmapped, zero-based or not from alloc_mr"),
            ),
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn refuse_recv(&self, refusal: WrRefusal, sg_list: Option<&[Sge]>) -> Error {
        let (
            qp_num,
            QpCap {
                max_recv_wr,
                max_recv_sge,
                ..
            },
        ) = (self.qp_num, self.cap);
        let log =
            |error, why: fmt::Arguments<'_>| refuse!(error, "post_recv on QP {qp_num}: {why}");
        match (refusal, sg_list.map(<[Sge]>::len)) {
            (WrRefusal::NotReady, _) => log(EINVAL, fmt!("the QP is in RESET")),
            (WrRefusal::Full, _) => {
                log(ENOMEM, fmt!("the RQ is full: max_recv_wr is {max_recv_wr}"))
            }
            (_, Some(num_sge)) => log(
                EINVAL,
                fmt!("num_sge {num_sge} is over its max_recv_sge of {max_recv_sge}"),
            ),
            (_, None) => log(EINVAL, fmt!("{MALFORMED_SG_LIST}")),
        }
    }
}

const MALFORMED_SG_LIST: &str = "num_sge is negative, or sg_list is null";
