# SPDX-License-Identifier: GPL-2.0
"""What a queue accepts, what it refuses, and which requests give a completion."""

from errno import EINVAL, ENOMEM

import pytest

from tests.suites.engine.common import (
    DEBUG_BENCH,
    UNSIGNALLED,
    assert_carries_traffic,
    endings,
    refused,
    succeeded,
)
from tests.support.kernel_client import GRH, Opcode, Recv, Send, State, verbs

pytestmark = DEBUG_BENCH


@pytest.mark.parametrize(("send_sges", "recv_sges"), [(1, 1), (2, 1), (1, 2), (2, 15)])
def test_completions_describe_their_datagram(client, cq, send_sges, recv_sges):
    source, sink = client.qp(cq, send_sge=send_sges), client.qp(cq, recv_sge=recv_sges)
    sink.post(Recv(1, length=300, sges=recv_sges))
    source.post(Send(2, to=sink.peer, length=251, sges=send_sges))

    received, sent = sorted(cq.poll(), key=lambda wc: wc.id)
    assert endings([received, sent]) == succeeded(1, 2)
    assert (sent.qp, sent.opcode, sent.flags) == (source.id, Opcode.SEND, 0)
    assert (received.qp, received.opcode, received.flags) == (sink.id, Opcode.RECV, verbs.WC_GRH)
    assert (received.byte_len, received.tag) == (GRH + 251, 2)
    assert (received.src_qp, received.pkey_index) == (source.qpn, 0)


def test_a_send_may_be_empty(qp, cq, sender):
    qp.post(Recv(1))
    sender.post(Send(2, to=qp.peer, sges=0))
    assert [(wc.id, wc.status, wc.byte_len) for wc in cq.poll()] == [(1, 0, GRH)]


def test_an_unsignalled_run_retires_with_the_next_signalled_send(qp, cq):
    qp.post(Send(1, 3, flags=UNSIGNALLED), Send(4))
    assert endings(cq.poll()) == succeeded(4)

    depth = qp.cap["send_wr"]
    qp.post(Send(100, depth))
    assert endings(cq.poll()) == succeeded(*range(100, 100 + depth))


def test_an_unsignalled_run_may_fill_the_queue_again_and_again(qp, cq):
    for last in range(1000, 11000, 1000):
        qp.post(Send(1, qp.cap["send_wr"] - 1, flags=UNSIGNALLED), Send(last))
        assert endings(cq.poll()) == succeeded(last)


def test_unsignalled_sends_keep_their_place_until_a_later_completion(qp, cq):
    qp.post(Send(1), Send(2, qp.cap["send_wr"] - 1, flags=UNSIGNALLED))
    assert endings(cq.poll()) == succeeded(1)
    with refused(ENOMEM, bad=101):
        qp.post(Send(100, 2))
    assert endings(cq.poll()) == succeeded(100)


def test_signal_all_completes_every_send(client, cq):
    client.qp(cq, signal_all=True).post(Send(1, 3, flags=UNSIGNALLED), Send(4))
    assert endings(cq.poll()) == succeeded(1, 2, 3, 4)


@pytest.mark.parametrize("asked", [0, 1, 43, 64, 100])
def test_a_send_queue_holds_its_capacity_of_the_largest_requests(client, device, cq, asked):
    qp = client.qp(client.cq(256), cq, send_wr=asked, send_sge=2, recv_wr=256)
    depth = qp.cap["send_wr"]
    assert depth >= max(asked, 1)

    device.fault("hold_sends", qp)
    qp.post(Recv(1000, depth))
    qp.post(Send(1, depth, to=qp.peer, sges=qp.cap["send_sge"]))
    with refused(ENOMEM, bad=999):
        qp.post(Send(999))
    device.fault("release_sends", qp)
    assert [wc.tag for wc in cq.poll()] == list(range(1, depth + 1))


@pytest.mark.parametrize(("asked", "sges"), [(0, 1), (17, 15), (100, 2)])
def test_a_receive_queue_holds_its_capacity_of_the_largest_requests(
    client, cq, sender, asked, sges
):
    qp = client.qp(cq, recv_wr=asked, recv_sge=sges)
    depth = qp.cap["recv_wr"]
    assert depth >= max(asked, 1)
    assert qp.cap["recv_sge"] >= sges

    qp.post(Recv(1, depth, sges=qp.cap["recv_sge"]))
    with refused(ENOMEM, bad=999):
        qp.post(Recv(999))
    sender.post(Send(1, depth, to=qp.peer))
    assert [(wc.id, wc.tag) for wc in cq.poll()] == [(id, id) for id in range(1, depth + 1)]


def test_query_repeats_the_capacities(client, cq):
    qp = client.qp(cq, send_wr=33, recv_wr=5, send_sge=2, recv_sge=4)
    assert qp.query().items() >= {"state": State.RTS, **qp.cap}.items()


@pytest.mark.parametrize("asked", [1, 64, 65, 1000])
def test_a_cq_reports_its_true_size(client, device, asked):
    cq = client.cq(asked)
    assert asked <= cq.entries == device.cq(client.qp(cq))["entries"]


