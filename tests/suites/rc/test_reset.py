# SPDX-License-Identifier: GPL-2.0
"""Nothing of a QP's earlier life, or of an earlier QP, completes a later request.

Each life starts at the same PSN and FSN, so an old CQE would fit a new request.
"""

import pytest

from tests.suites.engine.common import SEND_FAULT, endings, succeeded
from tests.suites.faults.firmware import traced
from tests.suites.rc.common import RC_BENCH, assert_connected
from tests.support.kernel_client import RcQp, Recv, Send, State, command
from tests.support.kernel_client.client import UP

pytestmark = RC_BENCH


@pytest.fixture
def qp(cq):
    """Its own peer, so that a restart concerns no other."""
    return RcQp(cq).connect()


def post_work(qp, mr, first):
    qp.post(Recv(first + 4))
    qp.post(mr.invalidate(first), mr.register(first + 1), mr.read(first + 2), Send(first + 3))


def leave_cqes(device, qp, mr, kind):
    if kind == "failed":
        device.fault("fail_send", qp, code=SEND_FAULT)
    post_work(qp, mr, 1)
    qp.client.sync()
    if kind == "half polled":
        while qp.cq.poll(1)[0].id != 3:
            pass


def assert_new_requests_stay_pending(device, qp, mr):
    for side in ("send", "mmq"):
        device.fault("hold_sends", qp, side=side)
    post_work(qp, mr, 11)
    assert qp.cq.poll_all() == []
    for side in ("mmq", "send"):
        device.fault("release_sends", qp, side=side)
    assert sorted(endings(qp.cq.poll_all())) == succeeded(*range(11, 16))
    assert qp.query()["state"] == State.RTS


@pytest.mark.parametrize("kind", ["unread", "half polled", "failed"])
def test_reset_discards_old_cqes(device, qp, mr, kind):
    leave_cqes(device, qp, mr, kind)
    qp.restart()
    assert_new_requests_stay_pending(device, qp, mr)


@pytest.mark.parametrize("kind", ["unread", "half polled", "failed"])
def test_a_qp_that_reuses_an_id_gets_nothing_of_the_old_one(device, qp, cq, mr, kind):
    leave_cqes(device, qp, mr, kind)
    qp.destroy()
    heir = RcQp(cq).connect()
    assert heir.qpn == qp.qpn
    assert_new_requests_stay_pending(device, heir, mr)


@pytest.mark.parametrize("positions", ["either", "keep"])
def test_flushes_and_resets_cost_no_room(device, answer, qp, cq, target, mr, positions):
    answer(reset_positions=positions)
    depth = qp.cap["send_wr"]
    for _ in range(3):
        device.fault("hold_sends", qp)
        qp.post(Recv(100, depth - 1))
        qp.post(mr.invalidate(1), target.read(2, count=depth - 2))
        qp.modify(State.ERR)
        qp.post(Recv(199))
        qp.post(target.read(99))
        assert len(cq.poll_all()) == 2 * depth
        qp.restart()
    device.fault("release_sends", qp)

    qp.post(Recv(100, depth))
    qp.post(Send(1, depth))
    assert [wc.tag for wc in cq.poll_all() if wc.id >= 100] == list(range(1, depth + 1))
    assert_new_requests_stay_pending(device, qp, mr)


def test_a_qp_can_start_again_with_another_psn_and_mtu(qp, target):
    qp.post(target.write(1, length=3000))
    qp.modify(State.RESET)
    qp.connect(send_psn=0x800000, recv_psn=0x800000, mtu=256)
    qp.post(target.read(2, length=3000))
    assert [(wc.id, wc.tag) for wc in qp.cq.poll_all()] == [(2, 1)]


def test_reset_cancels_the_move_to_err_that_an_error_cqe_began(client, device, qp, cq):
    for _ in range(5):
        device.fault("fail_now", qp, side="mmq", code=SEND_FAULT)
        client.run([command("poll", cq=cq.id), *qp.moving(State.RESET, *UP)])
        assert_connected(qp, qp)
        assert (qp.query()["state"], device.qp(qp)["state"]) == (State.RTS, "rts")


def test_a_qp_is_reset_before_it_is_destroyed_if_it_has_been_connected(bench, cq, qp):
    fresh = RcQp(cq)
    with traced(bench) as commands:
        fresh.destroy()
        qp.destroy()
    sent = [(each.name, each.request.get("state")) for each in commands if "qp" in each.name]
    assert sent == [("destroy_qp", None), ("modify_qp", State.RESET), ("destroy_qp", None)]
