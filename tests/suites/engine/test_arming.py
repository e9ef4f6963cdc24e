# SPDX-License-Identifier: GPL-2.0
"""No wake-up is lost, and handlers keep the rules of the RDMA core.

The model drops a CQ doorbell that repeats an index, and objects to one that leaps 4 rings ahead.
`Cq.events` fails if a handler overlapped another or ran inside a verb.
"""

import pytest

from tests.suites.engine.common import (
    DEBUG_BENCH,
    QUIET_MS,
    SEND_FAULT,
    assert_delivered,
    endings,
    flushed,
    succeeded,
)
from tests.support.kernel_client import Context, Recv, Send, State, Status, command, verbs

pytestmark = DEBUG_BENCH

REPORT_MISSED = verbs.CQ_NEXT_COMP | verbs.CQ_REPORT_MISSED_EVENTS


def test_one_arming_gives_one_event(qp, cq):
    qp.post(Send(1))
    assert endings(cq.poll()) == succeeded(1)
    assert cq.arm(REPORT_MISSED) == 0
    assert cq.events(1, QUIET_MS) == 0

    qp.post(Send(2))
    assert cq.events(1) == 1
    qp.post(Send(3))
    assert cq.events(2, QUIET_MS) == 1


@pytest.mark.parametrize(("laps", "more"), [(4, -1), (4, 0), (4, 1), (8, 0), (12, 7)])
def test_arming_works_after_laps_without_it(client, laps, more):
    cq = client.cq(64)
    qp = client.qp(cq, send_wr=cq.entries)
    cq.arm()
    qp.post(Send(0))
    assert (cq.events(1), len(cq.poll())) == (1, 1)

    total = laps * cq.entries + more - 1
    for first in range(0, total, cq.entries):
        count = min(cq.entries, total - first)
        qp.post(Send(first, count, length=8))
        assert endings(cq.poll()) == succeeded(*range(first, first + count))
    cq.arm()
    qp.post(Send(1))
    assert cq.events(2) == 2


def test_arming_twice_at_one_index_leaves_the_cq_armed(qp, cq):
    for _ in range(3):
        cq.arm()
    qp.post(Send(1))
    assert cq.events(1) == 1


def test_arming_again_without_a_poll_gives_the_next_event(qp, cq):
    for count in range(1, 5):
        cq.arm()
        qp.post(Send(count))
        assert cq.events(count) == count
    assert endings(cq.poll()) == succeeded(1, 2, 3, 4)


def test_a_cqe_between_the_poll_and_the_arming_is_not_missed(client, qp, cq):
    assert cq.poll() == []
    qp.post(Send(1))
    client.sync()
    assert cq.arm(REPORT_MISSED) > 0 or cq.events(1) == 1


def test_arming_for_solicited_completions_wakes_for_one(qp, cq, sender):
    qp.post(Recv(100))
    assert cq.arm(verbs.CQ_SOLICITED) == 0
    sender.post(Send(1, to=qp.peer, flags=verbs.SEND_SOLICITED))
    assert cq.events(1) == 1


def test_flush_work_between_the_poll_and_the_arming_is_reported(qp, cq):
    qp.post(Recv(100))
    assert cq.poll() == []
    qp.modify(State.ERR)
    assert cq.arm(REPORT_MISSED) > 0

    assert endings(cq.poll()) == flushed(100)
    assert cq.arm(REPORT_MISSED) == 0
    qp.post(Send(1))
    assert cq.arm(REPORT_MISSED) > 0


def test_flush_work_that_a_budget_left_over_is_reported(qp, cq):
    qp.post(Recv(100, 2))
    qp.modify(State.ERR)
    assert endings(cq.poll(1)) == flushed(100)
    assert cq.arm(REPORT_MISSED) > 0


def test_the_error_state_wakes_an_armed_cq_and_no_other(client, device, cq):
    unarmed = client.cq()
    qp = client.qp(unarmed, cq)
    device.fault("hold_sends", qp)
    qp.post(Send(1))
    qp.post(Recv(100))
    cq.arm()
    qp.modify(State.ERR)
    assert (cq.events(1), unarmed.events(1, QUIET_MS)) == (1, 0)


@pytest.mark.parametrize("request_type", [Send, Recv])
def test_each_post_to_a_failed_qp_wakes_an_armed_cq(qp, cq, request_type):
    qp.modify(State.ERR)
    for count in range(1, 4):
        assert cq.arm(REPORT_MISSED) == 0
        qp.post(request_type(count))
        assert cq.events(count) == count
        assert endings(cq.poll()) == flushed(count)


def test_an_error_on_one_cq_wakes_the_other(client, device, cq):
    recv_cq = client.cq()
    qp = client.qp(cq, recv_cq)
    qp.post(Recv(100))
    recv_cq.arm()
    device.fault("fail_send", qp, code=SEND_FAULT)
    qp.post(Send(1))

    assert endings(cq.poll()) == [(1, Status.LOC_PROT_ERR, SEND_FAULT)]
    assert recv_cq.events(1) == 1
    assert endings(recv_cq.poll()) == flushed(100)


def test_the_device_can_wake_a_cq_after_the_driver_has(client, qp, cq):
    failed = client.qp(cq)
    failed.modify(State.ERR)
    cq.arm()
    failed.post(Recv(100))
    assert (cq.events(1), endings(cq.poll())) == (1, flushed(100))

    assert cq.arm(REPORT_MISSED) == 0
    qp.post(Send(1))
    assert cq.events(2) == 2


def test_a_direct_cq_is_flushed_without_a_call_of_its_handler(client):
    cq = client.cq(context=Context.DIRECT)
    qp = client.qp(cq)
    qp.post(Recv(100))
    qp.modify(State.ERR)
    qp.post(Recv(101))
    assert cq.process() == 2
    assert endings(client.completions()) == flushed(100, 101)


@pytest.mark.parametrize("context", Context, ids=lambda c: c.name)
def test_traffic_flows_in_each_poll_context(client, device, context):
    cq = client.cq(64, context)
    qp = client.qp(cq, send_wr=16, recv_wr=32, send_sge=2, recv_sge=4)
    assert_delivered(qp.traffic(400, list=3, events=True).start().join(), 400)
    assert device.cq(qp)["written"] > 8 * cq.entries


@pytest.mark.parametrize("vector", [0, 1])
def test_a_handler_is_not_entered_again_while_it_runs(client, vector):
    cq = client.cq(linger_us=20_000, vector=vector)
    healthy, failed = client.qp(cq), client.qp(cq)
    failed.modify(State.ERR)
    by_device, by_driver = healthy.posting(Send(1)), failed.posting(Recv(2))
    arm = command("arm", cq=cq.id)

    # `events` returns as the handler begins, so the second cause comes while it lingers.
    for first, second in [(by_device, by_driver), (by_driver, by_device)] * 3:
        seen = cq.events()
        begun = command("events", cq=cq.id, count=seen + 1, timeout=60_000)
        client.run([arm, *first, begun, command("poll", cq=cq.id), arm, *second])
        assert cq.events(seen + 2) >= seen + 2
        assert len(cq.poll()) == 1
