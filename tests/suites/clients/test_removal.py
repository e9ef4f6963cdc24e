# SPDX-License-Identifier: GPL-2.0
"""A connected client holds up neither a reset nor a reboot."""

import pytest

from harness.bench import boot
from harness.console import reports
from tests.support.waiting import eventually

from .common import CLIENTS, CLIENTS_BENCH, SETUP
from .sockets import Rds

pytestmark = [CLIENTS_BENCH, pytest.mark.long, pytest.mark.parametrize("name", CLIENTS)]

# The root file system is shut down before the NIC, and a process that ran after that would crash
# the guest. So all others are stopped first, which leaves their sockets open.
REBOOT = """exec python3 -I -S -c '
import ctypes, os, signal
reboot = ctypes.CDLL(None).reboot
os.kill(-1, signal.SIGSTOP)
reboot(0x1234567)'"""


def test_both_ends_get_their_devices_back_after_a_reset(bench, model, name):
    bench.reusable = False
    CLIENTS[name](bench).exchange()
    for guest in bench.guests:
        model.request("service_reset", guest.index)
    for guest in bench.guests:
        guest.start("exec dmesg --follow").wait_for("reset cycle completed")
        guest.wait_for_port()


def test_both_ends_reboot(name):
    with boot("rust", **SETUP) as bench:
        connection = CLIENTS[name](bench)
        # SMC's own reboot notifier waits for its sockets, whatever the device.
        if isinstance(connection, Rds):
            connection.open_socket()
        else:
            connection.exchange()
        for guest in bench.guests:
            guest.start(REBOOT)
        consoles = [guest.console for guest in bench.guests]
        eventually(lambda: all("reboot: Restarting system" in it for it in consoles), "the reboots")
        assert [reports(console.lines()) for console in consoles] == [[], []]
