# SPDX-License-Identifier: GPL-2.0
"""A CQE from before a reset, or of a destroyed QP, never completes a later request."""

import pytest

from tests.support.kernel_client import Recv, Send, command
from tests.support.kernel_client.checks import assert_carries_traffic, flushed, results, succeeded
from tests.support.mana import SEND_ERROR
from tests.support.verbs import QpState

pytestmark = pytest.mark.bench(kernel="debug", driver="rust")


def leave_unread_cqes(qp):
    qp.post(Recv(100, 4))
    qp.post(Send(1, 2, to=qp.peer))
    qp.client.sync()


def assert_new_requests_stay_pending(device, qp, cq):
    device.request("hold_sends", qp)
    qp.post(Recv(150, 2))
    qp.post(Send(50, 2, to=qp.peer))
    assert cq.poll() == []

    device.request("release_sends", qp)
    wcs = sorted(cq.poll(), key=lambda wc: wc.wr_id)
    assert results(wcs) == succeeded(50, 51, 150, 151)
    assert [wc.tag for wc in wcs[2:]] == [50, 51]


def test_reset_discards_pending_work_and_unread_cqes(device, qp, cq):
    leave_unread_cqes(qp)
    qp.restart()
    assert_new_requests_stay_pending(device, qp, cq)


def test_reset_discards_an_unread_error_cqe(device, qp, cq):
    device.request("fail_send", qp, code=SEND_ERROR)
    qp.post(Send(1))
    qp.restart()
    assert_new_requests_stay_pending(device, qp, cq)
    assert qp.query()["qp_state"] == QpState.RTS


def test_reset_discards_a_partly_polled_flush(device, qp, cq):
    qp.post(Recv(100, 4))
    qp.modify(QpState.ERR)
    assert results(cq.poll(2)) == flushed(100, 101)
    qp.restart()
    assert_new_requests_stay_pending(device, qp, cq)


def test_reset_cleans_both_cqs(client, cq):
    recv_cq = client.cq()
    qp = client.qp(cq, recv_cq)
    leave_unread_cqes(qp)
    qp.restart()
    qp.post(Recv(150))
    assert (cq.poll(), recv_cq.poll()) == ([], [])


@pytest.mark.parametrize("verb", ["reset", "destroy"])
def test_the_cqes_of_another_qp_on_the_cq_survive(client, qp, cq, verb):
    neighbour = client.qp(cq)
    neighbour.post(Send(21))
    leave_unread_cqes(qp)
    neighbour.post(Send(22))
    qp.modify(QpState.RESET) if verb == "reset" else qp.destroy()
    assert results(cq.poll()) == succeeded(21, 22)


def test_a_queue_keeps_its_capacity_after_flushes_and_resets(client, device, qp, cq):
    for _ in range(5):
        device.request("hold_sends", qp)
        qp.post(Recv(100, qp.cap["max_recv_wr"] - 1, num_sge=2))
        qp.post(Send(1, qp.cap["max_send_wr"] - 1, num_sge=2))
        qp.modify(QpState.ERR)
        qp.post(Recv(199))
        qp.post(Send(99))
        assert len(cq.poll()) == qp.cap["max_recv_wr"] + qp.cap["max_send_wr"]
        qp.restart()
    device.request("release_sends", qp)

    depth = min(qp.cap["max_recv_wr"], qp.cap["max_send_wr"])
    qp.post(Recv(100, depth, num_sge=2))
    qp.post(Send(1, depth, to=qp.peer, num_sge=2))
    assert [wc.tag for wc in cq.poll() if wc.wr_id >= 100] == list(range(1, depth + 1))


def test_reset_cancels_the_move_to_err_that_an_error_cqe_began(client, device, qp, cq):
    poll = command("poll_cq", cq=cq.id)
    states = (QpState.RESET, QpState.INIT, QpState.RTR, QpState.RTS)
    for _ in range(10):
        device.request("fail_now", qp, side="send", code=SEND_ERROR)
        client.run([poll, *(command("modify_qp", qp=qp.id, qp_state=state) for state in states)])
        assert_carries_traffic(qp, cq)
        assert (qp.query()["qp_state"], device.qp(qp)["state"]) == (QpState.RTS, "rts")


def test_destroy_waits_for_the_move_to_err_that_an_error_cqe_began(client, device, model, cq):
    for _ in range(5):
        qp = client.qp(cq)
        qp.post(Recv(100, 4))
        device.request("fail_now", qp, side="send", code=SEND_ERROR)
        model.request("command_fault", command="modify_qp", delay_ms=50)
        client.run([command("poll_cq", cq=cq.id, budget=1), command("destroy_qp", qp=qp.id)])
        model.request("clear_faults")
        assert cq.poll() == []


@pytest.mark.parametrize("failed", [False, True], ids=["healthy", "failed"])
def test_a_qp_with_a_reused_qpn_gets_no_old_completions(client, device, qp, cq, failed):
    leave_unread_cqes(qp)
    if failed:
        device.request("fail_now", qp, side="send", code=SEND_ERROR)
        qp.modify(QpState.ERR)
    qp.destroy()

    new_qp = client.qp(cq)
    assert new_qp.qpn == qp.qpn
    assert_new_requests_stay_pending(device, new_qp, cq)
