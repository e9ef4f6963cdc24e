# SPDX-License-Identifier: GPL-2.0
"""Requests complete in posting order, whether the send queue or the MMQ runs first."""

import itertools
import json

import pytest

from tests.support import verbs
from tests.support.kernel_client import NO_TAG, RcQp, Recv, Send, resource
from tests.support.kernel_client.checks import results, succeeded
from tests.support.mana import CqeType
from tests.support.verbs import SEND_FENCE, SEND_SIGNALED, UNSIGNALLED

from .common import FENCED, RC_BENCH, assert_connected, hold_requests, release_requests

pytestmark = RC_BENCH


def test_each_request_has_the_fence_bits_that_linux_sets(
    bench, model, configure_model, qp, target, mr
):
    trace = bench.shared / "fences"
    configure_model(trace_wqes=True)
    model.request("trace_start", path=str(trace))
    make = {
        "send": lambda flags: target.write(1, send_flags=flags),
        "mmq": lambda f: mr.invalidate(1, f),
    }
    expected = []
    for first, second, fenced in itertools.product(make, make, (0, 1)):
        qp.post(make[first](UNSIGNALLED))
        qp.post(make[second](SEND_SIGNALED | fenced * SEND_FENCE))
        assert results(qp.cq.poll_all()) == succeeded(1)
        bits = {("send", "send"): (fenced, 0, 0), ("mmq", "send"): (1, fenced, 1)}
        expected.append((second, *bits.get((first, second), (fenced, fenced, 0))))
    model.request("trace_stop")

    records = [json.loads(line) for line in trace.read_text().splitlines()]
    names = ("header_fence", "extended_fence", "fence")
    wqes = [record for record in records if record["type"] == "wqe"]
    found = [(wqe["queue"], *(wqe["wqe"]["fields"][name] for name in names)) for wqe in wqes]
    assert found[1::2] == expected


def test_a_transfer_waits_for_the_registration_before_it(device, qp, mr):
    device.request("hold_sends", qp, side="mmq")
    qp.post(mr.register(1, UNSIGNALLED))
    qp.post(mr.write(2), mr.read(3))
    assert (qp.cq.poll_all(), device.qp(qp)["sends"]) == ([], 0)
    device.request("release_sends", qp, side="mmq")
    assert [(wc.wr_id, wc.tag) for wc in qp.cq.poll_all()] == [(2, NO_TAG), (3, 2)]


@pytest.mark.parametrize("flags", [SEND_SIGNALED, FENCED], ids=["runs ahead", "is fenced"])
def test_a_reg_mr_completes_after_earlier_writes(device, qp, target, mr, flags):
    device.request("hold_sends", qp)
    qp.post(target.write(1, send_flags=UNSIGNALLED), mr.register(2, flags))
    assert (qp.cq.poll_all(), device.qp(qp)["mmq_requests"]) == ([], flags != FENCED)
    device.request("release_sends", qp)
    assert results(qp.cq.poll_all()) == succeeded(2)


def test_a_late_cqe_of_one_ring_does_not_reorder_completions(device, qp, target, mr):
    for late in ("send", "mmq"):
        device.request("stall_cqes", qp, side=late)
        qp.post(target.write(1), mr.register(2), mr.write(3), mr.invalidate(4, FENCED))
        wcs = qp.cq.poll_all()
        device.request("release_cqes", qp, side=late)
        assert results(wcs + qp.cq.collect(4 - len(wcs))) == succeeded(1, 2, 3, 4), late


def test_unsignalled_requests_free_their_slots(cq, target, mr):
    """Only the last request of each list has a CQE, on either the send queue or the MMQ."""
    qp = RcQp(cq, max_send_wr=4).connect()
    for fence, last in itertools.product((0, SEND_FENCE), (target.read, mr.invalidate)):
        for _ in range(3):
            start = (
                mr.register(1, fence),
                mr.write(2, send_flags=fence),
                mr.invalidate(3, SEND_FENCE),
            )
            qp.post(*start, last(4, send_flags=FENCED))
            assert results(cq.collect(1)) == succeeded(4)


