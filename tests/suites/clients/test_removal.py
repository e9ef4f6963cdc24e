# SPDX-License-Identifier: GPL-2.0
"""No client holds up unbinding, a reset or a reboot."""

import pytest

from harness.bench import boot
from harness.console import reports
from tests.support import disruptions
from tests.support.firmware import ETHERNET_OBJECTS
from tests.support.waiting import eventually

from .common import CLIENTS, CLIENTS_BENCH, SETUP, rebind
from .sockets import Rds, Smc

pytestmark = CLIENTS_BENCH

_REBOOT = "exec python3 -I -S -c 'import ctypes; ctypes.CDLL(None).reboot(0x1234567)'"


def in_use(name, guests):
    connection = CLIENTS[name](*guests)
    connection.exchange()
    if isinstance(connection, Rds | Smc):
        connection.open_socket()
    return connection


def test_an_rds_socket_with_an_mr_does_not_hold_up_unbinding(bench, model):
    rds = Rds(*bench.guests)
    guest, socket = rds.client, rds.open_socket()
    assert model.request("fast_mrs", guest.index)
    with disruptions.unbind(guest, model):
        assert model.objects(guest.index).keys() <= ETHERNET_OBJECTS
        assert any("RDS still has a PD" in line for line in guest.warnings())
    guest.wait_until("grep -qs ACTIVE /sys/class/infiniband/mana_1/ports/1/state")

    # RDS calls the driver when the socket is closed, so the module has to stay until then.
    unloading = guest.start("rmmod mana_ib")
    guest.wait_until("! [ -e /sys/class/infiniband/mana_1 ]")
    assert guest.run("cat /sys/module/mana_ib/initstate").stdout == "going\n"
    socket.close_input()
    unloading.wait()
    guest.load_driver("rust")
    rds.exchange()


@pytest.mark.long
def test_an_smc_socket_does_not_hold_up_unbinding(bench, model):
    smc = in_use("smc", bench.guests)
    rebind(smc.client, model)
    smc.exchange()


@pytest.mark.long
@pytest.mark.parametrize("name", CLIENTS)
def test_both_ends_get_their_devices_back_after_a_reset(bench, model, name):
    bench.reusable = False
    in_use(name, bench.guests)
    for guest in bench.guests:
        model.request("service_reset", guest.index)
    for guest in bench.guests:
        guest.start("exec dmesg --follow").wait_for("reset cycle completed")
        guest.wait_until("grep -qs ACTIVE /sys/class/infiniband/mana_?/ports/1/state")


@pytest.mark.long
@pytest.mark.parametrize("name", CLIENTS)
def test_both_ends_reboot(name):
    with boot("rust", **SETUP) as bench:
        in_use(name, bench.guests)
        for guest in bench.guests:
            guest.start(_REBOOT)
        consoles = [guest.console for guest in bench.guests]
        eventually(lambda: all("reboot: Restarting system" in it for it in consoles), "the reboots")
        assert [reports(console.lines()) for console in consoles] == [[], []]
