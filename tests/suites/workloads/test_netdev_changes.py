# SPDX-License-Identifier: GPL-2.0
"""The netdev's channels, rings and MTU change while an RDMA connection is at work."""

import time

import pytest

from harness import workloads
from harness.guest import NETDEV
from harness.job import DEFAULT_TIMEOUT
from tests.support import scenarios
from tests.support.waiting import eventually

# Each makes mana.ko destroy all queues of the netdev and create them again. The last of each kind
# restores the default.
CHANGES = [
    f"ethtool -L {NETDEV} combined 1",
    f"ethtool -L {NETDEV} combined $(nproc)",
    f"ethtool -G {NETDEV} rx 512 tx 512",
    f"ip link set {NETDEV} mtu 4000",
    f"ip link set {NETDEV} mtu 1500",
    f"ethtool -G {NETDEV} rx 1024 tx 256",
]
BOOTS, ROUNDS_PER_BOOT = 10, 10


def require_rc_traffic(model):
    def sends():
        return sum(qp["sends"] for qp in model.request("qps") if qp["type"] == "rc")

    earlier = sends()
    eventually(lambda: sends() >= earlier + 10, "RC traffic")


def start_server(guest):
    server = guest.start(f"exec rping -s -V -a {guest.address}")
    deadline = time.monotonic() + DEFAULT_TIMEOUT
    while "LISTEN" not in (ids := guest.run("rdma resource show cm_id").stdout):
        assert server.status is None and time.monotonic() < deadline, (
            f"rping does not listen: status {server.status}, {server.stderr!r}, CM ids {ids!r}"
        )
        time.sleep(0.1)
    return server


def change_the_netdev_under_rping(bench):
    guest, peer = bench.guests
    jobs = [start_server(peer)]
    jobs.append(guest.start(f"exec rping -c -V -a {peer.address}"))
    require_rc_traffic(bench.model)
    for change in CHANGES:
        guest.run(change)
        require_rc_traffic(bench.model)
    for job in jobs:
        job.kill()
        job.wait(check=False)
    assert workloads.rping(peer, guest, count=3).count("ping data") == 3


@pytest.mark.bench(**scenarios.TWO_PORTS)
def test_a_connection_survives_changes_of_its_netdev(bench):
    change_the_netdev_under_rping(bench)


@pytest.mark.long
@pytest.mark.bench(guests=2)
@pytest.mark.parametrize("round", range(1, BOOTS * ROUNDS_PER_BOOT + 1))
def test_connections_survive_many_changes_of_their_netdev(bench, round):
    change_the_netdev_under_rping(bench)
    bench.reusable = round % ROUNDS_PER_BOOT != 0
