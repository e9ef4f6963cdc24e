// SPDX-License-Identifier: GPL-2.0

//! The verbs, as rdma-core's provider for MANA has them, but with raw CQEs and doorbells.
//!
//! Requests and responses are arrays of little-endian words. Their structures are in
//! `<rdma/ib_user_verbs.h>` and `<rdma/mana-abi.h>`.

mod completion;
pub mod context;
pub mod cq;
pub mod memory;
pub mod qp;
mod qp_attr;
mod wq;
pub mod wqe;

pub use qp_attr::{Path, QpState, Retries, FIRST_PSN};

/// The words of a 64-bit field.
pub fn split(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}
