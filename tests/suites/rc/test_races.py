# SPDX-License-Identifier: GPL-2.0
"""RC verbs from several CPUs at once. KASAN and lockdep are on only with `--exhaustive`."""

import pytest

from tests.support.firmware import ETHERNET_OBJECTS
from tests.support.kernel_client import TIMEOUT_MS, RcQp, Recv, Send, Wc, command
from tests.support.kernel_client.checks import (
    assert_completed_in_order,
    assert_delivered,
    assert_transferred,
)
from tests.support.mana import MMQ_ERROR, SEND_ERROR
from tests.support.verbs import STATES_TO_RTS, PollContext, QpState, WcStatus
from tests.support.waiting import eventually

from .common import RC_BENCH

pytestmark = RC_BENCH

ENDLESS = 10**7


def busy_qp(client, context):
    return RcQp(client.cq(128, context), max_send_wr=32, max_recv_wr=64, max_send_sge=2).connect()


def test_several_cpus_send_while_another_polls(client):
    job = busy_qp(client, PollContext.MANUAL).traffic(200, senders=3, list_len=3, signal_each=False)
    assert_delivered(job.start().join(), 600)


def test_several_cpus_register_and_transfer_on_one_qp(client):
    job = busy_qp(client, PollContext.SOFTIRQ).transfers(64, threads=3)
    assert_transferred(job.start().join(), 3 * 64)


@pytest.mark.parametrize("cause", ["modify", "send", "mmq", "event"])
def test_each_request_completes_once_when_a_busy_qp_fails(client, device, cause):
    qp = busy_qp(client, PollContext.SOFTIRQ)
    job = qp.transfers(ENDLESS, threads=3).start()
    eventually(lambda: job.report()["received"] > 10)
    faults = {"send": SEND_ERROR, "mmq": MMQ_ERROR}
    if cause in faults:
        device.request("fail_send", qp, side=cause, code=faults[cause], nth=7)
    elif cause == "event":
        device.request("qp_fatal", qp)
    else:
        qp.modify(QpState.ERR)

    report = job.join()
    assert_completed_in_order(report)
    assert report["failed"] == (cause in faults)
    assert report["flushed"] > 0


def test_reset_under_a_poller_neither_repeats_nor_flushes_completions(client, cq):
    """The poller is slow, so that RESET comes while a CQE is partly polled."""
    rounds, depth = 8, 32
    qp = RcQp(cq, max_send_wr=depth, max_recv_wr=depth).connect()
    poller = client.job("poller", cq=cq.id, pause_us=1000).start()
    lists, wcs = [], []

    def reset_discarded_completions():
        for number in range(rounds):
            first = depth * len(lists)
            lists.extend((range(first, first + depth), range(first + depth, first + 2 * depth)))
            script = qp.post_commands(Recv(first, depth))
            script += qp.post_commands(Send(first + depth, depth))
            script += [command("completions", count=1 + 6 * number, timeout_ms=TIMEOUT_MS)]
            script += qp.modify_commands(QpState.RESET, *STATES_TO_RTS)
            script += [command("completions")]
            wcs.extend(Wc.parse(wc) for reply in client.run(script) for wc in reply.get("wcs", ()))
        return len(wcs) < depth * len(lists)

    # On a busy host the poller may finish before each RESET, which would test nothing.
    eventually(reset_discarded_completions, "a RESET that overtakes the poller")
    poller.stop()
    wcs += client.completions()

    assert {wc.status for wc in wcs} == {WcStatus.SUCCESS}
    for ids in lists:
        completed = [wc.wr_id for wc in wcs if wc.wr_id in ids]
        assert completed == list(ids[: len(completed)])


@pytest.mark.parametrize("share_cqs", [True, False], ids=["shared CQs", "armed CQs of their own"])
def test_qps_are_reset_failed_and_destroyed_while_others_work(cq, share_cqs):
    report = RcQp(cq).connect().churn(rounds=9, threads=3, share_cqs=share_cqs).start().join()
    assert report["rounds_passed"] == 27, report
    assert report["duplicates"] == report["late_events"] == 0


def test_the_device_can_be_removed_under_load(client, guest, model):
    jobs = [
        busy_qp(client, PollContext.SOFTIRQ).transfers(ENDLESS, threads=2).start(),
        busy_qp(client, PollContext.MANUAL).traffic(ENDLESS, list_len=4, use_events=True).start(),
    ]
    eventually(lambda: all(job.report()["received"] for job in jobs))
    guest.unload_driver()
    assert model.objects().keys() <= ETHERNET_OBJECTS
    guest.load_driver("rust")
