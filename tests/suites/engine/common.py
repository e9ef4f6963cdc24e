# SPDX-License-Identifier: GPL-2.0
"""What the engine's tests share."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pytest

from tests.support.kernel_client import Cq, Qp, Recv, Reply, Send, Status, VerbError, Wc

DEBUG_BENCH = pytest.mark.bench(kernel="debug", driver="rust")

UNSIGNALLED = 0
QUIET_MS = 300
"""How long a test listens for an event that must not come."""

SOFTWARE_FLUSH = 0xFFF
SEND_FAULT = 0x206
"""A vendor code for LOC_PROT_ERR."""
RECV_FAULT = 0x183
"""A vendor code for LOC_ACCESS_ERR."""

Ending = tuple[int, Status, int]
"""A completion's id, status and vendor code."""


def endings(wcs: Iterable[Wc], ids: range | None = None) -> list[Ending]:
    """Returns how requests ended, in order: all of them, or those with these ids."""
    return [(wc.id, wc.status, wc.vendor_err) for wc in wcs if ids is None or wc.id in ids]


def succeeded(*ids: int) -> list[Ending]:
    """Returns the endings of requests that succeed."""
    return [(id, Status.SUCCESS, 0) for id in ids]


def flushed(*ids: int) -> list[Ending]:
    """Returns the endings of requests that the driver flushes."""
    return [(id, Status.WR_FLUSH_ERR, SOFTWARE_FLUSH) for id in ids]


@contextmanager
def refused(code: int, bad: int | None = None) -> Iterator[None]:
    """Requires an error, with `bad_wr` at the request with id `bad`."""
    with pytest.raises(VerbError) as caught:
        yield
    assert (errno.errorcode[caught.value.errno], caught.value.bad) == (errno.errorcode[code], bad)


def assert_carries_traffic(qp: Qp, cq: Cq) -> None:
    """Requires an idle QP to send itself a datagram, and its CQ to have nothing else."""
    qp.post(Recv(9001))
    qp.post(Send(9002, to=qp.peer))
    wcs = cq.poll()
    assert sorted(endings(wcs)) == succeeded(9001, 9002)
    assert sorted(wc.tag for wc in wcs) == [-1, 9002]


def assert_orderly(report: Reply) -> None:
    """Requires that a traffic job saw each send end once, in order, and no damage."""
    assert report["sends_ended"] == report["sends_posted"], report
    assert report["refused"] == report["misordered"] == report["corrupt"] == 0, report


def assert_delivered(report: Reply, datagrams: int) -> None:
    """Requires also that all its datagrams arrived."""
    assert_orderly(report)
    assert (report["received"], report["failed"], report["flushed"]) == (datagrams, 0, 0), report
