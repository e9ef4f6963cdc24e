# SPDX-License-Identifier: GPL-2.0
"""Kernel RC QPs and fast registration, through the RDMA core."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest

from harness.bench import Bench
from harness.guest import Guest
from harness.model import Model
from tests.support.firmware import set_features
from tests.support.kernel_client import Client, Cq, Device, Mr, RcQp, SgBuffer, rc_pair
from tests.support.kernel_client.checks import results, succeeded
from tests.support.kernel_client.fixtures import *  # noqa: F403
from tests.support.mana import Feature

from .common import RC_BENCH


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """With `--exhaustive`, the tests that need one guest run on the slower debug kernel."""
    if not config.getoption("exhaustive", default=False):
        return
    for item in items:
        if item.get_closest_marker("bench") == RC_BENCH.mark:
            item.add_marker(pytest.mark.bench(kernel="debug"), append=False)


@pytest.fixture
def features() -> Feature:
    """The firmware's feature bits. A test overrides them with a parameter of this name."""
    return Feature.ALL


@pytest.fixture
def parameters() -> str:
    """The driver's module parameters. A test overrides them in the same way."""
    return ""


@pytest.fixture  # type: ignore[no-redef]
def device(model: Model, guest: Guest, features: Feature, parameters: str) -> Device:
    """Loads the driver with `features` and `parameters` first."""
    set_features(guest, model, features, parameters)
    return Device(model)


@pytest.fixture
def configure_model(bench: Bench) -> Iterator[Callable[..., None]]:
    """Changes the model's configuration, until the next call or the end of the test."""
    usual = bench.model.request("configure")
    changed: set[str] = set()

    def configure(**variant: Any) -> None:
        changed.update(variant)
        bench.model.request("configure", **{key: usual[key] for key in changed} | variant)

    yield configure
    if bench.reusable:
        configure()


@pytest.fixture
def pair(cq: Cq) -> tuple[RcQp, RcQp]:
    """Two QPs that are connected to each other."""
    return rc_pair(cq, max_send_sge=2, max_recv_sge=2)


@pytest.fixture
def qp(pair: tuple[RcQp, RcQp]) -> RcQp:
    """The QP under test, with both queues on `cq`."""
    return pair[0]


@pytest.fixture
def peer(pair: tuple[RcQp, RcQp]) -> RcQp:
    """The other end, on a CQ of its own."""
    return pair[1]


@pytest.fixture
def buffer(client: Client) -> SgBuffer:
    """A buffer that starts and ends in the middle of a page."""
    return SgBuffer(client, 9000, offset=3000)


@pytest.fixture
def target(peer: RcQp, buffer: SgBuffer) -> Mr:
    """An MR for `buffer`, which `peer` has registered for reading and writing."""
    mr = Mr.mapped_to(buffer)
    peer.post(mr.register(1))
    assert results(peer.cq.poll_all()) == succeeded(1)
    return mr


@pytest.fixture
def mr(client: Client) -> Mr:
    """An MR that is mapped to a page, and not registered."""
    return Mr.mapped_to(SgBuffer(client))
