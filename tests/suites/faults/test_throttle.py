# SPDX-License-Identifier: GPL-2.0
"""Processes that wait for completion events while the device throttles its EQ.

After a spurious event, rdma-core arms the CQ at a later index. Versions 56.1 and 65 differ in how.
"""

import time
from pathlib import Path

import pytest

from tests.support.programs import program

PROGRAM = Path(__file__).with_name("cq_waiters.c")
EVENT_TIMEOUT_MS = 20_000
# Several times the longest interval at which the driver checks a CQ for new entries.
QUIET_MS = 400
OLD_USERLAND = pytest.mark.bench(userland="old", kernel="stock", cpus=1)


class Waiter:
    """One QP of the program, and its receive CQ."""

    def __init__(self, job, model, index, qpn):
        self._job, self._model, self._index, self._qpn = job, model, index, qpn

    def _do(self, verb, number):
        self._job.write(f"{verb} {self._index} {number}\n")
        return self._job.read_line()

    def send(self, count=1):
        self._do("send", count)

    def send_at_once(self, count):
        """Sends so that all CQEs are written before their event."""
        self._model.request("stall_cqes", qp=self._qpn, side="recv")
        self.send(count)
        self._model.request("release_cqes", qp=self._qpn, side="recv")

    def spin(self, completions):
        self._do("spin", completions)

    def wait(self, timeout_ms=EVENT_TIMEOUT_MS):
        """Returns the number of completions after one event, or None if no event came."""
        answer = self._do("wait", timeout_ms)
        return None if answer == "asleep" else int(answer)

    def throttle_next_event(self):
        self._model.request("throttle", qp=self._qpn, side="recv")

    def require_woken_for_a_message(self):
        self.send()
        while (completions := self.wait()) == 0:
            pass
        assert completions == 1

    def require_woken_despite_throttling(self):
        self.throttle_next_event()
        self.require_woken_for_a_message()


@pytest.fixture(params=["new", pytest.param("old", marks=OLD_USERLAND)])
def waiters(request, guest, model):
    binary = program(PROGRAM, userland=request.param)
    job = guest.start(f"exec {binary} {guest.gid_index()}")
    qpns = map(int, job.read_line().split())
    return [Waiter(job, model, index, qpn) for index, qpn in enumerate(qpns)]


def test_a_throttled_cq_wakes_and_an_idle_one_does_not(waiters):
    idle, busy = waiters
    idle.require_woken_for_a_message()
    # Advance into the second page of the CQ's ring.
    for _ in range(5):
        busy.send(14)
        assert busy.wait() == 14
        assert busy.wait() == 0  # It armed the CQ at an entry that was already written.

    busy.require_woken_despite_throttling()
    assert idle.wait(QUIET_MS) is None
    idle.require_woken_for_a_message()
    busy.require_woken_for_a_message()


def test_a_cq_gets_its_next_completions_after_a_spurious_event(waiters):
    """The driver cannot know that the process has already polled some entries without an event."""
    idle, busy = waiters
    idle.send(2)
    idle.spin(2)
    assert idle.wait() == 0

    busy.require_woken_despite_throttling()
    assert idle.wait(QUIET_MS) in (0, None)
    for _ in range(3):
        idle.require_woken_for_a_message()


def test_a_cq_that_was_throttled_with_nothing_new_gets_its_next_completion(waiters):
    waiter, _ = waiters
    waiter.send_at_once(2)
    # Arming at the second entry gives an event at once, and the CQ is no longer armed.
    waiter.throttle_next_event()
    assert waiter.wait() == 2
    waiter.require_woken_for_a_message()


def test_events_do_not_pile_up_for_a_process_that_only_polls(waiters):
    poller, busy = waiters
    for _ in range(4):
        poller.send()
        poller.spin(1)
        busy.require_woken_despite_throttling()
        time.sleep(0.1)
    assert [poller.wait(), poller.wait(QUIET_MS)] == [0, None]
