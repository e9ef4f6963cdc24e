# SPDX-License-Identifier: GPL-2.0
"""What a queue accepts, what it refuses, and which requests give a completion."""

from errno import EINVAL, ENOMEM

import pytest

from tests.support import verbs
from tests.support.kernel_client import Recv, Send
from tests.support.kernel_client.checks import assert_carries_traffic, refused, results, succeeded
from tests.support.verbs import GRH_SIZE, MAX_PSN, UNSIGNALLED, QpState, WcOpcode, WcStatus

pytestmark = pytest.mark.bench(kernel="debug", driver="rust")


@pytest.mark.parametrize(("send_sges", "recv_sges"), [(1, 1), (2, 1), (1, 2), (2, 15)])
def test_completions_describe_their_datagram(client, cq, send_sges, recv_sges):
    source, sink = client.qp(cq, max_send_sge=send_sges), client.qp(cq, max_recv_sge=recv_sges)
    sink.post(Recv(1, length=300, num_sge=recv_sges))
    source.post(Send(2, to=sink.peer, length=251, num_sge=send_sges))

    received, sent = sorted(cq.poll(), key=lambda wc: wc.wr_id)
    assert results([received, sent]) == succeeded(1, 2)
    assert (sent.qp_id, sent.opcode, sent.wc_flags) == (source.id, WcOpcode.SEND, 0)
    assert (received.qp_id, received.opcode, received.wc_flags) == (
        sink.id,
        WcOpcode.RECV,
        verbs.WC_GRH,
    )
    assert (received.byte_len, received.tag) == (GRH_SIZE + 251, 2)
    assert (received.src_qp, received.pkey_index) == (source.qpn, 0)


def test_a_send_may_be_empty(qp, cq, sender):
    qp.post(Recv(1))
    sender.post(Send(2, to=qp.peer, num_sge=0))
    assert [(wc.wr_id, wc.status, wc.byte_len) for wc in cq.poll()] == [
        (1, WcStatus.SUCCESS, GRH_SIZE)
    ]


def test_a_signalled_send_frees_the_slots_of_earlier_unsignalled_sends(qp, cq):
    qp.post(Send(1, 3, send_flags=UNSIGNALLED), Send(4))
    assert results(cq.poll()) == succeeded(4)

    depth = qp.cap["max_send_wr"]
    qp.post(Send(100, depth))
    assert results(cq.poll()) == succeeded(*range(100, 100 + depth))


def test_unsignalled_sends_can_fill_the_queue_repeatedly(qp, cq):
    for last in range(1000, 11000, 1000):
        qp.post(Send(1, qp.cap["max_send_wr"] - 1, send_flags=UNSIGNALLED), Send(last))
        assert results(cq.poll()) == succeeded(last)


def test_unsignalled_sends_hold_their_slots_until_a_later_completion(qp, cq):
    qp.post(Send(1), Send(2, qp.cap["max_send_wr"] - 1, send_flags=UNSIGNALLED))
    assert results(cq.poll()) == succeeded(1)
    with refused(ENOMEM, bad_wr_id=101):
        qp.post(Send(100, 2))
    assert results(cq.poll()) == succeeded(100)


def test_sq_sig_all_completes_every_send(client, cq):
    client.qp(cq, sq_sig_all=True).post(Send(1, 3, send_flags=UNSIGNALLED), Send(4))
    assert results(cq.poll()) == succeeded(1, 2, 3, 4)


@pytest.mark.parametrize("requested", [0, 1, 43, 64, 100])
def test_a_send_queue_holds_its_capacity_of_the_largest_requests(client, device, cq, requested):
    qp = client.qp(client.cq(256), cq, max_send_wr=requested, max_send_sge=2, max_recv_wr=256)
    depth = qp.cap["max_send_wr"]
    assert depth >= max(requested, 1)

    device.request("hold_sends", qp)
    qp.post(Recv(1000, depth))
    qp.post(Send(1, depth, to=qp.peer, num_sge=qp.cap["max_send_sge"]))
    with refused(ENOMEM, bad_wr_id=999):
        qp.post(Send(999))
    device.request("release_sends", qp)
    assert [wc.tag for wc in cq.poll()] == list(range(1, depth + 1))


@pytest.mark.parametrize(("requested", "sges"), [(0, 1), (17, 15), (100, 2)])
def test_a_receive_queue_holds_its_capacity_of_the_largest_requests(
    client, cq, sender, requested, sges
):
    qp = client.qp(cq, max_recv_wr=requested, max_recv_sge=sges)
    depth = qp.cap["max_recv_wr"]
    assert depth >= max(requested, 1)
    assert qp.cap["max_recv_sge"] >= sges

    qp.post(Recv(1, depth, num_sge=qp.cap["max_recv_sge"]))
    with refused(ENOMEM, bad_wr_id=999):
        qp.post(Recv(999))
    sender.post(Send(1, depth, to=qp.peer))
    assert [(wc.wr_id, wc.tag) for wc in cq.poll()] == [(id, id) for id in range(1, depth + 1)]


def test_query_returns_the_capacities(client, cq):
    qp = client.qp(cq, max_send_wr=33, max_recv_wr=5, max_send_sge=2, max_recv_sge=4)
    assert qp.query().items() >= {"qp_state": QpState.RTS, **qp.cap}.items()


