# SPDX-License-Identifier: GPL-2.0
"""Verbs that no packaged program uses."""

import pytest

from tests.support import scenarios
from tests.support.scenarios import ipv4_gid

pytestmark = pytest.mark.bench(**scenarios.TWO_PORTS)


@pytest.fixture
def scenario(guest, model):
    """Runs one, which must leave nothing behind."""

    def run(words):
        before = model.objects()
        seen = scenarios.run(guest, words)
        assert model.objects() == before
        return seen

    scenarios.reserve_huge_pages(guest)
    return run


def test_every_kind_of_mr_holds_the_right_bytes(scenario, guest):
    seen = scenario(f"regions {ipv4_gid(guest.address)}")
    assert {"zero-based", "huge pages", "three commands", "dma-buf"} < seen.keys()
    assert seen == dict.fromkeys(seen, "intact")


def test_device_memory_holds_bytes_at_their_offset(scenario, guest):
    assert scenario(f"device-memory {ipv4_gid(guest.address)}") == {
        "part": "intact",
        "whole": "intact",
        "free while registered": "EBUSY",
        "free": "ok",
    }


def test_windows_of_both_types_hold_their_pd(scenario):
    assert scenario("windows") == {
        "keys": "distinct",
        "free their PD": "EBUSY",
        "free type 1": "ok",
        "free type 2": "ok",
    }


def test_a_pd_has_a_short_number_on_request(scenario):
    assert scenario("short-pd") == {"ordinary": "long", "on request": "short"}


@pytest.mark.parametrize("qp_type", ["rc", "uc"])
def test_a_qp_works_again_after_reset(scenario, guest, qp_type):
    seen = scenario(f"connect {qp_type} 1 {guest.address6}")
    assert seen == {"message 1": "intact", "message 2": "intact"}


@pytest.mark.parametrize("qp_type", ["rc", "uc"])
def test_a_fatal_event_reaches_its_qp(guest, model, qp_type):
    scenarios.reserve_huge_pages(guest)
    job, number = scenarios.await_event(guest, qp_type)
    model.request("qp_fatal", qp=number)
    assert scenarios.finish(job) == {
        "event": "local work queue catastrophic error",
        "for": "that QP",
        "receive": "Work Request Flushed Error",
    }


def test_a_vport_has_one_owner(scenario):
    assert scenario("vport-owners") == {
        "port 0": "EINVAL",
        "a port past the last": "EINVAL",
        "a port whose netdev is up": "EBUSY",
        "RSS before any sender": "EINVAL",
        "a second port for a PD": "EINVAL",
        "a second PD for a port": "EBUSY",
        "RSS on another port": "EINVAL",
        "a second RSS QP": "EBUSY",
        "a second PD while the RSS QP lives": "EBUSY",
        "a second PD after the last QP": "ok",
    }


@pytest.mark.parametrize(
    ("device", "request_name", "oldest"),
    [("mana_0", "context", 0), ("mana_0", "pd", 0), ("mana_0", "cq", 8), ("manae_0", "cq", 8)],
)
def test_the_requests_of_older_providers_work(scenario, device, request_name, oldest):
    seen = scenario(f"request-lengths {scenarios.uverbs_file(device)} {request_name}")
    assert seen[f"{oldest} bytes"] == seen["no room for a response"] == "ok"
    assert seen["an unknown field"] == "EOPNOTSUPP"
