# SPDX-License-Identifier: GPL-2.0
"""With `--outcomes`, pytest runs only scenarios, and records how each ends."""

from collections import Counter
from collections.abc import Generator

import pytest

from harness.settings import Driver

from .scenarios import PASSES, Scenario, write_table
from .verdict import verdict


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
        self._to_pass: Counter[Scenario] = Counter()
        self._ended: set[Scenario] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        scenarios = {item: scenario for item in items if (scenario := Scenario.of(item))}
        self._rows.update(scenarios.values())
        if self._driver == "c":
            for item in scenarios:
                _fit_to_c_driver(item)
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
            write_table(self._rows)
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK

    def _fail(self, item: pytest.Item, scenario: Scenario, message: str) -> None:
        bench = getattr(item, "funcargs", {}).get("bench")
        if not bench:
            # A boot that failed says nothing about the scenario.
            return
        self._end(scenario, verdict(f"{message}\n{bench.evidence()}", message))
        bench.reusable = False
        # Otherwise each fixture would wait for a guest that may hang.
        for guest in bench.guests:
            guest.machine.process.stop()

    def _end(self, scenario: Scenario, outcome: str) -> None:
        self._ended.add(scenario)
        scenario.record(self._driver, outcome)


def _fit_to_c_driver(item: pytest.Item) -> None:
    # Each failure costs a boot, and the debug kernel's takes longer.
    if "allocation" not in item.name:
        item.add_marker(pytest.mark.bench(kernel="stock"), append=False)
    if item.path.parent.name == "engine":
        # That suite asks for the Rust driver, and for rules that only it keeps.
        item.add_marker(pytest.mark.bench(driver="c", model_config=None), append=False)


def _asks_for(item: pytest.Item, field: str) -> object:
    values = (mark.kwargs.get(field) for mark in item.iter_markers("bench"))
    return next(filter(None, values), None)


def _message(failure: pytest.ExceptionInfo[BaseException]) -> str:
    """The values of an assertion say little without its source."""
    message = str(failure.value)
    if message and not message.startswith("assert"):
        return message
    return str(failure.traceback[-1].statement).strip()
