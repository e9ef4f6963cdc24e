# SPDX-License-Identifier: GPL-2.0
"""rdma_cm between two guests, as the peer sees it: after a fault of QP 1, and at removal."""

from pathlib import Path

import pytest

from harness import build, workloads
from tests.support.kernel_client import Client, Peer, Send

pytestmark = pytest.mark.bench(guests=2, cpus=1)

QP1_QKEY = 0x80010000
FAULTS = {
    "false_length": {"length": 400},
    "fail_send": {"code": 0x205},
    "fail_recv": {"code": 0x183},
    "qp_fatal": {},
}
OLD_USERLAND = pytest.mark.bench(userland="old")


@pytest.mark.bench(driver="rust")
@pytest.mark.parametrize("fault", FAULTS)
def test_rping_works_after_a_fault_of_qp_1(bench, model, fault):
    server, client = bench.guests
    model.request(fault, server.index, qp=1, **FAULTS[fault])
    if fault == "fail_send":
        # The MAD that fails is this refusal of a connection. Any other would end its connection.
        assert client.run(f"rping -c -a {server.address} -C 1", check=False).stdout == ""
    workloads.rping(server, client, count=3)


@pytest.mark.bench(driver="rust")
def test_rping_works_after_an_oversized_datagram_for_qp_1(bench):
    server, client = bench.guests
    with Client(client) as kernel:
        cq = kernel.cq()
        to = Peer(server.index, server.address, 1)
        kernel.qp(cq).post(Send(1, length=512, to=to, qkey=QP1_QKEY))
        cq.collect(1)
    workloads.rping(server, client, count=3)


@pytest.mark.parametrize("userland", ["new", pytest.param("old", marks=OLD_USERLAND)])
def test_an_idle_peer_hears_that_the_driver_is_unloaded(bench, userland):
    server, client = bench.guests
    program = build.program(Path(__file__).with_name("cm_events.c"), userland=userland)
    staying = server.start(f"exec {program} listen {server.address}")
    server.wait_until("rdma resource show cm_id | grep -q LISTEN")
    leaving = client.start(f"exec {program} connect {server.address}")
    for end in (staying, leaving):
        end.wait_for("ESTABLISHED")
    client.unload_driver()
    leaving.wait_for("DEVICE_REMOVAL")
    staying.wait_for("DISCONNECTED")