@pytest.mark.parametrize("requested", [1, 64, 65, 1000])
def test_a_cq_reports_its_true_size(client, device, requested):
    cq = client.cq(requested)
    assert requested <= cq.cqe == device.cq(client.qp(cq))["entries"]


def test_sizes_beyond_the_limits_are_refused_at_creation(client, cq):
    for entries in (2**21 + 1, 2**26, 2**31 - 1, 2**32 - 1):
        with refused(EINVAL):
            client.cq(entries)
    for depth in (2**26, 2**31, 2**32 - 1):
        for side in ("max_send_wr", "max_recv_wr"):
            with refused(EINVAL):
                client.qp(cq, **{side: depth})
    for sges in (
        {"max_send_sge": 31},
        {"max_recv_sge": 16},
        {"max_send_sge": 2**28},
        {"max_recv_sge": 2**32 - 1},
    ):
        with refused(EINVAL):
            client.qp(cq, **sges)


def test_the_part_of_a_send_list_that_fits_is_posted(qp, cq):
    depth = qp.cap["max_send_wr"]
    with refused(ENOMEM, bad_wr_id=depth):
        qp.post(Send(0, depth + 3))
    assert results(cq.poll()) == succeeded(*range(depth))


def test_the_part_of_a_receive_list_that_fits_is_posted(qp, cq, sender):
    depth = qp.cap["max_recv_wr"]
    with refused(ENOMEM, bad_wr_id=depth):
        qp.post(Recv(0, depth + 3))
    sender.post(Send(0, depth + 3, to=qp.peer))
    assert results(cq.poll()) == succeeded(*range(depth))


@pytest.mark.parametrize(
    "bad_fields",
    [
        {"opcode": verbs.WR_RDMA_WRITE},
        {"opcode": verbs.WR_SEND_WITH_IMM},
        {"opcode": 1000},
        {"num_sge": 3},
        {"num_sge": -1},
    ],
    ids=str,
)
def test_a_send_list_is_posted_up_to_a_malformed_request(qp, cq, bad_fields):
    with refused(EINVAL, bad_wr_id=3):
        qp.post(Send(1, 2), Send(3, **bad_fields), Send(4))
    assert results(cq.poll()) == succeeded(1, 2)
    assert_carries_traffic(qp, cq)


def test_a_send_needs_an_address_handle(client, qp, cq):
    with refused(EINVAL, bad_wr_id=1):
        client.call("post_send", qp=qp.id, wr_id=1)
    assert_carries_traffic(qp, cq)


def test_a_send_may_not_have_more_sges_than_its_queue(client, cq):
    qp = client.qp(cq, max_send_sge=1)
    with refused(EINVAL, bad_wr_id=1):
        qp.post(Send(1, num_sge=qp.cap["max_send_sge"] + 1))


@pytest.mark.parametrize("too_many", [True, False], ids=["too many SGEs", "a negative count"])
def test_a_receive_list_is_posted_up_to_a_malformed_request(qp, cq, sender, too_many):
    with refused(EINVAL, bad_wr_id=3):
        qp.post(
            Recv(1, 2), Recv(3, num_sge=qp.cap["max_recv_sge"] + 1 if too_many else -1), Recv(4)
        )
    sender.post(Send(1, 4, to=qp.peer))
    assert results(cq.poll()) == succeeded(1, 2)


@pytest.mark.parametrize("state", [QpState.RESET, QpState.INIT, QpState.RTR], ids=lambda s: s.name)
def test_a_send_is_refused_before_rts(client, cq, state):
    with refused(EINVAL, bad_wr_id=1):
        client.qp(cq, state=state).post(Send(1, 2))


def test_a_receive_is_accepted_from_init_on(client, cq, sender):
    qp = client.qp(cq, state=QpState.RESET)
    with refused(EINVAL, bad_wr_id=1):
        qp.post(Recv(1))
    qp.modify(QpState.INIT)
    qp.post(Recv(2))
    qp.modify(QpState.RTR)
    sender.post(Send(3, to=qp.peer))
    assert [(wc.wr_id, wc.tag) for wc in cq.poll()] == [(2, 3)]


def test_a_list_takes_one_doorbell_and_a_refused_one_none(device, qp):
    qp.post(Recv(1, 10))
    qp.post(Send(1, 10))
    with refused(EINVAL, bad_wr_id=11):
        qp.post(Recv(11, num_sge=-1))
    with refused(EINVAL, bad_wr_id=11):
        qp.post(Send(11, num_sge=-1))

    queues = device.qp(qp)
    assert (queues["send"]["doorbells"], queues["recv"]["doorbells"]) == (1, 1)


def test_the_psn_counts_from_sq_psn_and_wraps(client, device, cq):
    qp = client.qp(cq, state=QpState.RTR)
    qp.modify(QpState.RTS, sq_psn=MAX_PSN - 1)
    for psn in (MAX_PSN - 1, MAX_PSN, 0, 1):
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
    qp.post(Send(1, send_flags=flags, remote_qkey=0x1234))
    fields = device.qp(qp)["last_send"]["fields"]
    assert [name for name in ("fence", "signalled", "solicited") if fields[name]] == [bit]
    assert fields["qkey"] == 0x1234
