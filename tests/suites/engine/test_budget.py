# SPDX-License-Identifier: GPL-2.0
"""A poll keeps to its budget, and shares it fairly."""

import pytest

from tests.support.kernel_client import Recv, Send, resource
from tests.support.kernel_client.checks import RECV_IDS, SEND_IDS, flushed, results, succeeded
from tests.support.mana import SEND_ERROR
from tests.support.verbs import UNSIGNALLED, QpState, WcStatus

pytestmark = pytest.mark.bench(kernel="debug", driver="rust")


@pytest.mark.parametrize("budget", [1, 2, 5])
def test_polls_fill_their_budget_and_resume(device, qp, cq, budget):
    qp.post(Recv(100, 4))
    device.request("fail_send", qp, code=SEND_ERROR, nth=5)
    qp.post(Send(1, 2, send_flags=UNSIGNALLED), Send(3, 5))
    qp.modify(QpState.ERR)

    polls = [cq.poll(budget) for _ in range(9 // budget + 2)]
    assert [len(wcs) for wcs in polls] == [budget] * (9 // budget) + [9 % budget, 0]
    wcs = [wc for wcs in polls for wc in wcs]
    failure = (5, WcStatus.LOC_PROT_ERR, SEND_ERROR)
    assert results(wcs, SEND_IDS) == [*succeeded(3, 4), failure, *flushed(6, 7)]
    assert results(wcs, RECV_IDS) == flushed(100, 101, 102, 103)


def test_a_budget_of_zero_takes_nothing(qp, cq):
    qp.post(Send(1))
    qp.post(Recv(100))
    qp.modify(QpState.ERR)
    assert cq.poll(0) == []
    assert results(cq.poll()) == [*succeeded(1), *flushed(100)]


@pytest.mark.parametrize("budget", [1, 16])
def test_real_completions_come_before_the_flush_of_their_queue(client, device, qp, cq, budget):
    client.qp(cq).post(Send(50, 2))
    qp.post(Recv(100, 4))
    qp.post(Send(1, 2, to=qp.peer))
    device.request("hold_sends", qp)
    qp.post(Send(3, 2))
    qp.modify(QpState.ERR)

    wcs = [wc for _ in range(10 // budget + 1) for wc in cq.poll(budget)]
    assert results(wcs, range(50)) == [*succeeded(1, 2), *flushed(3, 4)]
    assert results(wcs, RECV_IDS) == [*succeeded(100, 101), *flushed(102, 103)]


def test_a_failed_qp_does_not_starve_a_healthy_one(client, qp, cq):
    failed = client.qp(cq, max_recv_wr=64)
    failed.post(Recv(100, 64))
    failed.modify(QpState.ERR)
    assert results(cq.poll(2)) == flushed(100, 101)

    qp.post(Send(1, 3))
    assert results(cq.poll(4)) == [*succeeded(1, 2, 3), *flushed(102)]


@pytest.mark.parametrize("budget", [1, 4])
def test_a_failed_qp_that_is_kept_full_does_not_starve_another(client, cq, budget):
    refilled, other = client.qp(cq), client.qp(cq)
    refilled.modify(QpState.ERR)
    other.modify(QpState.ERR)
    refilled.post(Send(0, 8))
    other.post(Recv(100, 2))

    wcs = []
    for _ in range(8):
        polled = cq.poll(budget)
        wcs += polled
        if taken := sum(wc.qp_id == refilled.id for wc in polled):
            refilled.post(Send(0, taken))
    assert results(wcs, RECV_IDS) == flushed(100, 101)


def test_only_failed_qps_are_on_the_flush_list(client, qp, cq):
    others = [client.qp(cq) for _ in range(3)]
    for other in others:
        other.post(Recv(100))
    assert resource(cq)["flushing"] == 0

    qp.post(Recv(101))
    qp.modify(QpState.ERR)
    assert 1 <= resource(cq)["flushing"] <= 2
    qp.modify(QpState.RESET)
    assert resource(cq)["flushing"] == 0
