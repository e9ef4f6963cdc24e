// SPDX-License-Identifier: GPL-2.0

//! The command that changes a QP's state and attributes.

use super::adapter::{find_adapter, parse_gid, ADAPTER, RNIC_DEFAULTS};
use super::message::{id, plain, reserved, Message};
use super::qp::{find_qp, QP};
use super::{opcode, refuse_unless, require, violation, Command, CommandError, CommandResult};
use crate::bits::reversed;
use crate::nic::Nic;
use crate::objects::MAX_QUEUE_ID;
use crate::rdma::path::{Path, ROCE_V2_UDP_DPORT};
use crate::rdma::qp::QpState;
use crate::rdma::seq_num::SeqNum;

// `enum ib_qp_attr_mask`.
const IB_QP_STATE: u64 = 1 << 0;
const IB_QP_ACCESS_FLAGS: u64 = 1 << 3;
const IB_QP_QKEY: u64 = 1 << 6;
const IB_QP_AV: u64 = 1 << 7;
const IB_QP_PATH_MTU: u64 = 1 << 8;
const IB_QP_TIMEOUT: u64 = 1 << 9;
const IB_QP_RETRY_CNT: u64 = 1 << 10;
const IB_QP_RNR_RETRY: u64 = 1 << 11;
const IB_QP_RQ_PSN: u64 = 1 << 12;
const IB_QP_MAX_QP_RD_ATOMIC: u64 = 1 << 13;
const IB_QP_MIN_RNR_TIMER: u64 = 1 << 15;
const IB_QP_SQ_PSN: u64 = 1 << 16;
const IB_QP_MAX_DEST_RD_ATOMIC: u64 = 1 << 17;
const IB_QP_DEST_QPN: u64 = 1 << 20;

// `enum ib_mtu`.
const IB_MTU_256: u32 = 1;
const IB_MTU_4096: u32 = 5;

// The widths that InfiniBand gives these attributes. The model ignores higher bits.
const TIMER_MASK: u32 = 0x1f;
const RETRY_MASK: u32 = 0x7;

const MAX_DSCP: u32 = 63;

pub const COMMANDS: &[Command] = &[Command {
    // `struct mana_rnic_set_qp_state_req`.
    opcode: opcode::MANA_IB_SET_QP_STATE,
    name: "modify_qp",
    versions: &[(3, 1)],
    request: &[
        ADAPTER,
        QP,
        plain("mask", 8),
        plain("state", 4),
        plain("path_mtu", 4),
        plain("rq_psn", 4),
        plain("sq_psn", 4),
        id("dest_qp", "rq_id"),
        plain("max_dest_rd_atomic", 4),
        plain("retry_count", 4),
        plain("rnr_retry", 4),
        plain("min_rnr_timer", 4),
        plain("rate_limit", 4),
        plain("source_ip", 16),
        plain("dest_ip", 16),
        plain("source_mac", 6),
        plain("dest_mac", 6),
        plain("source_type", 1),
        plain("dest_type", 1),
        plain("hop_limit", 1),
        plain("dscp", 1),
        plain("source_port", 2),
        plain("dest_port", 2),
        plain("flow_label", 4),
        reserved(8),
        plain("qkey", 4),
        plain("access", 4),
        plain("timeout", 1),
        plain("max_rd_atomic", 1),
        reserved(6),
    ],
    run: modify_qp,
    ..RNIC_DEFAULTS
}];

