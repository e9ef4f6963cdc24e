# SPDX-License-Identifier: GPL-2.0
"""Verbs from several CPUs at once, under KASAN and lockdep."""

import pytest

from tests.support.firmware import ETHERNET_OBJECTS
from tests.support.kernel_client import TIMEOUT_MS, Recv, command
from tests.support.kernel_client.checks import assert_completed_in_order, assert_delivered
from tests.support.mana import RECV_ERROR, SEND_ERROR
from tests.support.verbs import PollContext, QpState
from tests.support.waiting import eventually

pytestmark = pytest.mark.bench(kernel="debug", driver="rust")

ENDLESS = 10**7


def busy_qp(client, context):
    return client.qp(
        client.cq(128, context), max_send_wr=32, max_recv_wr=64, max_send_sge=2, max_recv_sge=3
    )


@pytest.mark.parametrize("signal_each", [True, False], ids=["signalled", "unsignalled runs"])
def test_several_cpus_post_while_another_polls(client, signal_each):
    job = busy_qp(client, PollContext.MANUAL).traffic(
        500, senders=4, list_len=3, signal_each=signal_each
    )
    assert_delivered(job.start().join(), 2000)


@pytest.mark.parametrize("context", [PollContext.MANUAL, PollContext.SOFTIRQ], ids=lambda c: c.name)
@pytest.mark.parametrize("cause", ["modify", "send error", "receive error"])
def test_each_request_completes_once_when_a_busy_qp_fails(client, device, context, cause):
    qp = busy_qp(client, context)
    job = qp.traffic(ENDLESS, senders=2, list_len=4, signal_each=False, use_events=True).start()
    eventually(lambda: job.report()["received"] > 50)
    if cause == "modify":
        qp.modify(QpState.ERR)
    elif cause == "send error":
        device.request("fail_send", qp, code=SEND_ERROR, nth=7)
    else:
        device.request("fail_recv", qp, code=RECV_ERROR, nth=7)

    report = job.join()
    assert_completed_in_order(report)
    assert report["receives_completed"] == report["receives_posted"]
    assert report["failed"] == (cause != "modify")
    assert report["flushed"] > 0


@pytest.mark.parametrize("share_cqs", [True, False], ids=["shared CQs", "armed CQs of their own"])
def test_qps_are_reset_failed_and_destroyed_while_others_work(client, share_cqs):
    report = client.churn(rounds=30, threads=3, share_cqs=share_cqs).start().join()
    assert report["rounds_passed"] == 90, report
    assert report["duplicates"] == report["late_events"] == 0


def test_destroy_waits_for_a_running_handler(client):
    """The client frees the handler's context right after the destroy, so KASAN sees a late use."""
    for _ in range(3):
        cq = client.cq(handler_delay_us=100_000)
        qp = client.qp(cq)
        qp.modify(QpState.ERR)
        cq.arm()
        wait_for_handler = command("events", cq=cq.id, count=1, timeout_ms=TIMEOUT_MS)
        destroy = [command("destroy_qp", qp=qp.id), command("destroy_cq", cq=cq.id)]
        replies = client.run([*qp.post_commands(Recv(1)), wait_for_handler, *destroy])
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
        busy_qp(client, context).traffic(ENDLESS, senders=2, list_len=4, use_events=True).start()
        for context in (PollContext.MANUAL, PollContext.SOFTIRQ)
    ]
    churn = client.churn(rounds=1000).start()
    eventually(lambda: all(job.report()["received"] for job in jobs))
    eventually(lambda: churn.report()["rounds_passed"])

    guest.unload_driver()
    assert model.objects().keys() <= ETHERNET_OBJECTS
    guest.load_driver("rust")
    client.clear()
    assert_delivered(busy_qp(client, PollContext.SOFTIRQ).traffic(50).start().join(), 50)
