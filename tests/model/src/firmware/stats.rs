// SPDX-License-Identifier: GPL-2.0

//! The commands that read counters. Each reply field gets the value of the counter with its name.

use super::adapter::{find_adapter, ADAPTER, RNIC_DEFAULTS};
use super::message::{plain, reserved, Message};
use super::vport::ETH_DEFAULTS;
use super::{opcode, require, Command, CommandResult};
use crate::feature;
use crate::nic::Nic;

pub const COMMANDS: &[Command] = &[
    Command {
        // `struct mana_query_gf_stat_req`, `struct mana_query_gf_stat_resp`.
        opcode: opcode::MANA_QUERY_GF_STAT,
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
        ..ETH_DEFAULTS
    },
    Command {
        // `struct mana_query_phy_stat_req`, `struct mana_query_phy_stat_resp`.
        opcode: opcode::MANA_QUERY_PHY_STAT,
        name: "query_phy_stats",
        request: &[plain("wanted", 8)],
        // The model has no physical port, so all 50 counters are zero.
        reply: &[plain("reported", 8), reserved(400)],
        run: query_eth,
        ..ETH_DEFAULTS
    },
    Command {
        // `struct mana_rnic_query_vf_cntrs_req`, `struct mana_rnic_query_vf_cntrs_resp`.
        opcode: opcode::MANA_IB_QUERY_VF_COUNTERS,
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
        ..RNIC_DEFAULTS
    },
    Command {
        // `struct mana_rnic_query_device_cntrs_req`, `struct mana_rnic_query_device_cntrs_resp`.
        opcode: opcode::MANA_IB_QUERY_DEVICE_COUNTERS,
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
                nic.config.offers(feature::DEV_COUNTERS),
                "the feature is not offered",
            )?;
            query_rnic(nic, request, reply)
        },
        ..RNIC_DEFAULTS
    },
];

fn fill_counters(nic: &Nic, reply: &mut Message) {
    for (name, &value) in &nic.counters.0 {
        if reply.has(name) {
            reply.set(name, value);
        }
    }
}

fn query_eth(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    reply.set("reported", request.u64("wanted"));
    fill_counters(nic, reply);
    Ok(())
}

fn query_rnic(nic: &mut Nic, request: &Message, reply: &mut Message) -> CommandResult {
    find_adapter(nic, request)?;
    fill_counters(nic, reply);
    Ok(())
}
