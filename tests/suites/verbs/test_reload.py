# SPDX-License-Identifier: GPL-2.0
"""Unloading the driver releases all its firmware objects."""

import pytest

from harness import workloads
from tests.support.firmware import ETHERNET_OBJECTS

pytestmark = pytest.mark.bench(guests=2, cpus=1)


@pytest.mark.parametrize("rounds", [3, pytest.param(20, marks=pytest.mark.long)])
def test_rounds_of_load_rping_and_unload_leave_nothing(bench, model, rounds):
    driver = bench.guests[0].driver
    bench.use(None)
    idle = [model.objects(guest.index) for guest in bench.guests]
    assert {kind for objects in idle for kind in objects} <= ETHERNET_OBJECTS

    for _ in range(rounds):
        bench.use(driver)
        assert model.objects()["qp"] == 1, "the GSI QP"
        workloads.rping(*bench.guests, count=3)
        bench.use(None)
        assert [model.objects(guest.index) for guest in bench.guests] == idle

    assert [line for guest in bench.guests for line in guest.warnings()] == []
