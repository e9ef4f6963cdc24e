# SPDX-License-Identifier: GPL-2.0
"""A kernel client's datagrams pass through the driver, for many laps of every ring."""

import pytest

from tests.support.kernel_client import Client, Context, Device, Recv, Send, Status

pytestmark = pytest.mark.bench(guests=2, cpus=1)

DATAGRAMS = 2000
# The owner bits of a CQE repeat after 8 laps.
LAPS = 9


def prepare(client, context):
    # The C driver takes 2 SGEs at most, and has room for them only in a ring that is 2/3 full.
    return client.qp(client.cq(128, context), send_wr=64, recv_wr=32, send_sge=2, recv_sge=2)


def check(report, device, qp):
    assert report["sends_ended"] == report["received"] == DATAGRAMS
    for problem in ("failed", "flushed", "refused", "misordered", "corrupt"):
        assert report[problem] == 0, problem

    queues, cq = device.qp(qp), device.cq(qp)
    assert cq["written"] > LAPS * cq["entries"]
    for side in ("send", "recv"):
        assert queues[side]["consumer"] > LAPS * queues[side]["size"]


def test_a_datagram_arrives_at_another_guest(bench):
    with Client(bench.guests[0]) as here, Client(bench.guests[1]) as there:
        sender = here.qp(here.cq(context=Context.WORKQUEUE))
        receiver = there.qp(there.cq(context=Context.WORKQUEUE))
        receiver.post(Recv(1, length=40 + 1024))
        sender.post(Send(2, to=receiver.peer, length=1024))

        assert [(wc.id, wc.status) for wc in here.completions(1)] == [(2, Status.SUCCESS)]
        (wc,) = there.completions(1)
        assert (wc.id, wc.status, wc.byte_len, wc.tag) == (1, Status.SUCCESS, 40 + 1024, 2)
        assert wc.src_qp == sender.qpn


def test_loopback_traffic_laps_every_ring(guest, model):
    with Client(guest) as client:
        qp = prepare(client, Context.RAW)
        check(qp.traffic(DATAGRAMS, list=5).start().join(), Device(model), qp)


def test_traffic_between_guests_laps_every_ring(bench, model):
    with Client(bench.guests[0]) as here, Client(bench.guests[1]) as there:
        qps = prepare(here, Context.SOFTIRQ), prepare(there, Context.WORKQUEUE)
        jobs = [qp.traffic(DATAGRAMS, peer.peer, list=5) for qp, peer in (qps, qps[::-1])]
        for job in jobs:
            job.start()
        for job, qp in zip(jobs, qps, strict=True):
            check(job.join(), Device(model), qp)
