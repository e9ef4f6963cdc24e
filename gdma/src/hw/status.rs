// SPDX-License-Identifier: GPL-2.0

//! The device's error codes, and the completion status that each one maps to.

/// The members of `enum ib_wc_status` that occur. The driver checks the values at compile time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[expect(missing_docs, reason = "the names are those of `ib_verbs.h`")]
pub enum WcStatus {
    Success = 0,
    LocLenErr = 1,
    LocQpOpErr = 2,
    LocProtErr = 4,
    WrFlushErr = 5,
    LocAccessErr = 8,
    RemInvReqErr = 9,
    RemAccessErr = 10,
    RemOpErr = 11,
    RetryExcErr = 12,
    RnrRetryExcErr = 13,
    FatalErr = 19,
    GeneralErr = 21,
}

/// Defines a constant for each vendor error, [`vendor_err_name`] and
/// [`WcStatus::from_vendor_err`].
macro_rules! vendor_errors {
    ($($name:ident = $code:literal => $status:ident,)*) => {
        $(pub(crate) const $name: u32 = $code;)*

        /// The name of a vendor error, for the log.
        pub const fn vendor_err_name(vendor_err: u32) -> &'static str {
            match vendor_err {
                $($name => stringify!($name),)*
                _ => "an unknown vendor error",
            }
        }

        impl WcStatus {
            /// The status of a WR that failed with `vendor_err`. It is never `Success`.
            #[inline]
            pub const fn from_vendor_err(vendor_err: u32) -> Self {
                match vendor_err {
                    $($name => Self::$status,)*
                    _ => Self::GeneralErr,
                }
            }
        }
    };
}

