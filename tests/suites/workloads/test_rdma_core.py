# SPDX-License-Identifier: GPL-2.0
"""rdma-core's own Python tests, under both drivers at once."""

import json
from pathlib import Path

import pytest

from harness.settings import CHECKOUT
from tests.suites.workloads import scenarios

RUNNER = Path(__file__).with_name("rdma_core_runner.py")
MANUAL = CHECKOUT / "docs/compatibility.md"


@pytest.mark.bench(**scenarios.TWO_PORTS, cpus=1, driver=("rust", "c"))
def test_all_that_passes_on_the_c_driver_passes_on_ours(bench):
    jobs = [guest.start(f"python3 -B {RUNNER}") for guest in bench.guests]
    rust, c = (json.loads(job.wait(timeout=1200).stdout.splitlines()[-1]) for job in jobs)

    lost = {
        name: rust["failed"].get(name, "skipped") for name in {*c["passed"]} - {*rust["passed"]}
    }
    assert lost == {}
    rows = [
        f"| {driver} | {len(each['passed'])} | {len(each['failed'])} | {len(each['skipped'])} |"
        for driver, each in (("C", c), ("Rust", rust))
    ]
    assert [row for row in rows if row not in MANUAL.read_text()] == []
