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
        self._rows: set[Scenario] = set()
        self._on_debug_kernel: set[Scenario] = set()
        self._to_pass: Counter[Scenario] = Counter()
        self._ended: set[Scenario] = set()
        self._shaken: Bench | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        scenarios = {item: scenario for item in items if (scenario := Scenario.of(item))}
        for item, scenario in scenarios.items():
            self._choose_bench(item)
            if not item.get_closest_marker("long"):
                self._rows.add(scenario)
                if _asks_for(item, "kernel") == "debug":
                    self._on_debug_kernel.add(scenario)
        items[:] = [
            item
            for item, scenario in scenarios.items()
            if self._again or not scenario.outcome(self._driver)
        ]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._to_pass.update(filter(None, map(Scenario.of, session.items)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if Scenario.of(item) in self._ended:
            pytest.skip("its scenario has ended")
        if _asks_for(item, "driver") not in (None, self._driver):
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
            self._fail(item, scenario, _message(call.excinfo))
        elif report.when == "teardown":
            self._to_pass[scenario] -= 1
            if not self._to_pass[scenario]:
                self._end(scenario, PASSES)
        return report

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if {scenario.file.partition("/")[0] for scenario in self._rows} == {"engine", "faults"}:
            write_table(self._rows, self._on_debug_kernel)
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK

    def _choose_bench(self, item: pytest.Item) -> None:
        of_engine = item.path.parent.name == "engine"
        # Each crash costs a boot, and the debug kernel's takes many times as long.
        if of_engine or (self._driver == "c" and "allocation" not in item.name):
            item.add_marker(pytest.mark.bench(kernel="stock"), append=False)
        if of_engine and self._driver == "c":
            # That suite asks for the Rust driver, and for rules that only it keeps.
            item.add_marker(pytest.mark.bench(driver="c", model_config=None), append=False)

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


def _asks_for(item: pytest.Item, field: str) -> object:
    values = (mark.kwargs.get(field) for mark in item.iter_markers("bench"))
    return next(filter(None, values), None)


def _message(failure: pytest.ExceptionInfo[BaseException]) -> str:
    """The values of an assertion say little without its source."""
    message = str(failure.value)
    if message and not message.startswith("assert"):
        return message
    return str(failure.traceback[-1].statement).strip()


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
