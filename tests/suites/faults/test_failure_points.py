# SPDX-License-Identifier: GPL-2.0
"""Each firmware command and each allocation of each verb fails in turn."""

import errno
import itertools
from collections import Counter

import pytest

from tests.suites.faults import scenarios
from tests.suites.faults.allocations import allocation_fault, fallible_allocations
from tests.suites.faults.firmware import census
from tests.suites.faults.sweep import command_fault, sweep
from tests.support.kernel_client.device import Device, Feature
from tests.support.uverbs import Context, State

callers = pytest.mark.parametrize(
    "verbs", [scenarios.of_users, scenarios.of_kernel], ids=["user", "kernel"]
)


def create_under(bench, fault, scenario):
    """Requires that no attempt leaves anything behind, and returns the trials with a fault."""
    trials, pinned = [], scenario.process.pinned()
    before = census(bench)
    for trial in sweep(fault, scenario.create):
        if trial.value:
            trial.value.destroy()
        after = census(bench)
        left = after - before
        if scenario.name in ("RSS QP", "raw QP"):
            # Their CQs and WQs get new regions as needed, which last only as long as those do.
            del left["dma_region"]
        assert not left, f"{scenario.name}, after {trial.step}"
        before = after
        trials.append(trial)
    assert scenario.process.pinned() == pinned, scenario.name
    return trials[:-1]


def destroy_under(bench, fault, scenario, tidy=lambda: None):
    """Requires that each object goes, at the latest when `tidy` or a second attempt has run."""
    scenario.create().destroy()
    for nth in itertools.count(1):
        before = census(bench)
        created = scenario.create()
        trial = fault(nth, created.destroy)
        if trial.error:
            created.destroy()
        tidy()
        assert not census(bench) - before, f"{scenario.name}, after {trial.step}"
        if not trial.step:
            return nth - 1


def modify_under(bench, fault, modify):
    """Walks the newest QP through its states, and returns how many faults it has met."""
    faults = 0
    for old, new in itertools.pairwise([*State, State.RESET]):
        for trial in sweep(fault, lambda new=new: modify(new)):
            assert bench.model.request("qp")["state"] == (old if trial.error else new).name.lower()
            faults += bool(trial.step)
            if trial.step and not trial.error:
                for state in State:
                    if state <= old:
                        modify(state)
    return faults


@callers
def test_a_create_fails_cleanly_at_each_command(bench, guest, verbs):
    before, steps = census(bench), Counter()
    for scenario in verbs(guest):
        trials = create_under(bench, command_fault(bench, status=1), scenario)
        assert all(trial.error for trial in trials), f"{scenario.name} ignores a failure"
        steps.update(trial.step for trial in trials)
    assert steps["create_cq"] and steps["create_dma_region"]
    assert not census(bench) - before


@callers
def test_a_destroy_that_is_refused_at_any_command_leaves_nothing(bench, guest, verbs):
    before, refusals = census(bench), 0
    for scenario in verbs(guest):
        other = scenario.context or Context(scenario.process, "mana_0")
        # The driver repeats a refused command before its next destroy.
        tidy = lambda other=other: other.pd().destroy()  # noqa: E731
        refusals += destroy_under(bench, command_fault(bench, status=1), scenario, tidy)
    assert refusals
    assert not census(bench) - before


def test_a_refused_modify_changes_nothing(bench, guest):
    # If the firmware refuses ERR for a QP of the kernel, the driver tries RESET.
    fault = command_fault(bench, status=1, count=2)
    for _, modify in scenarios.modifiers(guest):
        assert modify_under(bench, fault, modify) >= len(State)


def test_a_probe_fails_cleanly_at_each_command(bench, guest):
    before = census(bench)
    for scenario in scenarios.of_probing(guest):
        trials = create_under(bench, command_fault(bench, status=1), scenario)
        # What follows is sent for the RDMA core's clients, and a device can do without those.
        own = itertools.takewhile(
            lambda trial: trial.step not in ("config_ip", "create_pd"), trials
        )
        assert {trial.error and trial.error.errno for trial in own} == {errno.EPROTO}
    assert not census(bench) - before


def test_an_unbind_that_is_refused_at_any_command_leaves_nothing(bench, guest):
    before = census(bench)
    refusals = sum(
        destroy_under(bench, command_fault(bench, status=1), scenario)
        for scenario in scenarios.of_probing(guest)
    )
    assert refusals
    assert not census(bench) - before


@pytest.mark.parametrize(
    "verbs",
    [
        pytest.param(lambda guest: scenarios.of_users(guest, "MR", "RSS QP"), id="some of users"),
        pytest.param(scenarios.of_users, id="user", marks=pytest.mark.long),
        pytest.param(scenarios.of_kernel, id="kernel"),
    ],
)
def test_a_create_or_destroy_survives_the_failure_of_each_allocation(bench, guest, verbs):
    # The kernel client allocates for its replies too, and would lose one.
    with fallible_allocations(guest, near_driver=verbs is scenarios.of_kernel):
        for scenario in verbs(guest):
            fault = allocation_fault(scenario.process)
            trials = create_under(bench, fault, scenario)
            errors = {trial.error.errno: trial.step for trial in trials if trial.error}
            if scenario.name == "table":
                # The RDMA core's answer when it cannot copy the rest of this verb's request.
                errors.pop(errno.EOPNOTSUPP, None)
            assert errors.keys() == {errno.ENOMEM}, f"{scenario.name}: {errors}"
            destroy_under(bench, fault, scenario)


def test_a_modify_survives_the_failure_of_each_allocation(bench, guest):
    with fallible_allocations(guest, near_driver=False):
        faults = [
            modify_under(bench, allocation_fault(process), modify)
            for process, modify in scenarios.modifiers(guest)
        ]
    assert all(faults)


@pytest.mark.long
def test_a_probe_or_unbind_survives_the_failure_of_each_allocation(bench, guest):
    with fallible_allocations(guest, near_driver=True):
        for scenario in scenarios.of_probing(guest):
            fault = allocation_fault(scenario.process)
            trials = create_under(bench, fault, scenario)
            assert {trial.error.errno for trial in trials if trial.error} == {errno.ENOMEM}
            destroy_under(bench, fault, scenario)


@pytest.fixture
def kernel_rc(guest, model):
    before = model.request("configure")["feature_flags"]
    Device(model).offer(guest, Feature.ALL)
    yield
    Device(model).offer(guest, before, parameters="")


@pytest.mark.bench(driver="rust")
def test_kernel_rc_survives_the_refusal_of_each_command(bench, guest, kernel_rc):
    fault = command_fault(bench, status=1)
    for scenario in scenarios.of_kernel_rc(guest):
        trials = create_under(bench, fault, scenario)
        assert trials and all(trial.error for trial in trials), scenario.name
        other = Context(scenario.process, "mana_0")
        assert destroy_under(bench, fault, scenario, lambda other=other: other.pd().destroy())


@pytest.mark.long
@pytest.mark.bench(driver="rust")
def test_kernel_rc_survives_the_failure_of_each_allocation(bench, guest, kernel_rc):
    with fallible_allocations(guest, near_driver=True):
        for scenario in scenarios.of_kernel_rc(guest):
            fault = allocation_fault(scenario.process)
            assert any(trial.error for trial in create_under(bench, fault, scenario))
            destroy_under(bench, fault, scenario)
