# SPDX-License-Identifier: GPL-2.0
"""The kernel's own storage protocols, between two guests."""

from collections.abc import Iterator

import pytest

from harness.bench import Bench
from tests.suites.storage.audit import Ledger


@pytest.fixture
def ledgers(bench: Bench) -> Iterator[list[Ledger]]:
    """One for each guest. The model's configuration is put back afterwards."""
    configurations = [bench.model.request("configure", nic) for nic in (0, 1)]
    yield [Ledger(guest) for guest in bench.guests]
    if bench.reusable:
        for nic, configuration in enumerate(configurations):
            bench.model.request("configure", nic, **configuration)