@pytest.mark.parametrize("budget", [1, 3])
def test_one_cqe_completes_many_requests_over_several_polls(device, qp, cq, target, mr, budget):
    device.request("swallow_cqes", qp, side="mmq")
    qp.post(target.write(1, count=4), mr.register(5), target.read(6, count=4))
    ids = range(1, 10)
    polls = [results(cq.poll(budget)) for _ in ids[::budget]]
    assert polls == [
        succeeded(*ids[offset : offset + budget]) for offset in range(0, len(ids), budget)
    ]
    assert (cq.poll_all(), device.cq(qp)["written"]) == ([], 1)


def test_the_cqe_of_another_qp_waits_behind_a_partly_polled_one(qp, cq, target):
    neighbour = RcQp(cq).connect()
    qp.post(target.write(1, count=3))
    neighbour.post(target.write(4))
    wcs = cq.collect(4, budget=1)
    assert [(wc.wr_id, wc.qp_id) for wc in wcs] == [
        (1, qp.id),
        (2, qp.id),
        (3, qp.id),
        (4, neighbour.id),
    ]


def test_a_poll_that_uses_its_budget_before_unsignalled_requests_arms_the_qp(
    device, qp, peer, target
):
    qp.post(target.write(1), target.write(2, count=3, send_flags=UNSIGNALLED))
    assert results(qp.cq.poll(1)) == succeeded(1)
    assert (device.qp(qp)["armed_psn"], resource(qp)["sq_consumer"]) == (4, 4)
    assert_connected(qp, peer)


def test_the_qp_is_armed_at_the_next_signalled_request(device, qp, target):
    device.request("hold_sends", qp)
    qp.post(target.write(1, count=4, send_flags=UNSIGNALLED), target.write(5), target.write(6))
    device.request("release_sends", qp, count=1)
    assert (qp.cq.poll_all(), device.qp(qp)["armed_psn"]) == ([], 4)
    device.request("release_sends", qp, count=4)
    assert (results(qp.cq.poll_all()), device.qp(qp)["armed_psn"]) == (succeeded(5), 5)


def test_arming_reports_a_partly_polled_cqe_as_missed(qp, cq, target):
    missed = verbs.CQ_NEXT_COMP | verbs.CQ_REPORT_MISSED_EVENTS
    qp.post(target.write(1, count=2))
    assert (results(cq.poll(1)), cq.arm(missed)) == (succeeded(1), 1)
    assert (results(cq.poll(1)), cq.arm(missed)) == (succeeded(2), 0)


def test_each_queue_completes_on_its_own_cq(client, cq, mr):
    """READs complete through the requester's receive queue, but on the send CQ."""
    recv_cq = client.cq()
    qp = RcQp(cq, recv_cq).connect()
    qp.post(Recv(100))
    qp.post(mr.register(1), mr.read(2), Send(3))
    assert (results(cq.poll_all()), results(recv_cq.poll_all())) == (
        succeeded(1, 2, 3),
        succeeded(100),
    )


def test_a_cqe_for_a_psn_or_fsn_that_is_not_pending_completes_nothing(device, qp, peer, target, mr):
    qp.post(target.write(1), mr.register(2))
    assert results(qp.cq.poll_all()) == succeeded(1, 2)
    hold_requests(device, qp)
    qp.post(mr.invalidate(3), target.write(4))
    psn, fsn = 1, 2
    for distance in (-1, 1, 2**23, 2**23 - 1):
        device.request("write_cqe", qp, side="read", words=[CqeType.ARMED_CMPL, 0, psn + distance])
        device.request("write_cqe", qp, side="mmq", words=[CqeType.MMQ_DONE, 0, fsn + distance])
    for side in ("send", "recv"):
        device.request("write_cqe", qp, side=side, words=[CqeType.ARMED_CMPL, 0, psn])
        device.request("write_cqe", qp, side=side, words=[CqeType.MMQ_DONE, 0, fsn])
    assert qp.cq.poll_all() == []

    release_requests(device, qp)
    assert results(qp.cq.poll_all()) == succeeded(3, 4)
    assert_connected(qp, peer)
