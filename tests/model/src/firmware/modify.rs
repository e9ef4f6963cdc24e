// SPDX-License-Identifier: GPL-2.0

//! The command that changes a QP's state and attributes.

use super::message::{id, plain, reserved, Message};
use super::qp::{find_qp, MAX_READS, QP};
use super::rnic::{adapter, typed_address, ADAPTER, RNIC};
use super::{allow, misuse, require, Command, Outcome, Refusal};
use crate::bits::reversed;
use crate::nic::Nic;
use crate::rdma::{Path, Psn, State, ROCE_PORT};

/// The bits of `enum ib_qp_attr_mask`.
mod mask {
    pub const STATE: u64 = 1 << 0;
    pub const ACCESS: u64 = 1 << 3;
    pub const QKEY: u64 = 1 << 6;
    pub const PATH: u64 = 1 << 7;
    pub const MTU: u64 = 1 << 8;
    pub const TIMEOUT: u64 = 1 << 9;
    pub const RETRIES: u64 = 1 << 10;
    pub const RNR_RETRIES: u64 = 1 << 11;
    pub const RQ_PSN: u64 = 1 << 12;
    pub const READS_OUT: u64 = 1 << 13;
    pub const RNR_TIMER: u64 = 1 << 15;
    pub const SQ_PSN: u64 = 1 << 16;
    pub const READS_IN: u64 = 1 << 17;
    pub const DEST_QP: u64 = 1 << 20;
}

pub const COMMANDS: &[Command] = &[Command {
    opcode: 0x3_000d,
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
    ..RNIC
}];

fn parse_path(nic: &mut Nic, request: &Message) -> Outcome<Path> {
    let source = typed_address(request, "source_ip", "source_type")?;
    let source_mac = reversed::<6>(request.slice("source_mac"));
    let adapter = adapter(nic, request)?;
    if !adapter.past_addresses.contains(&source) {
        return Err(misuse(format!(
            "source address {source} was never configured"
        )));
    }
    allow(adapter.addresses.contains(&source))?;
    require(
        nic.objects
            .vports
            .iter()
            .any(|vport| vport.mac == source_mac),
        "the source MAC address is no vport's",
    )?;
    require(
        request.u32("dest_port") == ROCE_PORT,
        "the destination port is not RoCE's",
    )?;
    require(request.u32("dscp") < 64, "the DSCP has more than six bits")?;
    Ok(Path {
        source,
        // The user chooses this one, and may choose the wrong family.
        dest: typed_address(request, "dest_ip", "dest_type").map_err(|_| Refusal::Denied)?,
        dest_mac: reversed(request.slice("dest_mac")),
        hop_limit: request.u32("hop_limit") as u8,
        dscp: request.u32("dscp") as u8,
    })
}

fn modify_qp(nic: &mut Nic, request: &Message, _: &mut Message) -> Outcome {
    let number = find_qp(nic, request)?;
    let given = |bit: u64, name: &str| (request.u64("mask") & bit != 0).then(|| request.u32(name));
    let (old_state, mut attributes) = (nic.qp(number).state, nic.qp(number).attributes);

    let state = given(mask::STATE, "state")
        .map_or(Some(old_state), State::from_verbs)
        .ok_or(Refusal::Denied)?;
    allow(old_state.may_become(state))?;
    allow(!(nic.config.refuse_err_to_err && old_state == State::Err && state == State::Err))?;
    if request.u64("mask") & mask::PATH != 0 {
        attributes.path = Some(parse_path(nic, request)?);
    }
    if let Some(mtu) = given(mask::MTU, "path_mtu") {
        allow((1..=5).contains(&mtu))?;
        attributes.mtu = 128 << mtu;
    }
    for (bit, name) in [
        (mask::READS_OUT, "max_rd_atomic"),
        (mask::READS_IN, "max_dest_rd_atomic"),
    ] {
        allow(given(bit, name).is_none_or(|reads| reads <= MAX_READS))?;
    }
    for (bit, name, width, attribute) in [
        (mask::ACCESS, "access", 32, &mut attributes.access),
        (mask::QKEY, "qkey", 32, &mut attributes.qkey),
        (mask::DEST_QP, "dest_qp", 24, &mut attributes.dest_qp),
        (mask::TIMEOUT, "timeout", 5, &mut attributes.timeout),
        (mask::RETRIES, "retry_count", 3, &mut attributes.retries),
        (
            mask::RNR_RETRIES,
            "rnr_retry",
            3,
            &mut attributes.rnr_retries,
        ),
        (
            mask::RNR_TIMER,
            "min_rnr_timer",
            5,
            &mut attributes.rnr_timer,
        ),
    ] {
        if let Some(value) = given(bit, name) {
            *attribute = crate::bits::bits(value, width - 1, 0);
        }
    }

    let qp = nic.qp(number);
    allow(
        state != State::Rtr
            || qp.kind.is_datagram()
            || attributes.path.is_some() && attributes.mtu != 0,
    )?;
    qp.attributes = attributes;
    if let Some(psn) = given(mask::RQ_PSN, "rq_psn") {
        qp.expected_psn = Psn::new(psn);
    }
    if let Some(psn) = given(mask::SQ_PSN, "sq_psn") {
        qp.requester.start_at(Psn::new(psn));
    }
    nic.move_qp(number, state);
    Ok(())
}
