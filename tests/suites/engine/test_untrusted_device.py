# SPDX-License-Identifier: GPL-2.0
"""A CQE completes only the request that is due. Any other is dropped and counted."""

import random

import pytest

from tests.suites.engine.common import (
    DEBUG_BENCH,
    UNSIGNALLED,
    assert_carries_traffic,
    endings,
    flushed,
    succeeded,
)
from tests.support.kernel_client import GRH, Recv, Send, State, Status, VerbError, resource

pytestmark = DEBUG_BENCH

DATAGRAM, ERROR = 1, 34
SEND_QUEUE = 1 << 24
UNIT = 32
# With one data SGE.
SEND_WQE, RECV_WQE = 2 * UNIT, UNIT


def send_cqe(position):
    return [DATAGRAM, position // UNIT << 5]


def recv_cqe(position, length=GRH):
    return [DATAGRAM, length, 0, 0, position]


def dropped(qp, cq):
    shown = resource(qp)
    return shown["sq_dropped"], shown["rq_dropped"], resource(cq)["dropped"]


def test_forged_cqes_that_are_due_are_taken(device, qp, cq):
    """Shows that the other tests' forgeries fail only for the reason that they give."""
    device.fault("hold_sends", qp)
    qp.post(Send(1, 2))
    qp.post(Recv(100, 2))
    for index in range(2):
        device.fault("write_cqe", qp, side="send", words=send_cqe(index * SEND_WQE))
        device.fault("write_cqe", qp, side="recv", words=recv_cqe(index * RECV_WQE))
    assert endings(cq.poll()) == succeeded(1, 100, 2, 101)
    qp.destroy()


def test_a_repeated_send_cqe_completes_nothing(device, qp, cq):
    qp.post(Send(1))
    device.fault("hold_sends", qp)
    qp.post(Send(2))
    device.fault("repeat_cqe", qp, side="send")
    assert endings(cq.poll()) == succeeded(1)
    assert dropped(qp, cq) == (1, 0, 1)

    device.fault("release_sends", qp)
    assert endings(cq.poll()) == succeeded(2)


def test_a_repeated_receive_cqe_completes_nothing(device, qp, cq, sender):
    qp.post(Recv(100, 2))
    sender.post(Send(1, to=qp.peer))
    device.fault("repeat_cqe", qp, side="recv")
    assert endings(cq.poll()) == succeeded(100)
    assert dropped(qp, cq) == (0, 1, 1)

    sender.post(Send(2, to=qp.peer))
    assert [(wc.id, wc.tag) for wc in cq.poll()] == [(101, 2)]


@pytest.mark.parametrize("side", ["send", "recv"])
def test_cqes_out_of_order_complete_nothing_early(device, qp, cq, sender, side):
    device.fault("stall_cqes", qp, side=side)
    if side == "send":
        qp.post(Send(1, 3))
    else:
        qp.post(Recv(1, 3))
        sender.post(Send(1, 3, to=qp.peer))
    device.fault("release_cqes", qp, side=side, reverse=True)
    assert endings(cq.poll()) == succeeded(1)
    assert resource(cq)["dropped"] == 2

    qp.modify(State.ERR)
    assert endings(cq.poll()) == flushed(2, 3)


def test_a_send_cqe_must_name_the_start_of_a_pending_request(device, qp, cq):
    device.fault("hold_sends", qp)
    qp.post(Send(1, 2, flags=UNSIGNALLED), Send(3))
    ring = device.qp(qp)["send"]["size"]
    wrong = [UNIT, 3 * SEND_WQE, 2 * SEND_WQE + ring, 2**32 - UNIT]
    for position in wrong:
        device.fault("write_cqe", qp, side="send", words=send_cqe(position))
    assert cq.poll() == []
    assert resource(qp).items() >= {"sq_consumer": 0, "sq_dropped": len(wrong)}.items()

    device.fault("release_sends", qp)
    assert endings(cq.poll()) == succeeded(3)


def test_a_receive_cqe_must_name_the_oldest_request(device, qp, cq):
    qp.post(Recv(100, 2))
    wrong = [RECV_WQE, 2 * RECV_WQE, device.qp(qp)["recv"]["size"], 2**32 - UNIT]
    for position in wrong:
        device.fault("write_cqe", qp, side="recv", words=recv_cqe(position))
    assert cq.poll() == []
    assert resource(qp).items() >= {"rq_consumer": 0, "rq_dropped": len(wrong)}.items()


def test_a_cqe_for_an_empty_queue_completes_nothing(device, qp, cq):
    device.fault("write_cqe", qp, side="send", words=send_cqe(0))
    device.fault("write_cqe", qp, side="recv", words=recv_cqe(0))
    assert cq.poll() == []
    assert dropped(qp, cq) == (1, 1, 2)
    assert_carries_traffic(qp, cq)


def test_a_cqe_from_before_a_reset_completes_nothing_after_it(device, qp, cq):
    device.fault("hold_sends", qp)
    qp.post(Send(1))
    qp.post(Recv(100))
    qp.restart()
    device.fault("hold_sends", qp)
    qp.post(Send(2))
    qp.post(Recv(101))

    device.fault("write_cqe", qp, side="send", words=send_cqe(0))
    device.fault("write_cqe", qp, side="recv", words=recv_cqe(0))
    assert cq.poll() == []
    assert dropped(qp, cq) == (1, 1, 2)


def test_a_cqe_of_an_unknown_type_that_names_no_request_completes_nothing(device, qp, cq):
    qp.post(Recv(100))
    for kind in (0, 7, 33, 255):
        device.fault("write_cqe", qp, side="recv", words=[kind, *recv_cqe(RECV_WQE)[1:]])
    assert cq.poll() == []
    assert resource(cq)["dropped"] == 4


def test_a_cqe_for_a_queue_that_is_not_on_the_cq_completes_nothing(client, device, qp, cq):
    other_cq = client.cq()
    stranger = client.qp(other_cq)
    stranger.post(Recv(100))
    queues = [0, SEND_QUEUE, 0xFFFFFC, SEND_QUEUE | 0xFFFFFC, stranger.qpn]
    for queue in queues:
        for kind in (DATAGRAM, ERROR):
            device.fault("write_cqe", qp, side="recv", words=[kind, GRH, *[0] * 13, queue])

    assert (cq.poll(), other_cq.poll()) == ([], [])
    assert resource(cq)["dropped"] == 2 * len(queues)
    assert stranger.query()["state"] == State.RTS


def test_dropped_cqes_do_not_use_up_the_budget(device, qp, cq):
    """The RDMA core takes a short poll to mean that the CQ is empty."""
    device.fault("write_cqe", qp, side="send", words=[255, UNIT], count=100)
    qp.post(Send(1))
    assert endings(cq.poll(1)) == succeeded(1)


def test_a_length_that_just_fits_is_a_success(device, qp, cq, sender):
    qp.post(Recv(100, length=128, sges=2))
    sender.post(Send(1, to=qp.peer, length=128 - GRH))
    assert [(wc.status, wc.byte_len, wc.tag) for wc in cq.poll()] == [(Status.SUCCESS, 128, 1)]


@pytest.mark.parametrize("length", [129, 2**16 + 64, 2**32 - 1])
def test_a_length_beyond_the_buffer_is_cut_to_it(device, qp, cq, sender, length):
    qp.post(Recv(100, 2, length=128, sges=2))
    device.fault("false_length", qp, length=length)
    sender.post(Send(1, 2, to=qp.peer))
    lengths = [(wc.id, wc.status, wc.byte_len) for wc in cq.collect(2)]
    assert lengths == [(100, Status.SUCCESS, 128), (101, Status.SUCCESS, GRH + 64)]


def test_an_overrun_fails_the_poll_after_the_good_completions(device, qp, cq):
    qp.post(Send(1, 2))
    device.fault("overrun_cq", qp, side="send")
    assert endings(cq.poll()) == succeeded(1, 2)
    for _ in range(2):
        with pytest.raises(VerbError, match="poll"):
            cq.poll()
    assert resource(cq)["overrun"] == 1


def test_more_completions_than_the_cq_holds_are_an_overrun(client):
    cq = client.cq(64)
    client.qp(cq, send_wr=2 * cq.entries).post(Send(0, cq.entries + 1, length=8))
    with pytest.raises(VerbError, match="poll"):
        cq.poll()


@pytest.mark.parametrize("seed", range(3))
def test_random_cqes_end_no_request_twice_or_out_of_order(device, qp, cq, seed):
    choose = random.Random(seed)
    device.fault("hold_sends", qp)
    qp.post(Send(0, 16))
    qp.post(Recv(100, 16))

    def word():
        return choose.choice([choose.getrandbits(32), UNIT * choose.randrange(6)])

    wcs = []
    for _ in range(10):
        for _ in range(15):
            kind = choose.choices([DATAGRAM, 2, choose.getrandbits(32), ERROR], [40, 10, 10, 0.5])
            words = kind + [word() for _ in range(14)]
            side = choose.choice(["send", "recv"])
            device.model.request("write_cqe", qp=qp.qpn, side=side, words=words)
        wcs += cq.poll(choose.randrange(1, 8))
    qp.modify(State.ERR)
    wcs += cq.poll()

    assert [wc.id for wc in wcs if wc.id < 100] == list(range(16))
    assert [wc.id for wc in wcs if wc.id >= 100] == list(range(100, 116))
    assert all(wc.byte_len <= 128 for wc in wcs if wc.id >= 100 and wc.status == Status.SUCCESS)
