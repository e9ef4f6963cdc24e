# SPDX-License-Identifier: GPL-2.0
"""A CQE from before a reset, or of a destroyed QP, never completes a later request.

The QP restarts with the same PSN and FSN, so an old CQE would match a new request.
"""

import pytest

from tests.support.firmware import traced
from tests.support.kernel_client import RcQp, Recv, Send, command
from tests.support.kernel_client.checks import results, succeeded
from tests.support.mana import SEND_ERROR
from tests.support.verbs import STATES_TO_RTS, QpState

from .common import RC_BENCH, assert_connected, hold_requests, release_requests

pytestmark = RC_BENCH


@pytest.fixture
def qp(cq):
    """Connected to itself, so that a restart involves no other QP."""
    return RcQp(cq).connect()


def post_work(qp, mr, first):
    qp.post(Recv(first + 4))
    qp.post(mr.invalidate(first), mr.register(first + 1), mr.read(first + 2), Send(first + 3))


def leave_cqes(device, qp, mr, kind):
    if kind == "failed":
        device.request("fail_send", qp, code=SEND_ERROR)
    post_work(qp, mr, 1)
    qp.client.sync()
    if kind == "half polled":
        while qp.cq.poll(1)[0].wr_id != 3:
            pass


def assert_new_requests_stay_pending(device, qp, mr):
    hold_requests(device, qp)
    post_work(qp, mr, 11)
    assert qp.cq.poll_all() == []
    release_requests(device, qp)
    assert sorted(results(qp.cq.poll_all())) == succeeded(*range(11, 16))
    assert qp.query()["qp_state"] == QpState.RTS


@pytest.mark.parametrize("kind", ["unread", "half polled", "failed"])
def test_reset_discards_old_cqes(device, qp, mr, kind):
    leave_cqes(device, qp, mr, kind)
    qp.restart()
    assert_new_requests_stay_pending(device, qp, mr)


@pytest.mark.parametrize("kind", ["unread", "half polled", "failed"])
def test_a_qp_with_a_reused_qpn_gets_no_old_completions(device, qp, cq, mr, kind):
    leave_cqes(device, qp, mr, kind)
    qp.destroy()
    new_qp = RcQp(cq).connect()
    assert new_qp.qpn == qp.qpn
    assert_new_requests_stay_pending(device, new_qp, mr)


@pytest.mark.parametrize("positions", ["either", "keep"])
def test_a_queue_keeps_its_capacity_after_flushes_and_resets(
    device, configure_model, qp, cq, target, mr, positions
):
    configure_model(reset_positions=positions)
    depth = qp.cap["max_send_wr"]
    for _ in range(3):
        device.request("hold_sends", qp)
        qp.post(Recv(100, depth - 1))
        qp.post(mr.invalidate(1), target.read(2, count=depth - 2))
        qp.modify(QpState.ERR)
        qp.post(Recv(199))
        qp.post(target.read(99))
        assert len(cq.poll_all()) == 2 * depth
        qp.restart()
    device.request("release_sends", qp)

    qp.post(Recv(100, depth))
    qp.post(Send(1, depth))
    assert [wc.tag for wc in cq.poll_all() if wc.wr_id >= 100] == list(range(1, depth + 1))
    assert_new_requests_stay_pending(device, qp, mr)


def test_a_qp_can_start_again_with_another_psn_and_mtu(qp, target):
    qp.post(target.write(1, length=3000))
    qp.modify(QpState.RESET)
    qp.connect(sq_psn=0x800000, rq_psn=0x800000, path_mtu=256)
    qp.post(target.read(2, length=3000))
    assert [(wc.wr_id, wc.tag) for wc in qp.cq.poll_all()] == [(2, 1)]


def test_reset_cancels_the_move_to_err_that_an_error_cqe_began(client, device, qp, cq):
    for _ in range(5):
        device.request("fail_now", qp, side="mmq", code=SEND_ERROR)
        client.run(
            [command("poll_cq", cq=cq.id), *qp.modify_commands(QpState.RESET, *STATES_TO_RTS)]
        )
        assert_connected(qp, qp)
        assert (qp.query()["qp_state"], device.qp(qp)["state"]) == (QpState.RTS, "rts")


def test_a_qp_is_reset_before_it_is_destroyed_if_it_has_been_connected(bench, cq, qp):
    fresh = RcQp(cq)
    with traced(bench) as commands:
        fresh.destroy()
        qp.destroy()
    sent = [(each.name, each.request.get("state")) for each in commands if "qp" in each.name]
    assert sent == [("destroy_qp", None), ("modify_qp", QpState.RESET), ("destroy_qp", None)]
