# SPDX-License-Identifier: GPL-2.0
"""Commands that the firmware runs, but whose replies come late, garbled or never."""

import errno

import pytest

from tests.suites.faults import scenarios
from tests.suites.faults.checks import until
from tests.suites.faults.disruptions import wait_for_devices
from tests.suites.faults.firmware import (
    census,
    fall_silent,
    fall_silent_until_reset,
    leaving_nothing,
    reset_cycle,
    shorten_timeout,
)
from tests.suites.faults.scenarios import Binding
from tests.suites.faults.sweep import attempt, command_fault, sweep
from tests.support.uverbs import PAGE, Process, State, rnic


def give_chances_to_retry(context):
    """A refused destroy is repeated before later ones, less and less often."""
    for _ in range(8):
        context.pd().destroy()


def test_slow_replies_fail_nothing(bench, guest, model):
    for verbs in (scenarios.of_users, scenarios.of_kernel, scenarios.of_probing):
        for scenario in verbs(guest):
            model.request("command_fault", count=0, delay_ms=20)
            with leaving_nothing(bench):
                scenario.create().destroy()
            model.request("clear_faults")


def test_a_garbled_reply_fails_a_create_and_nothing_is_destroyed_blindly(bench, guest):
    """The create may have taken over its regions, whose names may then be given out again."""
    garbled = command_fault(bench, length=8)
    for scenario in scenarios.of_users(guest, *scenarios.USER["mana_0"]):
        *failed, last = sweep(garbled, scenario.create)
        assert all(trial.error for trial in failed), scenario.name
        last.value.destroy()
        assert bench.model.take_violations() == [], scenario.name
    fall_silent_until_reset(bench)


def test_memory_stays_pinned_if_a_create_may_have_worked(bench, guest, model):
    with rnic(guest) as context:
        pd, cq, pinned = context.pd(), context.cq(), context.process.pinned
        for command, pages, create in (
            ("create_mr", 3, lambda: context.mr(pd, 3 * PAGE)),
            ("create_cq", 1, context.cq),
            ("create_rc_qp", 5, lambda: context.qp(pd, cq)),
        ):
            before = pinned()
            model.request("command_fault", command=command, length=8)
            assert attempt(create)[1]
            assert pinned() == before + pages, command
    fall_silent_until_reset(bench)


def test_memory_stays_pinned_until_the_firmware_confirms_the_destroy(bench, guest, model):
    with rnic(guest) as context:
        pd, cq, pinned = context.pd(), context.cq(), context.process.pinned
        for command, create in (
            ("destroy_mr", lambda: context.mr(pd)),
            ("destroy_cq", context.cq),
            ("destroy_qp", lambda: context.qp(pd, cq)),
        ):
            before, created = pinned(), create()
            in_use = pinned()
            model.request("command_fault", command=command, count=0, status=1)
            _, error = attempt(created.destroy)
            context.pd().destroy()
            assert pinned() == in_use, command
            model.request("clear_faults")
            if error:
                created.destroy()
            give_chances_to_retry(context)
            assert pinned() == before, command


def test_an_object_that_cannot_be_destroyed_holds_up_no_other(bench, guest, model):
    with rnic(guest) as context:
        stuck, mr = context.dm(), context.mr(context.pd())
        model.request("command_fault", command="destroy_dm", count=0, status=1)
        model.request("command_fault", command="destroy_mr", status=1)
        regions = census(bench)["mr"]
        attempt(stuck.destroy)
        _, error = attempt(mr.destroy)
        if error:
            mr.destroy()
        give_chances_to_retry(context)
        assert census(bench)["mr"] == regions - 1
        model.request("clear_faults")
        give_chances_to_retry(context)


def test_verbs_end_when_replies_are_late_or_dropped_and_a_reset_frees_all(bench, guest, model):
    """With such short time-outs, mana.ko may reset the device at any point here."""

    def with_timeout(ms, verb, **fault):
        shorten_timeout(bench, ms)
        model.request("command_fault", **fault)
        return attempt(verb)

    with rnic(guest) as context:
        pd, cq = context.pd(), context.cq()
        doomed = {
            "destroy_mr": context.mr(pd),
            "destroy_cq": context.cq(),
            "destroy_qp": context.qp(pd, cq),
        }
        qp = context.qp(pd, cq)

        # mana.ko hands the late reply to the next command, which is waiting for its own.
        assert with_timeout(100, context.dm, command="create_dm", delay_ms=1500)[1]
        assert with_timeout(5000, context.pd, command="create_pd", drop=True)[1]
        # It may be of the same kind, and then name another object.
        assert with_timeout(100, context.dm, command="create_dm", delay_ms=1500)[1]
        assert with_timeout(5000, context.dm, command="create_dm", drop=True)[1]

        for command, verb in (
            ("create_dma_region", context.cq),
            ("create_mr", lambda: context.mr(pd)),
            ("create_cq", context.cq),
            ("create_rc_qp", lambda: context.qp(pd, cq)),
            ("modify_qp", lambda: qp.modify(State.INIT)),
        ):
            assert with_timeout(100, verb, command=command, drop=True)[1], command
        for command, created in doomed.items():
            with_timeout(100, created.destroy, command=command, drop=True)

        fall_silent_until_reset(bench)
        until(lambda: context.process.pinned() == 0, "the last page to be unpinned")
    # A reply that has reached the wrong command may have misled the driver.
    model.take_violations()
    with rnic(guest) as context:
        context.qp(context.pd(), context.cq()).modify(State.INIT)


def test_an_rnic_that_alone_falls_silent_is_reset(bench, guest, model):
    """Ethernet still answers, so mana.ko sees no reason to."""
    with rnic(guest) as context, reset_cycle(guest):
        pd = context.pd()
        shorten_timeout(bench, 1500)
        model.request("command_fault", command="create_mr", count=3, ignore=True)
        for _ in range(3):
            assert attempt(lambda: context.mr(pd))[1].errno == errno.ETIMEDOUT
    assert "commands keep timing out" in guest.dmesg()
    wait_for_devices(guest)


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        pytest.param(command, fault, id=f"{command} {name}", marks=marks)
        for command in ("query_adapter_caps", "create_adapter", "config_mac")
        for name, fault in {"dropped": {"drop": True}, "late": {"delay_ms": 1500}}.items()
        for marks in [() if (command, name) == ("config_mac", "dropped") else pytest.mark.long]
    ],
)
def test_a_probe_that_gets_no_reply_fails_and_works_after_the_reset(bench, guest, command, fault):
    with Process(guest) as process:
        binding = Binding(process, "rdma")
        binding.unbind()
        shorten_timeout(bench, 1000)
        bench.model.request("command_fault", command=command, **fault)
        with reset_cycle(guest):
            _, error = attempt(binding.bind)
            assert error and error.errno == errno.ETIMEDOUT
            fall_silent(bench)
    guest.wait_for_port()
    with rnic(guest) as context:
        context.qp(context.pd(), context.cq()).modify(State.INIT)
