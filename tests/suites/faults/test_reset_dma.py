# SPDX-License-Identifier: GPL-2.0
"""In a reset, the device can write to memory until mana.ko closes the firmware channel.

So the driver must not release pages before that. Behind a strict IOMMU, the model reports a write
to a released page as a violation.
"""

import signal

import pytest

from harness.guest import DEVICE
from tests.support.disruptions import wait_for_devices
from tests.support.firmware import reset_cycle
from tests.support.leaks import pinned_pages
from tests.support.waiting import PERFTEST_LISTENS, eventually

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
    target.wait_until(PERFTEST_LISTENS)
    peer.start(f"{perftest(peer)} {target.address}")
    eventually(lambda: peer_counter("tx_bytes") > sent + QUEUE_DEPTH * WRITE_SIZE, "writes")
    # Otherwise the server would exit when it notices the failure, and free its memory itself.
    server.kill(signal.SIGSTOP)
    assert pinned_pages(target) > 0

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
    eventually(lambda: pinned_pages(target) == 0, "the last page to be unpinned")
    wait_for_devices(target)
