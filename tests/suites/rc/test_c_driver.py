# SPDX-License-Identifier: GPL-2.0
"""A kernel QP talks to a user-space QP in another guest, which runs the C driver.

The process cannot build or check tagged payloads. So the kernel side checks a payload by getting it
back with another operation.
"""

from pathlib import Path

import pytest

from tests.support import verbs
from tests.support.kernel_client import NO_TAG, Mr, Peer, RcQp, RcSend, Recv, RemoteBuffer, Send
from tests.support.kernel_client.checks import results, succeeded
from tests.support.programs import program
from tests.support.verbs import MAX_PSN, WcOpcode, WcStatus

from .common import ALL_FEATURES

pytestmark = pytest.mark.bench(guests=2, cpus=1, model_config=ALL_FEATURES, driver=("rust", "c"))

LENGTH = 5000
IMMEDIATE = 0x01020304
PSN = MAX_PSN - 7


class UserPeer:
    """user_peer.c, connected to a kernel QP."""

    def __init__(self, guest, qp):
        binary = program(Path(__file__).with_name("user_peer.c"))
        arguments = f"{guest.gid_index()} ::ffff:{qp.peer.address} {qp.qpn} {PSN}"
        self._job = guest.start(f"exec {binary} {arguments}")
        qpn, address, rkey = map(int, self._job.read_line().split())
        self.buffer = RemoteBuffer(address, rkey)
        qp.connect(Peer(guest.index, guest.address, qpn), sq_psn=PSN, rq_psn=PSN)

    def _ask(self, line):
        self._job.write(f"{line}\n")
        return self._job.read_line()

    def receive(self):
        assert self._ask("recv") == "ok"

    def send(self, opcode, to=None, imm_data=0):
        """Posts a request for the start of the process's buffer, and returns its status."""
        to = to or RemoteBuffer(0, 0)
        assert self._ask(f"send {opcode} {LENGTH} {to.iova} {to.rkey} {imm_data}") == "ok"
        return self.completion()[0]

    def completion(self):
        """Returns the status, opcode, byte_len and imm_data of the next completion."""
        return tuple(map(int, self._ask("wait").split()))


@pytest.fixture
def qp(cq):
    return RcQp(cq, max_send_sge=2, max_recv_sge=2)


@pytest.fixture
def process(bench, qp):
    return UserPeer(bench.guests[1], qp)


def run(qp, request):
    qp.post(request)
    (wc,) = qp.cq.collect(1)
    assert results([wc]) == succeeded(request.wr_id)
    return wc


def test_the_kernel_sends_writes_and_reads(qp, process):
    buffer, fields = process.buffer, {"length": LENGTH, "num_sge": 2}
    with_immediate = RcSend(2, opcode=verbs.WR_SEND_WITH_IMM, imm_data=IMMEDIATE, **fields)
    for request, opcode, immediate in (
        (Send(1, **fields), WcOpcode.RECV, 0),
        (with_immediate, WcOpcode.RECV, IMMEDIATE),
        (buffer.write(3, imm_data=IMMEDIATE, **fields), WcOpcode.RECV_RDMA_WITH_IMM, IMMEDIATE),
    ):
        process.receive()
        run(qp, request)
        assert process.completion() == (WcStatus.SUCCESS, opcode, LENGTH, immediate)
        assert run(qp, buffer.read(9, **fields)).tag == request.wr_id

    run(qp, buffer.write(4, **fields))
    qp.post(Recv(100, **fields))
    assert process.send(verbs.WR_SEND) == WcStatus.SUCCESS
    assert [(wc.byte_len, wc.tag) for wc in qp.cq.collect(1)] == [(LENGTH, 4)]


def test_the_process_sends_and_uses_a_fast_mr_while_it_is_registered(qp, process, buffer):
    """SEND_WITH_INV is missing here, because rdma-core's provider refuses it."""
    mr = Mr.mapped_to(buffer)
    run(qp, mr.register(1))
    buffer.fill(71, length=LENGTH)
    assert process.send(verbs.WR_RDMA_READ, mr) == WcStatus.SUCCESS

    for offset, opcode in ((3000, verbs.WR_RDMA_WRITE), (4000, verbs.WR_RDMA_WRITE_WITH_IMM)):
        qp.post(Recv(100, length=LENGTH))
        assert (
            process.send(opcode, RemoteBuffer(mr.iova + offset, mr.rkey), IMMEDIATE)
            == WcStatus.SUCCESS
        )
        assert buffer.tag(offset, LENGTH) == 71
    qp.post(Recv(100, length=LENGTH))
    assert process.send(verbs.WR_SEND_WITH_IMM, imm_data=IMMEDIATE) == WcStatus.SUCCESS
    assert process.send(verbs.WR_SEND) == WcStatus.SUCCESS
    assert [(wc.opcode, wc.tag, wc.wc_flags, wc.ex) for wc in qp.cq.collect(3)] == [
        (WcOpcode.RECV_RDMA_WITH_IMM, NO_TAG, verbs.WC_WITH_IMM, IMMEDIATE),
        (WcOpcode.RECV, 71, verbs.WC_WITH_IMM, IMMEDIATE),
        (WcOpcode.RECV, 71, 0, 0),
    ]
    run(qp, mr.invalidate(2))
    assert process.send(verbs.WR_RDMA_READ, mr) == WcStatus.REM_ACCESS_ERR