// `enum mana_error_code`. The device's codes end at 0x3ff, so `SW_FLUSHED` is the driver's own.
vendor_errors! {
    VENDOR_ERR_RX_PKT_LEN = 0x005 => LocLenErr,
    VENDOR_ERR_RX_MSG_LEN_OVFL = 0x102 => LocLenErr,
    VENDOR_ERR_RX_READRESP_LEN_MISMATCH = 0x10f => LocLenErr,
    VENDOR_ERR_RX_MALFORMED_WQE = 0x109 => LocQpOpErr,
    VENDOR_ERR_TX_GDMA_CORRUPTED_WQE = 0x201 => LocQpOpErr,
    VENDOR_ERR_TX_PCIE_WQE = 0x205 => LocQpOpErr,
    VENDOR_ERR_TX_PCIE_MSG = 0x209 => LocQpOpErr,
    VENDOR_ERR_TX_GDMA_INVALID_STATE = 0x20a => LocQpOpErr,
    VENDOR_ERR_TX_MISBEHAVING_CLIENT = 0x20b => LocQpOpErr,
    VENDOR_ERR_TX_RDMA_MALFORMED_WQE_SIZE = 0x210 => LocQpOpErr,
    VENDOR_ERR_TX_RDMA_MALFORMED_WQE_FIELD = 0x211 => LocQpOpErr,
    VENDOR_ERR_TX_RDMA_WQE_UNSUPPORTED = 0x215 => LocQpOpErr,
    VENDOR_ERR_TX_RDMA_WQE_LEN_ERR = 0x216 => LocQpOpErr,
    VENDOR_ERR_TX_RDMA_MTU_ERR = 0x217 => LocQpOpErr,
    VENDOR_ERR_RX_ATB_SGE_MISSCONFIG = 0x143 => LocProtErr,
    VENDOR_ERR_RX_ATB_SGE_ADDR_RANGE = 0x1c3 => LocProtErr,
    VENDOR_ERR_TX_ATB_WQE_ACCESS_VIOLATION = 0x202 => LocProtErr,
    VENDOR_ERR_TX_ATB_WQE_ADDR_RANGE = 0x203 => LocProtErr,
    VENDOR_ERR_TX_ATB_WQE_CONFIG_ERR = 0x204 => LocProtErr,
    VENDOR_ERR_TX_ATB_MSG_ACCESS_VIOLATION = 0x206 => LocProtErr,
    VENDOR_ERR_TX_ATB_MSG_ADDR_RANGE = 0x207 => LocProtErr,
    VENDOR_ERR_TX_ATB_MSG_CONFIG_ERR = 0x208 => LocProtErr,
    VENDOR_ERR_TX_RDMA_ATB_CMD_MISS = 0x220 => LocProtErr,
    VENDOR_ERR_TX_RDMA_ATB_CMD_IDX_ERROR = 0x221 => LocProtErr,
    VENDOR_ERR_TX_RDMA_ATB_CMD_TAG_MISMATCH_ERROR = 0x222 => LocProtErr,
    VENDOR_ERR_TX_RDMA_ATB_CMD_PDID_MISMATCH_ERROR = 0x223 => LocProtErr,
    VENDOR_ERR_TX_RDMA_ATB_CMD_AR_ERROR = 0x224 => LocProtErr,
    VENDOR_ERR_TX_RDMA_ATB_CMD_PT_OVF = 0x225 => LocProtErr,
    VENDOR_ERR_TX_RDMA_ATB_CMD_PT_LENGHT_MISMATCH = 0x226 => LocProtErr,
    VENDOR_ERR_TX_RDMA_ATB_CMD_ILLEGAL_CMD = 0x227 => LocProtErr,
    VENDOR_ERR_RX_NOT_EMPTY_ON_DISABLE = 0x1c7 => WrFlushErr,
    VENDOR_ERR_SW_FLUSHED = 0xfff => WrFlushErr,
    VENDOR_ERR_RX_GFID = 0x10b => LocAccessErr,
    VENDOR_ERR_RX_ATB_SGE_ADDR_RIGHT = 0x183 => LocAccessErr,
    VENDOR_ERR_RX_OP_REQ = 0x003 => RemInvReqErr,
    VENDOR_ERR_RX_ATB_RKEY_MISCONFIG_ERR = 0x043 => RemAccessErr,
    VENDOR_ERR_RX_ATB_RKEY_ADDR_RIGHT = 0x083 => RemAccessErr,
    VENDOR_ERR_RX_ATB_RKEY_ADDR_RANGE = 0x0c3 => RemAccessErr,
    VENDOR_ERR_RX_REMOTE_ACCESS_NAK = 0x162 => RemAccessErr,
    VENDOR_ERR_RX_INVALID_REQ_NAK = 0x161 => RemOpErr,
    VENDOR_ERR_RX_REMOTE_OP_ERR_NAK = 0x163 => RemOpErr,
    VENDOR_ERR_TX_RETRY_LIMIT_EXCEEDED = 0x1c6 => RetryExcErr,
    VENDOR_ERR_RX_RNR_NAK = 0x164 => RnrRetryExcErr,
    VENDOR_ERR_RX_MISBEHAVING_CLIENT = 0x108 => FatalErr,
    VENDOR_ERR_RX_CLIENT_ID = 0x10a => FatalErr,
    VENDOR_ERR_RX_PCIE = 0x10c => FatalErr,
    VENDOR_ERR_RX_NO_AVAIL_WQE = 0x111 => FatalErr,
    VENDOR_ERR_RX_ATB_WQE_MISCONFIG = 0x145 => FatalErr,
    VENDOR_ERR_RX_ATB_WQE_ADDR_RIGHT = 0x185 => FatalErr,
    VENDOR_ERR_RX_ATB_WQE_ADDR_RANGE = 0x1c5 => FatalErr,
    VENDOR_ERR_TX_RDMA_INVALID_STATE = 0x212 => FatalErr,
    VENDOR_ERR_TX_RDMA_INVALID_NPT = 0x213 => FatalErr,
    VENDOR_ERR_TX_RDMA_INVALID_SGID = 0x214 => FatalErr,
    VENDOR_ERR_TX_RDMA_VFID_MISMATCH = 0x218 => FatalErr,
}
