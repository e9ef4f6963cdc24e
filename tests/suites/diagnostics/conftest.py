# SPDX-License-Identifier: GPL-2.0
"""What the driver tells a user: its log lines, its counters and its tracepoints."""

from collections.abc import Iterator

import pytest

from harness.guest import Guest
from harness.model import Model
from tests.support.firmware import set_features
from tests.support.kernel_client import Device
from tests.support.kernel_client.fixtures import *  # noqa: F403
from tests.support.mana import Feature
from tests.support.uverbs import Context, open_rnic

from .common import Log


@pytest.fixture  # type: ignore[no-redef]
def device(model: Model, guest: Guest) -> Device:
    """Loads the driver with kernel RC first."""
    set_features(guest, model, Feature.ALL)
    return Device(model)


@pytest.fixture
def log(guest: Guest, device: Device) -> Log:
    """The kernel's log from here on, without the lines of dynamic debug."""
    return Log(guest)


@pytest.fixture
def debug_log(guest: Guest, log: Log) -> Iterator[Log]:
    """As `log`, with dynamic debug on."""
    guest.run("echo module mana_ib +p >/proc/dynamic_debug/control")
    yield log
    guest.run("echo module mana_ib -p >/proc/dynamic_debug/control")


@pytest.fixture
def context(guest: Guest, device: Device) -> Iterator[Context]:
    """A process's context on mana_0."""
    with open_rnic(guest) as opened:
        yield opened
