# SPDX-License-Identifier: GPL-2.0
"""`rdma -dd resource show` prints the state of a kernel queue."""

import pytest

from tests.support.kernel_client import Recv, Send, resource
from tests.support.verbs import QpState

pytestmark = pytest.mark.bench(kernel="debug", driver="rust")


def test_a_qp_shows_its_indices_and_flush_state(device, qp, cq):
    qp.post(Recv(100, 7))
    qp.post(Send(1, 2, to=qp.peer), Send(3))
    device.request("hold_sends", qp)
    qp.post(Send(4, 2))
    assert len(cq.poll()) == 5
    sq = {"sq_producer": 5, "sq_consumer": 3, "sq_flushing": 0, "sq_dropped": 0}
    rq = {"rq_producer": 7, "rq_consumer": 2, "rq_flushing": 0, "rq_dropped": 0}
    assert resource(qp).items() >= (sq | rq).items()

    qp.modify(QpState.ERR)
    assert len(cq.poll()) == 7
    sq |= {"sq_consumer": 5, "sq_flushing": 1}
    rq |= {"rq_consumer": 7, "rq_flushing": 1}
    assert resource(qp).items() >= (sq | rq).items()


def test_a_cq_shows_its_id_and_index(device, qp, cq):
    before = resource(cq)
    assert before["cq_id"] == device.cq(qp)["id"]
    assert (before["flushing"], before["overrun"], before["dropped"]) == (0, 0, 0)

    qp.post(Send(1, 5))
    assert len(cq.poll(3)) == 3
    assert resource(cq)["consumer"] == before["consumer"] + 3
