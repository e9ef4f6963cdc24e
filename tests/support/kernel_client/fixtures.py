# SPDX-License-Identifier: GPL-2.0
"""Fixtures for the conftest.py of a suite in which every test uses the client."""

from collections.abc import Generator, Iterator
from typing import cast

import pytest

from harness.bench import Bench
from harness.model import Model

from .client import Client, Cq
from .device import Device

__all__ = ["client", "clients", "cq", "device", "pytest_runtest_call"]


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Function) -> Generator[None, None, None]:
    """Destroys a test's objects before the bench's check, so that the check covers teardown."""
    yield
    cast(Bench, item.funcargs["bench"]).model.request("clear_faults")
    cast(Client, item.funcargs["client"]).clear()


@pytest.fixture
def device(model: Model) -> Device:
    """`client` depends on this, so a suite can override it to prepare the device first."""
    return Device(model)


@pytest.fixture(scope="session")
def clients() -> dict[Bench, Client]:
    """Keeps one client for each boot, because starting one takes longer than many tests."""
    return {}


@pytest.fixture(autouse=True)
def client(bench: Bench, device: Device, clients: dict[Bench, Client]) -> Iterator[Client]:
    """The kernel verbs client. Fails the test if it leaves an object in the firmware."""
    if bench not in clients or not clients[bench].is_open:
        clients[bench] = Client(bench.guests[0])
    before = bench.model.objects()
    yield clients[bench]
    assert not bench.reusable or bench.model.objects() == before


@pytest.fixture
def cq(client: Client) -> Cq:
    """A CQ that only the test polls."""
    return client.cq(256)
