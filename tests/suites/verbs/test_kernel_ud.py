# SPDX-License-Identifier: GPL-2.0
"""A kernel client's datagrams pass through the driver while every ring wraps many times."""

import pytest

from tests.support.kernel_client import Client, Device, Recv, Send
from tests.support.kernel_client.checks import assert_delivered
from tests.support.verbs import GRH_SIZE, PollContext, WcStatus

pytestmark = pytest.mark.bench(guests=2, cpus=1)

DATAGRAMS = 2000
# The owner bits of a CQE repeat after 8 laps.
LAPS = 9


def prepare(client, context):
    # The C driver must pass too. It allows only 2 SGEs, and overruns a send queue of such WQEs
    # that is more than 2/3 full.
    return client.qp(
        client.cq(128, context), max_send_wr=64, max_recv_wr=32, max_send_sge=2, max_recv_sge=2
    )


def check(report, device, qp):
    assert_delivered(report, DATAGRAMS)
    assert report["sends_completed"] == DATAGRAMS

    queues, cq = device.qp(qp), device.cq(qp)
    assert cq["written"] > LAPS * cq["entries"]
    for side in ("send", "recv"):
        assert queues[side]["consumer"] > LAPS * queues[side]["size"]


def test_a_datagram_arrives_at_another_guest(bench):
    with Client(bench.guests[0]) as here, Client(bench.guests[1]) as there:
        sender = here.qp(here.cq(poll_ctx=PollContext.WORKQUEUE))
        receiver = there.qp(there.cq(poll_ctx=PollContext.WORKQUEUE))
        receiver.post(Recv(1, length=GRH_SIZE + 1024))
        sender.post(Send(2, to=receiver.peer, length=1024))

        assert [(wc.wr_id, wc.status) for wc in here.completions(1)] == [(2, WcStatus.SUCCESS)]
        (wc,) = there.completions(1)
        assert (wc.wr_id, wc.status, wc.byte_len, wc.tag) == (
            1,
            WcStatus.SUCCESS,
            GRH_SIZE + 1024,
            2,
        )
        assert wc.src_qp == sender.qpn


def test_loopback_traffic_wraps_every_ring(guest, model):
    with Client(guest) as client:
        qp = prepare(client, PollContext.MANUAL)
        check(qp.traffic(DATAGRAMS, list_len=5).start().join(), Device(model), qp)


def test_traffic_between_guests_wraps_every_ring(bench, model):
    with Client(bench.guests[0]) as here, Client(bench.guests[1]) as there:
        qps = prepare(here, PollContext.SOFTIRQ), prepare(there, PollContext.WORKQUEUE)
        jobs = [qp.traffic(DATAGRAMS, peer.peer, list_len=5) for qp, peer in (qps, qps[::-1])]
        for job in jobs:
            job.start()
        for job, qp in zip(jobs, qps, strict=True):
            check(job.join(), Device(model), qp)
