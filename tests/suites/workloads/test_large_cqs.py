# SPDX-License-Identifier: GPL-2.0
"""perftest creates one CQ for all its QPs, and ignores `max_cqe`."""

import re

import pytest

from harness.guest import DEVICE
from tests.support import scenarios
from tests.support.waiting import PERFTEST_LISTENS

pytestmark = pytest.mark.bench(**scenarios.TWO_PORTS)


@pytest.mark.parametrize(
    "test",
    ["ib_write_bw -q 17 -n 200", pytest.param("ib_send_bw -q 5 -n 1000", marks=pytest.mark.long)],
)
def test_perftest_runs_with_a_cq_above_max_cqe(bench, test):
    server, client = bench.guests
    assert re.search(r"max_cqe:\s+2048$", client.run(f"ibv_devinfo -v -d {DEVICE}").stdout, re.M)

    def command(guest):
        return f"{test} -s 64 -d {DEVICE} -x {guest.gid_index()} --CPU-freq"

    listener = server.start(command(server))
    server.wait_until(PERFTEST_LISTENS)
    output = client.run(f"{command(client)} {server.address}").stdout
    listener.wait()
    assert re.search(r"^ *64 +\d+ ", output, re.MULTILINE), output
