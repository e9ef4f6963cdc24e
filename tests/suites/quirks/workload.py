# SPDX-License-Identifier: GPL-2.0
"""The workload for each quirk. It causes every kind of command, CQE and event once."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from harness.guest import DEVICE, Guest
from harness.model import Model
from harness.settings import Driver
from tests.support import verbs
from tests.support.kernel_client import Client, Recv, Send
from tests.support.leaks import Resources
from tests.support.mana import ETHERNET, PAGE
from tests.support.uverbs import Context, Process
from tests.support.verbs import GRH_SIZE, QpState, QpType, WcOpcode, WcStatus
from tests.support.waiting import CM_LISTENS, eventually

SPARE_PORT = 2
"""Its netdev is down, so a raw packet QP can have it."""

_PAGES_FOR_TWO_COMMANDS = 600
_MAX_PADDING = 4


@contextmanager
def loaded(guest: Guest, model: Model, driver: Driver, parameters: str = "") -> Iterator[None]:
    """Loads a driver, which must register both devices, and must leak nothing when unloaded."""
    before = Resources.of(guest, model)
    guest.load_driver(driver, parameters, wait=False)
    try:
        devices = guest.run("echo /sys/class/infiniband/*").stdout
        assert DEVICE in devices and ETHERNET in devices, "a device is missing"
        guest.wait_for_port()
        yield
    finally:
        guest.unload_driver()
    assert Resources.of(guest, model) == before, "something is left behind"


def run(guest: Guest, model: Model, client: Client) -> None:
    """Uses the loaded driver from a process, through rdma_cm, and from the kernel."""
    idle = model.objects()
    with Process(guest) as process:
        _rnic_verbs(Context(process, DEVICE), model)
        _raw_packet_verbs(Context(process, ETHERNET))
    assert model.objects() == idle, "a process has left objects in the firmware"
    _rping(guest)
    try:
        _kernel_datagrams(client)
    finally:
        client.clear()


def _rnic_verbs(context: Context, model: Model) -> None:
    process, pd, cq = context.process, context.pd(), context.cq()
    size = _PAGES_FOR_TWO_COMMANDS * PAGE
    # An iova that is one page off rules out larger pages.
    memory = process.map(size)
    context.mr(pd, size, memory, iova=memory + PAGE).destroy()
    context.mw(pd)
    context.dm_mr(pd, context.dm())
    context.qp(pd, cq, QpType.UC)

    # The firmware refuses a size that is not a power of two, and the driver must notice.
    before = model.objects(), process.pinned()
    with pytest.raises(OSError):
        context.cq(3 * 64)
    assert (model.objects(), process.pinned()) == before, "a refused CQ has left something"

    qp = context.qp(pd, cq, cap=(64, 64, 2, 2))
    for state in (QpState.INIT, QpState.RTR, QpState.RTS):
        qp.modify(state)
    assert model.request("qp", qp=qp.qpn)["state"] == "rts"
    model.request("qp_fatal", qp=qp.qpn)
    _, event = struct.unpack("QI4x", process.read(context.async_fd, 16))
    assert event == verbs.EVENT_QP_FATAL

    fatal_errors = model.request("counters")["total_fatal_error"]
    shown = f"/sys/class/infiniband/{DEVICE}/ports/1/hw_counters/total_fatal_error"
    eventually(lambda: int(process.read_file(shown)) == fatal_errors)


def _raw_packet_verbs(context: Context) -> None:
    pd = context.pd()
    context.qp(pd, context.cq(), QpType.RAW_PACKET, port=SPARE_PORT)
    context.rss_qp(pd, context.table([context.wq(pd, context.cq())]), port=SPARE_PORT)


def _rping(guest: Guest) -> None:
    """Kills both ends after the last ping: on firmware without error CQEs, rping never exits."""
    options = f"-a {guest.address} -C 2 -v -V"
    server = guest.start(f"exec rping -s {options}")
    guest.wait_until(CM_LISTENS)
    client = guest.start(f"exec stdbuf -oL rping -c {options}")
    client.wait_for("ping data: rdma-ping-1:")
    for job in (client, server):
        job.kill()
        job.wait(check=False)


def _kernel_datagrams(client: Client) -> None:
    send_cq, recv_cq = client.cq(), client.cq()
    qp = client.qp(send_cq, recv_cq)
    recv_cq.arm()
    # The last send is unsignalled. The first fills its buffer, and is no multiple of 4 long.
    lengths = [61, 64, 30, 200, 64]
    qp.post(Recv(100, length=GRH_SIZE + lengths[0]), Recv(101, len(lengths), length=512))
    for id, length in enumerate(lengths[:-1]):
        qp.post(Send(id, to=qp.peer, length=length))
    qp.post(Send(len(lengths) - 1, to=qp.peer, length=lengths[-1], send_flags=0))
    assert recv_cq.events(1) >= 1, "the CQ's handler has not run"

    received = recv_cq.poll_all()
    assert [(wc.wr_id, wc.status) for wc in received] == [
        (100 + id, WcStatus.SUCCESS) for id in range(len(lengths))
    ], "the receives are wrong"
    for id, (wc, length) in enumerate(zip(received, lengths, strict=True)):
        assert (wc.opcode, wc.src_qp) == (WcOpcode.RECV, qp.qpn)
        padding = wc.byte_len - GRH_SIZE - length
        assert 0 <= padding <= _MAX_PADDING
        # The client checks the payload up to `byte_len`, so it cannot check a padded one.
        assert padding or wc.tag == id

    signalled = [(id, WcStatus.SUCCESS) for id in range(len(lengths) - 1)]
    sent = [(wc.wr_id, wc.status) for wc in send_cq.poll_all()]
    # The C driver reports an unsignalled send if the device does.
    assert (sent[: len(signalled)] if client.guest.driver == "c" else sent) == signalled
