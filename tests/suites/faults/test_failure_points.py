# SPDX-License-Identifier: GPL-2.0
"""Each firmware command and each allocation of each verb fails in turn."""

import errno
import itertools
from collections import Counter

import pytest

from tests.support.firmware import object_counts, set_features
from tests.support.mana import FAILED, Feature
from tests.support.uverbs import Context
from tests.support.verbs import QpState

from . import create_verbs
from .allocations import allocation_fault, fallible_allocations
from .sweep import command_fault, sweep

callers = pytest.mark.parametrize(
    "verbs", [create_verbs.user_verbs, create_verbs.kernel_verbs], ids=["user", "kernel"]
)


def sweep_create(bench, fault, case):
    """Fails each step of a create, requires that nothing leaks, and returns the failed trials."""
    trials, pinned = [], case.process.pinned()
    before = object_counts(bench)
    for trial in sweep(fault, case.create):
        if trial.value:
            trial.value.destroy()
        after = object_counts(bench)
        left = after - before
        if case.name in ("RSS QP", "raw QP"):
            # Their CQs and WQs get new DMA regions, which last until those are destroyed.
            del left["dma_region"]
        assert not left, f"{case.name}, after {trial.step}"
        before = after
        trials.append(trial)
    assert case.process.pinned() == pinned, case.name
    return trials[:-1]


def sweep_destroy(bench, fault, case, tidy=lambda: None):
    """Fails each step of a destroy, and returns the number of steps.

    The object must be gone after a second attempt and after `tidy`.
    """
    case.create().destroy()
    for nth in itertools.count(1):
        before = object_counts(bench)
        created = case.create()
        trial = fault(nth, created.destroy)
        if trial.error:
            created.destroy()
        tidy()
        assert not object_counts(bench) - before, f"{case.name}, after {trial.step}"
        if not trial.step:
            return nth - 1


def sweep_modify(bench, fault, modify):
    """Fails each step of each transition of the newest QP, and returns the number of faults."""
    faults = 0
    for old, new in itertools.pairwise([*QpState, QpState.RESET]):
        for trial in sweep(fault, lambda new=new: modify(new)):
            assert bench.model.request("qp")["state"] == (old if trial.error else new).name.lower()
            faults += bool(trial.step)
            if trial.step and not trial.error:
                for state in QpState:
                    if state <= old:
                        modify(state)
    return faults


@callers
def test_a_create_fails_cleanly_at_each_command(bench, guest, verbs):
    before, steps = object_counts(bench), Counter()
    for case in verbs(guest):
        trials = sweep_create(bench, command_fault(bench, status=FAILED), case)
        assert all(trial.error for trial in trials), f"{case.name} ignores a failure"
        steps.update(trial.step for trial in trials)
    assert steps["create_cq"] and steps["create_dma_region"]
    assert not object_counts(bench) - before


@callers
def test_a_destroy_that_is_refused_at_any_command_leaves_nothing(bench, guest, verbs):
    before, refusals = object_counts(bench), 0
    for case in verbs(guest):
        other = case.context or Context(case.process, "mana_0")
        # The driver repeats a refused command before its next destroy.
        tidy = lambda other=other: other.pd().destroy()  # noqa: E731
        refusals += sweep_destroy(bench, command_fault(bench, status=FAILED), case, tidy)
    assert refusals
    assert not object_counts(bench) - before


def test_a_refused_modify_changes_nothing(bench, guest):
    # If the firmware refuses ERR for a QP of the kernel, the driver tries RESET.
    fault = command_fault(bench, status=FAILED, count=2)
    for _, modify in create_verbs.modify_verbs(guest):
        assert sweep_modify(bench, fault, modify) >= len(QpState)


def test_a_probe_fails_cleanly_at_each_command(bench, guest):
    before = object_counts(bench)
    for case in create_verbs.probes(guest):
        trials = sweep_create(bench, command_fault(bench, status=FAILED), case)
        # Later commands are for the RDMA core's clients, whose failure does not fail the probe.
        own = itertools.takewhile(
            lambda trial: trial.step not in ("config_ip", "create_pd"), trials
        )
        assert {trial.error and trial.error.errno for trial in own} == {errno.EPROTO}
    assert not object_counts(bench) - before


def test_an_unbind_that_is_refused_at_any_command_leaves_nothing(bench, guest):
    before = object_counts(bench)
    refusals = sum(
        sweep_destroy(bench, command_fault(bench, status=FAILED), case)
        for case in create_verbs.probes(guest)
    )
    assert refusals
    assert not object_counts(bench) - before


@pytest.mark.parametrize(
    "verbs",
    [
        pytest.param(
            lambda guest: create_verbs.user_verbs(guest, "MR", "RSS QP"), id="some of users"
        ),
        pytest.param(create_verbs.user_verbs, id="user", marks=pytest.mark.long),
        pytest.param(create_verbs.kernel_verbs, id="kernel"),
    ],
)
def test_a_create_or_destroy_survives_the_failure_of_each_allocation(bench, guest, verbs):
    # The kernel client's own allocations must not fail, or its reply would be lost.
    with fallible_allocations(guest, near_driver=verbs is create_verbs.kernel_verbs):
        for case in verbs(guest):
            fault = allocation_fault(case.process)
            trials = sweep_create(bench, fault, case)
            errors = {trial.error.errno: trial.step for trial in trials if trial.error}
            if case.name == "table":
                # The RDMA core returns this if it cannot copy the rest of this verb's request.
                errors.pop(errno.EOPNOTSUPP, None)
            assert errors.keys() == {errno.ENOMEM}, f"{case.name}: {errors}"
            sweep_destroy(bench, fault, case)


def test_a_modify_survives_the_failure_of_each_allocation(bench, guest):
    with fallible_allocations(guest, near_driver=False):
        faults = [
            sweep_modify(bench, allocation_fault(process), modify)
            for process, modify in create_verbs.modify_verbs(guest)
        ]
    assert all(faults)


@pytest.mark.long
def test_a_probe_or_unbind_survives_the_failure_of_each_allocation(bench, guest):
    with fallible_allocations(guest, near_driver=True):
        for case in create_verbs.probes(guest):
            fault = allocation_fault(case.process)
            trials = sweep_create(bench, fault, case)
            assert {trial.error.errno for trial in trials if trial.error} == {errno.ENOMEM}
            sweep_destroy(bench, fault, case)


@pytest.fixture
def kernel_rc(guest, model):
    before = model.request("configure")["feature_flags"]
    set_features(guest, model, Feature.ALL)
    yield
    set_features(guest, model, before, parameters="")


@pytest.mark.bench(driver="rust")
def test_kernel_rc_survives_the_refusal_of_each_command(bench, guest, kernel_rc):
    fault = command_fault(bench, status=FAILED)
    for case in create_verbs.kernel_rc_verbs(guest):
        trials = sweep_create(bench, fault, case)
        assert trials and all(trial.error for trial in trials), case.name
        other = Context(case.process, "mana_0")
        assert sweep_destroy(bench, fault, case, lambda other=other: other.pd().destroy())


@pytest.mark.long
@pytest.mark.bench(driver="rust")
def test_kernel_rc_survives_the_failure_of_each_allocation(bench, guest, kernel_rc):
    with fallible_allocations(guest, near_driver=True):
        for case in create_verbs.kernel_rc_verbs(guest):
            fault = allocation_fault(case.process)
            assert any(trial.error for trial in sweep_create(bench, fault, case))
            sweep_destroy(bench, fault, case)
