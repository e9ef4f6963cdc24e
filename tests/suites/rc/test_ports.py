# SPDX-License-Identifier: GPL-2.0
"""Each port has a GSI QP of its own."""

import itertools

import pytest

from tests.support import scenarios
from tests.support.kernel_client import Peer, RcQp, Recv, Send
from tests.support.kernel_client.checks import results, succeeded
from tests.support.mana import RECV_ERROR, error_cqe
from tests.support.scenarios import SECOND_NETDEV
from tests.support.verbs import WcOpcode, WcStatus
from tests.support.waiting import eventually

from .common import RC_BENCH

pytestmark = RC_BENCH

FIRST, SECOND = Peer(0, "192.0.2.1", qpn=1), Peer(0, "198.51.100.1", qpn=1, port=2)


@pytest.fixture
def second_port(guest):
    with scenarios.second_port_up(guest):
        guest.run(f"ip address add {SECOND.address}/24 dev {SECOND_NETDEV}")
        scenarios.wait_for_gid(guest, SECOND.port, SECOND.address, SECOND_NETDEV)
        yield


def gsi_qps(model):
    """Returns the GSI QPs in the order of their ports."""
    qps = [qp for qp in model.request("qps") if qp["type"] == "gsi"]
    return sorted(qps, key=lambda qp: qp["port"])


def assert_mad_arrives(client, model, source, to):
    before = gsi_qps(model)
    client.send_mads(7, to=to, source=source)
    wcs = client.completions(2)
    assert [wc.status for wc in wcs] == [WcStatus.SUCCESS] * 2
    assert [(wc.tag, wc.src_qp) for wc in wcs if wc.opcode == WcOpcode.RECV] == [(7, 1)]
    for port, (old, new) in enumerate(zip(before, gsi_qps(model), strict=True), 1):
        work = new["sends"] - old["sends"], new["receives"] - old["receives"]
        assert work == (port == source.port, port == to.port), (source, to)


def test_each_port_carries_mads_and_rc_and_restarts_alone(client, model, cq, second_port):
    for source, to in itertools.product((FIRST, SECOND), repeat=2):
        assert_mad_arrives(client, model, source, to)

    here, there = RcQp(cq), RcQp(client.cq())
    there.peer = Peer(0, SECOND.address, there.qpn, SECOND.port)
    here.connect(there.peer).post(Recv(100))
    there.connect(here.peer).post(Send(1))
    assert (results(there.cq.poll_all()), [wc.tag for wc in cq.poll_all()]) == (succeeded(1), [1])

    receives = gsi_qps(model)[0]["receives"]
    model.request("write_cqe", qp=gsi_qps(model)[1]["qp"], side="recv", words=error_cqe(RECV_ERROR))
    # The second port gets a new GSI QP, and the first keeps its own.
    restarted = [("rts", receives), ("rts", 0)]
    eventually(lambda: [(qp["state"], qp["receives"]) for qp in gsi_qps(model)] == restarted)
    assert_mad_arrives(client, model, FIRST, SECOND)
