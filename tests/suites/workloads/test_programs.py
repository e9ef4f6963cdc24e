# SPDX-License-Identifier: GPL-2.0
"""perftest and rdma-core's programs, between two guests."""

import re

import pytest

from harness import workloads
from harness.guest import DEVICE
from tests.support import scenarios
from tests.support.waiting import CM_LISTENS, PERFTEST_LISTENS

pytestmark = pytest.mark.bench(**scenarios.TWO_PORTS)

ITERATIONS = 200

# CI runs each program once, and each verb with both kinds of connection and of waiting.
IN_CI = [
    ("ib_send_bw", "tcp", "events"),
    ("ib_send_lat", "rdma_cm", "polling"),
    ("ib_write_bw", "rdma_cm", "polling"),
    ("ib_write_lat", "tcp", "polling"),
    ("ib_read_bw", "tcp", "polling"),
    ("ib_read_lat", "rdma_cm", "events"),
]
# The target of a write gets no completion, so perftest has no events for writes.
PERFTESTS = [
    pytest.param(*run, marks=() if run in IN_CI else pytest.mark.long)
    for verb in ("send", "write", "read")
    for figure in ("bw", "lat")
    for connection in ("tcp", "rdma_cm")
    for waiting in (["polling"] if verb == "write" else ["polling", "events"])
    for run in [(f"ib_{verb}_{figure}", connection, waiting)]
]


@pytest.mark.parametrize(("program", "connection", "waiting"), PERFTESTS)
def test_perftest_completes(bench, program, connection, waiting):
    server, client = bench.guests

    def command(guest):
        path = "--rdma_cm" if connection == "rdma_cm" else f"--gid-index={guest.gid_index()}"
        events = "--events" if waiting == "events" else ""
        return f"{program} -d {DEVICE} --CPU-freq -s 4096 -n {ITERATIONS} {path} {events}"

    listener = server.start(command(server))
    server.wait_until(CM_LISTENS if connection == "rdma_cm" else PERFTEST_LISTENS)
    output = client.run(f"{command(client)} {server.address}").stdout
    listener.wait()
    assert re.search(rf"^ *4096 +{ITERATIONS} ", output, re.MULTILINE), output


@pytest.mark.parametrize("options", ["", "--events"], ids=["polling", "events"])
def test_uc_pingpong_moves_its_payload(bench, options):
    output = workloads.pingpong(*bench.guests, options=options, program="ibv_uc_pingpong")
    assert "100 iters" in output


def test_ucmatose_makes_100_connections(bench):
    server, client = bench.guests
    listener = server.start("ucmatose -c 100 -C 10")
    server.wait_until(CM_LISTENS)
    results = [client.run(f"ucmatose -s {server.address} -c 100 -C 10"), listener.wait()]
    for result in results:
        assert "data transfers complete" in result.stdout
        assert "return status 0" in result.stdout


def test_rping_connects_over_ipv6(bench):
    assert workloads.rping(*bench.guests, ipv6=True).count("ping data") == 10
