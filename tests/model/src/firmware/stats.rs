// SPDX-License-Identifier: GPL-2.0

//! Commands that read counters. A reply's field has the value of the counter of its name.

use super::eth::ETH;
use super::message::{plain, reserved, Message};
use super::rnic::{adapter, ADAPTER, RNIC};
use super::{require, Command, Outcome};
use crate::config::FEATURE_DEVICE_COUNTERS;
use crate::nic::Nic;

/// The opcode that mana.ko sends on a timer.
pub const PERIODIC: u32 = 0x2_0002;

pub const COMMANDS: &[Command] = &[
    Command {
        opcode: PERIODIC,
        name: "query_stats",
        versions: &[(1, 2)],
        request: &[plain("wanted", 8)],
        reply: &[
            plain("reported", 8),
            plain("rx_discards_no_wqe", 8),
            plain("rx_vport_disabled", 8),
            plain("eth_rx_bytes", 8),
            plain("rx_unicast_packets", 8),
            plain("rx_unicast_bytes", 8),
            plain("rx_broadcast_packets", 8),
            plain("rx_broadcast_bytes", 8),
            plain("rx_multicast_packets", 8),
            plain("rx_multicast_bytes", 8),
            reserved(64),
            plain("tx_mtu_violations", 8),
            plain("tx_invalid_oob", 8),
            plain("eth_tx_bytes", 8),
            plain("tx_unicast_packets", 8),
            plain("tx_unicast_bytes", 8),
            plain("tx_broadcast_packets", 8),
            plain("tx_broadcast_bytes", 8),
            plain("tx_multicast_packets", 8),
            plain("tx_multicast_bytes", 8),
            plain("tx_gdma_errors", 8),
        ],
        run: query_eth,
        ..ETH
    },
    Command {
        opcode: 0x2_000c,
        name: "query_phy_stats",
        request: &[plain("wanted", 8)],
        // The model has no physical port, so these 50 stay zero.
        reply: &[plain("reported", 8), reserved(400)],
        run: query_eth,
        ..ETH
    },
    Command {
        opcode: 0x3_0022,
        name: "query_port_counters",
        versions: &[(1, 2)],
        request: &[ADAPTER],
        reply: &[
            plain("requester_timeout", 8),
            plain("requester_oos_nak", 8),
            plain("requester_rnr_nak", 8),
            plain("responder_rnr_nak", 8),
            plain("responder_oos", 8),
            plain("responder_dup_request", 8),
            plain("requester_implicit_nak", 8),
            plain("requester_readresp_psn_mismatch", 8),
            plain("nak_inv_req", 8),
            plain("nak_access_error", 8),
            plain("nak_opp_error", 8),
            plain("nak_inv_read", 8),
            plain("responder_local_len_error", 8),
            plain("requester_local_prot_error", 8),
            plain("responder_rem_access_error", 8),
            plain("responder_local_qp_error", 8),
            plain("responder_malformed_wqe", 8),
            plain("general_hw_error", 8),
            plain("requester_rnr_nak_retries_exceeded", 8),
            plain("requester_retries_exceeded", 8),
            plain("total_fatal_error", 8),
            plain("received_cnps", 8),
            plain("num_qps_congested", 8),
            plain("rate_inc_events", 8),
            plain("num_qps_recovered", 8),
            plain("current_rate", 8),
            plain("dup_rx_requests", 8),
            plain("tx_bytes", 8),
            plain("rx_bytes", 8),
            plain("rx_send_requests", 8),
            plain("rx_write_requests", 8),
            plain("rx_read_requests", 8),
            plain("tx_packets", 8),
            plain("rx_packets", 8),
        ],
        run: query_rnic,
        ..RNIC
    },
    Command {
        opcode: 0x3_0023,
        name: "query_device_counters",
        request: &[ADAPTER],
        reply: &[
            plain("sent_cnps", 4),
            plain("received_ecns", 4),
            reserved(4),
            plain("received_cnp_count", 4),
            plain("qp_congested_events", 4),
            plain("qp_recovered_events", 4),
            plain("rate_inc_events", 4),
            reserved(4),
        ],
        run: |nic, request, reply| {
            require(
                nic.config.feature_flags & FEATURE_DEVICE_COUNTERS != 0,
                "the feature is not offered",
            )?;
            query_rnic(nic, request, reply)
        },
        ..RNIC
    },
];

fn fill(nic: &Nic, reply: &mut Message) {
    for (name, &value) in &nic.counters.0 {
        if reply.has(name) {
            reply.set(name, value);
        }
    }
}

fn query_eth(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    reply.set("reported", request.u64("wanted"));
    fill(nic, reply);
    Ok(())
}

fn query_rnic(nic: &mut Nic, request: &Message, reply: &mut Message) -> Outcome {
    adapter(nic, request)?;
    fill(nic, reply);
    Ok(())
}
