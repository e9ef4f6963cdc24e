# SPDX-License-Identifier: GPL-2.0
"""No completion event is lost, and handlers are called as the RDMA core requires.

The model ignores a CQ doorbell that repeats an index, and reports one that moves the index by 4
ring sizes. `Cq.events` fails if two handler calls overlap, or if one runs inside a verb.
"""

import pytest

from tests.support import verbs
from tests.support.kernel_client import TIMEOUT_MS, Recv, Send, command
from tests.support.kernel_client.checks import assert_delivered, flushed, results, succeeded
from tests.support.mana import SEND_ERROR
from tests.support.verbs import PollContext, QpState, WcStatus

pytestmark = pytest.mark.bench(kernel="debug", driver="rust")

QUIET_MS = 300
"""How long a test waits for an event that must not come."""
REPORT_MISSED = verbs.CQ_NEXT_COMP | verbs.CQ_REPORT_MISSED_EVENTS


def test_one_arming_gives_one_event(qp, cq):
    qp.post(Send(1))
    assert results(cq.poll()) == succeeded(1)
    assert cq.arm(REPORT_MISSED) == 0
    assert cq.events(1, QUIET_MS) == 0

    qp.post(Send(2))
    assert cq.events(1) == 1
    qp.post(Send(3))
    assert cq.events(2, QUIET_MS) == 1


@pytest.mark.parametrize(("laps", "more"), [(4, -1), (4, 0), (4, 1), (8, 0), (12, 7)])
def test_arming_works_after_the_ring_wrapped_several_times_unarmed(client, laps, more):
    cq = client.cq(64)
    qp = client.qp(cq, max_send_wr=cq.cqe)
    cq.arm()
    qp.post(Send(0))
    assert (cq.events(1), len(cq.poll())) == (1, 1)

    total = laps * cq.cqe + more - 1
    for first in range(0, total, cq.cqe):
        count = min(cq.cqe, total - first)
        qp.post(Send(first, count, length=8))
        assert results(cq.poll()) == succeeded(*range(first, first + count))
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
    assert results(cq.poll()) == succeeded(1, 2, 3, 4)


def test_a_cqe_between_the_poll_and_the_arming_is_not_missed(client, qp, cq):
    assert cq.poll() == []
    qp.post(Send(1))
    client.sync()
    assert cq.arm(REPORT_MISSED) > 0 or cq.events(1) == 1


def test_arming_for_solicited_completions_wakes_for_one(qp, cq, sender):
    qp.post(Recv(100))
    assert cq.arm(verbs.CQ_SOLICITED) == 0
    sender.post(Send(1, to=qp.peer, send_flags=verbs.SEND_SOLICITED))
    assert cq.events(1) == 1


def test_a_flush_between_poll_and_arm_is_reported_as_missed(qp, cq):
    qp.post(Recv(100))
    assert cq.poll() == []
    qp.modify(QpState.ERR)
    assert cq.arm(REPORT_MISSED) > 0

    assert results(cq.poll()) == flushed(100)
    assert cq.arm(REPORT_MISSED) == 0
    qp.post(Send(1))
    assert cq.arm(REPORT_MISSED) > 0


def test_flush_completions_beyond_the_budget_are_reported_as_missed(qp, cq):
    qp.post(Recv(100, 2))
    qp.modify(QpState.ERR)
    assert results(cq.poll(1)) == flushed(100)
    assert cq.arm(REPORT_MISSED) > 0


def test_the_error_state_wakes_an_armed_cq_and_no_other(client, device, cq):
    unarmed = client.cq()
    qp = client.qp(unarmed, cq)
    device.request("hold_sends", qp)
    qp.post(Send(1))
    qp.post(Recv(100))
    cq.arm()
    qp.modify(QpState.ERR)
    assert (cq.events(1), unarmed.events(1, QUIET_MS)) == (1, 0)


@pytest.mark.parametrize("request_type", [Send, Recv])
def test_each_post_to_a_failed_qp_wakes_an_armed_cq(qp, cq, request_type):
    qp.modify(QpState.ERR)
    for count in range(1, 4):
        assert cq.arm(REPORT_MISSED) == 0
        qp.post(request_type(count))
        assert cq.events(count) == count
        assert results(cq.poll()) == flushed(count)


def test_an_error_on_one_cq_wakes_the_other(client, device, cq):
    recv_cq = client.cq()
    qp = client.qp(cq, recv_cq)
    qp.post(Recv(100))
    recv_cq.arm()
    device.request("fail_send", qp, code=SEND_ERROR)
    qp.post(Send(1))

    assert results(cq.poll()) == [(1, WcStatus.LOC_PROT_ERR, SEND_ERROR)]
    assert recv_cq.events(1) == 1
    assert results(recv_cq.poll()) == flushed(100)


def test_a_device_event_follows_a_flush_event_on_the_same_cq(client, qp, cq):
    failed = client.qp(cq)
    failed.modify(QpState.ERR)
    cq.arm()
    failed.post(Recv(100))
    assert (cq.events(1), results(cq.poll())) == (1, flushed(100))

    assert cq.arm(REPORT_MISSED) == 0
    qp.post(Send(1))
    assert cq.events(2) == 2


def test_a_direct_cq_is_flushed_without_a_call_of_its_handler(client):
    cq = client.cq(poll_ctx=PollContext.DIRECT)
    qp = client.qp(cq)
    qp.post(Recv(100))
    qp.modify(QpState.ERR)
    qp.post(Recv(101))
    assert cq.process_direct() == 2
    assert results(client.completions()) == flushed(100, 101)


@pytest.mark.parametrize("context", PollContext, ids=lambda c: c.name)
def test_traffic_flows_in_each_poll_context(client, device, context):
    cq = client.cq(64, context)
    qp = client.qp(cq, max_send_wr=16, max_recv_wr=32, max_send_sge=2, max_recv_sge=4)
    assert_delivered(qp.traffic(400, list_len=3, use_events=True).start().join(), 400)
    assert device.cq(qp)["written"] > 8 * cq.cqe


@pytest.mark.parametrize("vector", [0, 1])
def test_a_handler_is_not_entered_again_while_it_runs(client, vector):
    cq = client.cq(handler_delay_us=20_000, comp_vector=vector)
    healthy, failed = client.qp(cq), client.qp(cq)
    failed.modify(QpState.ERR)
    device_event, flush_event = healthy.post_commands(Send(1)), failed.post_commands(Recv(2))
    arm = command("req_notify_cq", cq=cq.id)

    # `events` returns when the handler starts, so the second event comes while it still runs.
    for first, second in [(device_event, flush_event), (flush_event, device_event)] * 3:
        seen = cq.events()
        wait_for_handler = command("events", cq=cq.id, count=seen + 1, timeout_ms=TIMEOUT_MS)
        client.run([arm, *first, wait_for_handler, command("poll_cq", cq=cq.id), arm, *second])
        assert cq.events(seen + 2) >= seen + 2
        assert len(cq.poll()) == 1
