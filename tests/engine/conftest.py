# SPDX-License-Identifier: GPL-2.0
"""The completion engine, through the RDMA core, with faults injected in the model."""

from collections.abc import Generator, Iterator

import pytest

from harness.bench import Bench
from harness.model import Model
from tests.kclient import Client, Cq, Device, Qp


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Function) -> Generator[None, None, None]:
    """Destroys a test's objects before the bench's check, which then covers that too."""
    yield
    bench, client = item.funcargs["bench"], item.funcargs["client"]
    bench.model.request("clear_faults")
    client.clear()


@pytest.fixture(scope="session")
def clients() -> dict[Bench, Client]:
    """The client of each boot. To start a process takes the debug kernel longer than most tests."""
    return {}


@pytest.fixture
def client(bench: Bench, clients: dict[Bench, Client]) -> Iterator[Client]:
    """The kernel verbs client. All that a test made with it must leave the device."""
    if bench not in clients or not clients[bench].is_open:
        clients[bench] = Client(bench.guests[0])
    before = bench.model.objects()
    yield clients[bench]
    assert not bench.reusable or bench.model.objects() == before


@pytest.fixture
def device(model: Model) -> Device:
    """The model's side of the client's queues."""
    return Device(model)


@pytest.fixture
def cq(client: Client) -> Cq:
    """A CQ that only the test polls."""
    return client.cq(256)


@pytest.fixture
def qp(client: Client, cq: Cq) -> Qp:
    """A UD QP in RTS, with both sides on `cq`."""
    return client.qp(cq, send_sge=2, recv_sge=2)


@pytest.fixture
def sender(client: Client) -> Qp:
    """A QP on a CQ of its own, to send to `qp`."""
    return client.qp(client.cq(256), send_wr=256)
