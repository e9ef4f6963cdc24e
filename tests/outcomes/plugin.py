# SPDX-License-Identifier: GPL-2.0
"""With `--outcomes`, pytest runs only scenarios, and records how each ends."""

from collections import Counter
from collections.abc import Generator
from contextlib import suppress

import pytest

from harness.bench import Bench
from harness.host import BenchError
from harness.settings import Driver

from .scenarios import PASSES, Scenario, write_table
from .verdict import is_harmless, verdict


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--outcomes",
        choices=("missing", "again"),
        help="record the scenarios that have no outcome under this driver, or all of them",
    )


def pytest_configure(config: pytest.Config) -> None:
    if mode := config.getoption("outcomes"):
        config.pluginmanager.register(Recorder(config.getoption("driver"), again=mode == "again"))


class Recorder:
    """A scenario passes if all its tests do. It ends at the first failure."""

    def __init__(self, driver: Driver, *, again: bool) -> None:
        self._driver: Driver = driver
        self._again = again
        self._to_pass: Counter[Scenario] = Counter()
        self._ended: set[Scenario] = set()
        self._shaken: Bench | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        scenarios = {item: scenario for item in items if (scenario := Scenario.of(item))}
        self._to_pass.update(scenarios.values())
        items[:] = [
            item
            for item, scenario in scenarios.items()
            if self._again or not scenario.outcome(self._driver)
        ]
        for item in items:
            # Each crash costs a boot, and the debug kernel's takes many times as long.
            if "allocation" not in item.name:
                item.add_marker(pytest.mark.bench(kernel="stock"), append=False)
            if item.path.parent.name == "engine" and self._driver == "c":
                # That suite asks for the Rust driver, and for rules that only it keeps.
                item.add_marker(pytest.mark.bench(driver="c", model_config=None), append=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if Scenario.of(item) in self._ended:
            pytest.skip("its scenario has ended")
        drivers = [mark.kwargs.get("driver") for mark in item.iter_markers("bench")]
        if next(filter(None, drivers), self._driver) != self._driver:
            pytest.skip("it is about the other driver")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, object]:
        report = yield
        scenario = Scenario.of(item)
        if report.when == "teardown" and self._shaken:
            _recover(self._shaken, self._driver)
            self._shaken = None
        if not scenario or scenario in self._ended:
            return report

        if report.skipped:
            self._end(scenario, "does not apply")
        elif report.failed and call.excinfo:
            self._fail(item, scenario, str(call.excinfo.value))
        elif report.when == "teardown":
            self._to_pass[scenario] -= 1
            if not self._to_pass[scenario]:
                self._end(scenario, PASSES)
        return report

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if {scenario.file.partition("/")[0] for scenario in self._to_pass} == {"engine", "faults"}:
            write_table(set(self._to_pass))
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK

    def _fail(self, item: pytest.Item, scenario: Scenario, message: str) -> None:
        bench = getattr(item, "funcargs", {}).get("bench")
        if not bench:
            # A boot that failed says nothing about the scenario.
            return
        outcome = verdict(f"{message}\n{bench.evidence()}", message)
        self._end(scenario, outcome)
        bench.reusable = False
        if is_harmless(outcome):
            self._shaken = bench
        else:
            # Otherwise each fixture would wait for a guest that hangs.
            for guest in bench.guests:
                guest.machine.process.stop()

    def _end(self, scenario: Scenario, outcome: str) -> None:
        self._ended.add(scenario)
        scenario.record(self._driver, outcome)


def _recover(bench: Bench, driver: Driver) -> None:
    """Saves a boot after a failure, by starting the NIC and its drivers afresh."""
    with suppress(BenchError):
        bench.tidy()
        for guest in bench.guests:
            bench.model.request("clear_faults", guest.index)
            guest.unload_driver()
            guest.unplug_nic()
            guest.plug_nic()
            guest.load_driver(driver)
        bench.model.take_violations()
        bench.check()
        bench.reusable = True
