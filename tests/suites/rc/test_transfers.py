# SPDX-License-Identifier: GPL-2.0
"""Each opcode moves its data, and gives the right completions."""

import pytest

from tests.support import verbs
from tests.support.kernel_client import NO_TAG, RcQp, RcSend, Recv, Send, rc_pair
from tests.support.kernel_client.checks import (
    assert_delivered,
    assert_transferred,
    results,
    succeeded,
)
from tests.support.verbs import MAX_PSN, UNSIGNALLED, PollContext, WcOpcode, WcStatus

from .common import MTU, RC_BENCH, assert_connected

pytestmark = RC_BENCH

IMMEDIATE = 0x01020304
LENGTH = 2 * MTU + 500
WQE_SIZES = {1: 64, 2: 128, 5: 128, 6: 256, 13: 256, 14: 512, 29: 512}
"""The size of a send WQE in bytes, by `max_send_sge`."""


def successes(cq):
    wcs = cq.poll_all()
    assert all(wc.status == WcStatus.SUCCESS and wc.qp_id > 0 for wc in wcs), wcs
    return [(wc.wr_id, wc.opcode, wc.byte_len, wc.tag, wc.wc_flags, wc.ex) for wc in wcs]


def opcodes(cq):
    return [(id, opcode) for id, opcode, *_ in successes(cq)]


def test_a_send_arrives_with_or_without_an_immediate(qp, peer):
    peer.post(Recv(100, 2, length=3 * MTU, num_sge=2))
    qp.post(
        Send(1, length=LENGTH, num_sge=2),
        RcSend(2, opcode=verbs.WR_SEND_WITH_IMM, imm_data=IMMEDIATE),
    )
    assert opcodes(qp.cq) == [(1, WcOpcode.SEND), (2, WcOpcode.SEND)]
    assert successes(peer.cq) == [
        (100, WcOpcode.RECV, LENGTH, 1, 0, 0),
        (101, WcOpcode.RECV, 64, 2, verbs.WC_WITH_IMM, IMMEDIATE),
    ]


def test_a_write_arrives_and_consumes_no_receive(qp, peer, buffer, target):
    peer.post(Recv(100))
    qp.post(target.write(1, offset=700, length=LENGTH, num_sge=2))
    assert (opcodes(qp.cq), peer.cq.poll_all()) == ([(1, WcOpcode.RDMA_WRITE)], [])
    assert buffer.holds_only(1, 700, LENGTH)


def test_a_write_with_an_immediate_takes_a_receive_of_any_size(qp, peer, buffer, target):
    peer.post(Recv(100, num_sge=0))
    qp.post(target.write(1, length=LENGTH, imm_data=IMMEDIATE))
    assert opcodes(qp.cq) == [(1, WcOpcode.RDMA_WRITE)]
    assert successes(peer.cq) == [
        (100, WcOpcode.RECV_RDMA_WITH_IMM, LENGTH, NO_TAG, verbs.WC_WITH_IMM, IMMEDIATE)
    ]
    assert buffer.holds_only(1, 0, LENGTH)


def test_each_read_fills_its_own_buffers(qp, buffer, target):
    buffer.fill(71, offset=700, length=LENGTH)
    buffer.fill(72, offset=5000)
    qp.post(target.read(1, offset=700, length=LENGTH, num_sge=2), target.read(2, offset=5000))
    assert successes(qp.cq) == [
        (1, WcOpcode.RDMA_READ, LENGTH, 71, 0, 0),
        (2, WcOpcode.RDMA_READ, 64, 72, 0, 0),
    ]


def test_any_transfer_may_be_empty(qp, peer, buffer, target):
    peer.post(Recv(100, num_sge=0))
    qp.post(Send(1, num_sge=0), target.write(2, num_sge=0), target.read(3, num_sge=0))
    assert results(qp.cq.poll_all()) == succeeded(1, 2, 3)
    assert successes(peer.cq) == [(100, WcOpcode.RECV, 0, NO_TAG, 0, 0)]
    assert buffer.is_zero()


