# SPDX-License-Identifier: GPL-2.0
"""Where the real device's behaviour is unknown, the driver works with each variant of the model."""

import itertools

import pytest

from tests.support import verbs
from tests.support.kernel_client import RcQp, Recv, Send
from tests.support.kernel_client.checks import (
    RECV_IDS,
    SEND_IDS,
    assert_transferred,
    results,
    statuses,
    succeeded,
)
from tests.support.mana import SEND_ERROR
from tests.support.verbs import MAX_PSN, UNSIGNALLED, PollContext, QpState, WcStatus

from .common import BAD_LKEY, FLUSHED, MTU, RC_BENCH, hold_requests

pytestmark = RC_BENCH

FENCES_AND_SIGNALS = 64
"""The number of transfers in which a job tries every combination of fence and signal flags."""


@pytest.mark.parametrize(
    "variant",
    [
        {"acks": "coalesced"},
        {"acks": "message"},
        {"acks": "packet"},
        {"unsignalled_mmq_cqes": True},
        {"send_delay_ms": 2, "unsignalled_mmq_cqes": True, "acks": "packet"},
        {"mmq_delay_ms": 2},
    ],
    ids=lambda variant: " ".join(f"{key}={value}" for key, value in variant.items()),
)
def test_requests_succeed_in_order(client, configure_model, cq, mr, variant):
    configure_model(**variant)
    psns = dict.fromkeys(("sq_psn", "rq_psn"), MAX_PSN - 4)
    RcQp(cq).connect(**psns).post(
        mr.register(1, UNSIGNALLED),
        mr.write(2, length=3 * MTU),
        mr.write(3, length=3 * MTU, send_flags=UNSIGNALLED),
        mr.read(4, length=3 * MTU),
        mr.read(5, send_flags=UNSIGNALLED),
        mr.invalidate(6, verbs.SEND_FENCE | verbs.SEND_SIGNALED),
    )
    wcs = cq.collect(3, budget=1)
    assert (results(wcs), wcs[1].tag) == (succeeded(2, 4, 6), 3)

    job = RcQp(client.cq(64, PollContext.SOFTIRQ)).connect(**psns).transfers(FENCES_AND_SIGNALS)
    assert_transferred(job.start().join(), FENCES_AND_SIGNALS)


@pytest.mark.parametrize("nak_cqes", ["none", "keep_armed", "disarm"])
def test_a_nak_is_no_acknowledgement(configure_model, qp, peer, mr, nak_cqes):
    configure_model(nak_cqes=nak_cqes)
    qp.post(Send(1))
    assert qp.cq.poll_all() == []
    peer.post(Recv(100))
    assert results(qp.cq.poll_all()) == succeeded(1)

    qp.post(mr.write(2), mr.write(3))
    assert statuses(qp.cq.collect(2)) == [(2, WcStatus.REM_ACCESS_ERR), (3, FLUSHED)]


@pytest.mark.parametrize("flush_psn", ["oldest", "newest", "zero"])
def test_flush_cqes_of_the_device_never_complete_a_request_successfully(
    device, configure_model, cq, target, mr, flush_psn
):
    queues = ["send", "mmq", "recv", "read"]
    qp = RcQp(cq).connect(sq_psn=MAX_PSN - 1, rq_psn=MAX_PSN - 1)
    hold_requests(device, qp)
    for flush_cqes in ([], queues, queues[::-1], *([queue] for queue in queues)):
        configure_model(flush_cqes=flush_cqes, flush_psn=flush_psn)
        qp.post(Recv(100, 2))
        qp.post(target.write(1), mr.invalidate(2), target.read(3, count=2), mr.invalidate(5))
        qp.modify(QpState.ERR)
        wcs = cq.poll_all()
        assert statuses(wcs, SEND_IDS) == [(id, FLUSHED) for id in range(1, 6)], flush_cqes
        assert statuses(wcs, RECV_IDS) == [(100, FLUSHED), (101, FLUSHED)], flush_cqes
        qp.restart()


@pytest.mark.parametrize("ack_before_error", [True, False])
def test_an_error_cqe_completes_the_requests_before_it(
    device, configure_model, cq, target, ack_before_error
):
    qp = RcQp(cq).connect()
    for acks, packet in itertools.product(("coalesced", "message", "packet"), (0, 2)):
        configure_model(ack_before_error=ack_before_error, acks=acks)
        device.request("fail_send", qp, code=SEND_ERROR, nth=3, packet=packet)
        qp.post(target.write(1, count=4, length=3 * MTU))
        expected = [WcStatus.SUCCESS, WcStatus.SUCCESS, WcStatus.LOC_PROT_ERR, FLUSHED]
        assert statuses(cq.collect(4)) == list(enumerate(expected, 1)), (acks, packet)
        qp.restart()


@pytest.mark.parametrize(
    "queues", [["send"], ["read"], ["send", "read"], ["read", "send"]], ids=" and ".join
)
def test_a_failed_read_completes_once_whichever_queues_report_it(
    configure_model, qp, target, queues
):
    configure_model(read_error_cqes=queues)
    qp.post(target.write(1), target.read(2, sge=BAD_LKEY), target.read(3))
    expected = [(1, WcStatus.SUCCESS), (2, WcStatus.LOC_PROT_ERR), (3, FLUSHED)]
    assert statuses(qp.cq.collect(3, budget=1)) == expected
