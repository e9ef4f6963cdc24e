# SPDX-License-Identifier: GPL-2.0
"""After each test, checks for leaked firmware objects, pinned pages and kernel memory.

A kmemleak scan is slow, so one scan covers all tests of a boot, and its findings fail the last of
them. MANA_IB_KMEMLEAK=each scans after every test, to find the culprit; `never` skips all scans.
"""

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from harness.bench import Bench
from harness.guest import Guest
from tests.support.kernel_client import Client
from tests.support.kernel_client.channel import MODULE as CLIENT_MODULE
from tests.support.leaks import Resources, require_detectors_on, require_no_leaks

_SUITE = Path(__file__).parent
_DETECTORS = _SUITE / "test_detectors.py"
_PASSED = pytest.StashKey[bool]()
_ENDS_BATCH = pytest.StashKey[bool]()


@pytest.fixture(autouse=True)
def leaves_nothing(request: pytest.FixtureRequest, bench: Bench) -> Iterator[None]:
    """Wraps the test and its other fixtures. Clears its faults, and reloads unloaded drivers."""
    if "client" in request.fixturenames:
        # Load it before the snapshot, since the module holds a PD for as long as it is loaded.
        bench.guests[0].load_kmod(CLIENT_MODULE)
    drivers = [guest.driver for guest in bench.guests]
    before = [Resources.of(guest, bench.model) for guest in bench.guests]
    yield
    if not request.node.stash.get(_PASSED, False):
        return

    # A test that clears `reusable` may leave the device broken, but still must not leak memory.
    reusable, bench.reusable = bench.reusable, False
    with bench.explaining():
        bench.tidy()
        for guest, driver, resources in zip(bench.guests, drivers, before, strict=True):
            if reusable:
                bench.model.request("clear_faults", guest.index)
                if driver and not guest.driver:
                    guest.load_driver(driver)
                resources.require_restored(guest, bench.model)
            if bench.setup.kernel == "debug" and _scan_is_due(request.node, reusable):
                require_no_leaks(guest)
                if reusable:
                    require_detectors_on(guest)
    bench.check()
    bench.reusable = reusable


@pytest.fixture
def client(guest: Guest) -> Iterator[Client]:
    """The kernel verbs client."""
    with Client(guest) as opened:
        yield opened


def _scan_is_due(item: pytest.Item, boot_goes_on: bool) -> bool:
    when = "never" if item.path == _DETECTORS else os.environ.get("MANA_IB_KMEMLEAK")
    return when != "never" and (when == "each" or item.stash[_ENDS_BATCH] or not boot_goes_on)


def _batch(item: pytest.Item) -> tuple[object, ...]:
    """Returns a key that is equal for tests that share a boot, and so a kmemleak scan."""
    fields: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("bench"))):
        fields |= marker.kwargs
    return item.path.parent, item.path == _DETECTORS, {**fields, "driver": None, "parameters": None}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Selects the debug kernel. The detectors' tests come last, since one of them ends its boot."""
    items.sort(key=lambda item: item.path == _DETECTORS)
    for item in items:
        if item.path.parent == _SUITE:
            item.add_marker(pytest.mark.bench(kernel="debug"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, object]:
    report = yield
    if report.when == "call":
        item.stash[_PASSED] = not report.failed
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    item.stash[_ENDS_BATCH] = not nextitem or _batch(nextitem) != _batch(item)
