# SPDX-License-Identifier: GPL-2.0
"""For the conftest.py of a suite in which every test uses the client.

Such a suite has a fixture `device`, which is set up before the client.
"""

from collections.abc import Generator, Iterator

import pytest

from harness.bench import Bench

from .client import Client, Cq
from .device import Device

__all__ = ["client", "clients", "cq", "pytest_runtest_call"]


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Function) -> Generator[None, None, None]:
    """Destroys a test's objects before the bench's check, which then covers that too."""
    yield
    item.funcargs["bench"].model.request("clear_faults")
    item.funcargs["client"].clear()


@pytest.fixture(scope="session")
def clients() -> dict[Bench, Client]:
    """The client of each boot. To start a process takes longer than many tests."""
    return {}


@pytest.fixture(autouse=True)
def client(bench: Bench, device: Device, clients: dict[Bench, Client]) -> Iterator[Client]:
    """The kernel verbs client. All that a test made with it must leave the device."""
    if bench not in clients or not clients[bench].is_open:
        clients[bench] = Client(bench.guests[0])
    before = bench.model.objects()
    yield clients[bench]
    assert not bench.reusable or bench.model.objects() == before


@pytest.fixture
def cq(client: Client) -> Cq:
    """A CQ that only the test polls."""
    return client.cq(256)
