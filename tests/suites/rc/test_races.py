# SPDX-License-Identifier: GPL-2.0
"""RC verbs from several CPUs at once. Only `--exhaustive` has KASAN and lockdep watch them."""

import pytest

from tests.suites.engine.common import SEND_FAULT, assert_delivered, assert_orderly
from tests.suites.rc.common import KEY_FAULT, RC_BENCH, assert_transferred
from tests.support.kernel_client import (
    Context,
    RcQp,
    Recv,
    Send,
    State,
    Status,
    command,
    eventually,
)
from tests.support.kernel_client.client import UP

pytestmark = RC_BENCH

ENDLESS = 10**7


def busy_qp(client, context):
    return RcQp(client.cq(128, context), send_wr=32, recv_wr=64, send_sge=2).connect()


def test_several_cpus_send_while_another_polls(client):
    job = busy_qp(client, Context.RAW).traffic(200, senders=3, list=3, signal_each=False)
    assert_delivered(job.start().join(), 600)


def test_several_cpus_register_and_transfer_on_one_qp(client):
    job = busy_qp(client, Context.SOFTIRQ).transfers(64, threads=3)
    assert_transferred(job.start().join(), 3 * 64)


@pytest.mark.parametrize("cause", ["modify", "send", "mmq", "event"])
def test_each_request_ends_once_when_a_busy_qp_fails(client, device, cause):
    qp = busy_qp(client, Context.SOFTIRQ)
    job = qp.transfers(ENDLESS, threads=3).start()
    eventually(lambda: job.report()["received"] > 10)
    faults = {"send": SEND_FAULT, "mmq": KEY_FAULT}
    if cause in faults:
        device.fault("fail_send", qp, side=cause, code=faults[cause], nth=7)
    elif cause == "event":
        device.fault("qp_fatal", qp)
    else:
        qp.modify(State.ERR)

    report = job.join()
    assert_orderly(report)
    assert report["failed"] == (cause in faults)
    assert report["flushed"] > 0


def test_reset_under_a_poller_ends_no_request_twice_or_as_flushed(client, cq):
    """The poller is slow, so that RESET comes while a CQE is half done."""
    rounds, depth = 8, 32
    qp = RcQp(cq, send_wr=depth, recv_wr=depth).connect()
    poller = client.job("poller", cq=cq.id, pause_us=1000).start()
    lists = [range(first, first + depth) for first in range(0, 2 * rounds * depth, depth)]
    wcs = []
    for number, (receives, sends) in enumerate(zip(lists[::2], lists[1::2], strict=True)):
        posts = qp.posting(Recv(receives.start, depth)) + qp.posting(Send(sends.start, depth))
        polled = command("completions", count=1 + 6 * number, timeout=1000)
        wcs += client.run([*posts, polled, *qp.moving(State.RESET, *UP)])[2]["wcs"]
    poller.stop()
    wcs += client.call("completions")["wcs"]

    assert 0 < len(wcs) < 2 * rounds * depth
    assert {status for _, _, status, *_ in wcs} == {Status.SUCCESS}
    for ids in lists:
        ended = [id for id, *_ in wcs if id in ids]
        assert ended == list(ids[: len(ended)])


@pytest.mark.parametrize("share_cqs", [True, False], ids=["shared CQs", "armed CQs of their own"])
def test_qps_are_reset_failed_and_destroyed_while_others_work(cq, share_cqs):
    report = RcQp(cq).connect().churn(rounds=9, threads=3, share_cqs=share_cqs).start().join()
    assert report["completed"] == 27, report
    assert report["repeated"] == report["late_events"] == 0


def test_the_device_can_be_removed_under_load(client, guest, model):
    jobs = [
        busy_qp(client, Context.SOFTIRQ).transfers(ENDLESS, threads=2).start(),
        busy_qp(client, Context.RAW).traffic(ENDLESS, list=4, events=True).start(),
    ]
    eventually(lambda: all(job.report()["received"] for job in jobs))
    guest.unload_driver()
    assert model.objects().keys() <= {"eth_eq", "wq_object"}
    guest.load_driver("rust", "kernel_rc=1")
