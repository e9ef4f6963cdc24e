# SPDX-License-Identifier: GPL-2.0
"""What Azure, an administrator or a failing device can do to a running driver.

Each is a context manager. The devices that it yields are gone inside it, and come back after it.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from harness.guest import PCI_ADDRESS, Guest
from harness.model import Model
from tests.suites.faults.checks import Footprint, until
from tests.suites.faults.firmware import reset_cycle
from tests.suites.faults.load import ETHERNET, RNIC, Load, require_traffic

Devices = tuple[str, ...]
Disruption = Callable[[Guest, Model], AbstractContextManager[Devices]]

BOTH = (RNIC, ETHERNET)

_DRIVER = "/sys/bus/auxiliary/drivers/mana_ib*"
_FUNCTIONS = "$(ls /sys/bus/auxiliary/devices | grep ^mana)"
_SHORT_COMMAND_TIMEOUT_MS = 3000


@contextmanager
def unbind(guest: Guest, _model: Model) -> Iterator[Devices]:
    """Unbinds the driver from both functions."""
    guest.run(f"set -e; cd {_DRIVER}; for name in {_FUNCTIONS}; do echo $name >unbind; done")
    yield BOTH
    guest.run(f"set -e; cd {_DRIVER}; for name in {_FUNCTIONS}; do echo $name >bind; done")


@contextmanager
def unload(guest: Guest, _model: Model) -> Iterator[Devices]:
    """Unloads the module."""
    guest.run("rmmod mana_ib")
    yield BOTH
    guest.run("modprobe mana_ib")


@contextmanager
def pci_removal(guest: Guest, _model: Model) -> Iterator[Devices]:
    """Removes the NIC from its bus."""
    guest.unplug_nic()
    yield BOTH
    guest.plug_nic()


@contextmanager
def rdma_suspend(guest: Guest, model: Model) -> Iterator[Devices]:
    """Suspends the RNIC alone."""
    model.request("rdma_suspend")
    _wait_for_removal(guest, "rdma")
    yield (RNIC,)
    model.request("rdma_resume")


@contextmanager
def service_reset(guest: Guest, model: Model) -> Iterator[Devices]:
    """Has the device halt and ask for a reset."""
    with reset_cycle(guest):
        model.request("service_reset")
        _wait_for_removal(guest)
        yield BOTH


@contextmanager
def silence(guest: Guest, model: Model) -> Iterator[Devices]:
    """Halts the device without a word. mana.ko resets it once a command has timed out."""
    with reset_cycle(guest):
        _halt(model)
        _wait_for_removal(guest)
        yield BOTH


@contextmanager
def unload_in_silence(guest: Guest, model: Model) -> Iterator[Devices]:
    """Unloads the module while the device is halted, before mana.ko has noticed."""
    with reset_cycle(guest):
        _halt(model)
        guest.run("rmmod mana_ib")
        yield BOTH
    guest.run("modprobe mana_ib")


@contextmanager
def kill(_guest: Guest, _model: Model) -> Iterator[Devices]:
    """Leaves the devices alone, so that `survive` kills the processes in mid-traffic."""
    yield ()


def survive(disruption: Disruption, load: Load) -> float:
    """Disrupts a loaded device, and requires recovery. Returns the seconds that teardown took."""
    guest, model = load.client.guest, load.model
    _require_none(model.take_violations())

    start = time.monotonic()
    with disruption(guest, model) as gone:
        seconds = time.monotonic() - start
        if gone == BOTH:
            until(lambda: not Footprint.of(guest, model).pinned_pages, "the pages to be unpinned")
        for part in load.parts:
            if part.device in gone:
                part.require_told_of_removal()
            else:
                part.wait_until_busy()
        load.kill()

    wait_for_devices(guest)
    require_traffic(load.client)
    load.idle.require(guest, model)
    return seconds


def wait_for_devices(guest: Guest) -> None:
    """Waits until both devices can be used."""
    guest.wait_for_port()
    guest.wait_until(
        "[ $(ls /dev/infiniband | grep -c uverbs) = 2 ] && [ -e /dev/infiniband/umad0 ]"
    )


def _require_none(violations: list[str]) -> None:
    assert not violations, f"model violation: {violations[0]}"


def _halt(model: Model) -> None:
    model.request("command_timeout", ms=_SHORT_COMMAND_TIMEOUT_MS)
    model.request("halt")


def _wait_for_removal(guest: Guest, function: str = "*") -> None:
    """An auxiliary device leaves its parent's folder only after its driver has let go."""
    guest.wait_until(f"set -- /sys/bus/pci/devices/{PCI_ADDRESS}/mana.{function}.*; ! [ -e $1 ]")
    # In a reset, the RNIC is unregistered after that.
    guest.wait_until(f"! [ -e /sys/class/infiniband/{RNIC} ]")
