// SPDX-License-Identifier: GPL-2.0

//! The configuration of a NIC, from `--config` and the `configure` op.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{json, Map, Value};

use crate::feature;
use crate::objects::MAX_QUEUE_ID;
use crate::queue::cq::CQE_SIZE;
use crate::queue::wq::WqType;
use crate::quirks::Quirk;
use crate::rdma::qp::QpQueue;

const MAX_PORTS: u32 = 16;
const MAX_QP_WR_LIMIT: u32 = 1 << 20;
const MIN_CQ_IDS: u32 = 4096;

/// The key under which `mana-ib selftest` records what the model has no key for.
const IGNORED_KEY: &str = "observed";

/// Which PSN the CQE for an armed PSN reports.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AckMode {
    /// The newest acknowledged PSN.
    Coalesced,
    /// The last PSN of the message that contains the armed PSN.
    Message,
    /// The armed PSN itself.
    Packet,
}

/// Whether a NAK gives an armed RC QP a CQE, and whether the QP then stays armed.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NakCqes {
    None,
    KeepArmed,
    Disarm,
}

/// Which pending request's sequence number a flush CQE reports.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FlushPsn {
    Oldest,
    Newest,
    Zero,
}

/// Whether the rings of a kernel QP, or of any QP with fixed-size WQEs, keep their positions across
/// RESET or restart at 0.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ResetPositions {
    Either,
    Keep,
    Rewind,
}

/// The configuration keys. `docs/model.md` describes each.
#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub ports: u8,
    pub feature_flags: u64,
    pub max_qp_wr: u32,
    pub max_cq_entries: u32,
    pub max_qp_count: u32,
    pub max_cq_count: u32,
    pub max_mr_count: u32,
    pub max_pd_count: u32,
    pub mw_count: u32,
    pub max_inbound_read_limit: u32,
    pub max_outbound_read_limit: u32,
    pub max_send_sge_count: u32,
    pub max_recv_sge_count: u32,
    pub vport_queues: u32,
    pub command_timeout_ms: u32,
    pub strict_cq_doorbells: bool,
    pub ud_flush_cqes: bool,
    pub trace_wqes: bool,
    pub refuse_err_to_err: bool,
    pub quirks: BTreeSet<Quirk>,
    pub acks: AckMode,
    pub nak_cqes: NakCqes,
    pub unsignalled_mmq_cqes: bool,
    pub ack_before_error: bool,
    pub flush_cqes: Vec<QpQueue>,
    pub flush_psn: FlushPsn,
    pub read_error_cqes: Vec<QpQueue>,
    pub reset_positions: ResetPositions,
    pub send_delay_ms: u32,
    pub mmq_delay_ms: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            ports: 1,
            feature_flags: feature::CLIENT_ERROR_CQE | feature::DEV_COUNTERS | feature::MULTI_PORTS,
            max_qp_wr: 2048,
            max_cq_entries: 1 << 20,
            max_qp_count: 2048,
            max_cq_count: 2048,
            max_mr_count: 65536,
            max_pd_count: 4096,
            mw_count: 65536,
            max_inbound_read_limit: 16,
            max_outbound_read_limit: 16,
            max_send_sge_count: 30,
            max_recv_sge_count: 15,
            vport_queues: 32,
            command_timeout_ms: 60_000,
            strict_cq_doorbells: false,
            ud_flush_cqes: false,
            trace_wqes: false,
            refuse_err_to_err: false,
            quirks: BTreeSet::new(),
            acks: AckMode::Coalesced,
            nak_cqes: NakCqes::None,
            unsignalled_mmq_cqes: false,
            ack_before_error: true,
            flush_cqes: vec![QpQueue::Send, QpQueue::Mmq, QpQueue::Recv],
            flush_psn: FlushPsn::Oldest,
            read_error_cqes: vec![QpQueue::Send],
            reset_positions: ResetPositions::Either,
            send_delay_ms: 0,
            mmq_delay_ms: 0,
        }
    }
}

impl Config {
    /// Parses a JSON object. Keys that it lacks keep their defaults.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::default().with(serde_json::from_str(text).map_err(|error| error.to_string())?)
    }

    /// Whether the RNIC offers all of the given feature bits.
    pub fn offers(&self, features: u64) -> bool {
        self.feature_flags & features == features
    }

    /// The size in bytes of a QP's largest ring, from which drivers derive `max_qp_wr`.
    pub fn max_ring_size(&self, wq_type: WqType) -> u32 {
        self.max_qp_wr * wq_type.max_wqe_size()
    }

    /// The number of CQ ids, by which mana.ko sizes its CQ table. The RNIC shares them with Ethernet.
    pub fn max_num_cqs(&self) -> u32 {
        self.max_cq_count
            .saturating_mul(2)
            .clamp(MIN_CQ_IDS, MAX_QUEUE_ID)
    }

    /// Returns a copy with `changes` applied, if the result is valid.
    pub fn with(&self, changes: Map<String, Value>) -> Result<Self, String> {
        let mut config = self.clone();
        // One key at a time, because serde's errors do not name the key.
        for (key, value) in changes.into_iter().filter(|(key, _)| key != IGNORED_KEY) {
            let mut merged = json!(config);
            merged[&key] = value;
            config = serde_json::from_value(merged).map_err(|error| format!("{key}: {error}"))?;
        }
        for (key, value, max) in [
            ("ports", config.ports.into(), MAX_PORTS),
            ("max_qp_wr", config.max_qp_wr, MAX_QP_WR_LIMIT),
            (
                "max_cq_entries",
                config.max_cq_entries,
                u32::MAX / CQE_SIZE as u32,
            ),
        ] {
            if !(1..=max).contains(&value) {
                return Err(format!("{key} must be 1 to {max}"));
            }
        }
        let queues = &config.read_error_cqes;
        if queues.is_empty()
            || queues
                .iter()
                .any(|queue| !matches!(queue, QpQueue::Send | QpQueue::Read))
        {
            return Err("read_error_cqes must have send, read or both".into());
        }
        Ok(config)
    }
}
