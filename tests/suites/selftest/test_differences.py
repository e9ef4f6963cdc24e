# SPDX-License-Identifier: GPL-2.0
"""The selftest gets as much as it can out of a device that differs from the model's guesses."""

import pytest

from harness import workloads
from tests.support.mana import FAILED, Feature

from .commands import selftest_without_rping

pytestmark = pytest.mark.bench(cpus=1, driver="rust")

# `enum gdma_mr_type`.
ZERO_BASED, WINDOW_1, WINDOW_2 = 4, 6, 7
# Selects the selftest's QPs in the kernel's format, by the basic units of their WQEs.
FIXED_SIZE_WQES = {"wqe_size": 4}
KERNEL_FORMAT, UC = "RC in the kernel's WQE format", "UC SEND and WRITE"
NO_ACK = "the ACK CQE of the request did not come in 10 s"

# The C driver fails with the first two, and the others change the features or limits.
NOT_HARMLESS = {
    *("longer_replies", "extra_cqes_for_live_queues"),
    *("old_reply_versions", "unknown_feature_bits", "understated_limits"),
}


def ignore_sends(bench, command, **when):
    """The selftest is told a wrong id for the send queue, so its doorbells have no effect."""
    bench.model.request(
        "command_fault", command=command, when=when, count=0, set={"sq_id": 0x123400}
    )


def run_and_clear_faults(guest, model, **options):
    run = selftest_without_rping(guest, **options)
    model.request("clear_faults")
    return run


def test_quirks_naks_kept_positions_and_refused_keys_are_no_problem(guest, model, reconfigure):
    quirks = sorted(set(model.request("quirks")) - NOT_HARMLESS)
    config = reconfigure({"feature_flags": int(Feature.ALL), "nak_cqes": "disarm"})
    model.request("configure", quirks=quirks)
    model.request("ring_fault", kind="kept_positions")
    for kind in (ZERO_BASED, WINDOW_1, WINDOW_2):
        model.request(
            "command_fault", command="create_mr", when={"type": kind}, count=0, status=FAILED
        )
    run = run_and_clear_faults(guest, model)
    model.request("configure", quirks=[])

    assert run.status == 0, run.output
    assert model.request("quirks")["extra_cqes_for_no_queue"]
    differences = {"reset_positions": "keep", "flush_cqes": ["send", "recv"]}
    assert differences.items() <= run.keys.items() <= {**config, **differences}.items()
    assert run.observed["wqe_format"] == "kernel"
    assert not run.observed["rdma_core_rings_restart"]
    assert "the firmware refused ibv_reg_mr" in run.observed["skipped"]["zero-based MRs"]
    for step in ("memory windows", "unsignalled_mmq_cqes"):
        assert "the firmware refused ibv_alloc_mw" in run.observed["skipped"][step]


@pytest.mark.long
def test_questions_do_without_the_kernels_format_if_it_fails(guest, model, reconfigure):
    reconfigure({"feature_flags": int(Feature.ALL)})
    model.request(
        "command_fault", command="create_rc_qp", when=FIXED_SIZE_WQES, count=0, status=FAILED
    )
    run = run_and_clear_faults(guest, model)

    assert list(run.observed["problems"]) == [KERNEL_FORMAT]
    assert run.observed["wqe_format"] == "rdma-core"
    assert run.keys["acks"] == "coalesced"
    assert "WQE format has failed" in run.observed["skipped"]["reset_positions"]


@pytest.mark.parametrize(
    ("kind", "check", "why"),
    [
        ("reduced_offsets", "rings that wrap", "the receive at 4128 has rx_wqe_offset 32, so"),
        pytest.param("no_straddling", "rings that wrap", "with error", marks=pytest.mark.long),
        pytest.param("wrong_queue", "RC SEND", "with type 3 for read", marks=pytest.mark.long),
    ],
    ids=["reduced_offsets", "no_straddling", "wrong_queue"],
)
def test_a_faulty_receive_ring_is_a_problem(guest, model, kind, check, why):
    model.request("ring_fault", kind=kind)
    run = run_and_clear_faults(guest, model)
    assert run.status == 1
    assert why in run.observed["problems"][check]


@pytest.mark.long
@pytest.mark.bench(driver="c")
def test_a_limit_on_sges_that_trying_does_not_find_is_skipped(guest, model):
    usual = model.request("configure")
    model.request("configure", max_send_sge_count=100)
    run = selftest_without_rping(guest)
    model.request("configure", **usual)

    assert "accepts 31 SGEs" in run.observed["skipped"]["max_send_sge_count"]
    assert run.keys["max_recv_sge_count"] == usual["max_recv_sge_count"]


@pytest.mark.long
def test_it_goes_on_after_time_outs_while_rc_works(bench, guest, model, reconfigure):
    reconfigure({"feature_flags": int(Feature.ALL)})
    ignore_sends(bench, "create_rc_qp", **FIXED_SIZE_WQES)
    ignore_sends(bench, "create_uc_qp")
    bench.expect_violation("there is no such queue")
    run = run_and_clear_faults(guest, model)

    assert run.observed["problems"] == {
        KERNEL_FORMAT: NO_ACK,
        UC: "the CQE of the request did not come in 10 s",
    }
    assert run.observed["wqe_format"] == "rdma-core"
    assert {"acks", "flush_cqes"} <= run.keys.keys()
    assert "takes_more_than_max_qp_wr" in run.observed


@pytest.mark.long
@pytest.mark.parametrize(
    ("deadline", "why"),
    [(3600, "the device has stopped answering"), (0, "the run would exceed its --deadline of 0 s")],
    ids=["silence", "deadline"],
)
def test_it_gives_up_but_has_the_limits(bench, guest, model, deadline, why):
    ignore_sends(bench, "create_rc_qp")
    bench.expect_violation("there is no such queue")
    run = run_and_clear_faults(guest, model, deadline=deadline)

    assert run.status == 1
    assert run.observed["problems"] == {"RC SEND": NO_ACK}
    assert run.observed["skipped"]["acks"] == why
    assert {"max_qp_wr", "max_cq_entries", "feature_flags"} <= run.keys.keys()
    workloads.rping(guest, guest)
