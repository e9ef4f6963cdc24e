// SPDX-License-Identifier: GPL-2.0

//! The limits that the firmware both reports and enforces. `docs/model.md` gives their sources.

pub const MAX_EQS: u32 = 256;
pub const MAX_PDS: u32 = 4096;
pub const MAX_MRS: u32 = 65536;
pub const MAX_QPS: u32 = 2048;
pub const MAX_SEND_SGES: u32 = 30;
pub const MAX_RECV_SGES: u32 = 15;
pub const MAX_RD_ATOMIC: u32 = 16;
