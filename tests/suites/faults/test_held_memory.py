# SPDX-License-Identifier: GPL-2.0
"""Memory whose object the firmware has not confirmed to be gone: how much, and for how long."""

import errno

import pytest

from tests.suites.faults import disruptions
from tests.suites.faults.checks import Footprint, until
from tests.suites.faults.firmware import census, fall_silent_until_reset, replug, traced
from tests.suites.faults.sweep import attempt
from tests.support.uverbs import PAGE, Context, Process, rnic


def pinned_pages(bench):
    return Footprint.of(bench.guests[0], bench.model).pinned_pages


def unprivileged(guest, memlock_pages):
    limit = memlock_pages * PAGE
    return Process(guest, f"prlimit --memlock={limit} setpriv --bounding-set=-all --inh-caps=-all")


def test_one_late_reply_fails_one_verb_and_holds_only_its_memory(bench, guest, model):
    """After a time-out mana.ko waits 1 ms, and this firmware needs 20 to make an MR."""
    with rnic(guest) as context:
        pd = context.pd()
        model.request("command_timeout", ms=2000)
        model.request("command_fault", command="create_mr", delay_ms=2500)
        _, error = attempt(lambda: context.mr(pd, PAGE))
        assert error.errno == errno.ETIMEDOUT
        # The late reply may still arrive in place of that of any other command.
        guest.run("sleep 1")
        model.request("command_fault", command="create_mr", count=0, delay_ms=20)
        for _ in range(12):
            context.mr(pd, 8 * PAGE).destroy()
    assert pinned_pages(bench) == 1

    # Removing the NIC closes the channel too.
    replug(bench)
    model.take_violations()
    until(lambda: pinned_pages(bench) == 0, "the last page to be unpinned")


def test_what_is_held_counts_against_the_memlock_limit_of_its_user(bench, guest, model):
    model.request("command_fault", command="destroy_mr", count=0, status=1)
    errors = []
    for _ in range(4):
        with unprivileged(guest, memlock_pages=16) as process:
            context = Context(process, "mana_0")
            errors.append(attempt(lambda context=context: context.mr(context.pd(), 8 * PAGE))[1])
    assert [error and error.errno for error in errors] == [None, None, errno.ENOMEM, errno.ENOMEM]
    assert pinned_pages(bench) == 16

    # No further verb is needed for the destroys to be repeated.
    model.request("clear_faults")
    until(lambda: pinned_pages(bench) == 0, "the repeated destroys")


@pytest.mark.parametrize("fault", [{"set": {"status": 1}}, {"length": 8}], ids=["refused", "lost"])
@pytest.mark.parametrize("heir", ["mana_0", "manae_0"])
def test_a_destroy_is_not_repeated_once_its_handle_is_reused(bench, guest, model, fault, heir):
    """The firmware destroys the MR, but its reply does not say so."""
    with rnic(guest) as context:
        other = Context(context.process, heir)
        pd, other_pd = context.pd(), other.pd()
        with traced(bench) as commands:
            old = context.mr(pd, 4 * PAGE)
            model.request("command_fault", command="destroy_mr", **fault)
            old.destroy()
            assert context.process.pinned() == 4
            other.mr(other_pd, PAGE)
        first, second = (command.reply for command in commands if command.name == "create_mr")
        assert first["mr"] == second["mr"]
        # That proves the old one gone.
        assert context.process.pinned() == 1

        regions = census(bench)["mr"]
        for _ in range(8):
            context.pd().destroy()
        assert census(bench)["mr"] == regions
    # A repeat that came before the new MR has named a handle that did not exist.
    assert all("destroy_mr" in violation for violation in model.take_violations())


def test_memory_that_outlives_its_binding_is_released_by_a_reset(bench, guest, model):
    with rnic(guest) as context:
        pd = context.pd()
        model.request("command_fault", command="create_mr", length=8)
        assert attempt(lambda: context.mr(pd, 3 * PAGE))[1]
    with disruptions.unbind(guest, model):
        assert pinned_pages(bench) == 3
    guest.wait_for_port()
    fall_silent_until_reset(bench)
    model.take_violations()
    until(lambda: pinned_pages(bench) == 0, "the last page to be unpinned")
