# SPDX-License-Identifier: GPL-2.0
"""Kernel RC QPs and fast registration, through the RDMA core."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest

from harness.bench import Bench
from harness.guest import Guest
from harness.model import Model
from tests.suites.engine.common import endings, succeeded
from tests.suites.rc.common import RC_BENCH
from tests.support.kernel_client import Client, Cq, Device, Feature, Mr, RcQp, Region, rc_pair
from tests.support.kernel_client.fixtures import *  # noqa: F403


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """With `--exhaustive`, the tests that need one guest run on the slower debug kernel."""
    if not config.getoption("exhaustive", default=False):
        return
    for item in items:
        if item.get_closest_marker("bench") == RC_BENCH.mark:
            item.add_marker(pytest.mark.bench(kernel="debug"), append=False)


@pytest.fixture
def features() -> Feature:
    """What the firmware offers. A test's parameter of this name takes its place."""
    return Feature.ALL


@pytest.fixture
def parameters() -> str:
    """Those of the module, likewise."""
    return "kernel_rc=1"


@pytest.fixture
def device(model: Model, guest: Guest, features: Feature, parameters: str) -> Device:
    """The model's side of the client's queues."""
    device = Device(model)
    device.offer(guest, features, parameters)
    return device


@pytest.fixture
def answer(bench: Bench) -> Iterator[Callable[..., None]]:
    """Has the model give other plausible answers, until the next call or the end of the test."""
    usual = bench.model.request("configure")
    changed: set[str] = set()

    def configure(**answers: Any) -> None:
        changed.update(answers)
        bench.model.request("configure", **{key: usual[key] for key in changed} | answers)

    yield configure
    if bench.reusable:
        configure()


@pytest.fixture
def pair(cq: Cq) -> tuple[RcQp, RcQp]:
    """Two QPs that are connected to each other."""
    return rc_pair(cq, send_sge=2, recv_sge=2)


@pytest.fixture
def qp(pair: tuple[RcQp, RcQp]) -> RcQp:
    """The QP under test, with both sides on `cq`."""
    return pair[0]


@pytest.fixture
def peer(pair: tuple[RcQp, RcQp]) -> RcQp:
    """The other end, on a CQ of its own."""
    return pair[1]


@pytest.fixture
def region(client: Client) -> Region:
    """Memory that starts and ends in the middle of a page."""
    return Region(client, 9000, offset=3000)


@pytest.fixture
def target(peer: RcQp, region: Region) -> Mr:
    """`region`, which `peer` has registered for any access."""
    mr = Mr.over(region)
    peer.post(mr.register(1))
    assert endings(peer.cq.poll_all()) == succeeded(1)
    return mr


@pytest.fixture
def mr(client: Client) -> Mr:
    """An MR that is mapped to a page, and not registered."""
    return Mr.over(Region(client))
