# SPDX-License-Identifier: GPL-2.0
"""Guests that boot from an installed system, where only udev loads drivers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness import workloads
from harness.bench import Bench, boot
from harness.guest import Guest
from harness.settings import CHECKOUT
from tests.suites.install.system import System

(VERSION,) = re.findall(r"\Amana-ib \((.+?)\)", (CHECKOUT / "debian/changelog").read_text())


@contextmanager
def booted(system: System, **setup: Any) -> Iterator[Bench]:
    """Boots one guest, and checks the bench afterwards."""
    with boot(None, system=system.root, userland="old", cpus=1, **setup) as bench:
        with bench.explaining():
            yield bench
        bench.check()


def report_sections(report: str) -> dict[str, str]:
    """Splits the output of `mana-ib report` at its headings."""
    return dict(re.findall(r"^== (.+)\n((?:(?!== ).*\n)*)", report, re.MULTILINE))


def wait_for_gid(guest: Guest) -> None:
    """Waits for the GID of the guest's address, on a device that udev may have renamed."""
    guest.wait_until("grep -qs ffff:c000:0201 /sys/class/infiniband/*/ports/1/gids/*")


def working_driver(guest: Guest) -> str:
    """Runs rping, and returns whose driver served it: "rust" or "c"."""
    guest.run("test -d /sys/module/mana_ib")
    wait_for_gid(guest)
    assert "PORT_ACTIVE" in guest.run("ibv_devinfo").stdout
    workloads.rping(guest, guest)
    return "rust" if "O" in guest.run("cat /sys/module/mana_ib/taint").stdout else "c"
