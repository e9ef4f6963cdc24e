# SPDX-License-Identifier: GPL-2.0
"""A peer goes on writing until mana.ko closes the firmware channel, so memory must stay until then.

Behind a strict IOMMU, a write to a page that the driver has released is a model violation.
"""

import signal

import pytest

from harness.guest import DEVICE
from tests.suites.faults.checks import Footprint, until
from tests.suites.faults.disruptions import wait_for_devices
from tests.suites.faults.firmware import reset_cycle

PERFTEST_PORT = 18515
QUEUE_DEPTH = 8
WRITE_SIZE = 65536


# The debug kernel has no ACPI, and so finds no IOMMU.
@pytest.mark.bench(guests=2, cpus=1, kernel="stock", iommu=True)
@pytest.mark.parametrize("cause", ["service_reset", pytest.param("halt", marks=pytest.mark.long)])
def test_a_peer_that_writes_throughout_a_reset_reaches_no_freed_page(bench, model, cause):
    target, peer = bench.guests
    assert target.run("cat /sys/class/net/eth0/device/iommu_group/type").stdout == "DMA\n"

    def perftest(guest):
        options = f"-x {guest.gid_index()} -F -s {WRITE_SIZE} -t {QUEUE_DEPTH} -D 3600"
        return f"exec ib_write_bw -d {DEVICE} {options}"

    def peer_counter(name):
        return model.request("counters", peer.index).get(name, 0)

    sent = peer_counter("tx_bytes")
    server = target.start(perftest(target))
    target.wait_until(f"ss -Hltn sport = {PERFTEST_PORT} | grep -q .")
    peer.start(f"{perftest(peer)} {target.address}")
    until(lambda: peer_counter("tx_bytes") > sent + QUEUE_DEPTH * WRITE_SIZE, "writes")
    # It would otherwise exit, and free its own memory, once it hears that the peer has failed.
    server.kill(signal.SIGSTOP)
    assert Footprint.of(target, model).pinned_pages > 0

    retries_exceeded = peer_counter("requester_retries_exceeded")
    with reset_cycle(target):
        if cause == "halt":
            model.request("command_timeout", ms=3000)
        model.request(cause)
        sent = peer_counter("tx_bytes")

    assert model.take_violations()[:3] == []
    # The writes went on after the reset began, and ended only when nobody answered.
    assert peer_counter("tx_bytes") > sent
    assert peer_counter("requester_retries_exceeded") == retries_exceeded + 1
    assert server.status is None, "the target process has ended, so it has freed its own memory"
    until(lambda: Footprint.of(target, model).pinned_pages == 0, "the last page to be unpinned")
    wait_for_devices(target)
