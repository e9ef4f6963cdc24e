// SPDX-License-Identifier: GPL-2.0

//! The questions that `docs/model.md` and `docs/kernel-rc.md` leave open.
//!
//! Each has QPs of its own. A request that is meant to fail names only this process's QPs and keys.

mod acks;
mod errors;
mod failures;
mod mmq;
mod objects;
mod rings;

pub use errors::writes_error_cqes;

use crate::error::Error;
use crate::findings::Step;
use crate::json::Json;
use crate::verbs::qp::QpKind;

/// The format of the RC QPs that the questions are asked of.
pub const WQE_FORMAT: Step<Json> = ("wqe_format", |rnic| match rnic.rc_kind() {
    QpKind::KernelRc => Ok("kernel".into()),
    _ => Ok("rdma-core".into()),
});

/// The questions for which the model has a key.
pub const KEYS: &[Step<Json>] = &[
    ("acks", acks::acks),
    ("nak_cqes", acks::nak_cqes),
    ("ack_before_error", errors::ack_before_error),
    ("flush_cqes", errors::flush_cqes),
    ("flush_psn", errors::flush_psn),
    ("read_error_cqes", errors::read_error_cqes),
    ("refuse_err_to_err", errors::refuse_err_to_err),
    ("unsignalled_mmq_cqes", mmq::unsignalled_mmq_cqes),
    ("strict_cq_doorbells", rings::strict_cq_doorbells),
    ("reset_positions", rings::reset_positions),
];

/// The questions for which the model has one fixed answer.
pub const OBSERVATIONS: &[Step<Json>] = &[
    ("ack_cqe", acks::ack_cqe),
    ("psn_arming_is_one_shot", acks::psn_arming_is_one_shot),
    ("send_out_of_range", failures::send_out_of_range),
    ("receive_too_short", failures::receive_too_short),
    ("receive_without_access", failures::receive_without_access),
    ("write_without_access", failures::write_without_access),
    ("rnr_retries_exceeded", failures::rnr_retries_exceeded),
    ("retries_exceeded", failures::retries_exceeded),
    ("leaves_err_without_reset", errors::leaves_err_without_reset),
    ("rdma_core_rings_restart", rings::rdma_core_rings_restart),
    ("local_inv_of_a_window", mmq::local_inv_of_a_window),
    ("local_inv_of_a_user_mr", mmq::local_inv_of_a_user_mr),
    ("send_with_inv_of_a_window", mmq::send_with_inv_of_a_window),
    ("mmq_fence_waits_for_sends", mmq::fence_waits_for_sends),
    ("rkey_is_lkey", objects::rkey_is_lkey),
    ("keys_are_reused", objects::keys_are_reused),
    ("qp_numbers_are_reused", objects::qp_numbers_are_reused),
    (
        "takes_more_than_max_qp_wr",
        objects::takes_more_than_max_qp_wr,
    ),
];

/// The device has answered, but in a way that the model cannot be configured for.
fn no_such_variant(behaviour: impl std::fmt::Display) -> Error {
    Error::Skipped(format!("the model has no variant in which {behaviour}"))
}
