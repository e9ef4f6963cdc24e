# SPDX-License-Identifier: GPL-2.0
"""The pytest plug-in: fixtures that share boots, and the check after every test."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

import pytest

from .bench import Bench, Drivers, boot
from .guest import Guest
from .host import BenchError
from .model import Model
from .settings import Driver
from .setup import Setup

_BENCH = pytest.StashKey[Bench]()


@dataclass(frozen=True)
class _Wanted:
    """What the `bench` markers of a test ask for."""

    setup: Setup
    driver: Drivers
    parameters: str
    kunit: bool

    @classmethod
    def by(cls, item: pytest.Item) -> "_Wanted":
        fields: dict[str, Any] = {}
        for marker in reversed(list(item.iter_markers("bench"))):
            fields |= marker.kwargs
        if item.config.getoption("stock_kernel") and fields.get("kernel") == "debug":
            fields["kernel"] = "stock"
        driver = fields.pop("driver", item.config.getoption("driver"))
        parameters, kunit = fields.pop("parameters", ""), fields.pop("kunit", False)
        return cls(Setup(**fields), driver, parameters, kunit)


class _Boots:
    """Keeps the last bench alive for the next test."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._bench: Bench | None = None
        self._suite: Path | None = None

    def get(self, wanted: _Wanted, suite: Path) -> Bench:
        if not (self._bench and self._bench.reusable and self._bench.setup == wanted.setup):
            self.close()
            self._bench = self._cleanup.enter_context(boot(None, **asdict(wanted.setup)))
        bench = self._bench
        bench.reusable = False
        with bench.explaining():
            if suite != self._suite:
                bench.tidy(everything=True)
            bench.use(wanted.driver, wanted.parameters, kunit=wanted.kunit)
        bench.reusable = True
        self._suite = suite
        return bench

    def close(self) -> None:
        self._bench = None
        self._cleanup.close()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--driver",
        choices=get_args(Driver),
        default="rust",
        help="the driver for tests that do not name one",
    )
    parser.addoption(
        "--stock-kernel",
        action="store_true",
        help="run the debug kernel's tests on the stock kernel, and so without the sanitizers",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "bench(**fields): the guests that a test needs")


def pytest_itemcollected(item: pytest.Item) -> None:
    """Where there are several processes, keeps a suite together: it shares boots and fixtures."""
    if item.config.pluginmanager.hasplugin("xdist.plugin"):
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Runs tests that can share a boot in a row, after those that need none."""
    setups: list[Setup] = []

    def group(item: pytest.Item) -> int:
        if "bench" not in getattr(item, "fixturenames", ()):
            return -1
        setup = _Wanted.by(item).setup
        if setup not in setups:
            setups.append(setup)
        return setups.index(setup)

    items.sort(key=group)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Checks the bench as part of the test, so that a kernel report fails the test itself."""
    bench = item.stash.get(_BENCH, None)
    if not bench:
        return (yield)
    try:
        yield
    except pytest.skip.Exception:
        _finish(bench)
        raise
    except BaseException:
        bench.reusable = False
        item.add_report_section("call", "evidence", bench.evidence())
        raise
    return _finish(bench)


def _finish(bench: Bench) -> None:
    try:
        with bench.explaining():
            bench.tidy()
        bench.check()
    except BenchError as error:
        bench.reusable = False
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.fixture(scope="session")
def boots() -> Iterator[_Boots]:
    """The bench that outlives a test."""
    shared = _Boots()
    yield shared
    shared.close()


@pytest.fixture
def bench(request: pytest.FixtureRequest, boots: _Boots) -> Bench:
    """The guests and the model that the test's `bench` markers describe."""
    request.node.stash[_BENCH] = found = boots.get(_Wanted.by(request.node), request.path.parent)
    return found


@pytest.fixture
def guest(bench: Bench) -> Guest:
    """The first guest."""
    return bench.guests[0]


@pytest.fixture
def model(bench: Bench) -> Model:
    """The device model."""
    return bench.model
