# SPDX-License-Identifier: GPL-2.0
"""Ports, their netdevs and their counters."""

import json

import pytest

from harness import workloads
from harness.guest import NETDEV
from tests.support import scenarios
from tests.support.scenarios import SECOND_NETDEV

pytestmark = pytest.mark.bench(**scenarios.TWO_PORTS)

SECOND_ADDRESS = "198.51.100.1"


def links(guest):
    shown = json.loads(guest.run("rdma -j link").stdout)
    return {f"{link['ifname']}/{link['port']}": link for link in shown}


def test_only_a_roce_port_is_down_with_its_netdev(guest):
    assert {name: (link["state"], link.get("netdev")) for name, link in links(guest).items()} == {
        "mana_0/1": ("ACTIVE", NETDEV),
        "mana_0/2": ("DOWN", SECOND_NETDEV),
        "manae_0/1": ("ACTIVE", None),
        "manae_0/2": ("ACTIVE", None),
    }


def test_the_second_port_carries_rdma(guest):
    scenarios.reserve_huge_pages(guest)
    with scenarios.second_port_up(guest):
        guest.run(f"ip address add {SECOND_ADDRESS}/24 dev {SECOND_NETDEV}")
        scenarios.wait_for_gid(guest, 2, SECOND_ADDRESS, SECOND_NETDEV)
        seen = scenarios.run(guest, f"connect rc 2 {scenarios.ipv4_gid(SECOND_ADDRESS)}")
    scenarios.wait_for_gid(guest, 2, SECOND_ADDRESS, None)
    assert seen == {"message 1": "intact", "message 2": "intact"}


def test_port_counters_count_traffic(bench):
    server, client = bench.guests

    def counters():
        return json.loads(client.run("rdma -j statistic show link mana_0/1").stdout)[0]

    before = counters()
    workloads.pingpong(server, client, count=10, size=1000)
    after = counters()
    of_firmware = {name for name in after if not name.startswith("driver_")}
    assert len(of_firmware - {"ifname", "ifindex", "port"}) == 34
    for name, rise in {"tx_bytes": 10_000, "rx_bytes": 10_000, "rx_send_requests": 10}.items():
        assert after[name] - before[name] == rise


def test_device_counters_show_the_firmwares_values(guest, model):
    folder = "/sys/class/infiniband/mana_0/hw_counters"
    assert len(set(guest.run(f"ls {folder}").stdout.split()) - {"lifespan"}) == 6
    model.request("command_fault", command="query_device_counters", set={"sent_cnps": 2**32 - 1})
    assert guest.run(f"cat {folder}/sent_cnps").stdout == f"{2**32 - 1}\n"
    model.request("clear_faults")
