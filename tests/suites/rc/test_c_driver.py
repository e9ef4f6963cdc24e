# SPDX-License-Identifier: GPL-2.0
"""A kernel QP talks to a process's QP in another guest, which has the C driver.

The process cannot make or check payloads. It passes on what it got, by another operation.
"""

from pathlib import Path

import pytest

from harness import build
from tests.suites.engine.common import endings, succeeded
from tests.suites.rc.common import ALL_FEATURES, LAST_PSN
from tests.support.kernel_client import (
    Mr,
    Opcode,
    Peer,
    RcQp,
    RcSend,
    Recv,
    Remote,
    Send,
    Status,
    verbs,
)

pytestmark = pytest.mark.bench(
    guests=2, cpus=1, model_config=ALL_FEATURES, driver=("rust", "c"), parameters="kernel_rc=1"
)

LENGTH = 5000
IMMEDIATE = 0x01020304
PSN = LAST_PSN - 7


class UserPeer:
    """user_peer.c, connected to a kernel QP."""

    def __init__(self, guest, qp):
        program = build.program(Path(__file__).with_name("user_peer.c"))
        arguments = f"{guest.gid_index()} ::ffff:{qp.peer.address} {qp.qpn} {PSN}"
        self._job = guest.start(f"exec {program} {arguments}")
        qpn, address, rkey = map(int, self._job.read_line().split())
        self.buffer = Remote(address, rkey)
        qp.connect(Peer(guest.index, guest.address, qpn), send_psn=PSN, recv_psn=PSN)

    def _ask(self, line):
        self._job.write(f"{line}\n")
        return self._job.read_line()

    def receive(self):
        assert self._ask("recv") == "ok"

    def send(self, opcode, to=None, immediate=0):
        """Runs a request on the start of its buffer, and returns the status."""
        to = to or Remote(0, 0)
        assert self._ask(f"send {opcode} {LENGTH} {to.address} {to.rkey} {immediate}") == "ok"
        return self.completion()[0]

    def completion(self):
        """Returns the next one's status, opcode, length and immediate."""
        return tuple(map(int, self._ask("wait").split()))


@pytest.fixture
def qp(cq):
    return RcQp(cq, send_sge=2, recv_sge=2)


@pytest.fixture
def process(bench, qp):
    return UserPeer(bench.guests[1], qp)


def run(qp, request):
    qp.post(request)
    (wc,) = qp.cq.collect(1)
    assert endings([wc]) == succeeded(request.id)
    return wc


def test_the_kernel_sends_writes_and_reads(qp, process):
    buffer, fields = process.buffer, {"length": LENGTH, "sges": 2}
    with_immediate = RcSend(2, opcode=verbs.WR_SEND_WITH_IMM, immediate=IMMEDIATE, **fields)
    for request, opcode, immediate in (
        (Send(1, **fields), Opcode.RECV, 0),
        (with_immediate, Opcode.RECV, IMMEDIATE),
        (buffer.write(3, immediate=IMMEDIATE, **fields), Opcode.RECV_RDMA_WITH_IMM, IMMEDIATE),
    ):
        process.receive()
        run(qp, request)
        assert process.completion() == (Status.SUCCESS, opcode, LENGTH, immediate)
        assert run(qp, buffer.read(9, **fields)).tag == request.id

    run(qp, buffer.write(4, **fields))
    qp.post(Recv(100, **fields))
    assert process.send(verbs.WR_SEND) == Status.SUCCESS
    assert [(wc.byte_len, wc.tag) for wc in qp.cq.collect(1)] == [(LENGTH, 4)]


def test_the_process_sends_and_uses_a_fast_mr_while_it_is_registered(qp, process, region):
    """rdma-core refuses to send with invalidate."""
    mr = Mr.over(region)
    run(qp, mr.register(1))
    region.fill(71, length=LENGTH)
    assert process.send(verbs.WR_RDMA_READ, mr) == Status.SUCCESS

    for at, opcode in ((3000, verbs.WR_RDMA_WRITE), (4000, verbs.WR_RDMA_WRITE_WITH_IMM)):
        qp.post(Recv(100, length=LENGTH))
        assert process.send(opcode, Remote(mr.address + at, mr.rkey), IMMEDIATE) == Status.SUCCESS
        assert region.tag(at, LENGTH) == 71
    qp.post(Recv(100, length=LENGTH))
    assert process.send(verbs.WR_SEND_WITH_IMM, immediate=IMMEDIATE) == Status.SUCCESS
    assert process.send(verbs.WR_SEND) == Status.SUCCESS
    assert [(wc.opcode, wc.tag, wc.flags, wc.extra) for wc in qp.cq.collect(3)] == [
        (Opcode.RECV_RDMA_WITH_IMM, -1, verbs.WC_WITH_IMM, IMMEDIATE),
        (Opcode.RECV, 71, verbs.WC_WITH_IMM, IMMEDIATE),
        (Opcode.RECV, 71, 0, 0),
    ]
    run(qp, mr.invalidate(2))
    assert process.send(verbs.WR_RDMA_READ, mr) == Status.REM_ACCESS_ERR
