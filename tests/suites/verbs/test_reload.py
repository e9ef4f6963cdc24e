# SPDX-License-Identifier: GPL-2.0
"""The driver gives back all that it took."""

import pytest

from harness import workloads

pytestmark = pytest.mark.bench(guests=2, cpus=1)

ROUNDS = 20
# mana.ko holds these while the link is up.
ETHERNET_OBJECTS = {"eth_eq", "wq_object"}


def test_rounds_of_load_rping_and_unload_leave_nothing(bench, model):
    driver = bench.guests[0].driver
    bench.use(None)
    idle = [model.objects(guest.index) for guest in bench.guests]
    assert {kind for objects in idle for kind in objects} <= ETHERNET_OBJECTS

    for _ in range(ROUNDS):
        bench.use(driver)
        assert model.objects()["qp"] == 1, "the GSI QP"
        workloads.rping(*bench.guests, count=3)
        bench.use(None)
        assert [model.objects(guest.index) for guest in bench.guests] == idle

    assert [line for guest in bench.guests for line in guest.warnings()] == []
