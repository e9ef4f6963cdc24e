# SPDX-License-Identifier: GPL-2.0
"""Nothing of a QP's earlier life, or of an earlier QP, completes a later request."""

import pytest

from tests.suites.engine.common import (
    DEBUG_BENCH,
    SEND_FAULT,
    assert_carries_traffic,
    endings,
    flushed,
    succeeded,
)
from tests.support.kernel_client import Recv, Send, State, command

pytestmark = DEBUG_BENCH


def leave_unread_cqes(qp):
    qp.post(Recv(100, 4))
    qp.post(Send(1, 2, to=qp.peer))
    qp.client.sync()


def assert_new_requests_stay_pending(device, qp, cq):
    device.fault("hold_sends", qp)
    qp.post(Recv(150, 2))
    qp.post(Send(50, 2, to=qp.peer))
    assert cq.poll() == []

    device.fault("release_sends", qp)
    wcs = sorted(cq.poll(), key=lambda wc: wc.id)
    assert endings(wcs) == succeeded(50, 51, 150, 151)
    assert [wc.tag for wc in wcs[2:]] == [50, 51]


def test_reset_discards_pending_work_and_unread_cqes(device, qp, cq):
    leave_unread_cqes(qp)
    qp.restart()
    assert_new_requests_stay_pending(device, qp, cq)


def test_reset_discards_an_unread_error_cqe(device, qp, cq):
    device.fault("fail_send", qp, code=SEND_FAULT)
    qp.post(Send(1))
    qp.restart()
    assert_new_requests_stay_pending(device, qp, cq)
    assert qp.query()["state"] == State.RTS


def test_reset_ends_a_flush_halfway(device, qp, cq):
    qp.post(Recv(100, 4))
    qp.modify(State.ERR)
    assert endings(cq.poll(2)) == flushed(100, 101)
    qp.restart()
    assert_new_requests_stay_pending(device, qp, cq)


def test_reset_cleans_both_cqs(client, cq):
    recv_cq = client.cq()
    qp = client.qp(cq, recv_cq)
    leave_unread_cqes(qp)
    qp.restart()
    qp.post(Recv(150))
    assert (cq.poll(), recv_cq.poll()) == ([], [])


@pytest.mark.parametrize("ending", ["reset", "destroy"])
def test_the_cqes_of_a_neighbour_survive(client, qp, cq, ending):
    neighbour = client.qp(cq)
    neighbour.post(Send(21))
    leave_unread_cqes(qp)
    neighbour.post(Send(22))
    qp.modify(State.RESET) if ending == "reset" else qp.destroy()
    assert endings(cq.poll()) == succeeded(21, 22)


def test_flushes_and_resets_cost_no_room(client, device, qp, cq):
    for _ in range(5):
        device.fault("hold_sends", qp)
        qp.post(Recv(100, qp.cap["recv_wr"] - 1, sges=2))
        qp.post(Send(1, qp.cap["send_wr"] - 1, sges=2))
        qp.modify(State.ERR)
        qp.post(Recv(199))
        qp.post(Send(99))
        assert len(cq.poll()) == qp.cap["recv_wr"] + qp.cap["send_wr"]
        qp.restart()
    device.fault("release_sends", qp)

    depth = min(qp.cap["recv_wr"], qp.cap["send_wr"])
    qp.post(Recv(100, depth, sges=2))
    qp.post(Send(1, depth, to=qp.peer, sges=2))
    assert [wc.tag for wc in cq.poll() if wc.id >= 100] == list(range(1, depth + 1))


def test_reset_cancels_the_move_to_err_that_an_error_cqe_began(client, device, qp, cq):
    poll = command("poll", cq=cq.id)
    states = (State.RESET, State.INIT, State.RTR, State.RTS)
    for _ in range(10):
        device.fault("fail_now", qp, side="send", code=SEND_FAULT)
        client.run([poll, *(command("modify", qp=qp.id, state=state) for state in states)])
        assert_carries_traffic(qp, cq)
        assert (qp.query()["state"], device.qp(qp)["state"]) == (State.RTS, "rts")


def test_destroy_waits_for_the_move_to_err_that_an_error_cqe_began(client, device, model, cq):
    for _ in range(5):
        qp = client.qp(cq)
        qp.post(Recv(100, 4))
        device.fault("fail_now", qp, side="send", code=SEND_FAULT)
        model.request("command_fault", command="modify_qp", delay_ms=50)
        client.run([command("poll", cq=cq.id, budget=1), command("destroy_qp", qp=qp.id)])
        model.request("clear_faults")
        assert cq.poll() == []


@pytest.mark.parametrize("failed", [False, True], ids=["healthy", "failed"])
def test_a_qp_that_reuses_an_id_gets_nothing_of_the_old_one(client, device, qp, cq, failed):
    leave_unread_cqes(qp)
    if failed:
        device.fault("fail_now", qp, side="send", code=SEND_FAULT)
        qp.modify(State.ERR)
    qp.destroy()

    heir = client.qp(cq)
    assert heir.qpn == qp.qpn
    assert_new_requests_stay_pending(device, heir, cq)
