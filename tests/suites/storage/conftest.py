# SPDX-License-Identifier: GPL-2.0
"""The kernel's own storage protocols, between two guests."""

from collections.abc import Iterator

import pytest

from harness.bench import Bench

from .audit import WrAudit


@pytest.fixture
def audits(bench: Bench) -> Iterator[list[WrAudit]]:
    """A `WrAudit` for each guest. Also restores the model's configuration afterwards."""
    configurations = [bench.model.request("configure", nic) for nic in (0, 1)]
    yield [WrAudit(guest) for guest in bench.guests]
    if bench.reusable:
        for nic, configuration in enumerate(configurations):
            bench.model.request("configure", nic, **configuration)
