# SPDX-License-Identifier: GPL-2.0
"""The device is removed under rping, perftest, testpmd and a kernel client, and comes back.

`survive` requires that processes get the fatal event, that teardown finishes, that no page stays
pinned, and that traffic works afterwards.
"""

import pytest

from tests.support import disruptions
from tests.support.disruptions import survive, wait_for_devices
from tests.support.load import WORKLOADS, Load, require_traffic
from tests.support.programs import program
from tests.support.waiting import eventually

from .common import CHURN, TWO_PORT_BENCH

pytestmark = TWO_PORT_BENCH


def under(*some):
    """Runs a test under `some` workloads. `--exhaustive` adds a run under all of them."""
    return pytest.mark.parametrize(
        "workloads",
        [
            pytest.param(some, id=", ".join(some)),
            pytest.param(WORKLOADS, id="all", marks=pytest.mark.long),
        ],
    )


@under("perftest")
def test_processes_can_be_killed_in_mid_traffic(client, model, workloads):
    survive(disruptions.kill, Load(client, model, workloads))


@under("rping", "kernel client")
def test_the_driver_can_be_unbound_under_load(client, model, workloads):
    survive(disruptions.unbind, Load(client, model, workloads))


@under("rping")
def test_the_module_can_be_unloaded_under_load(client, model, workloads):
    survive(disruptions.unload, Load(client, model, workloads))


@under("perftest", "kernel client")
def test_the_nic_can_be_removed_and_added_under_load(client, model, workloads):
    survive(disruptions.pci_removal, Load(client, model, workloads))


@under("testpmd")
def test_rdma_can_be_suspended_under_load_while_dpdk_goes_on(client, model, workloads):
    survive(disruptions.rdma_suspend, Load(client, model, workloads))


@under("rping", "kernel client")
def test_a_service_reset_under_load_releases_everything(client, model, workloads):
    survive(disruptions.service_reset, Load(client, model, workloads))


@under("rping")
def test_a_device_that_falls_silent_under_load_is_reset(client, model, workloads):
    survive(disruptions.silence, Load(client, model, workloads))


@under("rping", "kernel client")
def test_the_module_can_be_unloaded_from_a_silent_device(client, model, workloads):
    survive(disruptions.unload_in_silence, Load(client, model, workloads))


def test_removal_finishes_during_a_connect_whose_completions_are_lost(guest, model, client):
    def gsi_sends():
        return model.request("qp", qp=1)["sends"]

    earlier = gsi_sends()
    model.request("swallow_cqes", qp=1, side="send")
    guest.start(f"exec rping -c -a {guest.address}")
    eventually(lambda: gsi_sends() > earlier, "the connection request")
    with disruptions.unbind(guest, model):
        assert "qp" not in model.objects()
    wait_for_devices(guest)
    require_traffic(client)


@pytest.mark.parametrize(
    "removals",
    [
        pytest.param([disruptions.unbind], id="unbind"),
        pytest.param(
            [disruptions.rdma_suspend, disruptions.unload], id="others", marks=pytest.mark.long
        ),
    ],
)
def test_removal_may_interrupt_verbs_queries_and_address_changes(
    bench, guest, model, client, removals
):
    def repeat(command):
        guest.start(f"for i in $(seq 1000); do {command}; done >/dev/null 2>&1")

    repeat("rdma -dd resource show qp; rdma statistic show; ibv_devinfo")
    repeat("ip address add 192.0.2.77/24 dev eth0; ip address del 192.0.2.77/24 dev eth0")
    for disruption in removals:
        client.churn(rounds=10_000).start()
        churn = guest.start(f"exec {program(CHURN)} all 10000")
        churn.wait_for(r"\.\.")
        with disruption(guest, model):
            assert "Input/output error" in churn.wait(check=False).stderr
            client.clear()
        wait_for_devices(guest)

    bench.tidy()
    guest.run("ip address flush dev eth0 to 192.0.2.77/32")
