// SPDX-License-Identifier: GPL-2.0

//! What a test may choose about a NIC.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{json, Map, Value};

use crate::queue::Side;
use crate::quirks::Quirk;
use crate::rdma::Role;

/// RNIC feature: errors are reported as CQEs.
pub const FEATURE_ERROR_CQES: u64 = 1 << 4;
/// RNIC feature: the device-wide counters exist.
pub const FEATURE_DEVICE_COUNTERS: u64 = 1 << 5;
/// RNIC feature: every vport is an RDMA port.
pub const FEATURE_MULTI_PORT: u64 = 1 << 6;
/// RNIC feature: an RC QP can take the MSN from its WQEs.
pub const FEATURE_MSN_IN_WQE: u64 = 1 << 7;
/// RNIC feature: the buffer of a REG_MR counts as out-of-band data.
pub const FEATURE_REG_MR_AS_OOB: u64 = 1 << 8;
/// RNIC feature: the WQE format of kernel RC QPs, and fast registration.
pub const FEATURE_EXTENDED_WQES: u64 = 1 << 9;
/// RNIC feature: a ring of fixed-size WQEs needs no rollback trailer.
pub const FEATURE_NO_TRAILER: u64 = 1 << 14;
/// RNIC feature: each port can have a GSI QP.
pub const FEATURE_GSI_PER_PORT: u64 = 1 << 15;
/// The feature bits that some driver has a name for.
pub const KNOWN_FEATURES: u64 = FEATURE_ERROR_CQES
    | FEATURE_DEVICE_COUNTERS
    | FEATURE_MULTI_PORT
    | FEATURE_MSN_IN_WQE
    | FEATURE_REG_MR_AS_OOB
    | FEATURE_EXTENDED_WQES
    | FEATURE_NO_TRAILER
    | FEATURE_GSI_PER_PORT;

const MAX_PORTS: u8 = 16;
const MAX_QP_WR_LIMIT: u32 = 1 << 20;

/// Which PSN the CQE of an armed RC QP names.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Acks {
    /// The newest that is acknowledged.
    Coalesced,
    /// The last of the message that holds the armed one.
    Message,
    /// The armed one.
    Packet,
}

/// What a NAK does to an armed RC QP.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NakCqes {
    None,
    KeepArmed,
    Disarm,
}

/// Which sequence number a queue reports when it is stopped with requests in it.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FlushPsn {
    Oldest,
    Newest,
    Zero,
}

/// Where the rings of a kernel QP go on after RESET.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ResetPositions {
    Either,
    Keep,
    Rewind,
}

/// The keys of `--config`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub ports: u8,
    pub feature_flags: u64,
    pub max_qp_wr: u32,
    pub vport_queues: u32,
    pub command_timeout_ms: u32,
    pub strict_cq_doorbells: bool,
    pub ud_flush_cqes: bool,
    pub trace_wqes: bool,
    pub refuse_err_to_err: bool,
    pub quirks: BTreeSet<Quirk>,
    pub acks: Acks,
    pub nak_cqes: NakCqes,
    pub unsignalled_mmq_cqes: bool,
    pub ack_before_error: bool,
    pub flush_cqes: Vec<Role>,
    pub flush_psn: FlushPsn,
    pub read_error_cqes: Vec<Role>,
    pub reset_positions: ResetPositions,
    pub send_delay_ms: u32,
    pub mmq_delay_ms: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            ports: 1,
            feature_flags: FEATURE_ERROR_CQES | FEATURE_DEVICE_COUNTERS | FEATURE_MULTI_PORT,
            max_qp_wr: 2048,
            vport_queues: 32,
            command_timeout_ms: 60_000,
            strict_cq_doorbells: false,
            ud_flush_cqes: false,
            trace_wqes: false,
            refuse_err_to_err: false,
            quirks: BTreeSet::new(),
            acks: Acks::Coalesced,
            nak_cqes: NakCqes::None,
            unsignalled_mmq_cqes: false,
            ack_before_error: true,
            flush_cqes: vec![Role::Send, Role::Mmq, Role::Recv],
            flush_psn: FlushPsn::Oldest,
            read_error_cqes: vec![Role::Send],
            reset_positions: ResetPositions::Either,
            send_delay_ms: 0,
            mmq_delay_ms: 0,
        }
    }
}

impl Config {
    /// The defaults, changed by a JSON object.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::default().with(serde_json::from_str(text).map_err(|error| error.to_string())?)
    }

    pub fn offers(&self, features: u64) -> bool {
        self.feature_flags & features == features
    }

    /// The size in bytes of a QP's largest ring, from which drivers derive `max_qp_wr`.
    pub fn max_ring_size(&self, side: Side) -> u32 {
        self.max_qp_wr * side.max_wqe_size()
    }

    /// This configuration with some keys changed.
    pub fn with(&self, changes: Map<String, Value>) -> Result<Self, String> {
        let mut merged = json!(self);
        for (key, value) in changes {
            merged[key] = value;
        }
        let config: Self = serde_json::from_value(merged).map_err(|error| error.to_string())?;
        if !(1..=MAX_PORTS).contains(&config.ports) {
            return Err(format!("ports must be 1 to {MAX_PORTS}"));
        }
        if !(1..=MAX_QP_WR_LIMIT).contains(&config.max_qp_wr) {
            return Err(format!("max_qp_wr must be 1 to {MAX_QP_WR_LIMIT}"));
        }
        let reporters = &config.read_error_cqes;
        if reporters.is_empty()
            || reporters
                .iter()
                .any(|role| !matches!(role, Role::Send | Role::Read))
        {
            return Err("read_error_cqes must have send, read or both".into());
        }
        Ok(config)
    }
}
