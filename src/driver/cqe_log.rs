// SPDX-License-Identifier: GPL-2.0

//! The log lines for the CQEs of kernel CQs that are not plain successes.
//!
//! This runs inside `poll_cq`, which must not panic, so it formats only integers and strings.

use gdma::{
    hw::{status::vendor_err_name, Side},
    wc::{CqeProblem, CqeReport},
};
use kernel::{fmt, prelude::*};

use crate::incident::{Incident, IncidentLog};

/// `qp_num` is `None` if the CQ has no work queue with the CQE's id.
pub(super) fn report_cqe(log: &IncidentLog, qp_num: Option<u32>, report: CqeReport) {
    let (cq_id, wq_id, cqe_type) = (report.cq_id.get(), report.wq_id, report.cqe_type);
    let [w0, w1, w2, w3, w4] = report.words;
    let side = match report.side {
        Side::Send => "SQ",
        Side::Recv => "RQ",
    };
    let line = |incident, what: fmt::Arguments<'_>| {
        let log_with_prefix = |qp: fmt::Arguments<'_>| {
            log.report(
                incident,
                fmt!(
                    "{qp}{side} {wq_id}, CQ {cq_id}: {what} \
                 ({cqe_type} CQE {w0:x} {w1:x} {w2:x} {w3:x} {w4:x})"
                ),
            );
        };
        match qp_num {
            Some(qp_num) => log_with_prefix(fmt!("QP {qp_num}, ")),
            None => log_with_prefix(fmt!("")),
        }
    };
    match report.problem {
        CqeProblem::Failed(code) => {
            line(
                Incident::ErrorCqe,
                fmt!("failed with {} ({code:#x})", vendor_err_name(code)),
            );
        }
        CqeProblem::TooLong => line(
            Incident::ErrorCqe,
            fmt!("received more than its buffers hold"),
        ),
        CqeProblem::UnknownQueue => line(
            Incident::DroppedCqe,
            fmt!("dropped a CQE for an unknown queue"),
        ),
        CqeProblem::NoMatchingWr => line(
            Incident::DroppedCqe,
            fmt!("dropped a CQE that matches no WR"),
        ),
        CqeProblem::Stale => line(Incident::StaleCqe, fmt!("dropped a stale CQE")),
    }
}
