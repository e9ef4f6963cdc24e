# SPDX-License-Identifier: GPL-2.0
"""A CQE completes only the next pending request. Any other CQE is dropped and counted."""

import random

import pytest

from tests.support.kernel_client import Recv, Send, VerbError, resource
from tests.support.kernel_client.checks import assert_carries_traffic, flushed, results, succeeded
from tests.support.mana import CqeType
from tests.support.verbs import GRH_SIZE, UNSIGNALLED, QpState, WcStatus

pytestmark = pytest.mark.bench(kernel="debug", driver="rust")

# In the last word of a CQE, above the queue id.
IS_SQ = 1 << 24
# GDMA_WQE_BU_SIZE: the unit of WQE sizes and positions.
UNIT = 32
# With one data SGE.
SEND_WQE, RECV_WQE = 2 * UNIT, UNIT


def send_cqe(position):
    return [CqeType.UD_SEND, position // UNIT << 5]


def recv_cqe(position, length=GRH_SIZE):
    return [CqeType.UD_SEND, length, 0, 0, position]


def dropped(qp, cq):
    shown = resource(qp)
    return shown["sq_dropped"], shown["rq_dropped"], resource(cq)["dropped"]


def test_forged_cqes_for_the_next_requests_are_accepted(device, qp, cq):
    """A control: the other tests' forged CQEs are dropped only for the reason that they name."""
    device.request("hold_sends", qp)
    qp.post(Send(1, 2))
    qp.post(Recv(100, 2))
    for index in range(2):
        device.request("write_cqe", qp, side="send", words=send_cqe(index * SEND_WQE))
        device.request("write_cqe", qp, side="recv", words=recv_cqe(index * RECV_WQE))
    assert results(cq.poll()) == succeeded(1, 100, 2, 101)
    qp.destroy()


def test_a_repeated_send_cqe_completes_nothing(device, qp, cq):
    qp.post(Send(1))
    device.request("hold_sends", qp)
    qp.post(Send(2))
    device.request("repeat_cqe", qp, side="send")
    assert results(cq.poll()) == succeeded(1)
    assert dropped(qp, cq) == (1, 0, 1)

    device.request("release_sends", qp)
    assert results(cq.poll()) == succeeded(2)


def test_a_repeated_receive_cqe_completes_nothing(device, qp, cq, sender):
    qp.post(Recv(100, 2))
    sender.post(Send(1, to=qp.peer))
    device.request("repeat_cqe", qp, side="recv")
    assert results(cq.poll()) == succeeded(100)
    assert dropped(qp, cq) == (0, 1, 1)

    sender.post(Send(2, to=qp.peer))
    assert [(wc.wr_id, wc.tag) for wc in cq.poll()] == [(101, 2)]


@pytest.mark.parametrize("side", ["send", "recv"])
def test_cqes_out_of_order_complete_nothing_early(device, qp, cq, sender, side):
    device.request("stall_cqes", qp, side=side)
    if side == "send":
        qp.post(Send(1, 3))
    else:
        qp.post(Recv(1, 3))
        sender.post(Send(1, 3, to=qp.peer))
    device.request("release_cqes", qp, side=side, reverse=True)
    assert results(cq.poll()) == succeeded(1)
    assert resource(cq)["dropped"] == 2

    qp.modify(QpState.ERR)
    assert results(cq.poll()) == flushed(2, 3)


def test_a_send_cqe_must_name_the_start_of_a_pending_request(device, qp, cq):
    device.request("hold_sends", qp)
    qp.post(Send(1, 2, send_flags=UNSIGNALLED), Send(3))
    ring = device.qp(qp)["send"]["size"]
    wrong = [UNIT, 3 * SEND_WQE, 2 * SEND_WQE + ring, 2**32 - UNIT]
    for position in wrong:
        device.request("write_cqe", qp, side="send", words=send_cqe(position))
    assert cq.poll() == []
    assert resource(qp).items() >= {"sq_consumer": 0, "sq_dropped": len(wrong)}.items()

    device.request("release_sends", qp)
    assert results(cq.poll()) == succeeded(3)


def test_a_receive_cqe_must_name_the_oldest_request(device, qp, cq):
    qp.post(Recv(100, 2))
    wrong = [RECV_WQE, 2 * RECV_WQE, device.qp(qp)["recv"]["size"], 2**32 - UNIT]
    for position in wrong:
        device.request("write_cqe", qp, side="recv", words=recv_cqe(position))
    assert cq.poll() == []
    assert resource(qp).items() >= {"rq_consumer": 0, "rq_dropped": len(wrong)}.items()


def test_a_cqe_for_an_empty_queue_completes_nothing(device, qp, cq):
    device.request("write_cqe", qp, side="send", words=send_cqe(0))
    device.request("write_cqe", qp, side="recv", words=recv_cqe(0))
    assert cq.poll() == []
    assert dropped(qp, cq) == (1, 1, 2)
    assert_carries_traffic(qp, cq)


def test_a_cqe_from_before_a_reset_completes_nothing_after_it(device, qp, cq):
    device.request("hold_sends", qp)
    qp.post(Send(1))
    qp.post(Recv(100))
    qp.restart()
    device.request("hold_sends", qp)
    qp.post(Send(2))
    qp.post(Recv(101))

    device.request("write_cqe", qp, side="send", words=send_cqe(0))
    device.request("write_cqe", qp, side="recv", words=recv_cqe(0))
    assert cq.poll() == []
    assert dropped(qp, cq) == (1, 1, 2)


def test_a_cqe_of_an_unknown_type_that_names_no_request_completes_nothing(device, qp, cq):
    qp.post(Recv(100))
    for cqe_type in (0, 7, 33, 255):
        device.request("write_cqe", qp, side="recv", words=[cqe_type, *recv_cqe(RECV_WQE)[1:]])
    assert cq.poll() == []
    assert resource(cq)["dropped"] == 4


def test_a_cqe_for_a_queue_that_is_not_on_the_cq_completes_nothing(client, device, qp, cq):
    other_cq = client.cq()
    other_qp = client.qp(other_cq)
    other_qp.post(Recv(100))
    queues = [0, IS_SQ, 0xFFFFFC, IS_SQ | 0xFFFFFC, other_qp.qpn]
    for queue in queues:
        for cqe_type in (CqeType.UD_SEND, CqeType.ERROR):
            device.request(
                "write_cqe", qp, side="recv", words=[cqe_type, GRH_SIZE, *[0] * 13, queue]
            )

    assert (cq.poll(), other_cq.poll()) == ([], [])
    assert resource(cq)["dropped"] == 2 * len(queues)
    assert other_qp.query()["qp_state"] == QpState.RTS


def test_dropped_cqes_do_not_use_up_the_budget(device, qp, cq):
    """The RDMA core takes a short poll to mean that the CQ is empty."""
    device.request("write_cqe", qp, side="send", words=[255, UNIT], count=100)
    qp.post(Send(1))
    assert results(cq.poll(1)) == succeeded(1)


def test_a_length_that_just_fits_is_a_success(device, qp, cq, sender):
    qp.post(Recv(100, length=128, num_sge=2))
    sender.post(Send(1, to=qp.peer, length=128 - GRH_SIZE))
    assert [(wc.status, wc.byte_len, wc.tag) for wc in cq.poll()] == [(WcStatus.SUCCESS, 128, 1)]


@pytest.mark.parametrize("length", [129, 2**16 + 64, 2**32 - 1])
def test_byte_len_is_clamped_to_the_buffer(device, qp, cq, sender, length):
    qp.post(Recv(100, 2, length=128, num_sge=2))
    device.request("false_length", qp, length=length)
    sender.post(Send(1, 2, to=qp.peer))
    lengths = [(wc.wr_id, wc.status, wc.byte_len) for wc in cq.collect(2)]
    assert lengths == [(100, WcStatus.SUCCESS, 128), (101, WcStatus.SUCCESS, GRH_SIZE + 64)]


def test_an_overrun_fails_the_poll_after_the_good_completions(device, qp, cq):
    qp.post(Send(1, 2))
    device.request("overrun_cq", qp, side="send")
    assert results(cq.poll()) == succeeded(1, 2)
    for _ in range(2):
        with pytest.raises(VerbError, match="poll"):
            cq.poll()
    assert resource(cq)["overrun"] == 1


def test_more_completions_than_the_cq_holds_are_an_overrun(client):
    cq = client.cq(64)
    client.qp(cq, max_send_wr=2 * cq.cqe).post(Send(0, cq.cqe + 1, length=8))
    with pytest.raises(VerbError, match="poll"):
        cq.poll()


@pytest.mark.parametrize("seed", range(3))
def test_random_cqes_complete_no_request_twice_or_out_of_order(device, qp, cq, seed):
    choose = random.Random(seed)
    device.request("hold_sends", qp)
    qp.post(Send(0, 16))
    qp.post(Recv(100, 16))

    def word():
        return choose.choice([choose.getrandbits(32), UNIT * choose.randrange(6)])

    wcs = []
    for _ in range(10):
        for _ in range(15):
            cqe_type = choose.choices(
                [CqeType.UD_SEND, CqeType.UD_SEND_IMM, choose.getrandbits(32), CqeType.ERROR],
                [40, 10, 10, 0.5],
            )
            words = cqe_type + [word() for _ in range(14)]
            side = choose.choice(["send", "recv"])
            device.model.request("write_cqe", qp=qp.qpn, side=side, words=words)
        wcs += cq.poll(choose.randrange(1, 8))
    qp.modify(QpState.ERR)
    wcs += cq.poll()

    assert [wc.wr_id for wc in wcs if wc.wr_id < 100] == list(range(16))
    assert [wc.wr_id for wc in wcs if wc.wr_id >= 100] == list(range(100, 116))
    assert all(
        wc.byte_len <= 128 for wc in wcs if wc.wr_id >= 100 and wc.status == WcStatus.SUCCESS
    )
