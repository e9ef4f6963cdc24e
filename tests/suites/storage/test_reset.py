# SPDX-License-Identifier: GPL-2.0
"""Ethernet is down throughout a service reset, so the reset must not wait for NVMe's time-outs."""

import re

import pytest

from tests.support.nvme import Disk
from tests.support.waiting import eventually

from .device import KERNEL_RC, SendLimiter

pytestmark = KERNEL_RC

NVME_PARAMETERS = "/sys/module/nvme_core/parameters"
NVME_TIMEOUT = 3600
"""Far longer than the harness waits, so a reset that waits for an NVMe time-out fails the test."""


@pytest.mark.parametrize(
    "stop_rdma",
    [
        pytest.param(False, id="QPs keep running"),
        pytest.param(True, id="QPs stop", marks=pytest.mark.long),
    ],
)
def test_a_reset_does_not_wait_for_io_in_flight(bench, model, stop_rdma):
    # The target is left with a connection whose host has gone.
    bench.reusable = False
    target, host = bench.guests
    disk = Disk(target, host, mib=8)
    host.run(f"cd {NVME_PARAMETERS} && echo {NVME_TIMEOUT} | tee io_timeout admin_timeout")
    disk.connect(queues=1)
    limiter = SendLimiter(model, host, sends=200)
    fio = disk.start_fio({"load": "--bs=16k --loops=100000"})
    limiter.wait_for_traffic()

    earlier = host.dmesg()
    model.request("service_reset", host.index, stop_rdma=stop_rdma)
    host.start("exec dmesg --follow").wait_for("reset cycle completed")
    log = host.dmesg().removeprefix(earlier)
    assert not re.search(r"nvme.* timeout", log), log
    host.wait_for_port()
    assert "mana_ib: the device is being reset, so all its QPs fail" in host.dmesg()
    # NVMe deletes its controller if that holds the device just when it goes, and else reconnects.
    eventually(lambda: fio.status is not None or disk.reconnections())
