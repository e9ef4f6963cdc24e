# SPDX-License-Identifier: GPL-2.0
"""rdma-core's own Python tests. Each one that passes on the C driver must pass on ours."""

import json
from pathlib import Path

import pytest

from harness.settings import CHECKOUT
from tests.support import scenarios

RUNNER = Path(__file__).with_name("rdma_core_runner.py")
PASS_ON_C = Path(__file__).with_name("rdma_core_pass_on_c.txt").read_text().split()
"""CI runs only these. The others fail or are skipped on the C driver, and take most of the time."""
MANUAL = CHECKOUT / "docs/compatibility.md"


def outcomes(job):
    return json.loads(job.wait(timeout=1200).stdout.splitlines()[-1])


@pytest.mark.bench(**scenarios.TWO_PORTS)
def test_the_tests_known_to_pass_on_the_c_driver_pass(guest):
    found = outcomes(guest.start(f"python3 -B {RUNNER} {' '.join(PASS_ON_C)}"))
    assert found["failed"] == {}
    assert sorted(found["passed"]) == PASS_ON_C


@pytest.mark.long
@pytest.mark.bench(**scenarios.TWO_PORTS, cpus=1, driver=("rust", "c"))
def test_all_that_passes_on_the_c_driver_passes_on_ours(bench):
    jobs = [guest.start(f"python3 -B {RUNNER}") for guest in bench.guests]
    rust, c = map(outcomes, jobs)

    lost = {
        name: rust["failed"].get(name, "skipped") for name in {*c["passed"]} - {*rust["passed"]}
    }
    assert lost == {}
    assert sorted(c["passed"]) == PASS_ON_C, "rdma_core_pass_on_c.txt is out of date"
    rows = [
        f"| {driver} | {len(each['passed'])} | {len(each['failed'])} | {len(each['skipped'])} |"
        for driver, each in (("C", c), ("Rust", rust))
    ]
    assert [row for row in rows if row not in MANUAL.read_text()] == []
