# SPDX-License-Identifier: GPL-2.0
"""What the tests of kernel RC share."""

from collections.abc import Iterable

import pytest

from tests.suites.engine.common import endings, succeeded
from tests.support.kernel_client import Feature, RcQp, Recv, Reply, Send, Status, Wc

ALL_FEATURES = {"feature_flags": Feature.ALL}
RC_BENCH = pytest.mark.bench(
    model_config=ALL_FEATURES | {"ports": 2}, driver="rust", parameters="kernel_rc=1"
)

MTU = 1024
LAST_PSN = 0xFFFFFF
FLUSHED = Status.WR_FLUSH_ERR
KEY_FAULT = 0x222
"""A vendor code of the MMQ, for LOC_PROT_ERR."""
SENDS, RECEIVES = range(100), range(100, 200)
"""The ids that tests give to the requests of each side."""


def statuses(wcs: Iterable[Wc], ids: range | None = None) -> list[tuple[int, Status]]:
    """Like `endings`, for where either the device or the driver may have flushed a request."""
    return [(id, status) for id, status, _ in endings(wcs, ids)]


def error_cqe(code: int, number: int = 0) -> list[int]:
    """Returns the words of an error CQE for a PSN or an FSN."""
    return [34 | code << 8, 0, number]


def assert_connected(qp: RcQp, peer: RcQp) -> None:
    """Requires that an idle QP can send to its peer, and that their CQs have nothing else."""
    peer.post(Recv(9001))
    qp.post(Send(9002))
    wcs = sorted(qp.cq.poll_all() + peer.cq.poll_all(), key=lambda wc: wc.id)
    assert (endings(wcs), wcs[0].tag) == (succeeded(9001, 9002), 9002)


def assert_transferred(report: Reply, count: int) -> None:
    """Requires that a `transfers` job read back all that it wrote, with each request in order."""
    problems = dict.fromkeys(("failed", "flushed", "refused", "misordered", "corrupt"), 0)
    counts = {"received": count, "sends_posted": 4 * count, "sends_ended": 4 * count}
    assert report.items() >= (problems | counts).items(), report
