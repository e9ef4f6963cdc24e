# SPDX-License-Identifier: GPL-2.0
"""Commands that the firmware runs, but whose replies come late, garbled or never."""

import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.disruptions import wait_for_devices
from tests.support.firmware import (
    force_reset,
    halt,
    leaving_nothing,
    object_counts,
    periodic_query_paused,
    replug,
    reset_cycle,
    shorten_timeout,
    times_sent,
)
from tests.support.mana import FAILED, PAGE
from tests.support.uverbs import Process, open_rnic
from tests.support.verbs import QpState
from tests.support.waiting import eventually

from . import create_verbs
from .create_verbs import DriverBinding
from .sweep import attempt, command_fault, sweep


def trigger_destroy_retries(context):
    """The driver retries a refused destroy before later destroys, at growing intervals."""
    for _ in range(8):
        context.pd().destroy()


def test_slow_replies_fail_nothing(bench, guest, model):
    for verbs in (create_verbs.user_verbs, create_verbs.kernel_verbs, create_verbs.probes):
        for case in verbs(guest):
            model.request("command_fault", count=0, delay_ms=20)
            with leaving_nothing(bench):
                case.create().destroy()
            model.request("clear_faults")


def test_a_garbled_reply_fails_a_create_and_its_regions_are_not_destroyed(bench, guest):
    """The create may have consumed its DMA regions, whose handles may then be reused."""
    garbled = command_fault(bench, length=8)
    for case in create_verbs.user_verbs(guest, *create_verbs.USER["mana_0"]):
        *failed, last = sweep(garbled, case.create)
        assert failed and all(trial.error for trial in failed), case.name
        last.value.destroy()
        assert bench.model.take_violations() == [], case.name
    replug(bench)


def test_memory_stays_pinned_if_a_create_may_have_worked(bench, guest, model):
    with open_rnic(guest) as context:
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
    replug(bench)


def test_memory_stays_pinned_until_the_firmware_confirms_the_destroy(bench, guest, model):
    with open_rnic(guest) as context:
        pd, cq, pinned = context.pd(), context.cq(), context.process.pinned
        for command, create in (
            ("destroy_mr", lambda: context.mr(pd)),
            ("destroy_cq", context.cq),
            ("destroy_qp", lambda: context.qp(pd, cq)),
        ):
            before, created = pinned(), create()
            in_use = pinned()
            model.request("command_fault", command=command, count=0, status=FAILED)
            _, error = attempt(created.destroy)
            context.pd().destroy()
            assert pinned() == in_use, command
            model.request("clear_faults")
            if error:
                created.destroy()
            trigger_destroy_retries(context)
            assert pinned() == before, command


def test_an_object_that_cannot_be_destroyed_holds_up_no_other(bench, guest, model):
    with open_rnic(guest) as context:
        stuck, mr = context.dm(), context.mr(context.pd())
        model.request("command_fault", command="destroy_dm", count=0, status=FAILED)
        model.request("command_fault", command="destroy_mr", status=FAILED)
        regions = object_counts(bench)["mr"]
        attempt(stuck.destroy)
        _, error = attempt(mr.destroy)
        if error:
            mr.destroy()
        trigger_destroy_retries(context)
        assert object_counts(bench)["mr"] == regions - 1
        model.request("clear_faults")
        trigger_destroy_retries(context)


def test_verbs_return_when_replies_are_late_or_dropped_and_a_reset_frees_all(bench, guest, model):
    """With such short time-outs, mana.ko may reset the device at any point here."""

    def with_timeout(ms, verb, **fault):
        shorten_timeout(bench, ms)
        model.request("command_fault", **fault)
        return attempt(verb)

    def with_the_late_reply(verb, command):
        """Sends the held reply while `verb` waits for its own reply, which never comes."""
        shorten_timeout(bench, 5000)
        model.request("command_fault", command=command, drop=True)
        before = times_sent(model, command)
        with ThreadPoolExecutor() as pool:
            outcome = pool.submit(attempt, verb)
            eventually(lambda: outcome.done() or times_sent(model, command) > before)
            model.request("clear_faults")
        return outcome.result()

    with open_rnic(guest) as context:
        pd, cq = context.pd(), context.cq()
        to_destroy = {
            "destroy_mr": context.mr(pd),
            "destroy_cq": context.cq(),
            "destroy_qp": context.qp(pd, cq),
        }
        qp = context.qp(pd, cq)

        # mana.ko hands the late reply to the next command, which is waiting for its own.
        assert with_timeout(100, context.dm, command="create_dm", hold=True)[1]
        assert with_the_late_reply(context.pd, "create_pd")[1]
        # A late reply to the same kind of command has the handle of another object.
        assert with_timeout(100, context.dm, command="create_dm", hold=True)[1]
        assert with_the_late_reply(context.dm, "create_dm")[1]

        for command, verb in (
            ("create_dma_region", context.cq),
            ("create_mr", lambda: context.mr(pd)),
            ("create_cq", context.cq),
            ("create_rc_qp", lambda: context.qp(pd, cq)),
            ("modify_qp", lambda: qp.modify(QpState.INIT)),
        ):
            assert with_timeout(100, verb, command=command, drop=True)[1], command
        for command, created in to_destroy.items():
            with_timeout(100, created.destroy, command=command, drop=True)

        force_reset(bench)
        eventually(lambda: context.process.pinned() == 0, "the last page to be unpinned")
    # A reply that has reached the wrong command may have misled the driver.
    model.take_violations()
    with open_rnic(guest) as context:
        context.qp(context.pd(), context.cq()).modify(QpState.INIT)


def test_the_device_is_reset_if_only_rnic_commands_time_out(bench, guest, model):
    """Ethernet commands still work, so mana.ko does not reset the device by itself."""
    with periodic_query_paused(guest), open_rnic(guest) as context, reset_cycle(guest):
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
        for name, fault in {"dropped": {"drop": True}, "late": {"hold": True}}.items()
        for marks in [() if (command, name) == ("config_mac", "dropped") else pytest.mark.long]
    ],
)
def test_a_probe_that_gets_no_reply_fails_and_works_after_the_reset(bench, guest, command, fault):
    with Process(guest) as process:
        binding = DriverBinding(process, "rdma")
        binding.unbind()
        shorten_timeout(bench, 1000)
        bench.model.request("command_fault", command=command, **fault)
        with reset_cycle(guest):
            _, error = attempt(binding.bind)
            assert error and error.errno == errno.ETIMEDOUT
            # This also sends a held reply.
            halt(bench)
    guest.wait_for_port()
    with open_rnic(guest) as context:
        context.qp(context.pd(), context.cq()).modify(QpState.INIT)
