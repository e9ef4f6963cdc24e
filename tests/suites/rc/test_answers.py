# SPDX-License-Identifier: GPL-2.0
"""Where it is not known what the device does, the driver copes with each answer of the model."""

import itertools

import pytest

from tests.suites.engine.common import SEND_FAULT, UNSIGNALLED, endings, succeeded
from tests.suites.rc.common import (
    FLUSHED,
    LAST_PSN,
    MTU,
    RC_BENCH,
    RECEIVES,
    SENDS,
    assert_transferred,
    statuses,
)
from tests.support.kernel_client import Context, RcQp, Recv, Send, Sge, State, Status, verbs

pytestmark = RC_BENCH

FENCES_AND_SIGNALS = 64
"""After so many transfers, a job has been through every choice of them."""


@pytest.mark.parametrize(
    "answers",
    [
        {"acks": "coalesced"},
        {"acks": "message"},
        {"acks": "packet"},
        {"unsignalled_mmq_cqes": True},
        {"send_delay_ms": 2, "unsignalled_mmq_cqes": True, "acks": "packet"},
        {"mmq_delay_ms": 2},
    ],
    ids=lambda answers: " ".join(f"{key}={value}" for key, value in answers.items()),
)
def test_requests_succeed_in_order(client, answer, cq, mr, answers):
    answer(**answers)
    psns = dict.fromkeys(("send_psn", "recv_psn"), LAST_PSN - 4)
    RcQp(cq).connect(**psns).post(
        mr.register(1, UNSIGNALLED),
        mr.write(2, length=3 * MTU),
        mr.write(3, length=3 * MTU, flags=UNSIGNALLED),
        mr.read(4, length=3 * MTU),
        mr.read(5, flags=UNSIGNALLED),
        mr.invalidate(6, verbs.SEND_FENCE | verbs.SEND_SIGNALED),
    )
    wcs = cq.collect(3, budget=1)
    assert (endings(wcs), wcs[1].tag) == (succeeded(2, 4, 6), 3)

    job = RcQp(client.cq(64, Context.SOFTIRQ)).connect(**psns).transfers(FENCES_AND_SIGNALS)
    assert_transferred(job.start().join(), FENCES_AND_SIGNALS)


@pytest.mark.parametrize("nak_cqes", ["none", "keep_armed", "disarm"])
def test_a_nak_is_no_acknowledgement(answer, qp, peer, mr, nak_cqes):
    answer(nak_cqes=nak_cqes)
    qp.post(Send(1))
    assert qp.cq.poll_all() == []
    peer.post(Recv(100))
    assert endings(qp.cq.poll_all()) == succeeded(1)

    qp.post(mr.write(2), mr.write(3))
    assert statuses(qp.cq.collect(2)) == [(2, Status.REM_ACCESS_ERR), (3, FLUSHED)]


@pytest.mark.parametrize("flush_psn", ["oldest", "newest", "zero"])
def test_the_devices_own_flush_cqes_make_no_request_a_success(
    device, answer, cq, target, mr, flush_psn
):
    queues = ["send", "mmq", "recv", "read"]
    qp = RcQp(cq).connect(send_psn=LAST_PSN - 1, recv_psn=LAST_PSN - 1)
    for side in ("send", "mmq"):
        device.fault("hold_sends", qp, side=side)
    for flush_cqes in ([], queues, queues[::-1], *([queue] for queue in queues)):
        answer(flush_cqes=flush_cqes, flush_psn=flush_psn)
        qp.post(Recv(100, 2))
        qp.post(target.write(1), mr.invalidate(2), target.read(3, count=2), mr.invalidate(5))
        qp.modify(State.ERR)
        wcs = cq.poll_all()
        assert statuses(wcs, SENDS) == [(id, FLUSHED) for id in range(1, 6)], flush_cqes
        assert statuses(wcs, RECEIVES) == [(100, FLUSHED), (101, FLUSHED)], flush_cqes
        qp.restart()


@pytest.mark.parametrize("ack_before_error", [True, False])
def test_an_error_cqe_settles_the_transfers_before_it(device, answer, cq, target, ack_before_error):
    qp = RcQp(cq).connect()
    for acks, packet in itertools.product(("coalesced", "message", "packet"), (0, 2)):
        answer(ack_before_error=ack_before_error, acks=acks)
        device.fault("fail_send", qp, code=SEND_FAULT, nth=3, packet=packet)
        qp.post(target.write(1, count=4, length=3 * MTU))
        expected = [Status.SUCCESS, Status.SUCCESS, Status.LOC_PROT_ERR, FLUSHED]
        assert statuses(cq.collect(4)) == list(enumerate(expected, 1)), (acks, packet)
        qp.restart()


@pytest.mark.parametrize(
    "queues", [["send"], ["read"], ["send", "read"], ["read", "send"]], ids=" and ".join
)
def test_a_failed_read_is_blamed_once_whichever_queues_report_it(answer, qp, target, queues):
    answer(read_error_cqes=queues)
    qp.post(target.write(1), target.read(2, sge=Sge(key=0xBAD00)), target.read(3))
    expected = [(1, Status.SUCCESS), (2, Status.LOC_PROT_ERR), (3, FLUSHED)]
    assert statuses(qp.cq.collect(3, budget=1)) == expected
