// SPDX-License-Identifier: GPL-2.0

//! The hardware's constants as the tests know them. They repeat the model's on purpose, so that a
//! wrong value in the model fails a test.

pub const PAGE_SIZE: u64 = 4096;
/// The width of queue ids and sequence numbers.
pub const MASK_24_BITS: u32 = 0xff_ffff;

// Registers in BAR0.
pub const REG_DB_PAGE_OFFSET: u64 = 0x08;
pub const REG_DB_PAGE_SIZE: u64 = 0x10;
pub const REG_SHM_OFFSET: u64 = 0x18;

// `union smc_proto_hdr`.
pub const SMC_HEADER_OFFSET: u64 = 28;
pub const SMC_ESTABLISH_HWC: u32 = 1;
pub const SMC_DESTROY_HWC: u32 = 2;
pub const SMC_RESPONSE: u32 = 1 << 7;

// Doorbells.
pub const DOORBELL_OFFSET_SQ: u64 = 0x000;
pub const DOORBELL_OFFSET_RQ: u64 = 0x400;
pub const DOORBELL_OFFSET_PSN: u64 = 0x408;
pub const DOORBELL_OFFSET_CQ: u64 = 0x800;
pub const DOORBELL_OFFSET_EQ: u64 = 0xff8;
pub const DOORBELL_WQE_CNT_SHIFT: u32 = 24;
pub const DOORBELL_ARM: u32 = 1 << 31;

// Firmware messages.
pub const REQUEST_HEADER_SIZE: usize = 40;
pub const REPLY_HEADER_SIZE: usize = 32;
pub const STATUS_MORE_ENTRIES: u32 = 0x105;
pub const QUEUE_SQ: u64 = 1;
pub const QUEUE_RQ: u64 = 2;
pub const QUEUE_EQ: u64 = 4;
pub const ADDR_OP_ADD: u64 = 1;
pub const SGID_TYPE_IPV4: u64 = 1;
pub const ERROR_CQE_REQUEST: u64 = 1 << 1;

// Feature bits.
pub const DEFAULT_FEATURES: u64 = 0x70;
pub const ALL_FEATURES: u64 = 0xc3f0;
pub const FEATURE_MSN_IN_WQE: u64 = 1 << 7;
pub const FEATURE_REG_MR_AS_OOB: u64 = 1 << 8;
pub const FEATURE_EXTENDED_WQES: u64 = 1 << 9;
pub const FEATURE_NO_ROLLBACK_TRAILER: u64 = 1 << 14;

// PDs and MRs.
pub const PD_ALLOW_GPA_MR: u64 = 1 << 0;
pub const PD_ALLOW_FAST_MR: u64 = 1 << 1;
pub const PD_SHORT_PDN: u64 = 1 << 2;
pub const MR_TYPE_GPA: u64 = 1;
pub const MR_TYPE_GVA: u64 = 2;
pub const MR_TYPE_FAST: u64 = 3;
pub const MR_TYPE_ZBVA: u64 = 4;
pub const MR_TYPE_DM: u64 = 5;
pub const MR_TYPE_MW1: u64 = 6;
pub const MR_TYPE_MW2: u64 = 7;
pub const MR_LOCAL_READ: u64 = 1 << 0;
pub const MR_LOCAL_WRITE: u64 = 1 << 1;
pub const MR_REMOTE_READ: u64 = 1 << 2;
pub const MR_REMOTE_WRITE: u64 = 1 << 3;
pub const MR_READ_WRITE: u64 = MR_LOCAL_READ | MR_LOCAL_WRITE | MR_REMOTE_READ | MR_REMOTE_WRITE;

// Creating and modifying QPs.
pub const IB_QPT_GSI: u64 = 1;
pub const IB_QPT_UD: u64 = 4;
pub const UD_START_IN_INIT: u64 = 1 << 0;
pub const RC_NO_MMQ: u64 = 1 << 1;
pub const RC_FIXED_SIZE: u64 = 1 << 3;
pub const RC_MSN_IN_WQE: u64 = 1 << 4;
pub const IB_QPS_RESET: u64 = 0;
pub const IB_QPS_INIT: u64 = 1;
pub const IB_QPS_RTS: u64 = 3;
pub const IB_QPS_ERR: u64 = 6;
pub const IB_QP_STATE: u64 = 1 << 0;
/// Every attribute that the model keeps.
pub const IB_QP_ALL_ATTRIBUTES: u64 = 0x11_9fc9;
pub const IB_MTU_1024: u64 = 3;
pub const IB_ACCESS_REMOTE_WRITE: u64 = 1 << 1;
pub const IB_ACCESS_REMOTE_READ: u64 = 1 << 2;
pub const IB_ACCESS_READ_WRITE: u64 = IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE;
pub const RNR_RETRY_INFINITE: u64 = 7;
pub const ROCE_V2_PORT: u64 = 4791;

// Byte offsets in `struct mana_ib_av`.
pub const AV_DEST_IPV4: usize = 12;
pub const AV_DEST_MAC: usize = 16;
pub const AV_SRC_IPV4: usize = 36;
pub const AV_HOP_LIMIT: usize = 40;

/// Word indices in a WQE.
pub mod wqe_word {
    pub const GENERATION: usize = 0;
    pub const FLAGS: usize = 1;
    pub const TYPE_AND_PSN: usize = 2;
    pub const SSN: usize = 3;
    /// The words that depend on the WQE's type start here.
    pub const TYPE_FIELDS: usize = 4;

