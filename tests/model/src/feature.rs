// SPDX-License-Identifier: GPL-2.0

//! The RNIC's feature bits: `enum mana_ib_adapter_features`, with the bits added after Linux 7.3.

/// Errors are reported as CQEs.
pub const CLIENT_ERROR_CQE: u64 = 1 << 4;
/// The device-wide counters exist.
pub const DEV_COUNTERS: u64 = 1 << 5;
/// Every vport is an RDMA port.
pub const MULTI_PORTS: u64 = 1 << 6;
/// An RC QP can take the MSN from its WQEs.
pub const MSN_IN_WQE: u64 = 1 << 7;
/// The buffer of a REG_MR is posted as OOB data.
pub const REG_MR_AS_OOB: u64 = 1 << 8;
/// The WQE format of kernel RC QPs, and fast registration.
pub const EXTENDED_WQES: u64 = 1 << 9;
/// An RC send queue of fixed-size WQEs needs no rollback trailer.
pub const NO_ROLLBACK_TRAILER: u64 = 1 << 14;
/// Each port can have its own GSI QP.
pub const GSI_PER_PORT: u64 = 1 << 15;

/// Every bit that some version of the C driver has a name for.
pub const ALL_KNOWN: u64 = CLIENT_ERROR_CQE
    | DEV_COUNTERS
    | MULTI_PORTS
    | MSN_IN_WQE
    | REG_MR_AS_OOB
    | EXTENDED_WQES
    | NO_ROLLBACK_TRAILER
    | GSI_PER_PORT;
