// SPDX-License-Identifier: GPL-2.0

//! What a test may choose about a NIC.

use serde::{Deserialize, Serialize};
use serde_json::{json, Map, Value};

/// RNIC feature: errors are reported as CQEs.
pub const FEATURE_ERROR_CQES: u64 = 1 << 4;
/// RNIC feature: the device-wide counters exist.
pub const FEATURE_DEVICE_COUNTERS: u64 = 1 << 5;
/// RNIC feature: every vport is an RDMA port.
pub const FEATURE_MULTI_PORT: u64 = 1 << 6;

const MAX_PORTS: u8 = 16;

/// The keys of `--config`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub ports: u8,
    pub feature_flags: u64,
    pub command_timeout_ms: Option<u32>,
    pub strict_cq_doorbells: bool,
    pub ud_flush_cqes: bool,
    pub trace_wqes: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            ports: 1,
            feature_flags: FEATURE_ERROR_CQES | FEATURE_DEVICE_COUNTERS | FEATURE_MULTI_PORT,
            command_timeout_ms: None,
            strict_cq_doorbells: false,
            ud_flush_cqes: false,
            trace_wqes: false,
        }
    }
}

impl Config {
    /// The defaults, changed by a JSON object.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::default().with(serde_json::from_str(text).map_err(|error| error.to_string())?)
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
        Ok(config)
    }
}