    // With an extended OOB.
    pub const RSN: usize = 8;
    pub const FSN: usize = 9;
    pub const LAST_PADDING: usize = 11;
    pub const SGL: usize = 12;

    // In the WQE for the buffers of a READ.
    pub const READ_BUFFER_PSN: usize = 2;
}

// The WQE header.
pub const HEADER_GENERATION_1: u32 = 1 << 5;
pub const HEADER_OOB_CODE_SHIFT: u32 = 8;
pub const HEADER_SMALL_OOB: u32 = 2 << HEADER_OOB_CODE_SHIFT;
pub const HEADER_EXTENDED_OOB: u32 = 7 << HEADER_OOB_CODE_SHIFT;
pub const HEADER_OOB_IN_SGL: u32 = 1 << 11;
pub const HEADER_CHECK_RSN: u32 = 1 << 12;
pub const HEADER_FENCE: u32 = 1 << 13;
pub const HEADER_EXTENDED_FENCE: u32 = 1 << 14;
pub const HEADER_MTU_SHIFT: u32 = 16;
pub const HEADER_CHECK_SN: u32 = 1 << 30;

// The first word of `struct rdma_send_oob`.
pub const WQE_SEND: u32 = 2;
pub const WQE_SEND_INV: u32 = 4;
pub const WQE_WRITE: u32 = 5;
pub const WQE_WRITE_IMM: u32 = 6;
pub const WQE_READ: u32 = 7;
pub const WQE_REG_MR: u32 = 10;
pub const WQE_LOCAL_INV: u32 = 12;
pub const OOB_FENCE: u32 = 1 << 5;
pub const OOB_SIGNALED: u32 = 1 << 6;
pub const OOB_PSN_SHIFT: u32 = 8;

// The descriptor in a REG_MR's buffer. The offsets count words.
pub const DESCRIPTOR_WORDS: usize = 16;
pub const DESCRIPTOR_OPTIONS: usize = 1;
pub const DESCRIPTOR_IOVA: usize = 4;
pub const DESCRIPTOR_LENGTH: usize = 6;
pub const DESCRIPTOR_ACCESS_SHIFT: u32 = 16;
pub const DESCRIPTOR_MAY_INVALIDATE: u32 = 1 << 22;
pub const DESCRIPTOR_FAST_MR: u32 = 1 << 23;
pub const DESCRIPTOR_ADDRESSING_SHIFT: u32 = 24;
pub const VIRTUAL_ADDRESSING: u32 = 2;
pub const PAGE_VALID: u64 = 1;

// CQEs.
/// The index of the word `cqe_info`.
pub const CQE_INFO: usize = 15;
pub const CQE_IS_SQ: u32 = 1 << 24;
pub const OWNER_SHIFT: u32 = 29;
pub const CQE_TYPE_MASK: u32 = 0xff;
pub const CQE_VENDOR_ERROR_SHIFT: u32 = 8;
pub const CQE_TX_WQE_OFFSET_SHIFT: u32 = 5;
pub const CQE_SYNDROME_SHIFT: u32 = 24;
/// The index of the word `tx_oob_data_size` in `struct hwc_rx_oob`.
pub const CQE_REPLY_SIZE: usize = 6;
pub const CQE_UD: u32 = 1;
pub const CQE_SEND: u32 = 3;
pub const CQE_SEND_INV: u32 = 5;
pub const CQE_WRITE_IMM: u32 = 6;
pub const CQE_ARMED_PSN: u32 = 7;
pub const CQE_MMQ_DONE: u32 = 8;
pub const CQE_ERROR: u32 = 34;
pub const SYNDROME_ACK: u32 = 0x1f;
pub const SYNDROME_RNR_NAK: u32 = 0x20;
pub const SYNDROME_NAK_INVALID_REQUEST: u32 = 0x61;

// Vendor error codes.
pub const ERR_MESSAGE_TOO_LONG: u32 = 0x102;
pub const ERR_RX_CLIENT: u32 = 0x108;
pub const ERR_RX_PCIE: u32 = 0x10c;
pub const ERR_READ_LENGTH: u32 = 0x10f;
pub const ERR_NAK_INVALID_REQUEST: u32 = 0x161;
pub const ERR_NAK_ACCESS: u32 = 0x162;
pub const ERR_RNR_RETRIES_EXCEEDED: u32 = 0x164;
pub const ERR_RETRIES_EXCEEDED: u32 = 0x1c6;
pub const ERR_FLUSHED: u32 = 0x1c7;
pub const ERR_TX_PCIE: u32 = 0x205;
pub const ERR_TX_BAD_KEY: u32 = 0x208;
pub const ERR_TX_BAD_WQE: u32 = 0x211;
pub const ERR_TX_LENGTH: u32 = 0x216;
pub const ERR_KEY_NOT_FOUND: u32 = 0x220;
pub const ERR_KEY_TAG: u32 = 0x222;
pub const ERR_KEY_PD: u32 = 0x223;
pub const ERR_KEY_NOT_FAST: u32 = 0x224;
pub const ERR_TOO_MANY_PAGES: u32 = 0x225;
pub const ERR_TOO_FEW_PAGES: u32 = 0x226;
pub const ERR_KEY_ILLEGAL: u32 = 0x227;

// `enum gdma_eqe_type`.
pub const EQE_COMPLETION: u8 = 3;
pub const EQE_THROTTLE: u8 = 4;
pub const EQE_RESET_REQUEST: u8 = 135;
pub const EQE_QP_FATAL: u8 = 176;
