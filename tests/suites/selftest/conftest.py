# SPDX-License-Identifier: GPL-2.0
"""`mana-ib selftest`, and what `doctor` and `report` say about a running driver."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pytest

from harness.bench import Bench


@pytest.fixture
def reconfigure(bench: Bench) -> Iterator[Callable[[Mapping[str, Any]], Mapping[str, Any]]]:
    """Replaces the NIC with one of another configuration, and returns all of that configuration."""
    guest, usual = bench.guests[0], bench.model.request("configure")
    driver = guest.driver
    assert driver

    def replace(changes: Mapping[str, Any]) -> Mapping[str, Any]:
        config = {**usual, **changes}
        guest.unload_driver()
        guest.unplug_nic()
        bench.model.request("configure", **config)
        guest.plug_nic()
        guest.load_driver(driver)
        # Loading a driver sets `strict_cq_doorbells`.
        bench.model.request("configure", **config)
        return config

    yield replace
    if bench.reusable:
        replace({})
