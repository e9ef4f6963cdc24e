# SPDX-License-Identifier: GPL-2.0
"""Each opcode moves its data, and its completions say so."""

import pytest

from tests.suites.engine.common import UNSIGNALLED, assert_delivered, endings, succeeded
from tests.suites.rc.common import LAST_PSN, MTU, RC_BENCH, assert_connected, assert_transferred
from tests.support.kernel_client import Context, Opcode, RcQp, RcSend, Recv, Send, rc_pair, verbs

pytestmark = RC_BENCH

IMMEDIATE = 0x01020304
LENGTH = 2 * MTU + 500
WQE_SIZES = {1: 64, 2: 128, 5: 128, 6: 256, 13: 256, 14: 512, 29: 512}
"""By the number of SGEs."""


def described(cq):
    wcs = cq.poll_all()
    assert all(wc.status == verbs.Status.SUCCESS and wc.qp > 0 for wc in wcs), wcs
    return [(wc.id, wc.opcode, wc.byte_len, wc.tag, wc.flags, wc.extra) for wc in wcs]


def opcodes(cq):
    return [(id, opcode) for id, opcode, *_ in described(cq)]


def test_a_send_arrives_with_or_without_an_immediate(qp, peer):
    peer.post(Recv(100, 2, length=3 * MTU, sges=2))
    qp.post(
        Send(1, length=LENGTH, sges=2),
        RcSend(2, opcode=verbs.WR_SEND_WITH_IMM, immediate=IMMEDIATE),
    )
    assert opcodes(qp.cq) == [(1, Opcode.SEND), (2, Opcode.SEND)]
    assert described(peer.cq) == [
        (100, Opcode.RECV, LENGTH, 1, 0, 0),
        (101, Opcode.RECV, 64, 2, verbs.WC_WITH_IMM, IMMEDIATE),
    ]


def test_a_write_lands_and_takes_no_receive(qp, peer, region, target):
    peer.post(Recv(100))
    qp.post(target.write(1, at=700, length=LENGTH, sges=2))
    assert (opcodes(qp.cq), peer.cq.poll_all()) == ([(1, Opcode.RDMA_WRITE)], [])
    assert region.holds_only(1, 700, LENGTH)


def test_a_write_with_an_immediate_takes_a_receive_of_any_size(qp, peer, region, target):
    peer.post(Recv(100, sges=0))
    qp.post(target.write(1, length=LENGTH, immediate=IMMEDIATE))
    assert opcodes(qp.cq) == [(1, Opcode.RDMA_WRITE)]
    assert described(peer.cq) == [
        (100, Opcode.RECV_RDMA_WITH_IMM, LENGTH, -1, verbs.WC_WITH_IMM, IMMEDIATE)
    ]
    assert region.holds_only(1, 0, LENGTH)


def test_each_read_fills_its_own_buffers(qp, region, target):
    region.fill(71, at=700, length=LENGTH)
    region.fill(72, at=5000)
    qp.post(target.read(1, at=700, length=LENGTH, sges=2), target.read(2, at=5000))
    assert described(qp.cq) == [
        (1, Opcode.RDMA_READ, LENGTH, 71, 0, 0),
        (2, Opcode.RDMA_READ, 64, 72, 0, 0),
    ]


def test_any_transfer_may_be_empty(qp, peer, region, target):
    peer.post(Recv(100, sges=0))
    qp.post(Send(1, sges=0), target.write(2, sges=0), target.read(3, sges=0))
    assert endings(qp.cq.poll_all()) == succeeded(1, 2, 3)
    assert described(peer.cq) == [(100, Opcode.RECV, 0, -1, 0, 0)]
    assert region.is_blank()


def test_each_wqe_size_holds_from_one_sge_to_all(client, device, cq, target):
    read_limit = client.call("device")["max_sge_rd"]
    for sges, size in WQE_SIZES.items():
        qp = RcQp(cq, send_sge=sges).connect()
        assert device.qp(qp)["wqe_size"] == size
        for used in (sges, 1):
            fields = {"length": 29 * 31, "flags": UNSIGNALLED}
            qp.post(
                target.write(used, sges=used, **fields),
                target.read(99, length=fields["length"], sges=min(used, read_limit)),
            )
            assert [(wc.id, wc.tag) for wc in cq.poll_all()] == [(99, used)], (sges, used)


def test_a_transfer_uses_a_psn_for_each_packet(device, cq, target):
    for mtu in (256, 512, 1024):
        qp = RcQp(cq).connect(mtu=mtu)
        lengths = (1, mtu, mtu + 1, 3 * mtu)
        for transfer in (target.write, target.read):
            qp.post(transfer(0, sges=0), *(transfer(length, length=length) for length in lengths))
            assert endings(cq.poll_all()) == succeeded(0, *lengths)
        assert device.qp(qp)["next_psn"] == 2 * (1 + 1 + 1 + 2 + 3)


@pytest.mark.parametrize("packets", [1, 3], ids=["between messages", "within one"])
def test_the_psn_wraps(device, cq, target, packets):
    """The model refuses a doorbell whose PSN has a 25th bit."""
    qp, peer = rc_pair(cq, psn=LAST_PSN)
    qp.post(target.write(1, length=packets * MTU))
    assert endings(cq.poll_all()) == succeeded(1)
    assert device.qp(qp)["armed_psn"] == packets - 1
    assert_connected(qp, peer)


def test_a_list_may_have_more_receives_than_a_doorbell_can_count(client, device):
    qp, peer = rc_pair(client.cq(512), send_wr=300, recv_wr=300)
    peer.post(Recv(0, 300, length=8))
    assert device.qp(peer)["recv"]["doorbells"] == 2
    qp.post(Send(0, 300, length=8))
    assert [(wc.id, wc.tag) for wc in peer.cq.poll_all()] == [(id, id) for id in range(300)]


def test_a_ring_may_have_more_pages_than_one_command_lists(answer, device, cq):
    # The real device's largest send ring has fewer.
    answer(max_qp_wr=4096)
    qp, peer = RcQp(cq, send_wr=4096, send_sge=29), RcQp(cq.client.cq(), recv_wr=32)
    qp.connect(peer.peer)
    peer.connect(qp.peer)
    assert device.qp(qp)["send"]["size"] == 2 << 20
    peer.post(Recv(0, 32))
    qp.post(Send(0, 32))
    assert [wc.tag for wc in peer.cq.poll_all()] == list(range(32))


@pytest.mark.parametrize("context", list(Context), ids=lambda context: context.name)
def test_messages_flow_in_each_poll_context(client, device, context):
    qp = RcQp(client.cq(64, context), send_wr=16, recv_wr=32, send_sge=2, recv_sge=3).connect()
    job = qp.traffic(200, list=3, signal_each=False, events=True)
    assert_delivered(job.start().join(), 200)
    queues = device.qp(qp)
    assert all(queues[side]["consumer"] > 2 * queues[side]["size"] for side in ("send", "recv"))


def test_transfers_lap_the_rings_of_reads_and_of_keys(client, device):
    qp = RcQp(client.cq(64, Context.SOFTIRQ), send_wr=4).connect()
    assert_transferred(qp.transfers(140).start().join(), 140)
    queues = device.qp(qp)
    assert all(queues[side]["consumer"] > queues[side]["size"] for side in ("read", "mmq"))
