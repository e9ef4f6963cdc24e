// SPDX-License-Identifier: GPL-2.0

//! The device's limits and features, under the model's keys.
//!
//! The Rust driver's `adapter_caps` has the firmware's own numbers. Without it, they come from
//! `ibv_query_device`, or from trying.

use std::ops::RangeInclusive;

use crate::error::{is_accepted, Error, Result};
use crate::findings::Step;
use crate::json::Json;
use crate::loopback::{feature, Rnic, NO_ADAPTER_CAPS};
use crate::questions::writes_error_cqes;
use crate::verbs::cq::{Cq, MIN_CQ_ENTRIES};
use crate::verbs::qp::{QpCap, QpKind};

/// The largest CQ that is tried. It pins 64 MiB for a moment.
const MAX_CQ_ENTRIES: u32 = 1 << 20;
// What the largest WQEs hold.
const MAX_SEND_SGE: u32 = 30;
const MAX_RECV_SGE: u32 = 15;

pub const KEYS: &[Step<Json>] = &[
    ("ports", |rnic| Ok(rnic.device.vports().into())),
    ("vport_queues", vport_queues),
    ("max_qp_wr", |rnic| Ok(rnic.attr.max_qp_wr.into())),
    ("max_cq_entries", max_cq_entries),
    ("max_qp_count", |rnic| Ok(rnic.attr.max_qp.into())),
    ("max_cq_count", |rnic| Ok(rnic.attr.max_cq.into())),
    ("max_mr_count", |rnic| Ok(rnic.attr.max_mr.into())),
    ("max_pd_count", |rnic| Ok(rnic.attr.max_pd.into())),
    ("mw_count", mw_count),
    ("max_inbound_read_limit", |rnic| {
        Ok(rnic.attr.max_qp_rd_atom.into())
    }),
    ("max_outbound_read_limit", |rnic| {
        Ok(rnic.attr.max_qp_init_rd_atom.into())
    }),
    ("max_send_sge_count", |rnic| {
        let cap = |max_send_sge| QpCap {
            max_send_sge,
            ..QpCap::SMALL
        };
        max_sge(rnic, "max_send_sge_count", MAX_SEND_SGE, cap)
    }),
    ("max_recv_sge_count", |rnic| {
        let cap = |max_recv_sge| QpCap {
            max_recv_sge,
            ..QpCap::SMALL
        };
        max_sge(rnic, "max_recv_sge_count", MAX_RECV_SGE, cap)
    }),
    // Last, because it may need a request, which may time out.
    ("feature_flags", feature_flags),
];

/// Finds the largest of `values` for which the firmware accepts `create`. It tries the largest
/// first, since each refusal leaves a line in the kernel log.
fn largest_accepted<T>(
    values: RangeInclusive<u32>,
    create: impl Fn(u32) -> Result<T>,
) -> Result<u32> {
    let (smallest, mut candidate) = values.into_inner();
    let (mut accepted, mut refused) = (smallest, candidate + 1);
    while candidate > accepted {
        if is_accepted(create(candidate))? {
            accepted = candidate;
        } else {
            refused = candidate;
        }
        candidate = (accepted + refused) / 2;
    }
    if accepted == smallest {
        create(smallest)?;
    }
    Ok(accepted)
}

fn max_cq_entries(rnic: &Rnic) -> Result<Json> {
    let exponents = MIN_CQ_ENTRIES.ilog2()..=MAX_CQ_ENTRIES.ilog2();
    let exponent = largest_accepted(exponents, |exponent| {
        Cq::new(rnic.context, 1 << exponent, None)
    })?;
    Ok(Json::Number(1 << exponent))
}

/// `ibv_query_device` gives only the smaller of the two limits on SGEs.
fn max_sge(rnic: &Rnic, name: &str, most: u32, cap: fn(u32) -> QpCap) -> Result<Json> {
    if let Some(reported) = rnic.adapter_cap(name).and_then(|value| value.parse().ok()) {
        return Ok(Json::Number(reported));
    }
    // One more than fits, to tell a limit of `most` from none.
    match largest_accepted(1..=most + 1, |sges| rnic.qp(QpKind::Rc, cap(sges), None))? {
        sges if sges > most => Err(Error::Skipped(format!(
            "the firmware accepts {sges} SGEs, which no WQE holds, so trying shows no limit"
        ))),
        sges => Ok(sges.into()),
    }
}

/// The C driver always reports 0.
fn mw_count(rnic: &Rnic) -> Result<Json> {
    if rnic.attr.max_mw == 0 && rnic.adapter_caps.is_empty() {
        return Err(Error::Skipped(NO_ADAPTER_CAPS.into()));
    }
    Ok(rnic.attr.max_mw.into())
}

fn vport_queues(rnic: &Rnic) -> Result<Json> {
    let read = |file| rnic.device.mana_debugfs(file)?.parse::<u32>().ok();
    let limits = read("vport0/max_sq").zip(read("vport0/max_rq"));
    let unreadable = || Error::Skipped("it needs mana.ko's files in debugfs".into());
    limits
        .map(|(max_sq, max_rq)| max_sq.min(max_rq).into())
        .ok_or_else(unreadable)
}

/// Without `adapter_caps`, gives the bits whose effect a process can see.
fn feature_flags(rnic: &Rnic) -> Result<Json> {
    if let Some(flags) = rnic.feature_flags() {
        return Ok(Json::Number(flags));
    }
    let effects = [
        (feature::CLIENT_ERROR_CQE, writes_error_cqes(rnic)?),
        (feature::DEV_COUNTERS, rnic.device.has_device_counters()),
        // With one vport this bit has no effect, and counts as set.
        (
            feature::MULTI_PORTS,
            rnic.device.rdma_ports() == rnic.device.vports(),
        ),
        (feature::POW2_RC_SQ, rnic.context.has_pow2_rc_sq),
    ];
    Ok(Json::Number(
        effects
            .iter()
            .filter(|(_, is_seen)| *is_seen)
            .map(|(bit, _)| bit)
            .sum(),
    ))
}

#[cfg(test)]
mod tests {
    use super::{largest_accepted, Error};

    #[test]
    fn the_search_finds_every_limit_and_fails_if_all_is_refused() {
        for limit in 0..=31 {
            let create = |value| {
                (value <= limit)
                    .then_some(())
                    .ok_or(Error::Refused("create"))
            };
            let expected = (limit > 0).then_some(limit.min(30));
            assert_eq!(largest_accepted(1..=30, create).ok(), expected);
        }
    }
}
