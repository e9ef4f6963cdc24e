# SPDX-License-Identifier: GPL-2.0
"""Requests complete in posting order, whichever ring runs ahead and whatever the budget."""

import itertools
import json

import pytest

from tests.suites.engine.common import UNSIGNALLED, endings, succeeded
from tests.suites.rc.common import RC_BENCH, assert_connected
from tests.support.kernel_client import RcQp, Recv, Send, resource, verbs
from tests.support.kernel_client.verbs import SEND_FENCE, SEND_SIGNALED

pytestmark = RC_BENCH

FENCED = SEND_FENCE | SEND_SIGNALED
ACKNOWLEDGED, KEY_CHANGED = 7, 8


def test_each_request_has_the_fence_bits_that_linux_sets(bench, model, answer, qp, target, mr):
    trace = bench.shared / "fences"
    answer(trace_wqes=True)
    model.request("trace_start", path=str(trace))
    make = {
        "send": lambda flags: target.write(1, flags=flags),
        "mmq": lambda f: mr.invalidate(1, f),
    }
    expected = []
    for first, second, fenced in itertools.product(make, make, (0, 1)):
        qp.post(make[first](UNSIGNALLED))
        qp.post(make[second](SEND_SIGNALED | fenced * SEND_FENCE))
        assert endings(qp.cq.poll_all()) == succeeded(1)
        bits = {("send", "send"): (fenced, 0, 0), ("mmq", "send"): (1, fenced, 1)}
        expected.append((second, *bits.get((first, second), (fenced, fenced, 0))))
    model.request("trace_stop")

    records = [json.loads(line) for line in trace.read_text().splitlines()]
    names = ("header_fence", "extended_fence", "fence")
    wqes = [record for record in records if record["type"] == "wqe"]
    found = [(wqe["queue"], *(wqe["wqe"]["fields"][name] for name in names)) for wqe in wqes]
    assert found[1::2] == expected


def test_a_transfer_waits_for_the_registration_before_it(device, qp, mr):
    device.fault("hold_sends", qp, side="mmq")
    qp.post(mr.register(1, UNSIGNALLED))
    qp.post(mr.write(2), mr.read(3))
    assert (qp.cq.poll_all(), device.qp(qp)["sends"]) == ([], 0)
    device.fault("release_sends", qp, side="mmq")
    assert [(wc.id, wc.tag) for wc in qp.cq.poll_all()] == [(2, -1), (3, 2)]


@pytest.mark.parametrize("flags", [SEND_SIGNALED, FENCED], ids=["runs ahead", "is fenced"])
def test_a_key_change_completes_after_earlier_transfers(device, qp, target, mr, flags):
    device.fault("hold_sends", qp)
    qp.post(target.write(1, flags=UNSIGNALLED), mr.register(2, flags))
    assert (qp.cq.poll_all(), device.qp(qp)["mmq_requests"]) == ([], flags != FENCED)
    device.fault("release_sends", qp)
    assert endings(qp.cq.poll_all()) == succeeded(2)


def test_a_late_cqe_of_one_ring_does_not_reorder_completions(device, qp, target, mr):
    for late in ("send", "mmq"):
        device.fault("stall_cqes", qp, side=late)
        qp.post(target.write(1), mr.register(2), mr.write(3), mr.invalidate(4, FENCED))
        wcs = qp.cq.poll_all()
        device.fault("release_cqes", qp, side=late)
        assert endings(wcs + qp.cq.collect(4 - len(wcs))) == succeeded(1, 2, 3, 4), late


def test_unsignalled_requests_give_their_room_back(cq, target, mr):
    """Only the last of each list has a CQE, and on one ring alone."""
    qp = RcQp(cq, send_wr=4).connect()
    for fence, last in itertools.product((0, SEND_FENCE), (target.read, mr.invalidate)):
        for _ in range(3):
            start = mr.register(1, fence), mr.write(2, flags=fence), mr.invalidate(3, SEND_FENCE)
            qp.post(*start, last(4, flags=FENCED))
            assert endings(cq.collect(1)) == succeeded(4)


