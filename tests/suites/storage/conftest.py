# SPDX-License-Identifier: GPL-2.0
"""The kernel's own storage protocols, between two guests."""

from collections.abc import Iterator

import pytest

from harness.bench import Bench

from .audit import WrAudit


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Repeats each short test on the debug kernel, which is much slower, as a long test."""
    if metafunc.definition.get_closest_marker("long"):
        return
    debug = [pytest.mark.bench(kernel="debug"), pytest.mark.long]
    metafunc.parametrize("kernel", ["stock", pytest.param("debug", marks=debug)])


@pytest.fixture(autouse=True)
def kernel() -> None:
    """Gives `pytest_generate_tests` an argument to vary."""


@pytest.fixture
def audits(bench: Bench) -> Iterator[list[WrAudit]]:
    """A `WrAudit` for each guest. Also restores the model's configuration afterwards."""
    configurations = [bench.model.request("configure", nic) for nic in (0, 1)]
    yield [WrAudit(guest) for guest in bench.guests]
    if bench.reusable:
        for nic, configuration in enumerate(configurations):
            bench.model.request("configure", nic, **configuration)
