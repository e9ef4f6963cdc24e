# SPDX-License-Identifier: GPL-2.0
"""An open socket makes RDS or SMC hold its device. The driver does not wait for that."""

import pytest

from harness import workloads
from tests.support import disruptions
from tests.support.firmware import ETHERNET_OBJECTS

from .common import CLIENTS, CLIENTS_BENCH

pytestmark = CLIENTS_BENCH

OLD, NEW = "/sys/class/infiniband/mana_0", "/sys/class/infiniband/mana_1"
WARNING = "still holds this device"
LONG = pytest.mark.long


@pytest.fixture
def socket(bench, name):
    bench.reusable = False
    # The client's own wait would be reported.
    bench.guests[1].run("sysctl kernel.hung_task_timeout_secs=0")
    return CLIENTS[name](bench).open_socket()


def require_successor(server, guest):
    """Requires that rdma_cm works on a new device, while the old one is still there."""
    guest.wait_until(
        f"grep -qs ACTIVE {NEW}/ports/1/state && grep -qs 0000:ffff: {NEW}/ports/1/gids/*"
    )
    assert any(WARNING in line for line in guest.warnings())
    workloads.rping(server, guest)
    guest.run(f"test -e {OLD}")
    assert "in use" in guest.run("rmmod mana_ib", check=False).stderr


def require_release(bench, name, socket):
    """RDS never lets go, because it no longer invalidates the MRs of a device that it has left."""
    if name == "smc":
        server, guest = bench.guests
        socket.close_input()
        guest.wait_until(f"! [ -e {OLD} ] && rmmod mana_ib")
        assert bench.model.objects(guest.index).keys() <= ETHERNET_OBJECTS
        guest.load_driver("rust")
        workloads.rping(server, guest)


@pytest.mark.parametrize("name", ["rds", pytest.param("smc", marks=LONG)])
def test_the_driver_is_unbound_and_bound_again(bench, model, name, socket):
    server, guest = bench.guests
    events = guest.start("exec stdbuf -oL ibv_asyncwatch -d mana_0")
    events.wait_for("async event FD")
    with disruptions.unbind(guest, model):
        assert model.objects(guest.index).keys() <= ETHERNET_OBJECTS
        events.wait_for("IBV_EVENT_DEVICE_FATAL")
    require_successor(server, guest)
    require_release(bench, name, socket)


@LONG
@pytest.mark.parametrize("name", ["rds", "smc"])
@pytest.mark.parametrize("event", ["service_reset", "rdma_suspend"])
def test_a_new_device_comes(bench, model, name, socket, event):
    server, guest = bench.guests
    model.request(event, guest.index)
    if event == "rdma_suspend":
        model.request("rdma_resume", guest.index)
    # The server has not heard of this. It would reject a new connection from the same QPN as stale.
    model.request("qp_fatal", server.index, all=True)
    server.wait_until("! rdma resource show cm_id | grep -q 'state CONNECT'")
    require_successor(server, guest)
    require_release(bench, name, socket)


@LONG
@pytest.mark.parametrize("name", ["smc"])
def test_the_nic_is_removed_once_the_socket_is_closed(bench, socket):
    server, guest = bench.guests
    removal = guest.start("echo 1 >/sys/class/net/eth0/device/remove")
    guest.wait_until("! [ -e /sys/class/net/eth0 ]")
    socket.close_input()
    removal.wait()
    guest.plug_nic()
    guest.wait_for_port()
    workloads.rping(server, guest)