@pytest.mark.parametrize("budget", [1, 3])
def test_one_cqe_retires_many_requests_over_several_polls(device, qp, cq, target, mr, budget):
    device.fault("swallow_cqes", qp, side="mmq")
    qp.post(target.write(1, count=4), mr.register(5), target.read(6, count=4))
    ids = range(1, 10)
    polls = [endings(cq.poll(budget)) for _ in ids[::budget]]
    assert polls == [succeeded(*ids[at : at + budget]) for at in range(0, len(ids), budget)]
    assert (cq.poll_all(), device.cq(qp)["written"]) == ([], 1)


def test_a_neighbours_cqe_waits_behind_one_that_is_half_done(qp, cq, target):
    neighbour = RcQp(cq).connect()
    qp.post(target.write(1, count=3))
    neighbour.post(target.write(4))
    wcs = cq.collect(4, budget=1)
    assert [(wc.id, wc.qp) for wc in wcs] == [(1, qp.id), (2, qp.id), (3, qp.id), (4, neighbour.id)]


def test_a_poll_that_fills_up_before_unsignalled_requests_still_arms(device, qp, peer, target):
    qp.post(target.write(1), target.write(2, count=3, flags=UNSIGNALLED))
    assert endings(qp.cq.poll(1)) == succeeded(1)
    assert (device.qp(qp)["armed_psn"], resource(qp)["sq_consumer"]) == (4, 4)
    assert_connected(qp, peer)


def test_the_next_cqe_is_asked_for_at_the_next_signalled_request(device, qp, target):
    device.fault("hold_sends", qp)
    qp.post(target.write(1, count=4, flags=UNSIGNALLED), target.write(5), target.write(6))
    device.fault("release_sends", qp, count=1)
    assert (qp.cq.poll_all(), device.qp(qp)["armed_psn"]) == ([], 4)
    device.fault("release_sends", qp, count=4)
    assert (endings(qp.cq.poll_all()), device.qp(qp)["armed_psn"]) == (succeeded(5), 5)


def test_arming_reports_a_cqe_that_is_half_done(qp, cq, target):
    missed = verbs.CQ_NEXT_COMP | verbs.CQ_REPORT_MISSED_EVENTS
    qp.post(target.write(1, count=2))
    assert (endings(cq.poll(1)), cq.arm(missed)) == (succeeded(1), 1)
    assert (endings(cq.poll(1)), cq.arm(missed)) == (succeeded(2), 0)


def test_each_side_completes_on_its_own_cq(client, cq, mr):
    """The CQEs of the requester's receive queue belong to the send side."""
    recv_cq = client.cq()
    qp = RcQp(cq, recv_cq).connect()
    qp.post(Recv(100))
    qp.post(mr.register(1), mr.read(2), Send(3))
    assert (endings(cq.poll_all()), endings(recv_cq.poll_all())) == (
        succeeded(1, 2, 3),
        succeeded(100),
    )


def test_a_cqe_for_a_number_that_is_not_pending_completes_nothing(device, qp, peer, target, mr):
    qp.post(target.write(1), mr.register(2))
    assert endings(qp.cq.poll_all()) == succeeded(1, 2)
    for side in ("send", "mmq"):
        device.fault("hold_sends", qp, side=side)
    qp.post(mr.invalidate(3), target.write(4))
    psn, fsn = 1, 2
    for distance in (-1, 1, 2**23, 2**23 - 1):
        device.fault("write_cqe", qp, side="read", words=[ACKNOWLEDGED, 0, psn + distance])
        device.fault("write_cqe", qp, side="mmq", words=[KEY_CHANGED, 0, fsn + distance])
    for side in ("send", "recv"):
        device.fault("write_cqe", qp, side=side, words=[ACKNOWLEDGED, 0, psn])
        device.fault("write_cqe", qp, side=side, words=[KEY_CHANGED, 0, fsn])
    assert qp.cq.poll_all() == []

    for side in ("mmq", "send"):
        device.fault("release_sends", qp, side=side)
    assert endings(qp.cq.poll_all()) == succeeded(3, 4)
    assert_connected(qp, peer)