def test_sizes_beyond_the_limits_are_refused_at_creation(client, cq):
    for entries in (2**21 + 1, 2**26, 2**31 - 1, 2**32 - 1):
        with refused(EINVAL):
            client.cq(entries)
    for depth in (2**26, 2**31, 2**32 - 1):
        for side in ("send_wr", "recv_wr"):
            with refused(EINVAL):
                client.qp(cq, **{side: depth})
    for sges in ({"send_sge": 31}, {"recv_sge": 16}, {"send_sge": 2**28}, {"recv_sge": 2**32 - 1}):
        with refused(EINVAL):
            client.qp(cq, **sges)


def test_a_list_is_posted_and_rung_as_far_as_it_fits(qp, cq):
    depth = qp.cap["send_wr"]
    with refused(ENOMEM, bad=depth):
        qp.post(Send(0, depth + 3))
    assert endings(cq.poll()) == succeeded(*range(depth))


def test_a_receive_list_is_posted_and_rung_as_far_as_it_fits(qp, cq, sender):
    depth = qp.cap["recv_wr"]
    with refused(ENOMEM, bad=depth):
        qp.post(Recv(0, depth + 3))
    sender.post(Send(0, depth + 3, to=qp.peer))
    assert endings(cq.poll()) == succeeded(*range(depth))


@pytest.mark.parametrize(
    "flaw",
    [
        {"opcode": verbs.WR_RDMA_WRITE},
        {"opcode": verbs.WR_SEND_WITH_IMM},
        {"opcode": 1000},
        {"sges": 3},
        {"sges": -1},
    ],
    ids=str,
)
def test_a_malformed_send_ends_its_list(qp, cq, flaw):
    with refused(EINVAL, bad=3):
        qp.post(Send(1, 2), Send(3, **flaw), Send(4))
    assert endings(cq.poll()) == succeeded(1, 2)
    assert_carries_traffic(qp, cq)


def test_a_send_needs_an_address_handle(client, qp, cq):
    with refused(EINVAL, bad=1):
        client.call("send", qp=qp.id, id=1)
    assert_carries_traffic(qp, cq)


def test_a_send_may_not_have_more_sges_than_its_queue(client, cq):
    qp = client.qp(cq, send_sge=1)
    with refused(EINVAL, bad=1):
        qp.post(Send(1, sges=qp.cap["send_sge"] + 1))


@pytest.mark.parametrize("too_many", [True, False], ids=["too many SGEs", "a negative count"])
def test_a_malformed_receive_ends_its_list(qp, cq, sender, too_many):
    with refused(EINVAL, bad=3):
        qp.post(Recv(1, 2), Recv(3, sges=qp.cap["recv_sge"] + 1 if too_many else -1), Recv(4))
    sender.post(Send(1, 4, to=qp.peer))
    assert endings(cq.poll()) == succeeded(1, 2)


@pytest.mark.parametrize("state", [State.RESET, State.INIT, State.RTR], ids=lambda s: s.name)
def test_a_send_is_refused_before_rts(client, cq, state):
    with refused(EINVAL, bad=1):
        client.qp(cq, state=state).post(Send(1, 2))


def test_a_receive_is_accepted_from_init_on(client, cq, sender):
    qp = client.qp(cq, state=State.RESET)
    with refused(EINVAL, bad=1):
        qp.post(Recv(1))
    qp.modify(State.INIT)
    qp.post(Recv(2))
    qp.modify(State.RTR)
    sender.post(Send(3, to=qp.peer))
    assert [(wc.id, wc.tag) for wc in cq.poll()] == [(2, 3)]


def test_a_list_takes_one_doorbell_and_a_refused_one_none(device, qp):
    qp.post(Recv(1, 10))
    qp.post(Send(1, 10))
    with refused(EINVAL, bad=11):
        qp.post(Recv(11, sges=-1))
    with refused(EINVAL, bad=11):
        qp.post(Send(11, sges=-1))

    queues = device.qp(qp)
    assert (queues["send"]["doorbells"], queues["recv"]["doorbells"]) == (1, 1)


def test_the_psn_rises_from_its_attribute_and_wraps(client, device, cq):
    qp = client.qp(cq, state=State.RTR)
    qp.modify(State.RTS, psn=0xFFFFFE)
    for psn in (0xFFFFFE, 0xFFFFFF, 0, 1):
        qp.post(Send(1))
        assert device.qp(qp)["last_send"]["fields"]["psn"] == psn


@pytest.mark.parametrize(
    ("flags", "bit"),
    [
        (verbs.SEND_FENCE, "fence"),
        (verbs.SEND_SIGNALED, "signalled"),
        (verbs.SEND_SOLICITED, "solicited"),
    ],
)
def test_a_send_flag_reaches_the_device(device, qp, flags, bit):
    qp.post(Send(1, flags=flags, qkey=0x1234))
    fields = device.qp(qp)["last_send"]["fields"]
    assert [name for name in ("fence", "signalled", "solicited") if fields[name]] == [bit]
    assert fields["qkey"] == 0x1234
