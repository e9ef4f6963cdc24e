# SPDX-License-Identifier: GPL-2.0
"""Assertions on work completions, on refused verbs, and on the counters of jobs."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pytest

from tests.support.mana import VendorErr
from tests.support.verbs import WcStatus

from .channel import Reply, VerbError
from .client import Cq, Qp
from .work_requests import NO_TAG, Recv, Send, Wc

SEND_IDS, RECV_IDS = range(100), range(100, 200)
"""By convention, tests take the `wr_id`s of sends and of receives from these ranges."""

Result = tuple[int, WcStatus, int]
"""A completion's `wr_id`, `status` and `vendor_err`."""


def results(wcs: Iterable[Wc], wr_ids: range | None = None) -> list[Result]:
    """Returns the results of all completions, or of those in `wr_ids`, in order."""
    return [
        (wc.wr_id, wc.status, wc.vendor_err) for wc in wcs if wr_ids is None or wc.wr_id in wr_ids
    ]


def statuses(wcs: Iterable[Wc], wr_ids: range | None = None) -> list[tuple[int, WcStatus]]:
    """As `results`, but without `vendor_err`: it differs if the device flushes, not the driver."""
    return [(wr_id, status) for wr_id, status, _ in results(wcs, wr_ids)]


def succeeded(*wr_ids: int) -> list[Result]:
    """Returns the expected results of successful requests."""
    return [(wr_id, WcStatus.SUCCESS, 0) for wr_id in wr_ids]


def flushed(*wr_ids: int) -> list[Result]:
    """Returns the expected results of requests that the driver flushes."""
    return [(wr_id, WcStatus.WR_FLUSH_ERR, VendorErr.SW_FLUSHED) for wr_id in wr_ids]


@contextmanager
def refused(code: int, bad_wr_id: int | None = None) -> Iterator[None]:
    """Requires that a verb fails with this errno, and that a post sets `bad_wr` to this request."""
    with pytest.raises(VerbError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] == errno.errorcode[code]
    assert caught.value.bad_wr_id == bad_wr_id


def assert_carries_traffic(qp: Qp, cq: Cq) -> None:
    """Requires that an idle UD QP can send to itself, and that `cq` has no other completions."""
    qp.post(Recv(9001))
    qp.post(Send(9002, to=qp.peer))
    wcs = cq.poll()
    assert sorted(results(wcs)) == succeeded(9001, 9002)
    assert sorted(wc.tag for wc in wcs) == [NO_TAG, 9002]


def assert_completed_in_order(report: Reply) -> None:
    """Requires that each send of a job completed once and in order, and that no data is corrupt."""
    assert report["sends_completed"] == report["sends_posted"], report
    assert report["refused"] == report["misordered"] == report["corrupt"] == 0, report


def assert_delivered(report: Reply, messages: int) -> None:
    """As `assert_completed_in_order`, and requires that all messages arrived and none failed."""
    assert_completed_in_order(report)
    assert (report["received"], report["failed"], report["flushed"]) == (messages, 0, 0), report


def assert_transferred(report: Reply, count: int) -> None:
    """As `assert_delivered`, for a `transfers` job. Each transfer has four requests."""
    assert_delivered(report, count)
    assert report["sends_posted"] == 4 * count, report
