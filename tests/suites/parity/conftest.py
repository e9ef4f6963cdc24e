# SPDX-License-Identifier: GPL-2.0
"""Records every workload under both drivers, once for the whole suite."""

from pathlib import Path

import pytest

from harness.bench import boot
from harness.settings import Driver
from tests.support import scenarios

from . import workloads
from .compare import Comparison
from .recording import Recording, Run, record

VERB_COUNTER = Path(__file__).with_name("verb_counter")


class Runs:
    """The recordings of both drivers. Each gets a new boot, because mana.ko caches some replies."""

    def __init__(self) -> None:
        self.c, self.rust = self._record("c"), self._record("rust")
        comparison = Comparison()
        self.differences = {
            workload.name: comparison.of(workload, self.c[workload.name], self.rust[workload.name])
            for workload in workloads.ALL
        }

    def _record(self, driver: Driver) -> dict[str, Recording]:
        with boot((None, "c"), **scenarios.TWO_PORTS) as bench, bench.explaining():
            run = Run(bench, driver)
            scenarios.reserve_huge_pages(run.guest)
            recordings = {"load": record(workloads.LOAD, run)}
            if driver == "c":
                run.guest.load_kmod(VERB_COUNTER)
            recordings |= {one.name: record(one, run) for one in workloads.WHILE_LOADED}
            if driver == "c":
                lines = run.guest.run("cat /sys/kernel/debug/verb_counter").stdout.splitlines()
                self.calls = {words[0]: int(words[-1]) for words in map(str.split, lines)}
            bench.tidy(everything=True)
            return recordings | {"unload": record(workloads.UNLOAD, run)}


@pytest.fixture(scope="package")
def runs() -> Runs:
    return Runs()
