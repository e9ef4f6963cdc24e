# SPDX-License-Identifier: GPL-2.0
"""DPDK's net/mana, which runs on the raw QPs of manae_0."""

import re

import pytest

from harness import workloads
from harness.guest import NETDEV
from tests.support import scenarios
from tests.support.testpmd import QUEUES, Testpmd, mac
from tests.support.waiting import eventually

pytestmark = pytest.mark.bench(**scenarios.TWO_PORTS)

FLOWS = 200
BURST = 32
# No host has this address, so nothing answers.
TARGET = "192.0.2.9"


@pytest.fixture
def testpmd(bench):
    guest, peer = bench.guests
    scenarios.reserve_huge_pages(guest)
    guest.run(f"ip link set {NETDEV} down")
    # The peer must send nothing but the test's packets: no neighbour discovery, no late ARP.
    peer.run(f"""set -e
        echo 1 >/proc/sys/net/ipv6/conf/{NETDEV}/disable_ipv6
        ip link set {NETDEV} arp off
        ip neighbour flush dev {NETDEV}
        ip neighbour replace {TARGET} lladdr {mac(guest, 1)} dev {NETDEV}""")
    return Testpmd(guest, 1, peer=mac(peer, 1))


def exchange(testpmd, peer):
    """Sends a burst from each queue and receives each flow once. Returns the queues' shares."""

    def arrived():
        return int(peer.run(f"cat /sys/class/net/{NETDEV}/statistics/rx_packets").stdout)

    before = arrived()
    testpmd.command("clear port stats all")
    testpmd.command("start tx_first")
    send = f"for ((i = 0; i < {FLOWS}; i++)); do echo >/dev/udp/{TARGET}/$((1000 + i)); done"
    peer.run(f"bash -c '{send}'")
    eventually(lambda: testpmd.packets()[0] >= FLOWS and arrived() - before >= QUEUES * BURST)

    assert testpmd.packets()[0] == FLOWS
    assert arrived() - before == QUEUES * BURST
    streams = re.findall(r"Queue= *\d+ -> .*\n +RX-packets: (\d+)", testpmd.command("stop"))

    # net/mana reads the completions of sends, and counts them, only when it sends again.
    testpmd.command("start tx_first")
    testpmd.command("stop")
    eventually(lambda: arrived() - before == 2 * QUEUES * BURST)
    assert testpmd.packets()[1] == QUEUES * BURST
    return [int(count) for count in streams]


def test_testpmd_runs_on_four_queues_restarts_and_gives_the_port_back(bench, testpmd):
    guest, peer = bench.guests
    for _ in range(2):
        shares = exchange(testpmd, peer)
        assert len(shares) == QUEUES
        assert sum(shares) == FLOWS
        assert min(shares) >= FLOWS / QUEUES / 4, "RSS spreads the flows"
        assert bench.model.objects()["wq_object"] == 2 * QUEUES

        testpmd.command("port stop all")
        assert "wq_object" not in bench.model.objects()
        testpmd.command("port start all")
    testpmd.quit()

    peer.run(f"""ip neighbour delete {TARGET} dev {NETDEV}; ip link set {NETDEV} arp on
        echo 0 >/proc/sys/net/ipv6/conf/{NETDEV}/disable_ipv6""")
    for each in bench.guests:
        each.start_network().wait()
        each.wait_for_port()
    guest.run(f"ping -c 3 -i 0.01 -w 60 {peer.address}")
    workloads.rping(guest, peer)
