// SPDX-License-Identifier: GPL-2.0

//! The hardware counters of the RNIC. Their names are ABI, including the misspelled ones.

use gdma::hw::cmd::rnic::{Features, QueryDeviceCounters, QueryVfCounters};
use kernel::prelude::*;

use super::rnic::Rnic;
use crate::rdma::hw_stats::{StatDesc, StatsScope};

macro_rules! counters {
    ($($name:literal,)*) => {
        [$(StatDesc::new($name),)*]
    };
}

/// In the order of the firmware's reply.
static PORT: [StatDesc; 34] = counters![
    c"requester_timeout",
    c"requester_oos_nak",
    c"requester_rnr_nak",
    c"responder_rnr_nak",
    c"responder_oos",
    c"responder_dup_request",
    c"requester_implicit_nak",
    c"requester_readresp_psn_mismatch",
    c"nak_inv_req",
    c"nak_access_error",
    c"nak_opp_error",
    c"nak_inv_read",
    c"responder_local_len_error",
    c"requestor_local_prot_error",
    c"responder_rem_access_error",
    c"responder_local_qp_error",
    c"responder_malformed_wqe",
    c"general_hw_error",
    c"requester_rnr_nak_retries_exceeded",
    c"requester_retries_exceeded",
    c"total_fatal_error",
    c"received_cnps",
    c"num_qps_congested",
    c"rate_inc_events",
    c"num_qps_recovered",
    c"current_rate",
    c"dup_rx_requests",
    c"tx_bytes",
    c"rx_bytes",
    c"rx_send_requests",
    c"rx_write_requests",
    c"rx_read_requests",
    c"tx_packets",
    c"rx_packets",
];

/// In the order of the firmware's reply, without its reserved words.
static DEVICE: [StatDesc; 6] = counters![
    c"sent_cnps",
    c"received_ecns",
    c"received_cnp_count",
    c"qp_congested_events",
    c"qp_recovered_events",
    c"rate_inc_events",
];

pub(super) fn descs(rnic: &Rnic, scope: StatsScope) -> &'static [StatDesc] {
    match scope {
        StatsScope::Port => &PORT,
        StatsScope::Device if rnic.features.has(Features::DEV_COUNTERS) => &DEVICE,
        StatsScope::Device => &[],
    }
}

/// The firmware counts for the adapter as a whole, so all ports show the same values.
pub(super) fn read(rnic: &Rnic, scope: StatsScope, values: &mut [u64]) -> Result {
    let mut store = |read: &[u64]| {
        values
            .iter_mut()
            .zip(read)
            .for_each(|(value, read)| *value = *read)
    };
    match scope {
        StatsScope::Port => store(&rnic.fw.send(&QueryVfCounters(rnic.adapter))?),
        StatsScope::Device => {
            let reply = rnic.fw.send(&QueryDeviceCounters(rnic.adapter))?;
            let [sent_cnps, ecns, _, cnps, congested, recovered, rate_inc, _] = reply;
            store(&[sent_cnps, ecns, cnps, congested, recovered, rate_inc].map(u64::from));
        }
    }
    Ok(())
}
