# SPDX-License-Identifier: GPL-2.0
"""The bench, constants and helpers of the tests of kernel RC."""

import pytest

from tests.support.kernel_client import Device, RcQp, Recv, Send, Sge
from tests.support.kernel_client.checks import results, succeeded
from tests.support.mana import Feature
from tests.support.verbs import SEND_FENCE, SEND_SIGNALED, WcStatus

ALL_FEATURES = {"feature_flags": int(Feature.ALL)}
RC_BENCH = pytest.mark.bench(model_config=ALL_FEATURES | {"ports": 2}, driver="rust")

MTU = 1024
"""The default path MTU of an `RcQp`."""
FLUSHED = WcStatus.WR_FLUSH_ERR
FENCED = SEND_SIGNALED | SEND_FENCE
BAD_LKEY = Sge(lkey=0xBAD00)


def hold_requests(device: Device, qp: RcQp) -> None:
    """Stops the device from processing the QP's send queue and its MMQ."""
    for side in ("send", "mmq"):
        device.request("hold_sends", qp, side=side)


def release_requests(device: Device, qp: RcQp) -> None:
    for side in ("mmq", "send"):
        device.request("release_sends", qp, side=side)


def assert_connected(qp: RcQp, peer: RcQp) -> None:
    """Requires that an idle QP can send to its peer, and that no other completions are pending."""
    peer.post(Recv(9001))
    qp.post(Send(9002))
    wcs = sorted(qp.cq.poll_all() + peer.cq.poll_all(), key=lambda wc: wc.wr_id)
    assert (results(wcs), wcs[0].tag) == (succeeded(9001, 9002), 9002)