/// Parses the request's `struct mana_ib_ah_attr`.
fn parse_path(nic: &mut Nic, request: &Message) -> CommandResult<Path> {
    let sgid = parse_gid(request, "source_ip", "source_type")?;
    let smac = reversed::<6>(request.slice("source_mac"));
    let adapter = find_adapter(nic, request)?;
    if !adapter.past_addresses.contains(&sgid) {
        return Err(violation(format!(
            "source address {sgid} was never configured"
        )));
    }
    refuse_unless(adapter.addresses.contains(&sgid))?;
    require(
        nic.objects.vports.iter().any(|vport| vport.mac == smac),
        "the source MAC address is no vport's",
    )?;
    require(
        request.u32("dest_port") == ROCE_V2_UDP_DPORT,
        "the destination port is not RoCE's",
    )?;
    require(
        request.u32("dscp") <= MAX_DSCP,
        "the DSCP has more than six bits",
    )?;
    Ok(Path {
        sgid,
        // The user chooses the destination, so a wrong address type is not the driver's fault.
        dgid: parse_gid(request, "dest_ip", "dest_type").map_err(|_| CommandError::Refused)?,
        dmac: reversed(request.slice("dest_mac")),
        hop_limit: request.u32("hop_limit") as u8,
        dscp: request.u32("dscp") as u8,
    })
}

fn modify_qp(nic: &mut Nic, request: &Message, _: &mut Message) -> CommandResult {
    let qpn = find_qp(nic, request)?;
    let field_if_masked =
        |bit: u64, name: &str| (request.u64("mask") & bit != 0).then(|| request.u32(name));
    let (old_state, mut attr) = (nic.qp(qpn).state, nic.qp(qpn).attr);

    let state = field_if_masked(IB_QP_STATE, "state")
        .map_or(Some(old_state), QpState::from_ib_qp_state)
        .ok_or(CommandError::Refused)?;
    refuse_unless(old_state.can_move_to(state))?;
    refuse_unless(
        !(nic.config.refuse_err_to_err && old_state == QpState::Err && state == QpState::Err),
    )?;
    if request.u64("mask") & IB_QP_AV != 0 {
        attr.path = Some(parse_path(nic, request)?);
    }
    if let Some(mtu) = field_if_masked(IB_QP_PATH_MTU, "path_mtu") {
        refuse_unless((IB_MTU_256..=IB_MTU_4096).contains(&mtu))?;
        attr.path_mtu = 256 << (mtu - IB_MTU_256);
    }
    for (bit, name, limit) in [
        (
            IB_QP_MAX_QP_RD_ATOMIC,
            "max_rd_atomic",
            nic.config.max_outbound_read_limit,
        ),
        (
            IB_QP_MAX_DEST_RD_ATOMIC,
            "max_dest_rd_atomic",
            nic.config.max_inbound_read_limit,
        ),
    ] {
        refuse_unless(field_if_masked(bit, name).is_none_or(|reads| reads <= limit))?;
    }
    for (bit, name, valid_bits, attribute) in [
        (
            IB_QP_ACCESS_FLAGS,
            "access",
            u32::MAX,
            &mut attr.qp_access_flags,
        ),
        (IB_QP_QKEY, "qkey", u32::MAX, &mut attr.qkey),
        (IB_QP_DEST_QPN, "dest_qp", MAX_QUEUE_ID, &mut attr.dest_qpn),
        (IB_QP_TIMEOUT, "timeout", TIMER_MASK, &mut attr.timeout),
        (
            IB_QP_RETRY_CNT,
            "retry_count",
            RETRY_MASK,
            &mut attr.retry_cnt,
        ),
        (
            IB_QP_RNR_RETRY,
            "rnr_retry",
            RETRY_MASK,
            &mut attr.rnr_retry,
        ),
        (
            IB_QP_MIN_RNR_TIMER,
            "min_rnr_timer",
            TIMER_MASK,
            &mut attr.min_rnr_timer,
        ),
    ] {
        if let Some(value) = field_if_masked(bit, name) {
            *attribute = value & valid_bits;
        }
    }

    let qp = nic.qp(qpn);
    refuse_unless(
        state != QpState::Rtr
            || qp.qp_type.is_datagram()
            || attr.path.is_some() && attr.path_mtu != 0,
    )?;
    qp.attr = attr;
    if let Some(psn) = field_if_masked(IB_QP_RQ_PSN, "rq_psn") {
        qp.expected_psn = SeqNum::new(psn);
    }
    if let Some(psn) = field_if_masked(IB_QP_SQ_PSN, "sq_psn") {
        qp.requester.start_at(SeqNum::new(psn));
    }
    nic.set_qp_state(qpn, state);
    Ok(())
}
