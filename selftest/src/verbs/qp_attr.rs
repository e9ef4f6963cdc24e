// SPDX-License-Identifier: GPL-2.0

//! The request of `ibv_modify_qp`.

use super::memory::access;
use crate::sysfs::Port;

/// The first PSN of every QP. It is not 0, so that a CQE's empty PSN field is recognised.
pub const FIRST_PSN: u32 = 0x1000;

const HOP_LIMIT: u8 = 64;
/// 81.92 ms. If each RNR NAK gives a CQE, a CQ that is not polled has room for 5 s of them.
const MIN_RNR_TIMER: u8 = 26;
const MAX_RD_ATOMIC: u8 = 1;

// `enum ib_qp_attr_mask`.
const IB_QP_STATE: u32 = 1 << 0;
const IB_QP_ACCESS_FLAGS: u32 = 1 << 3;
const IB_QP_PKEY_INDEX: u32 = 1 << 4;
const IB_QP_PORT: u32 = 1 << 5;
const IB_QP_AV: u32 = 1 << 7;
const IB_QP_PATH_MTU: u32 = 1 << 8;
const IB_QP_TIMEOUT: u32 = 1 << 9;
const IB_QP_RETRY_CNT: u32 = 1 << 10;
const IB_QP_RNR_RETRY: u32 = 1 << 11;
const IB_QP_RQ_PSN: u32 = 1 << 12;
const IB_QP_MAX_QP_RD_ATOMIC: u32 = 1 << 13;
const IB_QP_MIN_RNR_TIMER: u32 = 1 << 15;
const IB_QP_SQ_PSN: u32 = 1 << 16;
const IB_QP_MAX_DEST_RD_ATOMIC: u32 = 1 << 17;
const IB_QP_DEST_QPN: u32 = 1 << 20;

/// `enum ib_qp_state`.
#[derive(Clone, Copy, PartialEq)]
pub enum QpState {
    Reset = 0,
    Init = 1,
    Rtr = 2,
    Rts = 3,
    Err = 6,
}

/// The path from a port to its own address.
#[derive(Clone, Copy)]
pub struct Path {
    pub port: Port,
    /// An `enum ib_mtu`.
    pub mtu: u8,
}

impl Path {
    pub fn mtu_bytes(&self) -> u32 {
        128 << self.mtu.clamp(1, 5)
    }
}

/// The attributes of these names, for an RC QP.
#[derive(Clone, Copy)]
pub struct Retries {
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
}

impl Retries {
    /// Eight tries of 67 ms each. A SEND waits for a receive until its QP is destroyed.
    pub const USUAL: Self = Self {
        timeout: 14,
        retry_cnt: 7,
        rnr_retry: 7,
    };
    pub const NONE: Self = Self {
        retry_cnt: 0,
        rnr_retry: 0,
        ..Self::USUAL
    };
}

/// All the attributes that a QP gets on its way to RTS.
pub struct QpAttr {
    pub is_rc: bool,
    pub path: Path,
    pub retries: Retries,
    pub dest_qp_num: u32,
}

impl QpAttr {
    fn mask_for(&self, state: QpState) -> u32 {
        let (common, rc_only) = match state {
            QpState::Reset | QpState::Err => (0, 0),
            QpState::Init => (IB_QP_ACCESS_FLAGS | IB_QP_PKEY_INDEX | IB_QP_PORT, 0),
            QpState::Rtr => (
                IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN,
                IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER,
            ),
            QpState::Rts => (
                IB_QP_SQ_PSN,
                IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC,
            ),
        };
        IB_QP_STATE | common | if self.is_rc { rc_only } else { 0 }
    }

    /// The `struct ib_uverbs_modify_qp` that moves a QP to `state`.
    pub fn request(&self, qp_handle: u32, state: QpState) -> Vec<u32> {
        let bytes = u32::from_le_bytes;
        let Port {
            port_num,
            gid_index,
            gid,
        } = self.path.port;
        let Retries {
            timeout,
            retry_cnt,
            rnr_retry,
        } = self.retries;
        let (is_global, qkey, pkey_index) = (1, 0, 0);
        let access_flags = access::REMOTE_WRITE | if self.is_rc { access::REMOTE_READ } else { 0 };

        let dgid = u128::from_le_bytes(gid.octets());
        let mut dest = [0, 32, 64, 96].map(|shift| (dgid >> shift) as u32).to_vec();
        dest.extend([
            0,
            0,
            bytes([gid_index, HOP_LIMIT, 0, 0]),
            bytes([0, 0, is_global, port_num]),
        ]);
        let alt_dest = [0; 8];
        let attributes = [
            qp_handle,
            self.mask_for(state),
            qkey,
            FIRST_PSN,
            FIRST_PSN,
            self.dest_qp_num,
            access_flags,
            pkey_index,
            bytes([state as u8, 0, self.path.mtu, 0]),
            bytes([0, MAX_RD_ATOMIC, MAX_RD_ATOMIC, MIN_RNR_TIMER]),
            bytes([port_num, timeout, retry_cnt, rnr_retry]),
            0,
        ];
        [&dest[..], &alt_dest, &attributes].concat()
    }
}
