# SPDX-License-Identifier: GPL-2.0
"""rdma_cm between two guests, as the peer sees it: after a fault of QP 1, and at removal."""

from pathlib import Path

import pytest

from harness import workloads
from tests.support.firmware import times_sent
from tests.support.kernel_client import Client, Peer, Send
from tests.support.kernel_client.checks import results, succeeded
from tests.support.mana import RECV_ERROR, VendorErr
from tests.support.programs import program
from tests.support.verbs import QP1_QKEY
from tests.support.waiting import CM_LISTENS, eventually

pytestmark = pytest.mark.bench(guests=2, cpus=1)

FAULTS = {
    "false_length": {"length": 400},
    "fail_send": {"code": VendorErr.TX_PCIE_WQE},
    "fail_recv": {"code": RECV_ERROR},
    "qp_fatal": {},
}
OLD_USERLAND = pytest.mark.bench(userland="old")


@pytest.mark.bench(driver="rust")
@pytest.mark.parametrize("fault", FAULTS)
def test_rping_works_after_a_fault_of_qp_1(bench, model, fault):
    server, client = bench.guests
    qps_created = times_sent(model, "create_ud_qp")
    model.request(fault, server.index, qp=1, **FAULTS[fault])
    if fault == "fail_send":
        # Let the fault hit the server's rejection of this attempt, not the real connection.
        client.run(f"rping -c -a {server.address} -C 1", check=False)
    workloads.rping(server, client, count=3)
    # An error makes the driver replace the QP. A wrong length does not.
    assert times_sent(model, "create_ud_qp") - qps_created == (fault != "false_length")


@pytest.mark.bench(driver="rust")
def test_rping_works_after_an_oversized_datagram_for_qp_1(bench, model):
    server, client = bench.guests
    receives = model.request("qp", server.index, qp=1)["receives"]
    with Client(client) as kernel:
        cq = kernel.cq()
        to = Peer(server.index, server.address, 1)
        kernel.qp(cq).post(Send(1, length=512, to=to, remote_qkey=QP1_QKEY))
        assert results(cq.collect(1)) == succeeded(1)
    eventually(lambda: model.request("qp", server.index, qp=1)["receives"] > receives)
    workloads.rping(server, client, count=3)


@pytest.mark.parametrize("userland", ["new", pytest.param("old", marks=OLD_USERLAND)])
def test_an_idle_peer_is_disconnected_when_the_driver_is_unloaded(bench, userland):
    server, client = bench.guests
    binary = program(Path(__file__).with_name("cm_events.c"), userland=userland)
    staying = server.start(f"exec {binary} listen {server.address}")
    server.wait_until(CM_LISTENS)
    leaving = client.start(f"exec {binary} connect {server.address}")
    for end in (staying, leaving):
        end.wait_for("ESTABLISHED")
    client.unload_driver()
    leaving.wait_for("DEVICE_REMOVAL")
    staying.wait_for("DISCONNECTED")
