// SPDX-License-Identifier: GPL-2.0

//! The counters of the RNIC and of the driver. Their names are ABI, including the misspelled ones.

use gdma::hw::cmd::rnic::{Features, QueryDeviceCounters, QueryVfCounters};
use kernel::prelude::*;

use super::device::Device;
use crate::{
    incident::Incident,
    rdma::hw_stats::{StatDesc, StatsRead, StatsScope},
};

macro_rules! counters {
    ($($name:literal,)*) => {
        [$(StatDesc::new($name),)*]
    };
}

const FIRMWARE_PORT_COUNTERS: usize = 34;

/// In the order of the firmware's reply, and then in that of [`Incident`].
static PORT: [StatDesc; FIRMWARE_PORT_COUNTERS + Incident::COUNT] = counters![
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
    c"driver_failed_commands",
    c"driver_bad_replies",
    c"driver_held_buffers",
    c"driver_error_cqes",
    c"driver_dropped_cqes",
    c"driver_cq_overruns",
    c"driver_eq_overruns",
    c"driver_fatal_events",
    c"driver_gsi_restarts",
    c"driver_stale_cqes",
    c"driver_throttle_events",
    c"driver_unknown_events",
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

pub(super) fn descs(device: &Device, scope: StatsScope) -> &'static [StatDesc] {
    match scope {
        StatsScope::Port if device.is_rnic() => &PORT,
        StatsScope::Port => PORT.get(FIRMWARE_PORT_COUNTERS..).unwrap_or_default(),
        StatsScope::Device if device.features().has(Features::DEV_COUNTERS) => &DEVICE,
        StatsScope::Device => &[],
    }
}

/// The firmware and the driver count for the device as a whole, so all ports show the same values.
pub(super) fn read(
    device: &Device,
    scope: StatsScope,
    index: usize,
    values: &mut [u64],
) -> Result<StatsRead> {
    if let StatsScope::Device = scope {
        let reply = device
            .fw
            .send(&QueryDeviceCounters(device.rnic()?.adapter))?;
        let [sent_cnps, ecns, _, cnps, congested, recovered, rate_inc, _] = reply;
        store(
            values,
            [sent_cnps, ecns, cnps, congested, recovered, rate_inc].map(u64::from),
        );
        return Ok(StatsRead::All);
    }
    let (of_firmware, of_driver) = values
        .split_last_chunk_mut::<{ Incident::COUNT }>()
        .ok_or(EINVAL)?;
    store(of_driver, device.fw.mdev.log.counts());
    match &device.rnic {
        // The driver's counts matter most when the firmware does not answer.
        Some(_) if (FIRMWARE_PORT_COUNTERS..PORT.len()).contains(&index) => {
            return Ok(StatsRead::OnlyIndex);
        }
        Some(rnic) => store(of_firmware, device.fw.send(&QueryVfCounters(rnic.adapter))?),
        None => {}
    }
    Ok(StatsRead::All)
}

fn store(values: &mut [u64], read: impl IntoIterator<Item = u64>) {
    for (value, read) in values.iter_mut().zip(read) {
        *value = read;
    }
}
