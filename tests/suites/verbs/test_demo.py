# SPDX-License-Identifier: GPL-2.0
"""The demo's programs, with each pairing of the drivers. `workloads` checks their payloads."""

import pytest

from harness import workloads

pytestmark = pytest.mark.bench(guests=2, cpus=1)

# In this order, only one guest changes its driver at a time.
PAIRINGS = [("c", "c"), ("c", "rust"), ("rust", "rust"), ("rust", "c")]


@pytest.mark.parametrize(
    "drivers",
    [
        pytest.param(pair, marks=pytest.mark.bench(driver=pair), id="-".join(pair))
        for pair in PAIRINGS
    ],
)
def test_the_demo_passes(bench, drivers):
    server, client = bench.guests
    assert (server.driver, client.driver) == drivers
    for guest in bench.guests:
        assert "Ethernet" in workloads.devinfo(guest)
    workloads.rping(server, client)
    workloads.pingpong(server, client)
    assert server.warnings() + client.warnings() == []


@pytest.mark.bench(driver="rust")
def test_the_demo_logs_nothing_but_the_probe(bench):
    for guest in bench.guests:
        guest.unload_driver()
        guest.run("dmesg --clear")
        guest.load_driver("rust")
        workloads.devinfo(guest)
    workloads.rping(*bench.guests)
    workloads.pingpong(*bench.guests)
    for guest in bench.guests:
        lines = [line for line in guest.dmesg().splitlines() if "mana" in line]
        assert ["Rust mana_ib on" in line for line in lines] == [True, True], lines


@pytest.mark.parametrize("size", [26, 4096, 65535])
def test_rping_moves_each_size(bench, size):
    assert workloads.rping(*bench.guests, count=3, size=size).count("ping data") == 3


@pytest.mark.bench(userland="old")
def test_rdma_core_56_runs_rping_and_pingpong(bench, guest):
    assert ".56." in guest.run("readlink /usr/lib/*/libibverbs.so.1").stdout
    workloads.rping(*bench.guests)
    for options in ("", "--events"):
        workloads.pingpong(*bench.guests, options=options)


def test_pingpong_wakes_on_completion_events(bench):
    assert "1000 iters" in workloads.pingpong(*bench.guests, count=1000, options="--events")