def test_each_wqe_size_holds_from_one_sge_to_all(client, device, cq, target):
    read_limit = client.call("query_device")["max_sge_rd"]
    for sges, size in WQE_SIZES.items():
        qp = RcQp(cq, max_send_sge=sges).connect()
        assert device.qp(qp)["wqe_size"] == size
        for used in (sges, 1):
            fields = {"length": 29 * 31, "send_flags": UNSIGNALLED}
            qp.post(
                target.write(used, num_sge=used, **fields),
                target.read(99, length=fields["length"], num_sge=min(used, read_limit)),
            )
            assert [(wc.wr_id, wc.tag) for wc in cq.poll_all()] == [(99, used)], (sges, used)


def test_a_transfer_uses_a_psn_for_each_packet(device, cq, target):
    for mtu in (256, 512, 1024):
        qp = RcQp(cq).connect(path_mtu=mtu)
        lengths = (1, mtu, mtu + 1, 3 * mtu)
        for transfer in (target.write, target.read):
            qp.post(
                transfer(0, num_sge=0), *(transfer(length, length=length) for length in lengths)
            )
            assert results(cq.poll_all()) == succeeded(0, *lengths)
        assert device.qp(qp)["next_psn"] == 2 * (1 + 1 + 1 + 2 + 3)


@pytest.mark.parametrize("packets", [1, 3], ids=["between messages", "within one"])
def test_the_psn_wraps(device, cq, target, packets):
    """The model refuses a doorbell whose PSN has a 25th bit."""
    qp, peer = rc_pair(cq, psn=MAX_PSN)
    qp.post(target.write(1, length=packets * MTU))
    assert results(cq.poll_all()) == succeeded(1)
    assert device.qp(qp)["armed_psn"] == packets - 1
    assert_connected(qp, peer)


def test_a_list_may_have_more_receives_than_a_doorbell_can_count(client, device):
    qp, peer = rc_pair(client.cq(512), max_send_wr=300, max_recv_wr=300)
    peer.post(Recv(0, 300, length=8))
    assert device.qp(peer)["recv"]["doorbells"] == 2
    qp.post(Send(0, 300, length=8))
    assert [(wc.wr_id, wc.tag) for wc in peer.cq.poll_all()] == [(id, id) for id in range(300)]


def test_a_ring_may_have_more_pages_than_one_command_lists(configure_model, device, cq):
    # The real device's largest send ring has fewer.
    configure_model(max_qp_wr=4096)
    qp, peer = RcQp(cq, max_send_wr=4096, max_send_sge=29), RcQp(cq.client.cq(), max_recv_wr=32)
    qp.connect(peer.peer)
    peer.connect(qp.peer)
    assert device.qp(qp)["send"]["size"] == 2 << 20
    peer.post(Recv(0, 32))
    qp.post(Send(0, 32))
    assert [wc.tag for wc in peer.cq.poll_all()] == list(range(32))


@pytest.mark.parametrize("context", list(PollContext), ids=lambda context: context.name)
def test_messages_flow_in_each_poll_context(client, device, context):
    qp = RcQp(
        client.cq(64, context), max_send_wr=16, max_recv_wr=32, max_send_sge=2, max_recv_sge=3
    ).connect()
    job = qp.traffic(200, list_len=3, signal_each=False, use_events=True)
    assert_delivered(job.start().join(), 200)
    queues = device.qp(qp)
    assert all(queues[side]["consumer"] > 2 * queues[side]["size"] for side in ("send", "recv"))


def test_transfers_wrap_the_read_queue_and_the_mmq(client, device):
    qp = RcQp(client.cq(64, PollContext.SOFTIRQ), max_send_wr=4).connect()
    assert_transferred(qp.transfers(140).start().join(), 140)
    queues = device.qp(qp)
    assert all(queues[side]["consumer"] > queues[side]["size"] for side in ("read", "mmq"))
