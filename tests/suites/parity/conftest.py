# SPDX-License-Identifier: GPL-2.0
"""Records every workload under both drivers, once for the whole suite."""

from pathlib import Path

import pytest

from harness.bench import boot
from tests.suites.parity import workloads
from tests.suites.parity.compare import Comparison
from tests.suites.parity.recording import Run, record
from tests.suites.workloads import scenarios

CENSUS = Path(__file__).with_name("census")


class Runs:
    """Each driver gets a boot of its own, since mana.ko remembers some of what has happened."""

    def __init__(self):
        self.c, self.rust = self._record("c"), self._record("rust")
        comparison = Comparison()
        self.differences = {
            workload.name: comparison.of(workload, self.c[workload.name], self.rust[workload.name])
            for workload in workloads.ALL
        }

    def _record(self, driver):
        with boot((None, "c"), **scenarios.TWO_PORTS) as bench, bench.explaining():
            run = Run(bench, driver)
            scenarios.reserve_huge_pages(run.guest)
            recordings = {"load": record(workloads.LOAD, run)}
            if driver == "c":
                run.guest.load_kmod(CENSUS)
            recordings |= {one.name: record(one, run) for one in workloads.WHILE_LOADED}
            if driver == "c":
                lines = run.guest.run("cat /sys/kernel/debug/verb_census").stdout.splitlines()
                self.calls = {words[0]: int(words[-1]) for words in map(str.split, lines)}
            bench.tidy(everything=True)
            return recordings | {"unload": record(workloads.UNLOAD, run)}


@pytest.fixture(scope="package")
def runs():
    return Runs()
