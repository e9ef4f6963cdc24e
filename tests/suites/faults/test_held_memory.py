# SPDX-License-Identifier: GPL-2.0
"""Memory stays pinned until the firmware confirms that the object that uses it is destroyed."""

import errno

import pytest

from tests.support import disruptions
from tests.support.firmware import (
    force_reset,
    hold_reply,
    object_counts,
    periodic_query_paused,
    replug,
    traced,
)
from tests.support.leaks import pinned_pages
from tests.support.mana import FAILED, PAGE
from tests.support.uverbs import Context, Process, open_rnic
from tests.support.waiting import eventually

from .sweep import attempt


def unprivileged(guest, memlock_pages):
    limit = memlock_pages * PAGE
    return Process(guest, f"prlimit --memlock={limit} setpriv --bounding-set=-all --inh-caps=-all")


def test_one_late_reply_fails_one_verb_and_holds_only_its_memory(bench, guest, model):
    """After a time-out, mana.ko allows each command 1 ms. Here creating an MR takes 20 ms."""
    with periodic_query_paused(guest), open_rnic(guest) as context:
        pd = context.pd()
        model.request("command_timeout", ms=2000)
        hold_reply(model, "create_mr")
        _, error = attempt(lambda: context.mr(pd, PAGE))
        assert error.errno == errno.ETIMEDOUT
        # Wait until mana.ko has dropped the late reply, or it could fail the next verb too.
        guest.run("dmesg --clear")
        model.request("release_replies")
        guest.wait_until("dmesg | grep -q 'hwc_rx: invalid msg_id'")
        model.request("command_fault", command="create_mr", count=0, delay_ms=20)
        for _ in range(12):
            context.mr(pd, 8 * PAGE).destroy()
    assert pinned_pages(guest) == 1

    # Removing the NIC closes the channel too.
    replug(bench)
    model.take_violations()
    eventually(lambda: pinned_pages(guest) == 0, "the last page to be unpinned")


def test_held_memory_counts_against_the_memlock_limit(bench, guest, model):
    model.request("command_fault", command="destroy_mr", count=0, status=FAILED)
    errors = []
    for _ in range(4):
        with unprivileged(guest, memlock_pages=16) as process:
            context = Context(process, "mana_0")
            errors.append(attempt(lambda context=context: context.mr(context.pd(), 8 * PAGE))[1])
    assert [error and error.errno for error in errors] == [None, None, errno.ENOMEM, errno.ENOMEM]
    assert pinned_pages(guest) == 16

    # The driver retries the destroys without another verb.
    model.request("clear_faults")
    eventually(lambda: pinned_pages(guest) == 0, "the repeated destroys")


@pytest.mark.parametrize(
    "fault", [{"set": {"status": FAILED}}, {"length": 8}], ids=["refused", "lost"]
)
@pytest.mark.parametrize("next_owner", ["mana_0", "manae_0"])
def test_a_destroy_is_not_repeated_once_its_handle_is_reused(
    bench, guest, model, fault, next_owner
):
    """The firmware destroys the MR, but its reply does not say so."""
    with open_rnic(guest) as context:
        other = Context(context.process, next_owner)
        pd, other_pd = context.pd(), other.pd()
        with traced(bench) as commands:
            old = context.mr(pd, 4 * PAGE)
            model.request("command_fault", command="destroy_mr", **fault)
            old.destroy()
            assert context.process.pinned() == 4
            other.mr(other_pd, PAGE)
        first, second = (command.reply for command in commands if command.name == "create_mr")
        assert first["mr"] == second["mr"]
        # The reused handle proves that the old MR is gone, so its pages are unpinned.
        assert context.process.pinned() == 1

        regions = object_counts(bench)["mr"]
        for _ in range(8):
            context.pd().destroy()
        assert object_counts(bench)["mr"] == regions
    # A retry before the new MR was created names a handle that does not exist.
    assert all("destroy_mr" in violation for violation in model.take_violations())


def test_memory_that_outlives_its_binding_is_released_by_a_reset(bench, guest, model):
    with open_rnic(guest) as context:
        pd = context.pd()
        model.request("command_fault", command="create_mr", length=8)
        assert attempt(lambda: context.mr(pd, 3 * PAGE))[1]
    with disruptions.unbind(guest, model):
        assert pinned_pages(guest) == 3
    guest.wait_for_port()
    force_reset(bench)
    model.take_violations()
    eventually(lambda: pinned_pages(guest) == 0, "the last page to be unpinned")
