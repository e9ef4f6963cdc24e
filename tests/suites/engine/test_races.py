# SPDX-License-Identifier: GPL-2.0
"""Verbs from several CPUs at once, under KASAN and lockdep."""

import pytest

from tests.suites.engine.common import (
    DEBUG_BENCH,
    RECV_FAULT,
    SEND_FAULT,
    assert_delivered,
    assert_orderly,
)
from tests.support.kernel_client import Context, Recv, State, command, eventually

pytestmark = DEBUG_BENCH

ENDLESS = 10**7


def busy_qp(client, context):
    return client.qp(client.cq(128, context), send_wr=32, recv_wr=64, send_sge=2, recv_sge=3)


@pytest.mark.parametrize("signal_each", [True, False], ids=["signalled", "unsignalled runs"])
def test_several_cpus_post_while_another_polls(client, signal_each):
    job = busy_qp(client, Context.RAW).traffic(500, senders=4, list=3, signal_each=signal_each)
    assert_delivered(job.start().join(), 2000)


@pytest.mark.parametrize("context", [Context.RAW, Context.SOFTIRQ], ids=lambda c: c.name)
@pytest.mark.parametrize("cause", ["modify", "send error", "receive error"])
def test_each_request_ends_once_when_a_busy_qp_fails(client, device, context, cause):
    qp = busy_qp(client, context)
    job = qp.traffic(ENDLESS, senders=2, list=4, signal_each=False, events=True).start()
    eventually(lambda: job.report()["received"] > 50)
    if cause == "modify":
        qp.modify(State.ERR)
    elif cause == "send error":
        device.fault("fail_send", qp, code=SEND_FAULT, nth=7)
    else:
        device.fault("fail_recv", qp, code=RECV_FAULT, nth=7)

    report = job.join()
    assert_orderly(report)
    assert report["receives_ended"] == report["receives_posted"]
    assert report["failed"] == (cause != "modify")
    assert report["flushed"] > 0


@pytest.mark.parametrize(
    "share_cqs", [True, False], ids=["CQs shared both ways round", "armed CQs of their own"]
)
def test_qps_are_reset_failed_and_destroyed_while_others_work(client, share_cqs):
    report = client.churn(rounds=30, threads=3, share_cqs=share_cqs).start().join()
    assert report["completed"] == 90, report
    assert report["repeated"] == report["late_events"] == 0


def test_destroy_waits_for_a_running_handler(client):
    """KASAN is the judge: the client frees the handler's context as soon as the CQ is gone."""
    for _ in range(3):
        cq = client.cq(linger_us=100_000)
        qp = client.qp(cq)
        qp.modify(State.ERR)
        cq.arm()
        begun = command("events", cq=cq.id, count=1, timeout=60_000)
        destroy = [command("destroy_qp", qp=qp.id), command("destroy_cq", cq=cq.id)]
        replies = client.run([*qp.posting(Recv(1)), begun, *destroy])
        assert replies[1]["events"] == 1


def test_no_destroy_waits_for_an_rcu_grace_period(client, qp, cq):
    cq.arm()
    reader = client.job("rcu_reader").start()
    eventually(lambda: reader.report()["reading"])
    qp.destroy()
    cq.destroy()
    assert not reader.stop()["gave_up"]


def test_the_device_can_be_removed_under_load(client, guest, model):
    jobs = [
        busy_qp(client, context).traffic(ENDLESS, senders=2, list=4, events=True).start()
        for context in (Context.RAW, Context.SOFTIRQ)
    ]
    churn = client.churn(rounds=1000).start()
    eventually(lambda: all(job.report()["received"] for job in jobs))
    eventually(lambda: churn.report()["completed"])

    guest.unload_driver()
    assert model.objects().keys() <= {"eth_eq", "wq_object"}
    guest.load_driver("rust")
    client.clear()
    assert_delivered(busy_qp(client, Context.SOFTIRQ).traffic(50).start().join(), 50)
